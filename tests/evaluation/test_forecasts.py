import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import jbels
from jbels.features.lags import Lags
from jbels.features.series import Series, Timeline
from jbels.storage.migrations.version_2 import _add_root_variance
from tests.configs import KALMAN, KALMAN_OPTIONS, in_chunks

ELM = jbels.AOSELM(n_hidden=10, chunk_size=4)


def demand(n_hours, shops="a", missing=0.0, seed=0):
    """Hourly counts with a daily cycle, in order of time."""
    rng = np.random.default_rng(seed)
    hour = np.arange(n_hours).repeat(len(shops))
    level = (25 + 20 * np.sin(hour * np.pi / 12)) * np.resize(1 + np.arange(len(shops)), len(hour))
    frame = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(hour, "h")})
    frame = frame.assign(shop=np.resize([*shops], len(hour)), sold=rng.poisson(level) + 0.0)
    return frame[rng.random(len(frame)) >= missing].reset_index(drop=True)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    lags=st.sampled_from([None, "2", "1,5", "3,8"]),
    delay=st.sampled_from([0, 1, 4]),
    horizon=st.sampled_from([None, 1, 6]),
    group=st.booleans(),
    time=st.booleans(),
    n_future=st.integers(1, 30),
    chunk_size=st.just(1),
)
@example(lags="1,5", delay=4, horizon=6, group=True, time=True, n_future=19, chunk_size=4)
@example(lags="3,8", delay=0, horizon=None, group=False, time=False, n_future=7, chunk_size=4)
def test_predict_gives_what_the_backtest_does(
    command, tmp_path, lags, delay, horizon, group, time, n_future, chunk_size
):
    if not (lags or horizon):
        horizon = 2
    frame = demand(70, "ab" if group else "a", missing=0.1)
    past, future = frame[:-n_future], frame[-n_future:]
    options = [*KALMAN_OPTIONS, f"--set=chunk_size={chunk_size}", "--task=regression"]
    options += [f"--delay={delay}{'h' * time}", "--group=shop" if group else "--ignore=shop"]
    options += ["--time=at"] * time + [f"--lags={lags}"] * bool(lags)
    options += [f"--horizon={horizon}"] * bool(horizon)
    paths = {name: tmp_path / f"{name}.csv" for name in ("past", "future", "both")}
    for name, rows in zip(
        paths, (past, future, pd.concat([past, future.assign(sold=np.nan)])), strict=True
    ):
        rows.to_csv(paths[name], index=False)
    saved = tmp_path / "m.npz"
    assert command("run", paths["past"], *options, "--checkpoint", saved, "--overwrite")[0] == 0
    backtest = command("run", paths["both"], *options, "--predictions=-")[1].split()
    # The future's targets are in its file, and must not be read.
    assert command("predict", saved, paths["future"])[1].split()[1:] == backtest[-n_future:]


def test_a_saved_kalman_forecasts_as_its_backtest_scored(tmp_path):
    frame, options = demand(600), {"task": "regression", "time": "at", "lags": [1, 24]}
    whole = jbels.evaluate(KALMAN, frame, horizon="1d", **options)
    jbels.save(tmp_path / "m.npz", jbels.evaluate(KALMAN, frame[:-24], horizon=24, **options).model)
    model, tomorrow = jbels.load_model(tmp_path / "m.npz"), frame[-24:].drop(columns="sold")
    np.testing.assert_array_equal(model.predict(tomorrow), whole.predictions[-24:])
    np.testing.assert_array_equal(model.predict_interval(tomorrow)[1], whole.upper[-24:])
    assert np.abs(whole.predictions - frame.sold)[-24:].mean() < 6
    assert whole.lower.min() >= 0
    with pytest.warns(UserWarning, match="24 rows are no later than the model's last"):
        model.predict(frame[:24])
    with pytest.warns(UserWarning, match="24 rows lie further ahead"):
        model.predict(demand(624)[-48:])
    with pytest.raises(ValueError, match="lacks the model's column at"):
        model.predict(tomorrow.drop(columns="at"))


