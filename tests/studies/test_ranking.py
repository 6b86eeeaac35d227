import itertools

import numpy as np
import pytest
from scipy import stats

import jbels


def by_name(scores):
    return dict(zip("abcdef", scores, strict=False))


def test_five_wins_of_five_are_not_significant():
    ranking = jbels.rank({"a": [5, 6, 7, 8, 9], "b": [4, 4, 4, 4, 4]})
    assert (ranking.p_value, ranking.method) == (0.0625, "exact")
    pair = {"first": "a", "second": "b", "wins": 5, "losses": 0, "p_value": 0.0625, "holm": 0.0625}
    assert ranking.pairs == [pair]
    assert "yes" not in repr(ranking)
    assert "yes" in repr(jbels.rank({"a": [5] * 6, "b": [4] * 6}))


@pytest.mark.parametrize("n_streams", [2, 4])
def test_few_streams_count_every_order(n_streams):
    scores = np.array([[3, 3, 2, 3], [2, 1, 2, 2], [1, 2, 1, 1]])[:, :n_streams]
    orders = itertools.product(*map(itertools.permutations, stats.rankdata(scores, axis=0).T))
    spreads = np.array([np.sum(order, axis=0).var() for order in orders])
    ranking = jbels.rank(by_name(scores))
    assert ranking.method == "exact"
    assert ranking.p_value == pytest.approx(np.mean(spreads >= spreads[0] - 1e-9))


def test_more_streams_draw_permutations_and_pairs_have_holms_correction():
    scores = np.random.default_rng(0).normal(size=(4, 10)) + np.array([[1.5], [1], [0], [0]])
    ranking = jbels.rank(named := by_name(scores))
    assert ranking.method == "permutation"
    assert ranking.p_value == pytest.approx(stats.friedmanchisquare(*scores).pvalue, abs=0.01)
    pairs = sorted(ranking.pairs, key=lambda pair: pair["p_value"])
    raw = [stats.wilcoxon(named[pair["first"]], named[pair["second"]]).pvalue for pair in pairs]
    assert [pair["p_value"] for pair in pairs] == pytest.approx(raw)
    holm = np.minimum(np.maximum.accumulate(raw * np.arange(6, 0, -1)), 1)
    assert [pair["holm"] for pair in pairs] == pytest.approx(holm)


def test_ties_and_failures():
    ranking = jbels.rank({"a": [0.3, 0.1, 0.5, 0.9, np.nan], "b": [0.2, 0.2, 0.5, np.nan, np.nan]})
    # The leads have the signed ranks 1.5, -1.5 and 3, and six of the eight signs sum as far from 0.
    assert (ranking.pairs[0]["wins"], ranking.pairs[0]["p_value"]) == (2, 0.75)
    assert jbels.rank({"a": [1, 2], "b": [1, 2], "c": [1, 2]}).p_value == 1
