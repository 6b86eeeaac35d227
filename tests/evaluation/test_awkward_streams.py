"""Streams that trip learners up, for every learner. They share one shape, and so one compile."""

import dataclasses

import chex
import numpy as np
import pytest

import jbels
from tests.streams import steady

CONFIGS = {
    "kalman": jbels.KalmanBELS(n_enhancement=12, window=40),
    "bels": jbels.BELS(n_groups=2, n_enhancement=6, max_heads=20, max_pool=4, chunk_size=20),
    "bls": jbels.BLS(n_groups=2, n_enhancement=6, chunk_size=20),
    "aoselm": jbels.AOSELM(n_hidden=30, chunk_size=20),
}
XS, YS = steady(6003)
ROWS = np.arange(len(YS))


@pytest.fixture(params=CONFIGS, scope="module")
def config(request):
    return CONFIGS[request.param]


@pytest.fixture(scope="module")
def usual(config):
    return late_accuracy(config, XS, YS)


def late_accuracy(config, xs, ys):
    report = jbels.evaluate(config, xs, ys)
    chex.assert_tree_all_finite(report.state)
    assert len(report.predictions) == len(ys)
    return np.mean(report.predictions[-1000:] == ys[-1000:])


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_one_wild_row(config, usual, value):
    assert late_accuracy(config, np.where(ROWS[:, None] == 500, value, XS), YS) > usual - 0.02


def test_features_of_any_scale(config):
    # Under the paper's tiny ridge, rounding alone moves BLS's accuracy by two points.
    config = dataclasses.replace(config, ridge=max(config.ridge, 0.01))
    usual = late_accuracy(config, XS, YS)
    assert late_accuracy(config, XS * [[1e-6, 1, 1e3, 1e9]], YS) > usual - 0.01


def test_rows_sorted_by_class(config):
    order = np.argsort(YS, kind="stable")
    with pytest.warns(UserWarning, match="look sorted"):
        report = jbels.evaluate(config, XS[order], YS[order], probabilities=True)
    assert report.proba.shape == (len(YS), 3)
    assert report.recall.min() > 0.3


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_constant_rows_and_then_real_ones(config, usual, value):
    xs = np.vstack([np.full((20_000, 4), value), XS])
    assert late_accuracy(config, xs, np.append(np.arange(20_000) % 3, YS)) > usual - 0.1


@pytest.mark.parametrize(("offset", "scale"), [(1000, 1), (0, 1000), (0, 0.001)])
def test_a_column_that_changes_for_good(config, usual, offset, scale):
    xs = XS.copy()
    xs[1000:, 0] = offset + scale * xs[1000:, 0]
    assert late_accuracy(config, xs, YS) > usual - 0.1


def test_a_rare_flag_counts_when_it_fires(config):
    if isinstance(config, jbels.BELS):
        pytest.xfail("a known limit: its heads are short-lived, and its features keep moving")
    xs, ys = steady(30_000, n_features=3, n_classes=2)
    flag = np.arange(30_000) % 1000 == 500
    report = jbels.evaluate(config, np.column_stack([xs, flag]), np.where(flag, 2, ys))
    assert np.mean(report.predictions[flag][10:] == 2) > 0.7


def test_batches_of_any_size_and_a_save_change_nothing(config, tmp_path):
    report = jbels.evaluate(config, XS[:1001], YS[:1001])
    parts = [report.predictions]
    for rows in np.s_[1001:1002, 1002:1009, 1009:1200]:
        jbels.save(tmp_path / "m.npz", report.model)
        report = jbels.evaluate(jbels.load_model(tmp_path / "m.npz"), XS[rows], YS[rows])
        parts.append(report.predictions)
    whole = jbels.evaluate(config, XS[:1200], YS[:1200])
    np.testing.assert_array_equal(np.concatenate(parts), whole.predictions)
    chex.assert_trees_all_equal(report.state, whole.state)


def test_a_late_class_and_category_are_learned(config, file):
    late = (ROWS > 1500) & (ROWS % 4 == 0)
    lines = map("{},{},{},{}\n".format, *XS.T[:2], np.where(late, "new", "old"), late * 7)
    report = jbels.evaluate(config, file("a,b,kind,y\n" + "".join(lines)))
    assert report.labels.tolist() == [0, 7]
    assert np.mean(report.predictions[-1000:] == 7 * late[-1000:]) > 0.95