@given(
    slots=st.lists(st.integers(0, 30), min_size=1, max_size=40),
    lead=st.integers(1, 7),
    cut=st.integers(0, 40),
)
def test_a_lag_is_the_latest_known_label_some_multiples_back(slots, lead, cut):
    slots, series = np.array(slots), Series(lags=(2, 5), lead=lead)
    labels, depth, expected = np.arange(len(slots)), lead + 25, []
    for i, slot in enumerate(slots):
        known = dict(zip(slots[:i][-depth:], labels[:i][-depth:], strict=True))
        for lag in series.lags:
            starts = [lead, max(slot - slots[i - 1], lead)]
            tried = [slot - (-(-start // lag) + m) * lag for start in starts for m in range(4)]
            expected.append(next((known[at] for at in tried if at in known), -1))
    timeline, found = Timeline(slots[:0], labels[:0]), []
    for part in filter(len, np.split(labels, [cut])):
        arriving = slots[part], part
        values, exists = timeline.look_up(slots[part], arriving, np.arange(len(part)), series)
        timeline.add(*arriving, series)
        found += np.where(exists, values, -1).ravel().tolist()
    assert found == expected


def test_forecasts_add_up_once_sales_turn_intermittent():
    rng = np.random.default_rng(0)
    sold = np.append(rng.poisson(12, 1200), rng.poisson(12, 4000) * (rng.random(4000) < 0.2))
    table = {"day": np.arange(5200) % 7, "sold": sold}
    report = jbels.evaluate(KALMAN, table, task="regression", horizon=7, lags=[7, 14])
    plain = jbels.evaluate(KALMAN, table, task="regression").predictions[2500:].sum()
    assert report.predictions[2500:].sum() == pytest.approx(plain, rel=0.03)
    # The square of the mean root would be 80% low.
    assert plain == pytest.approx(sold[2500:].sum(), rel=0.15)


def test_a_stored_model_that_learned_roots_gives_means():
    lags, roots = Lags(series=Series(by_root=True)), np.random.default_rng(0).normal(5, 2, 100_000)
    answers = lags.from_learner({"prediction": np.array([5.0]), "deviation": np.array([2.0])})
    assert answers["prediction"][0] == pytest.approx(np.mean(roots**2), rel=0.01)
    # For a learner without deviations, the variance comes from the labels that the file has kept.
    series = {"by_root": True, "season": 3}
    arrays = {"slots": np.arange(100_000), "labels": (roots + np.arange(100_000) % 3)[:, None]}
    arrays = {f"model/queues/0/timeline/{name}": values for name, values in arrays.items()}
    _add_root_variance({"series": {"series": series}}, arrays, "")
    answers = Lags(series=Series(**series)).from_learner({"prediction": np.array([5.0])})
    assert answers["prediction"][0] == pytest.approx(np.mean(roots**2), rel=0.01)


def test_gaps_in_time_do_not_shift_the_seasonal_naive_forecast():
    frame = demand(400, missing=0.2).assign(sold=lambda rows: 1.0 + rows["at"].dt.hour)
    options = {"task": "regression", "horizon": 24}
    last = jbels.evaluate(KALMAN, frame, time="at", **options).last_rows
    np.testing.assert_allclose(last["seasonal"][-200:], last["actual"][-200:])
    assert last["time"][-1] == frame["at"].iloc[-1]
    assert jbels.evaluate(KALMAN, frame, **options).seasonal_naive_mae > 3


def test_mase_is_against_the_seasonal_naive_forecast_of_each_series():
    frame = demand(300, "ab")
    report = jbels.evaluate(KALMAN, frame, task="regression", time="at", group="shop", horizon=6)
    errors = (frame.sold - frame.groupby("shop").sold.shift(24)).abs()[48:]
    assert (report.horizon, report.season) == (6, 24)
    kept = report.last_rows
    found = np.abs(kept["actual"] - kept["seasonal"])[kept["row"] >= 48]
    assert found.mean() == pytest.approx(errors.mean())
    assert report.mase == pytest.approx(report.mae / report.seasonal_naive_mae)
    members = report.members
    np.testing.assert_allclose(members["mase"], members["mae"] / members["seasonal_naive_mae"])


@pytest.mark.parametrize(("frequency", "season"), [("MS", 12), ("QE", 4), ("B", 7), ("15min", 96)])
def test_calendars(frequency, season):
    at = pd.date_range("2001-01-01", periods=200, freq=frequency)
    frame = pd.DataFrame({"at": at, "sold": np.arange(200) + 0.5})
    report = jbels.evaluate(KALMAN, frame, time="at", horizon=1, lags=[1, 2])
    assert (report.season, report.last_value_mae) == (season, pytest.approx(1))
    back = 5 if frequency == "B" else season
    assert report.last_rows["seasonal"][-1] == pytest.approx(frame.sold.iloc[-1 - back])


@pytest.mark.parametrize("options", [{"horizon": 6}, {"horizon": "4h", "delay": "2h"}])
def test_no_label_is_used_within_the_horizon(options):
    frame, options = demand(200), options | {"task": "regression", "time": "at", "lags": [1]}
    first = jbels.evaluate(ELM, frame, **options)
    frame.loc[100, "sold"] += 50
    assert (jbels.evaluate(ELM, frame, **options).predictions != first.predictions).argmax() == 106
    assert "1 as 6" in first.notices[0]


def test_a_model_keeps_its_horizon_and_serves_live():
    frame, options = demand(1100), {"task": "regression", "time": "at", "lags": 2, "horizon": 12}
    whole = jbels.evaluate(in_chunks(4), frame, **options)
    model = jbels.evaluate(in_chunks(4), frame[:1050], **options).model
    np.testing.assert_array_equal(
        jbels.evaluate(model, frame[1050:]).predictions, whole.predictions[1050:]
    )
    with pytest.raises(ValueError, match="horizon of 12 steps, which cannot change to 3"):
        jbels.evaluate(model, frame[1050:], horizon=3)
    live, coming = jbels.Online(model), frame[1050:1062].drop(columns="sold")
    from_snapshot = live.model.predict(coming)
    answers = [answer.prediction for answer in live.predict(coming)]
    np.testing.assert_allclose(answers, from_snapshot, rtol=1e-5)
    # It has learned the labels that the backtest still held back, but reads the same lags.
    np.testing.assert_allclose(answers, whole.predictions[1050:1062], atol=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": "1d,1w"}, "needs a time column"),
        ({"lags": [0]}, "a lag must be a whole number of steps"),
        ({"lags": "1,x"}, "a lag must be a number or a duration"),
        ({"horizon": "90min", "time": "at", "group": "shop"}, "a step is 1h"),
        ({"horizon": 2, "time": "at"}, "name the series with --series or --group"),
        ({"season": 2, "task": "classification"}, "a season is for regression"),
        ({"level": 0.8}, "only KalmanBELS in regression"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jbels.evaluate(ELM, demand(30, "abc"), **{"task": "regression"} | options)


@pytest.fixture(scope="module")
def uneven():
    """The noise goes by the hour, and the target is never negative."""
    rng = np.random.default_rng(0)
    hour = np.arange(8000) % 8
    sold = np.abs(
        3 + rng.normal(size=8000) * np.where(hour == 3, 8, 1) * np.where(hour == 6, 0.2, 1)
    )
    frame = pd.DataFrame({"hour": hour, "noise": rng.normal(size=8000), "sold": sold})
    return frame, jbels.evaluate(KALMAN, frame)


def test_intervals_follow_the_row_and_keep_the_sign(uneven):
    frame, report = uneven
    covered = (report.lower <= frame.sold) & (frame.sold <= report.upper)
    assert covered[1000:].groupby(frame.hour).mean().between(0.85, 0.95).all()
    assert (report.lower.min(), report.level) == (0, 0.9)
    assert jbels.evaluate(KALMAN, frame.assign(sold=frame.sold - 1)).lower.min() < -1


@pytest.mark.parametrize("level", [0.5, 0.7, 0.99])
def test_the_level_can_be_chosen(uneven, level):
    frame, usual = uneven
    report = jbels.evaluate(KALMAN, frame, level=level)
    assert report.coverage == pytest.approx(level, abs=0.1 * (1 - level) + 0.003)
    np.testing.assert_array_equal(
        usual.model.predict_interval(frame[:9], level), report.model.predict_interval(frame[:9])
    )


def test_compare_gives_everyone_the_same_lags_and_delays(command, file):
    frame = demand(150, "ab", missing=0.1)
    terms = {"time": "at", "group": "shop", "lags": "1,24", "horizon": "6", "task": "regression"}
    report = jbels.evaluate(KALMAN, frame, **terms)
    runs = jbels.compare([KALMAN, "seasonal-naive", "lightgbm"], frame, **terms).runs
    assert [run["mae"] for run in runs[:1]] == pytest.approx([report.mae])
    assert runs[1]["mase"] == 1
    assert runs[2]["mase"] < 1.5
    path = file(frame.to_csv(index=False))
    flags = [f"--{name}={value}" for name, value in terms.items()]
    results = path.with_name("runs.csv")
    assert command("compare", path, *flags, "--model=lightgbm", "--results", results)[0] == 0
    assert pd.read_csv(io.StringIO(results.read_text())).mae[0] == pytest.approx(runs[2]["mae"])
