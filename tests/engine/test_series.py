"""Many series in one model: its forecasts, their intervals, and that every way in agrees."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest

import jbels
from experiments import generated_panels as panels
from experiments.panels import relative_rmse
from jbels.data import Limits
from jbels.engine import panel_queue
from jbels.engine.model import runner_of
from jbels.engine.runner import Runner
from jbels.features.recipe import _days_since_last_year

NAMES = {"time": "time", "series": "series"}
SHOPS, PROMOTED = panels.shops(12, 120), panels.promoted(30, 160, seed=2)
CUT = pd.Timestamp("2023-04-10")


def run(frame, horizon=7, model=None, **options):
    return jbels.evaluate(model or jbels.KalmanBELS(), frame, horizon=horizon, **NAMES | options)


@functools.cache
def shops():
    return run(SHOPS, quantiles=[0.05, 0.5, 0.95])


@functools.cache
def early():
    return run(SHOPS[SHOPS.time <= CUT]).model


def table_of(model, *future, **options):
    return pd.DataFrame(model.forecast(*future, **options)).astype({"time": "datetime64[ns]"})


def same(a, b):
    np.testing.assert_array_equal(a, b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frame", "horizon", "bound"),
    [
        (panels.shops(30, 200), 14, 0.9),
        (panels.rare(60, 150), 14, 0.78),
        (panels.signed(30, 250), 7, 1.02),
        (panels.hourly(4, 24 * 150), 24, 0.7),
        (panels.weekly(30, 200), 8, 0.55),
        (panels.monthly(50, 72), 6, 0.4),
    ],
    ids=["daily", "rare", "signed", "hourly", "weekly", "monthly"],
)
def test_defaults_are_accurate_and_cover(frame, horizon, bound):
    report, later = run(frame, horizon), slice(len(frame) // 2, None)
    assert relative_rmse(frame, report.predictions, horizon) < bound
    inside = (report.lower <= frame.y) & (frame.y <= report.upper)
    assert 0.86 < inside[later].mean() < (0.97 if np.mean(frame.y == 0) > 0.5 else 0.94)
    assert np.all(report.upper[later] > report.lower[later])
    assert (np.nanmin(report.lower) >= 0) == (frame.y.min() >= 0)


def test_a_row_has_no_forecast_until_its_series_had_a_label_a_horizon_before():
    report = shops()
    same(np.isnan(report.predictions), np.arange(len(SHOPS)) < 7 * 12)
    assert (report.cold_start_rows, report.n_series, report.season) == (7 * 12, 12, 7)
    assert np.all(np.diff(report.quantiles[7 * 12 :], axis=1) >= 0)


def test_no_label_within_the_horizon_is_read():
    changed = run(SHOPS.assign(y=SHOPS.y.where(SHOPS.time <= CUT, -1000 * SHOPS.y)))
    blind = SHOPS.time <= CUT + pd.Timedelta(days=7)
    for name in "predictions", "lower", "upper":
        same(getattr(changed, name)[blind], getattr(shops(), name)[blind])
    assert np.all(changed.predictions[~blind][:12] != shops().predictions[~blind][:12])


@pytest.mark.parametrize("shuffled", [False, True])
def test_batches_change_nothing(monkeypatch, shuffled):
    frame = PROMOTED[:1800]
    if shuffled:
        # Late rows, which come after the first that are checked for their order.
        jitter = np.random.default_rng(0).integers(150, size=1800) * (np.arange(1800) > 1100)
        frame = frame.iloc[np.argsort(np.arange(1800) + jitter, kind="stable")]
    whole = run(frame)
    monkeypatch.setattr(Runner, "batch_rows", 37)
    cut = run(frame)
    same(cut.predictions, whole.predictions)
    same(cut.upper, whole.upper)


def test_rows_by_series_are_sorted_and_reported_in_their_own_order():
    order = np.argsort(SHOPS.series.cat.codes, kind="stable")
    same(run(SHOPS.iloc[order]).predictions, shops().predictions[order])


def test_the_last_step_of_a_forecast_is_the_backtest():
    table = table_of(early(), quantiles=0.95)
    assert [*table] == ["series", "time", "step", "prediction", "lower", "upper", "quantile_0.95"]
    same(table.time, np.tile(pd.date_range(CUT, periods=8)[1:], 12))
    last, rows = table[table.step == 7], SHOPS.time == CUT + pd.Timedelta(days=7)
    same(last.prediction, shops().predictions[rows])
    same(last.lower, shops().lower[rows])
    same(last["quantile_0.95"], shops().quantiles[rows, 2])
    same(early().predict(table[["time", "series"]]), table.prediction)


def test_near_steps_use_fresher_labels_and_have_narrower_intervals():
    y = panels.wandering(np.random.default_rng(0), (130, 150), 0.9)
    frame = panels.as_frame(pd.date_range("2024-01-01", periods=130), y)
    rows = table_of(run(frame[: 120 * 150], 10).model).merge(frame.astype({"series": str}))
    by_step = rows.assign(error=(rows.prediction - rows.y).abs(), width=rows.upper - rows.lower)
    means = by_step.groupby("step")[["error", "width"]].mean()
    assert np.all(means.loc[1] < 0.65 * means.loc[10])
    assert 0.85 < np.mean((rows.lower <= rows.y) & (rows.y <= rows.upper)) < 0.95


def test_a_saved_model_goes_on_as_if_unbroken(tmp_path):
    jbels.save(tmp_path / "m.npz", early())
    for model in jbels.load_model(tmp_path / "m.npz"), pickle.loads(pickle.dumps(early())):
        rest = jbels.evaluate(model, SHOPS[SHOPS.time > CUT])
        same(rest.upper, shops().upper[SHOPS.time > CUT])


def test_a_young_series_learns_from_the_others():
    is_late = (SHOPS.series == "s3") & (SHOPS.time <= CUT - pd.Timedelta(days=20))
    frame, rows = SHOPS[~is_late], (SHOPS.series == "s3") & (SHOPS.time > CUT)
    young, full = run(frame).predictions[rows[~is_late]], shops().predictions[rows]
    assert np.abs(young - SHOPS.y[rows]).mean() < 1.25 * np.abs(full - SHOPS.y[rows]).mean()


def test_unknown_and_ended_series_get_no_forecast_and_are_counted():
    model = run(SHOPS[(SHOPS.series != "s0") | (SHOPS.time < "2023-02-01")]).model
    with pytest.warns(UserWarning, match="7 rows have no prediction, since 1 series.*'s0'"):
        table = table_of(model)
    same(table.prediction.isna(), table.series == "s0")
    with pytest.warns(UserWarning, match="1 series is new"):
        answers = model.predict({"time": ["2023-05-02"] * 2, "series": ["other", "s1"]})
    same(np.isnan(answers), [True, False])


def test_series_that_stand_still():
    frame = SHOPS.assign(y=SHOPS.y.mask(SHOPS.series == "s0", 0).mask(SHOPS.series == "s1", 5))
    table = table_of(run(frame).model).set_index("series")
    same(table.prediction["s0"], 0)
    same(table.prediction["s1"], 5)
    assert np.all(table.upper > table.lower)


@pytest.mark.filterwarnings("ignore:.*rows have no")
def test_columns_known_in_advance_are_asked_for_and_describing_ones_are_not():
    end = PROMOTED.time.max() - pd.Timedelta(days=7)
    model = run(PROMOTED[PROMOTED.time <= end]).model
    future = PROMOTED[PROMOTED.time > end].drop(columns="y")
    with pytest.raises(ValueError, match="needs the future values of price, promotion:"):
        model.forecast()
    table = table_of(model, future.drop(columns="kind"))
    pd.testing.assert_frame_equal(table, table_of(model, future[::-1]))
    assert table.prediction.notna().sum() == len(future)
    on, off = (table_of(model, future.assign(promotion=flag)).prediction.sum() for flag in (1, 0))
    assert 1.6 < on / off < 2.3
    with pytest.raises(ValueError, match="are of one series and time"):
        model.forecast(pd.concat([future, future[-1:]]))
    with pytest.raises(ValueError, match="the future has no row from 2023-06-04 to 2023-06-10"):
        model.forecast(PROMOTED[:50])


def test_a_future_without_series_holds_for_all():
    model = run(
        SHOPS.assign(holiday=SHOPS.time.dt.day == 3)[["time", "series", "holiday", "y"]]
    ).model
    days = pd.date_range("2023-05-02", periods=7)
    assert table_of(model, {"time": days, "holiday": days.day == 3}).prediction.notna().sum() == 84


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.date_range("2020-01-31", periods=48, freq="ME"), ["2024-01-31", "2024-02-29"]),
        (pd.date_range("2020-01-01", periods=48, freq="QS"), ["2032-01-01", "2032-04-01"]),
        (pd.bdate_range("2024-01-01", periods=49), ["2024-03-08"]),
        (pd.Index(range(0, 480, 10)), ["480", "490"]),
        (
            pd.date_range(end="2024-10-27 01:00", periods=48, freq="h", tz="Europe/Berlin"),
            ["2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00"],
        ),
    ],
    ids=["months", "quarters", "weekdays", "numbers", "zone"],
)
def test_future_times(times, expected):
    y = np.random.default_rng(0).poisson(50, (len(times), 2))
    table = run(panels.as_frame(times, y), 2).model.forecast()
    assert table["time"].astype(str).tolist() == expected * 2
    np.testing.assert_allclose(table["prediction"], 50, rtol=0.3)


def test_holidays_are_found_a_year_back():
    days = np.array(["1988-05-30", "1988-11-24", "1988-12-25"], "datetime64[D]")
    by_date, by_weekday = _days_since_last_year(days.astype(float) * 86400)
    assert (days - by_weekday)[:2].astype(str).tolist() == ["1987-05-25", "1987-11-26"]
    assert str((days - by_date)[2]) == "1987-12-25"


def test_models_without_series_forecast_too():
    options = {"task": "regression", "time": "time", "horizon": 3, "lags": [7]}
    fleet = jbels.evaluate(jbels.KalmanBELS(), SHOPS, group="series", **options).model
    table = table_of(fleet, quantiles=0.5)
    same(table.prediction, table["quantile_0.5"])
    same(table.prediction[:3], fleet.predict(table[["time", "series"]][:3]))
    with pytest.raises(ValueError, match="made with --time and --horizon"):
        jbels.evaluate(jbels.KalmanBELS(), SHOPS, task="regression").model.forecast()


def test_a_week_is_found_among_plain_numbers():
    by_number = run(SHOPS.assign(time=SHOPS.index // 12))
    assert by_number.mae < 1.05 * shops().mae


def test_listed_lags_replace_the_chosen_ones():
    names = [*run(SHOPS, lags=[7, 10]).model.importances]
    assert {"y (lag 7)", "y (lag 10)"} < {*names} and "y (season of 7)" not in names
    assert "y (season of 7)" in shops().model.importances


def test_repeated_rows_and_a_wrong_year():
    frame = pd.concat([SHOPS[:1200], SHOPS[1197:]], ignore_index=True)
    frame.loc[1100, "time"] += pd.Timedelta(days=3650)
    report = run(frame)
    assert report.notices[0].startswith("in column 'time', 2033")
    assert report.notices[1].startswith("3 rows have the 'series' and the step")
    assert report.mae < 1.05 * shops().mae
    same(report.model.forecast()["time"], shops().model.forecast()["time"])


def test_among_very_many_series_a_bounded_number_is_learned(monkeypatch):
    monkeypatch.setattr(panel_queue, "SAMPLED_SERIES", 100)
    report = run(panels.shops(1100, 30), 2)
    assert 0.85 < report.coverage < 0.96
    assert 150 * 28 < runner_of(report.model).panel_queue.samples.rows - report.rows < 250 * 28


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (SHOPS, {"time": None}, "needs a time column"),
        (SHOPS.assign(g=1), {"group": "g", "target": "y"}, "give one of them"),
        (SHOPS, {"task": "classification"}, "not a class"),
        (SHOPS[:12], {}, "no series has two times"),
        (SHOPS.loc[SHOPS.index.repeat(2)], {}, "sum the rows of each step"),
        (SHOPS, {"quantiles": 1.0}, "a quantile must be"),
        (panels.shops(400, 4), {"limits": Limits(max_model_mb=1)}, "over 1 MB"),
    ],
)
def test_refusals(frame, options, message):
    with pytest.raises(ValueError, match=message):
        run(frame, **options)


def test_compare_gives_all_learners_the_same_rows():
    learners = ["kalman", "seasonal-naive", "lightgbm"]
    ours, naive, peer = jbels.compare(learners, SHOPS, horizon=7, **NAMES).runs
    assert (ours["mae"], naive["mae"]) == pytest.approx((shops().mae, shops().seasonal_naive_mae))
    assert peer["mae"] < 3 * naive["mae"]


def test_a_live_model_learns_what_the_backtest_does():
    live, rows = jbels.Online(horizon=7, **NAMES), SHOPS[SHOPS.time <= CUT]
    first = live.predict(rows[["time", "series"]][:12], id=[*range(12)])
    assert {answer.prediction for answer in first} == {None}
    live.label([*range(12)], rows.y[:12])
    live.learn(rows[["time", "series"]][12:], rows.y[12:])
    pd.testing.assert_frame_equal(table_of(live.model), table_of(early()))
    assert live.report().unanswered_rows < 18


def test_a_live_model_answers_from_its_latest_labels(tmp_path):
    live, table = jbels.Online(early()), table_of(early())
    answers = live.predict(table[["time", "series"]], id=[*range(len(table))])
    same(np.float32([answer.upper for answer in answers]), table.upper)
    jbels.save(tmp_path / "live.npz", live.model)
    live = jbels.Online(jbels.load_model(tmp_path / "live.npz"))
    live.label(0, 50 * table.prediction[0])
    assert live.predict({"time": "2023-04-12", "series": "s0"}).prediction > table.upper[1]
    assert live.predict({"time": "2023-04-12", "series": "new"}).prediction is None
    with pytest.raises(ValueError, match="the series is missing"):
        live.predict({"time": "2023-04-12"})


def test_a_live_model_waits_for_a_second_time():
    live, frame = jbels.Online(horizon="2d", **NAMES), panels.shops(1050, 3)
    live.learn(frame[["time", "series"]][:1050], frame.y[:1050])
    with pytest.raises(ValueError, match="not shown the length of a step"):
        live.model.forecast()
    live.learn(frame[["time", "series"]][1050:], frame.y[1050:])
    assert table_of(live.model).prediction.notna().sum() == 2100


@pytest.mark.slow
def test_other_learners_get_intervals_too():
    report = run(SHOPS, model=jbels.AOSELM(n_hidden=20))
    assert relative_rmse(SHOPS, report.predictions, 7) < 1 and 0.85 < report.coverage < 0.97
    assert table_of(report.model).upper.notna().all()


def test_regions_that_follow_each_other_are_sorted_by_time():
    north = SHOPS.series.isin(SHOPS.series.unique()[:10])
    stacked = pd.concat([SHOPS[north], SHOPS[~north]])
    in_order = stacked.sort_values("time", kind="stable")
    assert run(stacked).mae == run(in_order).mae


def test_a_mistyped_year_is_noticed_among_rows_that_are_sorted_by_series():
    frame = SHOPS.sort_values("series", kind="stable", ignore_index=True)
    frame.loc[700, "time"] += pd.Timedelta(days=3650)
    report = run(frame)
    assert report.notices[0].startswith("in column 'time', 2033")
    same(np.unique(report.model.forecast()["time"]), np.unique(shops().model.forecast()["time"]))


def panel_at(times):
    rows = pd.DataFrame({"time": times}).merge(pd.DataFrame({"series": [*"abc"]}), how="cross")
    return rows.assign(y=np.random.default_rng(0).poisson(20, len(rows)))


def test_opening_hours_follow_daylight_saving():
    hours = pd.date_range("2024-03-01", "2024-03-31 12:00", freq="h", tz="Europe/Berlin")
    model = run(panel_at(hours[(hours.hour >= 9) & (hours.hour <= 12)]), horizon=24).model
    assert sorted({time[11:13] for time in model.forecast()["time"]}) == ["09", "10", "11", "12"]


def test_a_horizon_that_holds_only_a_weekend_is_refused():
    with pytest.raises(ValueError, match="longer --horizon"):
        run(panel_at(pd.bdate_range("2024-01-01", "2024-03-29")), horizon=1).model.forecast()


def test_a_monthly_series_keeps_its_day():
    months = pd.date_range("2018-01-01", periods=60, freq="MS") + pd.Timedelta(days=27)
    times = run(panel_at(months), horizon=3).model.forecast()["time"]
    assert set(pd.to_datetime(times).day) == {28}


def test_a_blank_cell_leaves_a_column_describing_its_series():
    frame = SHOPS.assign(region=np.where(SHOPS.series == "s0", "north", "south"))
    frame.loc[900, "region"] = None
    assert table_of(run(frame, target="y").model).prediction.notna().all()


def test_blank_future_values_are_counted():
    model = run(PROMOTED[PROMOTED.time < PROMOTED.time.unique()[-14]]).model
    future = PROMOTED.drop(columns="y")
    future = future.assign(**{future.columns[-1]: np.nan})
    with pytest.warns(UserWarning) as caught:
        model.forecast(future)
    assert any("missing values of the data were filled in" in str(w.message) for w in caught)


def test_an_infinite_price_spoils_no_forecast():
    frame = SHOPS.assign(price=np.where(SHOPS.index == 5, np.inf, 2.5 + SHOPS.index % 3))
    assert run(frame, target="y").mae < 1.1 * shops().mae


def test_lumpy_demand_adds_up_and_a_dropped_product_stays_at_zero():
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=400)
    frame = pd.DataFrame({"day": days}).merge(pd.DataFrame({"part": range(60)}), how="cross")
    lumps = (rng.random(len(frame)) < 0.02) * rng.poisson(500, len(frame))
    frame["sold"] = np.where(frame.part > 0, lumps, 10 * (frame.day < days[100]))
    options = {"time": "day", "series": "part", "horizon": 7, "task": "regression"}
    found, later = jbels.evaluate(jbels.KalmanBELS(), frame, **options), frame.day >= days[200]
    assert found.predictions[later].sum() == pytest.approx(frame.sold[later].sum(), rel=0.12)
    assert not found.predictions[later & (frame.part == 0)].any()
