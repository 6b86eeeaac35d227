import functools

import numpy as np
import pytest
from river import evaluate, linear_model, metrics, tree
from scipy import stats

import jbels
from tests.streams import drifting

XS, YS = drifting(505)
ELM = jbels.AOSELM(n_hidden=11, chunk_size=10)
# The accuracies in Table V of the BELS paper, a stream to a line, with BELS first.
TABLE_V = """
61.85 58.44 61.56 64.35 64.33 66.68 56.23 59.69 58.26 64.63
87.29 57.61 80.38 84.62 83.04 87.32 95.32 93.15 93.20 93.73
87.21 73.96 79.79 76.28 83.27 76.89 83.49 76.15 82.47 86.64
68.36 55.26 56.48 57.81 54.48 52.70 57.48 54.76 63.04 58.12
93.74 91.60 92.04 90.58 89.78 92.06 90.73 92.30 92.31 92.43
91.71 58.98 72.10 61.41 66.64 90.67 81.44 82.23 79.72 86.70
95.30 90.31 89.41 86.41 86.82 82.36 94.00 90.16 91.78 92.49
70.29 64.47 63.91 62.96 65.47 66.30 52.98 57.12 65.05 67.90
77.36 69.10 70.07 71.52 73.78 74.95 73.38 78.22 75.20 75.52
98.20 17.02 92.70 69.15 61.78 69.30 96.39 94.14 95.81 96.92
100.00 100.00 100.00 100.00 99.97 100.00 100.00 100.00 100.00 91.56
92.94 55.34 91.94 90.85 92.70 92.95 90.47 92.55 91.93 92.53
89.99 32.66 70.57 34.15 74.74 30.27 60.73 43.01 97.37 79.18
90.85 81.88 89.64 87.77 85.77 85.44 73.44 82.21 79.30 76.82
88.65 86.94 88.37 87.72 87.56 88.21 80.44 87.54 85.11 86.11
88.68 86.21 88.29 87.83 87.89 87.77 80.00 87.23 84.73 85.31
78.53 78.26 78.38 78.24 78.17 78.28 67.15 75.37 72.71 75.28
78.53 77.79 78.18 78.28 77.85 78.17 67.03 75.33 72.29 72.55
84.96 80.08 79.62 82.84 79.83 83.67 76.24 82.08 80.29 80.11
85.77 80.70 79.60 83.51 80.76 83.26 73.80 80.94 78.85 78.43
"""


def test_the_papers_ranks_and_critical_difference():
    scores = np.array(TABLE_V.split(), float).reshape(20, 10).T
    ranking = jbels.rank(dict(zip(["BELS", *"abcdefghi"], scores, strict=True)))
    assert ranking.mean_ranks["BELS"] == pytest.approx(1.78, abs=0.0051)
    assert ranking.critical_difference == pytest.approx(2.65, abs=0.005)
    assert (ranking.statistic, ranking.p_value) == pytest.approx(stats.friedmanchisquare(*scores))


@pytest.mark.parametrize("other", [[], [0.5]])
def test_a_ranking_needs_every_score(other):
    with pytest.raises(ValueError, match="a score on each stream"):
        jbels.rank({"a": [0.9, 0.8], "b": other})


@pytest.mark.parametrize("delay", [0, 25])
def test_everyone_gets_the_same_rows_and_delay(delay):
    theirs, report = tree.HoeffdingTreeClassifier(), jbels.evaluate(ELM, XS, YS, delay=delay)
    runs = jbels.compare([ELM, "no-change", "majority", theirs], (XS, YS), delay=delay).runs
    ours = [report.accuracy, report.no_change_accuracy, report.majority_accuracy]
    assert [run["accuracy"] for run in runs[:3]] == pytest.approx(ours)
    assert theirs.predict_one({0: 1.0}) is None
    # River leaves out the rows that come before its first label, which we count.
    rows = [(dict(enumerate(x)), y) for x, y in zip(XS.tolist(), YS.tolist(), strict=True)]
    score = evaluate.progressive_val_score(rows, theirs, metrics.Accuracy(), delay=delay or None)
    blind = max(delay, 1)
    assert runs[3]["accuracy"] * 505 == pytest.approx(
        score.get() * (505 - blind) + sum(YS[:blind] == 0)
    )


def test_categories_reach_trees_and_linear_models():
    table = {"sky": ["sun", "rain", "fog"] * 200, "wet": ["no", "yes", "no"] * 200}
    learners = {"tree": tree.HoeffdingTreeClassifier(), "linear": linear_model.PAClassifier()}
    curves = jbels.compare(learners, [table], window=100).curves
    assert [accuracy[-1] for _, accuracy in curves] == [1, 1]


def test_several_streams_and_seeds():
    result = jbels.compare(["no-change", "majority"], ["sea", "stagger"], seeds=2, limit=300)
    assert result.to_pandas().accuracy.nunique() == 8
    assert len(result.to_pandas(windows=True)) == 8 * 300
    assert result.ranking.mean_ranks == {"majority": 1, "no-change": 2}
    assert "Friedman" in repr(result)


def test_a_learner_that_fails_is_marked():
    with pytest.warns(UserWarning, match="bls failed on stream: it only classifies"):
        failed, baseline = jbels.compare(["bls", "no-change"], (XS, XS[:, 0])).runs
    assert np.isnan(failed["mae"])
    assert baseline["mae"] == pytest.approx(np.abs(np.diff(XS[:, 0])).mean())


def test_a_function_of_the_seed_or_a_key_gives_each_seed_its_own_rows():
    def shifting(seed):
        return drifting(300, seed=seed)

    streams = shifting, functools.partial(jbels.data.sine, n_rows=300)
    result = jbels.compare(["majority", "no-change"], streams, seeds=[4, 5, 6])
    assert {run["stream"] for run in result.runs} == {"shifting", "sine"}
    assert result.runs[2]["accuracy"] == jbels.compare("majority", shifting(5)).runs[0]["accuracy"]
    assert result.to_pandas().groupby(["stream", "learner"]).accuracy.nunique().min() == 3
    pair = result.seed_ranking.pairs[0]
    assert pair["wins"] + pair["losses"] == 6


def test_lightgbm_is_fitted_only_on_labels_that_have_arrived():
    ys = XS[:, 0] > np.median(XS[:, 0])
    prompt, never = (
        jbels.compare(["lightgbm", "no-change"], (XS, ys), delay=delay).runs for delay in (0, 505)
    )
    assert prompt[0]["accuracy"] > 0.9
    assert never[0]["accuracy"] == never[1]["accuracy"]


def test_lightgbm_predicts_quantities():
    target = np.where(XS[:, 0] > np.median(XS[:, 0]), 100.5, 0.5)
    ours, last = jbels.compare(["lightgbm", "no-change"], (XS, target), task="regression").runs
    assert ours["mae"] < last["mae"] / 4
