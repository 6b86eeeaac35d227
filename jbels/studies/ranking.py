"""Mean ranks over streams, with the tests that Demsar (2006) recommends."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_number
from jbels.core.tables import text_table

# A permutation test is exact if it needs no more permutations than this, and else draws so many.
N_PERMUTATIONS = 50_000
# SciPy has the exact distribution of Wilcoxon's statistic for up to so many streams.
MAX_EXACT_STREAMS = 50


@dataclasses.dataclass(frozen=True, repr=False)
class Ranking:
    """How learners rank over several streams.

    Attributes:
        mean_ranks: By learner, best first. The best on a stream ranks 1, and ties share a rank.
        statistic: Friedman's chi-square, corrected for ties.
        p_value: The chance of one as large if all learners were equally good.
        critical_difference: By the Bonferroni-Dunn test at level `alpha`, a learner whose mean
            rank is this far from that of a chosen one differs from it, if `p_value` is below
            `alpha` too.
        method: How `p_value` was found: `"exact"`, `"permutation"` or `"chi-square"`.
        pairs: For every two learners, the one with the better mean rank as `first` and the other
            as `second`; the `wins` and `losses` of the first; the two-sided `p_value` of Wilcoxon's
            signed-rank test; and `holm`, which is that with Holm's correction for all pairs.
    """

    mean_ranks: dict[str, float]
    statistic: float
    p_value: float
    critical_difference: float
    alpha: float
    method: str = "chi-square"
    pairs: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def __repr__(self) -> str:
        best, late = next(iter(self.mean_ranks)), behind_the_best(self)
        holm = {
            pair["second"]: f"{pair['holm']:.2g}" for pair in self.pairs if pair["first"] == best
        }
        rows = [
            {"learner": name, "mean rank": f"{mean:.2f}"}
            | {f"behind {best}": "yes" * (name in late), "Wilcoxon-Holm p": holm.get(name, "")}
            for name, mean in self.mean_ranks.items()
        ]
        method = "" if self.method == "chi-square" else f" ({self.method})"
        return (
            f"{text_table(rows)}\n\n"
            f"Friedman: chi-square {self.statistic:.2f}, p = {self.p_value:.2g}{method}\n"
            f"Bonferroni-Dunn at {self.alpha:g}: critical difference {self.critical_difference:.2f}"
        )


def rank(
    scores: Mapping[str, Sequence[float]], *, higher_is_better: bool = True, alpha: float = 0.05
) -> Ranking:
    """Rank learners, given each one's scores on the same streams. NaN ranks last.

    For two learners Friedman's test is the sign test, which is exact. For more it is a permutation
    test, unless there are over 30 streams, or over 10 and over 5 learners.

    >>> rank({"a": [0.9, 0.8], "b": [0.7, 0.8]}).mean_ranks
    {'a': 1.25, 'b': 1.75}
    >>> rank({"a": [5, 6, 7, 8, 9], "b": [4, 4, 4, 4, 4]}).p_value
    0.0625
    """
    from scipy import stats

    check_number("alpha", alpha, 0, 1)
    lengths = {len(row) for row in scores.values()}
    if len(scores) < 2 or len(lengths) != 1 or 0 in lengths:
        raise ValueError("a ranking needs two or more learners, with a score on each stream")
    table = np.array([list(row) for row in scores.values()], float)
    costs = np.where(np.isnan(table), np.inf, -table if higher_is_better else table)
    ranks = stats.rankdata(costs, axis=0)
    (k, n), means = ranks.shape, ranks.mean(axis=1)
    # SciPy's own test needs three learners.
    statistic = n * (k - 1) * means.var() / ranks.var() if ranks.var() else 0.0
    critical = stats.norm.isf(alpha / (2 * (k - 1))) * math.sqrt(k * (k + 1) / (6 * n))
    names, order = list(scores), np.argsort(means, kind="stable")
    p_value, method = _friedman(ranks, statistic)
    return Ranking(
        mean_ranks={names[i]: float(means[i]) for i in order},
        statistic=float(statistic),
        p_value=float(p_value),
        critical_difference=float(critical),
        alpha=alpha,
        method=method,
        pairs=_pairs({names[i]: costs[i] for i in order}),
    )


def behind_the_best(ranking: Ranking) -> list[str]:
    """The critical difference is an approximation, which counts only after Friedman's test."""
    edge = min(ranking.mean_ranks.values()) + ranking.critical_difference
    differ = ranking.p_value <= ranking.alpha
    return [name for name, mean in ranking.mean_ranks.items() if differ and mean >= edge]


def _friedman(ranks: NDArray, statistic: float) -> tuple[float, str]:
    from scipy import stats

    k, n = ranks.shape
    if statistic == 0 or n == 1:
        return 1.0, "exact"
    if k == 2:
        return stats.binomtest(int(np.sum(ranks[0] == 1)), int(np.sum(ranks == 1))).pvalue, "exact"
    if n > 30 or (n > 10 and k > 5):
        return stats.chi2.sf(statistic, k - 1), "chi-square"

    # The learners' names mean nothing to the statistic, so the first stream need not be permuted.
    def squared_sums(*others: NDArray, axis: int) -> NDArray:
        return np.sum(
            (np.stack([other.sum(axis) for other in others], -1) + ranks[:, 0]) ** 2, axis=-1
        )

    # SciPy wants two streams, and one in which all tie changes no order.
    others = ranks[:, 1:] if n > 2 else np.column_stack([ranks[:, 1], np.zeros(k)])
    result = stats.permutation_test(
        tuple(others),
        squared_sums,
        permutation_type="samples",
        alternative="greater",
        n_resamples=N_PERMUTATIONS,
        batch=5000,
        rng=0,
    )
    is_exact = math.factorial(k) ** others.shape[1] <= N_PERMUTATIONS
    return result.pvalue, "exact" if is_exact else "permutation"


def _pairs(costs: dict[str, NDArray]) -> list[dict[str, Any]]:
    pairs: list[dict[str, Any]] = []
    for first, second in itertools.combinations(costs, 2):
        differ = costs[first] != costs[second]
        leads = costs[second][differ] - costs[first][differ]
        counts = {"wins": int(np.sum(leads > 0)), "losses": int(np.sum(leads < 0))}
        pairs.append({"first": first, "second": second, **counts, "p_value": _wilcoxon(leads)})
    holm = 0.0
    for done, pair in enumerate(sorted(pairs, key=lambda pair: pair["p_value"])):
        pair["holm"] = holm = min(max(holm, (len(pairs) - done) * pair["p_value"]), 1.0)
    return pairs


def _wilcoxon(leads: NDArray) -> float:
    """Test differences that are not 0. Where their sizes tie, SciPy's exact table does not hold."""
    from scipy import stats

    if len(leads) < 2:
        return 1.0
    # Scores such as 0.3 - 0.2 and 0.2 - 0.1 tie, though their last bits differ.
    sizes = [float(f"{size:.10g}") for size in np.abs(leads)]
    signed = np.sign(leads) * stats.rankdata(sizes)
    if len(set(sizes)) == len(sizes) or len(sizes) > MAX_EXACT_STREAMS:
        return float(stats.wilcoxon(signed).pvalue)
    result = stats.permutation_test(
        (signed,),
        lambda signed, axis: np.abs(signed.sum(axis)),
        permutation_type="samples",
        alternative="greater",
        n_resamples=N_PERMUTATIONS,
        rng=0,
    )
    return float(result.pvalue)
