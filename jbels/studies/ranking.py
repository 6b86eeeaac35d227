"""Mean ranks over streams, with the Friedman and Bonferroni-Dunn tests (Demsar, 2006)."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jbels.core.checks import check_number
from jbels.core.tables import text_table


@dataclasses.dataclass(frozen=True, repr=False)
class Ranking:
    """How learners rank over several streams.

    Attributes:
        mean_ranks: By learner, best first. The best on a stream ranks 1, and ties share a rank.
        statistic: Friedman's chi-square, corrected for ties.
        p_value: The chance of one as large if all learners were equally good.
        critical_difference: By the Bonferroni-Dunn test at level `alpha`, a learner whose mean
            rank is this far from that of a chosen one differs from it.
    """

    mean_ranks: dict[str, float]
    statistic: float
    p_value: float
    critical_difference: float
    alpha: float

    def __repr__(self) -> str:
        best, first = next(iter(self.mean_ranks.items()))
        rows = [
            {"learner": name, "mean rank": f"{mean:.2f}"}
            | {f"behind {best}": "yes" if mean - first >= self.critical_difference else ""}
            for name, mean in self.mean_ranks.items()
        ]
        return (
            f"{text_table(rows)}\n\n"
            f"Friedman: chi-square {self.statistic:.2f}, p = {self.p_value:.2g}\n"
            f"Bonferroni-Dunn at {self.alpha:g}: critical difference {self.critical_difference:.2f}"
        )


def rank(
    scores: Mapping[str, Sequence[float]], *, higher_is_better: bool = True, alpha: float = 0.05
) -> Ranking:
    """Rank learners, given each one's scores on the same streams. NaN ranks last.

    >>> rank({"a": [0.9, 0.8], "b": [0.7, 0.8]}).mean_ranks
    {'a': 1.25, 'b': 1.75}
    """
    from scipy import stats

    check_number("alpha", alpha, 0, 1)
    lengths = {len(own) for own in scores.values()}
    if len(scores) < 2 or len(lengths) != 1 or 0 in lengths:
        raise ValueError("a ranking needs two or more learners, with a score on each stream")
    table = np.array([list(own) for own in scores.values()], float)
    costs = -table if higher_is_better else table
    ranks = stats.rankdata(np.where(np.isnan(costs), np.inf, costs), axis=0)
    (k, n), means = ranks.shape, ranks.mean(axis=1)
    # SciPy's own test needs three learners.
    statistic = n * (k - 1) * means.var() / ranks.var() if ranks.var() else 0.0
    critical = stats.norm.isf(alpha / (2 * (k - 1))) * math.sqrt(k * (k + 1) / (6 * n))
    by_name = sorted(zip(scores, means.tolist(), strict=True), key=lambda pair: pair[1])
    p_value = stats.chi2.sf(statistic, k - 1)
    return Ranking(dict(by_name), float(statistic), float(p_value), float(critical), alpha)
