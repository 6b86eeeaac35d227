import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from jbels.evaluation.accumulators import ConfusionMatrix, SlidingMean
from jbels.features.lags import History


def in_blocks(y, prediction, n_blocks):
    scores = ConfusionMatrix()
    for rows in np.array_split(np.arange(len(y)), n_blocks):
        scores.add(y[rows], prediction[rows])
    return scores


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.choice(4, 500, p=[0.6, 0.3, 0.08, 0.02])
    prediction = np.where(rng.random(500) < 0.6, y, rng.integers(4, size=500))
    scores = in_blocks(y, prediction, 7)
    for ours, theirs in [
        (scores.confusion, metrics.confusion_matrix(y, prediction)),
        (scores.accuracy, metrics.accuracy_score(y, prediction)),
        (scores.kappa, metrics.cohen_kappa_score(y, prediction)),
        (scores.macro_f1, metrics.f1_score(y, prediction, average="macro")),
        (scores.balanced_accuracy, metrics.balanced_accuracy_score(y, prediction)),
        (scores.precision, metrics.precision_score(y, prediction, average=None)),
        (scores.recall, metrics.recall_score(y, prediction, average=None)),
    ]:
        np.testing.assert_allclose(ours, theirs)
    assert scores.gain_over(200) == pytest.approx((scores.accuracy - 0.4) / 0.6)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 9))
def test_baselines_use_earlier_labels_only(labels, n_blocks):
    y, history = np.array(labels), History()
    parts = [history.add(part, np.arange(len(part)), 0)[0] for part in np.array_split(y, n_blocks)]
    no_change, majority = (
        np.hstack([p[name] for p in parts]) for name in ("no_change", "majority")
    )
    assert no_change.tolist() == [0, *labels[:-1]]
    assert majority.tolist() == [0, *(np.bincount(y[:i]).argmax() for i in range(1, len(y)))]


def test_undefined_scores_are_nan():
    assert np.isnan(
        [ConfusionMatrix().accuracy, ConfusionMatrix().kappa, ConfusionMatrix().macro_f1]
    ).all()
    assert np.isnan(in_blocks(np.zeros(5, int), np.zeros(5, int), 1).kappa)


@pytest.mark.parametrize("n_rows", [5, 2001, 20_003])
def test_window_samples_the_sliding_mean(n_rows):
    values = np.random.default_rng(0).random(n_rows)
    window = SlidingMean(100)
    for rows in np.array_split(np.arange(n_rows), 13):
        window.add(values[rows], rows + 1)
    rows, means = window.curve()
    assert rows[-1] == n_rows
    assert min(n_rows, 1000) <= len(rows) <= 2001
    np.testing.assert_allclose(means, [values[max(row - 100, 0) : row].mean() for row in rows])
