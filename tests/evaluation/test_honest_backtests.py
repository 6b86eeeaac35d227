"""Backtests that would flatter or mislead: ties in time, sorted rows, weights and early labels."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import jbels
from jbels.data.encoding.encoder import Encoded
from jbels.engine.maturity import Maturity
from jbels.studies import tuning

KALMAN = jbels.KalmanBELS(n_enhancement=6, window=24, trees=False)


def noise(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.normal(size=(n_rows, 2)).round(3), columns=["a", "b"])


def baskets():
    """The lines of a basket share its time and its label, which nothing else tells."""
    rng, frame = noise(1500)
    basket = np.cumsum(rng.random(1500) < 0.08)
    frame["paid"] = pd.Timestamp("2024-05-01") + pd.to_timedelta(basket * 313, "s")
    return frame.assign(y=rng.integers(0, 2, 1500)[basket])


def test_a_column_of_times_is_the_clock_by_default(command, file):
    frame = baskets()
    report, named = (jbels.evaluate(KALMAN, frame, time=name) for name in (None, "paid"))
    np.testing.assert_array_equal(report.predictions, named.predictions)
    assert report.no_change_accuracy < 0.65
    assert "column 'paid' is taken for the clock" in report.notices[0]
    with pytest.warns(UserWarning, match="taken for the clock"):
        runs = jbels.compare([KALMAN, "no-change"], frame).runs + jbels.sweep(KALMAN, frame).runs
    expected = [report.accuracy, report.no_change_accuracy, report.accuracy]
    assert [run["accuracy"] for run in runs] == expected
    source, saved = file(frame.to_csv(index=False)), file("", "m.npz")
    options = "--set=n_enhancement=6", "--set=window=24", "--set=trees=no", "--checkpoint", saved
    assert command("run", source, *options, "--overwrite", "--limit=777")[0] == 0
    resumed = command("run", source, *options, "--resume", "--limit=1500", "--json")[1]
    assert json.loads(resumed)["log_loss"] == pytest.approx(report.log_loss)


@pytest.mark.parametrize("delay", [0, 3, 40])
def test_under_an_inferred_clock_a_delay_still_counts_rows(delay):
    frame = baskets()
    rows, starts = np.arange(1500), np.searchsorted(frame.paid, frame.paid)
    last_known = np.minimum(rows - max(delay, 1), starts - 1)
    expected = np.where(last_known < 0, 0, frame.y.to_numpy()[last_known]) == frame.y
    assert jbels.evaluate(KALMAN, frame, delay=delay).no_change_accuracy == expected.mean()


def test_an_inferred_clock_demands_nothing_of_later_callers():
    frame = baskets()
    model = jbels.evaluate(KALMAN, frame).model
    assert jbels.Online(model).predict({"a": 1.0, "b": 0.0}).prediction in (0, 1)
    assert jbels.evaluate(model, frame[::-1]).rows == 1500
    assert jbels.evaluate(model, frame.assign(paid=None)[:20]).rows == 20


@pytest.mark.parametrize(
    "times",
    [lambda t: t.dt.floor("D"), lambda t: t.iloc[0], lambda t: t.sample(frac=1, random_state=0)],
    ids=["days", "constant", "out of order"],
)
def test_other_dates_are_no_clock(times):
    frame = baskets()
    report = jbels.evaluate(KALMAN, frame.assign(paid=np.asarray(times(frame.paid))[()]))
    assert report.label_delay == 1


def test_tuning_scores_only_the_first_row_of_a_tie(monkeypatch):
    frame, calls = baskets(), []

    def loss_and_gradient(config, state, segments, scored):
        calls.append(scored.ravel()[:1500])
        return 0.0, config

    monkeypatch.setattr(tuning, "loss_and_gradient", loss_and_gradient)
    with pytest.warns(UserWarning, match="taken for the clock"):
        jbels.tune(KALMAN, frame, steps=1)
    np.testing.assert_array_equal(calls[0], ~frame.paid.duplicated())


def species():
    _, frame = noise(450)
    return frame.assign(a=frame.a + 4 * (frame.index // 150), y=np.repeat(["c", "a", "b"], 150))


def test_sorted_rows_are_named_first_and_can_be_shuffled(command, file):
    frame = species()
    with pytest.warns(UserWarning, match="look sorted"):
        assert jbels.evaluate(KALMAN, frame).sorted_by_label
    with pytest.warns(UserWarning, match="look sorted"):
        jbels.compare("majority", frame)
    report, again, other = (jbels.evaluate(KALMAN, frame, shuffle=True, seed=s) for s in (0, 0, 1))
    assert report.log_loss == again.log_loss != other.log_loss
    assert report.accuracy == np.mean(report.predictions == frame.y)
    assert np.mean(report.model.predict(frame) == frame.y) > 0.9
    assert jbels.sweep(KALMAN, frame, shuffle=True).runs[0]["accuracy"] == report.accuracy
    source = file(frame.to_csv(index=False))
    assert command("run", source)[1].startswith("Warning: the rows look sorted")
    written = source.with_name("p.csv")
    assert "look sorted" not in command("run", source, "--shuffle", "--predictions", written)[1]
    assert np.mean(pd.read_csv(written).sort_values("line").prediction.values == frame.y) > 0.9
    assert "does not go with" in command("run", source, "--shuffle", "--lags=2")[2]
    assert command("compare", source, "--shuffle", "--model=majority")[::2] == (0, "")


def test_a_sorted_quantity_is_named_unless_it_is_a_series():
    frame = noise(300)[1].sort_values("b", ascending=False)
    with pytest.warns(UserWarning, match="look sorted"):
        jbels.evaluate(KALMAN, frame)
    assert not jbels.evaluate(KALMAN, frame, lags=1).sorted_by_label


def test_one_rare_label_is_no_sorting():
    assert not jbels.evaluate(KALMAN, noise(900)[1], np.arange(900) > 897).sorted_by_label


def test_the_log_loss_stands_beside_the_base_rates():
    rng, frame = noise(600)
    y = rng.random(600) < 0.2
    report = jbels.evaluate(KALMAN, frame, y, delay=300)
    assert report.base_rate_log_loss == pytest.approx(log_loss(y, np.full(600, y.mean())))
    assert "does not beat" in report.notices[0]
    assert jbels.evaluate(KALMAN, frame, frame.a > 0).notices == []


@pytest.mark.parametrize(("factor", "n_zeros"), [(2.0**-20, 0), (2.0**20, 0), (2.0**-20, 1050)])
def test_a_common_factor_of_the_weights_changes_nothing(factor, n_zeros):
    rng, frame = noise(1400)
    frame["w"] = rng.integers(1, 5, 1400) * (frame.index >= n_zeros) + 0.0
    frame["y"] = 3 * frame.a + rng.normal(size=1400)

    def answers(rows):
        report = jbels.evaluate(KALMAN, rows[:1300], weight="w")
        live, later = jbels.Online(report.model), []
        for i, event in enumerate(rows[1300:].drop(columns="y").to_dict("records")):
            later.append(live.predict(event, i).prediction)
            live.label(i, rows.y[1300 + i])
        swept = jbels.sweep(KALMAN, rows, weight="w").runs[0]["mae"]
        return [*report.predictions, *later, swept]

    found = answers(frame.assign(w=frame.w * factor))
    assert found == answers(frame)
    whole = jbels.evaluate(KALMAN, frame, weight="w").predictions
    np.testing.assert_allclose(found[1300:1400], whole[1300:], atol=1e-4)


@pytest.mark.parametrize("weight", [5, 20, 100])
def test_a_weight_on_one_class_raises_its_odds_about_as_much(weight):
    rng, frame = noise(10_000)
    y = rng.random(10_000) < 0.02
    frame = frame.assign(w=np.where(y, weight, 1), y=y)
    report = jbels.evaluate(jbels.KalmanBELS(), frame, weight="w", probabilities=True)
    share = frame.w[y].sum() / frame.w.sum()
    assert report.proba[3000:, 1].mean() == pytest.approx(share, rel=0.35)


def complaints(seed):
    rng, frame = noise(5000, seed)
    fraud = rng.random(5000) < np.where(frame.a > 1, 0.25, 0.03)
    hours = np.arange(5000.0)
    known = hours + np.where(fraud, rng.exponential(5, 5000), rng.uniform(1400, 1500, 5000))
    return frame.assign(at=hours, known=known, y=fraud * 1)


def test_complaints_that_come_first_leave_the_learner_calibrated(tmp_path):
    options, ratios = {"time": "at", "label_time": "known"}, []
    for frame in map(complaints, range(8)):
        report = jbels.evaluate(KALMAN, frame, probabilities=True, **options)
        assert report.proba[:1400, 1].max() == 0.5
        ratios.append(report.proba[1800:, 1].mean() / frame.y.mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)
    assert report.model.predict_proba(frame[-999:])[:, 1].mean() == pytest.approx(0.065, rel=0.4)
    assert any("were held" in notice for notice in report.notices)
    runs = jbels.compare([KALMAN, "no-change"], frame, metric="accuracy", **options).runs
    assert [run["accuracy"] for run in runs] == [report.accuracy, report.no_change_accuracy]
    jbels.save(tmp_path / "m.npz", jbels.evaluate(KALMAN, frame[:2345], **options).model)
    rest = jbels.evaluate(jbels.load_model(tmp_path / "m.npz"), frame[2345:], probabilities=True)
    np.testing.assert_array_equal(rest.proba, report.proba[2345:])


@pytest.mark.parametrize(("rate", "delay"), [(0.06, 1450), (0.01, 1450), (0.01, 1)])
@pytest.mark.parametrize("trees", [True, False])
def test_a_rare_class_gets_its_share_from_the_first_labels_on(rate, delay, trees):
    """Until twice the delay, every label is that of a row which was predicted without any."""
    edges, predicted, occurred = [delay + 400, 2 * delay + 600, 2 * delay + 3000], [], []
    for seed in range(8):
        rng, frame = noise(edges[-1], seed)
        y = rng.random(len(frame)) < rate * np.where(frame.a > 1, 4, 0.45)
        config = jbels.KalmanBELS(trees=trees)
        report = jbels.evaluate(config, frame, y, delay=delay, probabilities=True)
        predicted.append([part.mean() for part in np.split(report.proba[:, 1], edges[:2])[1:]])
        occurred.append(y.mean())
    np.testing.assert_allclose(np.mean(predicted, axis=0), np.mean(occurred), rtol=0.25)


def test_a_quantity_without_any_label_is_refused(command, file):
    source = file("a,y\n1,\n2,\n3,\n")
    assert "has a label" in command("run", source, "--task=regression")[2]
    for study in jbels.evaluate, jbels.compare:
        with pytest.raises(ValueError, match="has a label"):
            study(KALMAN, source, task="regression")


def held_times(y, waits, size):
    maturity, parts = Maturity(), []
    for rows in np.split(np.arange(len(y)), range(size, len(y), size)):
        times = {"y": y[rows], "time": rows + 0.0, "label_time": rows + waits[rows]}
        batch = Encoded(kept=rows >= 0, failure=None, x=rows, n_missing=0, **times)
        parts.append(maturity.label_times(batch) - rows)
    return np.concatenate(parts)


@pytest.mark.parametrize("share", [0.001, 0.05, 0.5])
def test_delays_that_do_not_depend_on_the_class_are_kept(share):
    rng = np.random.default_rng(0)
    y, laws = (rng.random(30_000) < share) * 1, [rng.lognormal(3, 2, 30_000), np.full(30_000, 9.0)]
    for waits in *laws, 1e3 * (rng.random(30_000) > 0.05), rng.exponential(50, 30_000):
        np.testing.assert_allclose(held_times(y, waits, 4096), waits, atol=1e-9)


def test_a_class_that_first_comes_late_in_the_file_is_held_too():
    y = np.isin(np.arange(6000), [1500, 2500, 2600, 4000, 5500]) * 1
    waits = np.where(y, 2.0, 700.0)
    np.testing.assert_allclose(held_times(y, waits, 4096), 700)
    np.testing.assert_array_equal(held_times(y, waits, 4096), held_times(y, waits, 77))


@pytest.mark.parametrize("sooner", [900.0, np.linspace(100, 1000, 4000)], ids=["a tenth", "any"])
@pytest.mark.parametrize("size", [1, 70.5], ids=["classes", "quantities"])
def test_any_lead_of_one_kind_of_label_is_taken_back(sooner, size):
    rng, frame = noise(4000)
    y = (rng.random(4000) < 0.05) * size
    frame = frame.assign(at=np.arange(4000.0), y=y)
    found, expected = (
        jbels.evaluate(
            KALMAN, frame.assign(known=frame["at"] + wait), time="at", label_time="known"
        )
        for wait in (np.where(y, rng.permutation(sooner + 0 * y), 1000), 1000)
    )
    assert found.cold_start_rows == pytest.approx(expected.cold_start_rows, abs=1)
    assert found.predictions.mean() == pytest.approx(expected.predictions.mean(), 0.02, 1e-3)


@pytest.mark.parametrize("delay", [100, 1500])
def test_intervals_hold_from_the_first_late_label_on(delay):
    rng, frame = noise(6 * delay + 600)
    y = 500 + 3 * frame.a.to_numpy() + rng.normal(0, 2, len(frame))
    report = jbels.evaluate(KALMAN, frame, y, delay=delay)
    covered = ((report.lower <= y) & (y <= report.upper))[delay:]
    assert min(part.mean() for part in np.array_split(covered, 8)) > 0.78
    assert np.median((report.upper - report.lower)[delay + 50 : 3 * delay]) < 2.5 * 6.6


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(shipped=f.paid + pd.Timedelta("2D")),
        lambda f: f.assign(paid=f.paid.mask(f.paid == f.paid[300], f.paid[0])),
        lambda f: f.assign(paid=f.paid.dt.as_unit("ms").astype(int)),
        lambda f: pd.concat(
            [f.assign(paid=pd.date_range("2024-04-01", periods=1500, freq="min"), y=0), f]
        ),
    ],
    ids=["two columns", "one out of order", "Unix time", "late ties"],
)
def test_other_clocks_keep_a_baskets_lines_apart(change):
    frame = change(baskets())
    report = jbels.evaluate(KALMAN, frame, target="y")
    assert np.mean(report.predictions[-1500:] == frame.y[-1500:]) < 0.65


def test_a_few_stray_labels_do_not_hide_the_sorting():
    rng, frame = noise(4000)
    y = (np.arange(4000) > 2000) ^ np.isin(np.arange(4000), rng.integers(4000, size=6))
    with pytest.warns(UserWarning, match="look sorted"):
        assert jbels.evaluate(KALMAN, frame, y).sorted_by_label
