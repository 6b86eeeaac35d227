"""Offsets, spikes and heavy tails, and what a report says when its figures would mislead."""

import numpy as np
import pytest

import jbels
from tests.tables import as_csv

QUICK = jbels.AOSELM(n_hidden=30, chunk_size=20)
RNG = np.random.default_rng(0)
ROWS = np.arange(1200)
XS = RNG.normal(size=(1200, 3))
YS = 2 * XS[:, 0] + XS[:, 1] + RNG.normal(0, 0.1, 1200)
SPIKES = {"first": ROWS == 0, "early": ROWS == 7, "late": ROWS == 500, "2%": ROWS % 50 == 3}


def late_error(xs, ys, config=QUICK):
    return np.median(np.abs(jbels.evaluate(config, xs, ys).predictions - ys)[-400:])


@pytest.fixture(scope="module")
def usual():
    return late_error(XS, YS)


@pytest.mark.parametrize("offset", [1013, 1e9])
def test_a_targets_offset_changes_no_figure(offset, tmp_path):
    clean, report = (jbels.evaluate(QUICK, XS, ys) for ys in (YS, YS + offset))
    assert report.r2 > 0.9
    assert (report.mae, report.last_value_mae) == pytest.approx(
        (clean.mae, clean.last_value_mae), 0.01
    )
    assert (report.cold_start_rows, report.labelled_rows) == (20, 1200)
    assert not report.predictions[:20].any()
    jbels.save(tmp_path / "m.npz", report.model)
    found = jbels.load_model(tmp_path / "m.npz").predict(XS)
    np.testing.assert_allclose(found - offset, clean.model.predict(XS), atol=0.02)


def test_an_offset_is_found_in_spite_of_spikes_and_late_labels(usual):
    assert late_error(XS, np.where(SPIKES["2%"], 0, YS + 1e9)) < 2 * usual
    xs, ys = np.vstack([XS, XS]), np.append(YS * np.nan, YS + 1e9)
    report = jbels.evaluate(QUICK, xs, ys, task="regression")
    assert report.r2 > 0.9


def test_intervals_and_written_predictions_have_the_offset(command, file, tmp_path):
    source = file(as_csv("a,b,c,y", np.column_stack([XS, YS + 1e9]).tolist()))
    small = "--set=n_enhancement=12", "--set=trees=false", "--task=regression"
    command("run", source, *small, "--intervals", "--predictions", tmp_path / "p.csv")
    prediction, deviation, low, high = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1).T
    assert np.median(np.abs(prediction - 1e9 - YS)) < 0.15
    assert np.median(deviation) < 1
    assert np.mean((low <= YS + 1e9) & (high >= YS + 1e9)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("delay", [0, 100])
def test_rows_before_any_label_count_alike_for_the_baselines(delay):
    labels = ROWS % 60 == 59
    report = jbels.evaluate(QUICK, XS, labels, delay=delay)
    assert not report.predictions[: report.cold_start_rows].any()
    assert report.majority_accuracy == 1 - labels.mean()
    assert report.cold_start_rows == 19 + max(delay, 1)


@pytest.mark.parametrize("where", SPIKES)
def test_spikes_in_the_target_or_a_column_are_borne(usual, where):
    assert late_error(XS, np.where(SPIKES[where], 1e6, YS)) < 2 * usual
    assert late_error(XS, np.where(SPIKES[where], 1000, 1) * YS) < 2 * usual
    assert late_error(np.where(SPIKES[where][:, None], [1000, 1, 1], 1) * XS, YS) < 2 * usual


def test_a_wild_cell_is_reported_but_not_a_new_level():
    def notices(wild):
        return jbels.evaluate(QUICK, XS + np.outer(wild, [0, 1e9, 0]), YS > 0).notices

    [notice] = notices(SPIKES["late"])
    assert notice.startswith("column 1 has values far from all its usual ones (1 in all)")
    assert notices(ROWS >= 1000) == []


def test_a_target_that_is_mostly_zero_keeps_its_rare_values():
    flag = ROWS % 25 == 3
    report = jbels.evaluate(QUICK, np.column_stack([XS[:, :2], flag]), 100.5 * flag)
    assert report.predictions[flag][-10:].min() > 80


def test_log_normal_columns_cost_little():
    labels = YS > 0
    clean, skewed = (jbels.evaluate(QUICK, xs, labels) for xs in (XS, 50 * np.exp(2 * XS)))
    assert skewed.accuracy > clean.accuracy - 0.05


@pytest.mark.parametrize(
    "ys",
    [YS + ROWS / 100, YS * np.where(ROWS > 400, 1000, 1), YS * np.where(ROWS > 100, 0.001, 1)],
    ids=["trend", "larger unit", "smaller unit"],
)
def test_a_model_that_has_not_recovered_is_reported(ys):
    assert "has not recovered" in jbels.evaluate(QUICK, XS, ys).notices[0]
    assert jbels.evaluate(QUICK, XS, np.where(SPIKES["2%"], 1e6, YS)).notices == []


@pytest.mark.parametrize("value", ["site A", 0.1])
def test_a_target_that_never_changes_is_reported(value):
    columns = {"a": XS[:, 0], "b": XS[:, 1], "y": YS > 0, "site": [value] * 1200}
    notice = "the target, column site, had only one value; to predict another, use --target"
    assert jbels.evaluate(QUICK, columns).notices == [notice]
    with pytest.warns(UserWarning, match=notice):
        jbels.compare(["no-change"], [columns])
