"""One table as other programs export it gives the same result, or a refusal with the cause."""

import uuid

import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.data.encoding.timestamps import read_time

SMALL, N = jbels.KalmanBELS(n_enhancement=6, window=24, trees=False), 600
RNG = np.random.default_rng(0)
NOISE, SIZES = RNG.normal(size=N).round(2), RNG.integers(100, 200_000, N)
DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 900, N), "D")


@pytest.fixture
def csv(file):
    return lambda frame, **options: file(frame.to_csv(index=False, **options))


def table(column, y):
    return pd.DataFrame({"x": column, "noise": NOISE, "y": np.asarray(y) * 1})


def assert_same_run(found, expected, **options):
    reports = [jbels.evaluate(SMALL, s, probabilities=True, **options) for s in (found, expected)]
    np.testing.assert_allclose(reports[0].proba, reports[1].proba, atol=1e-4)


@pytest.mark.parametrize(
    "spell",
    [
        "{}ms".format,
        "{}KB".format,
        "{} days".format,
        "CHF {}".format,
        "R$ {}.00".format,
        lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}",
        lambda s: str(pd.Timedelta(seconds=s)),
        lambda s: f"{s // 60}m{s % 60}s" if s % 2 else f"{s}s",
        lambda s: f"{s // 60}:{s % 60:02}",
        lambda s: pd.Timedelta(seconds=s).isoformat(),
        lambda s: f"{s // 60} minutes {s % 60} seconds",
        lambda s: f"{s / 1000} kg" if s % 3 == 0 else f"{s} g",
    ],
)
def test_quantities_with_units_are_numbers(csv, spell):
    clean = table(SIZES, SIZES > 90_000)
    assert_same_run(csv(clean.assign(x=clean.x.map(spell))), clean)


def test_a_model_of_durations_reads_the_csv_of_its_frame(csv):
    frame = table(pd.to_timedelta(SIZES, "s"), SIZES > 90_000)
    model = jbels.evaluate(SMALL, frame).model
    np.testing.assert_array_equal(model.predict_proba(csv(frame)), model.predict_proba(frame))


def test_words_among_numbers_do_not_excuse_a_damaged_one():
    frame = table(np.where(np.arange(N) % 25, SIZES.astype(str), "pending"), SIZES > 90_000)
    model = jbels.evaluate(SMALL, frame).model
    assert len(model.predict([{"x": "withheld", "noise": 0}])) == 1
    for text in "200 kg", "29O0":
        with pytest.raises(ValueError, match=f"column 'x': '{text}' is not a number"):
            model.predict([{"x": text, "noise": 0}])


@pytest.mark.parametrize("taught", ".,")
def test_each_table_has_its_own_decimal_mark(csv, taught):
    frame = table(RNG.uniform(1, 9, N).round(3), NOISE > 0)
    model = jbels.evaluate(SMALL, csv(frame, sep=";", decimal=taught)).model
    expected = model.predict_proba(frame)
    for mark in ".,":
        found = model.predict_proba(csv(frame, sep=";", decimal=mark))
        np.testing.assert_array_equal(found, expected)
    rows = [{"x": "", "noise": 0}, frame.iloc[0, :2].to_dict()]
    np.testing.assert_allclose(model.predict_proba(rows)[1], expected[0], rtol=1e-5)


def test_short_years_with_dots_and_zero_dates(csv):
    clean = table(DAYS.where(np.arange(N) % 9 > 0), DAYS.day_of_week > 4)
    assert_same_run(csv(clean, date_format="%d.%m.%y"), clean)
    assert_same_run(csv(clean, na_rep="0000-00-00"), clean)


def test_a_last_column_of_times_is_no_libffm(csv):
    frame = table(DAYS + pd.Timedelta("90s"), NOISE > 0)[["y", "noise", "x"]]
    assert_same_run(csv(frame), frame, target="y")


def test_a_model_of_iso_dates_does_not_guess_the_order_of_day_and_month():
    frame = table(DAYS, DAYS.day_of_week > 4)
    model = jbels.evaluate(SMALL, frame).model
    expected = model.predict_proba(frame)
    for form in "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y":
        found = model.predict_proba(frame.assign(x=DAYS.strftime(form)))
        np.testing.assert_array_equal(found, expected)
    live = jbels.Online(model)
    answers = [
        live.predict({"x": day, "noise": 0}).probabilities for day in ("02.03.2024", "2024-03-02")
    ]
    assert answers[0] == answers[1]
    for ask in model.predict, live.predict:
        with pytest.raises(ValueError, match="may have the day or the month first"):
            ask([{"x": "02/03/2024", "noise": 0}])


@pytest.mark.parametrize(
    ("frequency", "form"),
    [("MS", "%m/%d/%Y"), ("MS", "%d.%m.%Y"), ("MS", "%Y.%m"), ("W-MON", "%G%V"), ("QS", "%Y%q")],
)
def test_periods_of_a_clock(csv, frequency, form):
    times = pd.date_range("2012-01-02", periods=130, freq=frequency)
    clean = pd.DataFrame({"t": times, "y": 50 + np.arange(130) * 5 % 12})
    spelled = (times.to_period("Q") if "q" in form else times).strftime(form)
    options = {"time": "t", "horizon": 1, "lags": [1, 12], "task": "regression"}
    found, expected = (
        jbels.evaluate(SMALL, rows, **options) for rows in (csv(clean.assign(t=spelled)), clean)
    )
    np.testing.assert_array_equal(found.predictions, expected.predictions)


def test_many_monthly_series_show_their_order_only_after_the_first_rows(csv):
    months = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=15, freq="MS")})
    frame = months.merge(pd.DataFrame({"shop": range(150)}), how="cross").assign(y=2.5)
    source = csv(frame, date_format="%m/%d/%Y")
    model = jbels.evaluate(SMALL, source, time="t", series="shop").model
    assert pd.DataFrame(model.forecast()).t.max() == pd.Timestamp("2021-04-01")


@pytest.mark.parametrize("zone", [None, "America/Chicago"])
@pytest.mark.parametrize("options", [{"series": "shop"}, {"lags": [7]}])
def test_any_time_of_a_day_gets_that_days_forecast(zone, options):
    days = pd.date_range("2024-01-01", periods=126, tz=zone)
    frame = pd.DataFrame({"shop": "a", "day": days, "y": 9.5 + 50 * (days.day_of_week > 4)})
    model = jbels.evaluate(SMALL, frame[:-7], time="day", horizon=7, **options).model
    late = frame[-7:].assign(day=days[-7:] + pd.Timedelta("23h"))
    np.testing.assert_allclose(model.predict(late), model.predict(frame[-7:]), atol=1)


def test_unix_times_may_come_in_any_unit():
    hours = pd.date_range("2024-01-01", periods=N, freq="h")
    frame = pd.DataFrame({"t": hours.as_unit("s").asi8, "y": 20.5 + 80 * (hours.hour > 8)})
    model = jbels.evaluate(SMALL, frame[:-24], time="t", horizon="1d", lags=["1d"]).model
    expected = model.predict(frame[-24:])
    np.testing.assert_array_equal(model.predict(frame[-24:].assign(t=frame.t * 1000)), expected)
    answers = [jbels.Online(model).predict({"t": int(frame.t[N - 9]) * k}) for k in (1, 10**6)]
    assert answers[0].prediction == answers[1].prediction


def test_label_times_never_come_before_their_time():
    at = pd.date_range("2024-01-01", periods=N, freq="10min")
    known, options = at + pd.Timedelta("5h"), {"time": "at", "label_time": "known"}
    frame = table(SIZES, np.arange(N) // 20 % 2).assign(at=at.as_unit("ms").asi8)
    in_units = [frame.assign(known=known.as_unit(unit).asi8) for unit in ("s", "ms")]
    assert_same_run(*in_units, **options)
    by_day = frame.assign(at=at, known=known.strftime("%Y-%m-%d"))
    report = jbels.evaluate(SMALL, by_day, **options)
    assert report.cold_start_rows == 24 * 6
    with pytest.raises(ValueError, match="'known' lie before their row's 'at'"):
        jbels.evaluate(SMALL, frame.assign(known=5), **options)


def test_a_files_marker_is_a_gap_in_other_sources_too(csv):
    regions = RNG.choice(["NA", "EU", "AS"], N)
    frame = table(regions, regions == "NA")
    model = jbels.evaluate(SMALL, csv(frame)).model
    np.testing.assert_array_equal(model.predict_proba(frame), model.predict_proba(csv(frame)))
    live = jbels.Online(model)
    answers = [live.predict({"x": region, "noise": 0}).probabilities for region in ("NA", None)]
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    ("ids", "taught", "asked"),
    [
        ([str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(150)], str.lower, str.upper),
        ([str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(150)], str.upper, str.lower),
        (RNG.integers(10**17, 10**18, 150), float, int),
        ([0.1, 0.2, 0.7], float, np.float32),
    ],
)
def test_ids_and_codes_in_another_spelling(ids, taught, asked):
    which = RNG.integers(len(ids), size=N)
    first, later = (table([spell(ids[i]) for i in which], which % 2) for spell in (taught, asked))
    model = jbels.evaluate(SMALL, first, categorical="x").model
    np.testing.assert_array_equal(model.predict_proba(later), model.predict_proba(first))
    answers = [
        jbels.Online(model).predict({"x": f.x[0], "noise": 0}).probabilities for f in (first, later)
    ]
    assert answers[0] == answers[1]


def test_ids_that_have_lost_digits_are_refused():
    frame = table(RNG.integers(10**17, 10**18, 150)[SIZES % 150], NOISE > 0)
    model = jbels.evaluate(SMALL, frame, categorical="x").model
    for ask in model.predict, jbels.Online(model).predict:
        with pytest.raises(ValueError, match="has lost its last digits"):
            ask([{"x": float(frame.x[0]), "noise": 0}])


@pytest.mark.parametrize("key", ["qty", "quantity_kg"])
def test_a_shortened_or_lengthened_key_is_refused(key):
    model = jbels.evaluate(SMALL, table(SIZES, NOISE > 0).rename(columns={"x": "quantity"})).model
    for ask in model.predict, jbels.Online(model).predict:
        with pytest.raises(ValueError, match="quantity"):
            ask([{key: 5, "noise": 0}])
        assert len(ask([{"quarry": 5, "quantity_note": 1, "qy": 2, "noise": 0}])) == 1


@pytest.mark.parametrize("names", [["3G", "4G", "5G"], ["1d", "7d", "1m"], ["1L", "2L", "NULL"]])
def test_a_few_names_with_digits_stay_categories(csv, names):
    frame = table(np.array(names)[SIZES % 3], SIZES % 3 == 1)
    model = jbels.evaluate(SMALL, csv(frame)).model
    assert len(model.predict([{"x": "WiFi", "noise": 0}])) == 1


def test_a_marker_that_ends_in_the_unit_is_still_a_marker(csv):
    clean = table(np.where(SIZES % 7, SIZES, np.nan), SIZES > 90_000)
    assert_same_run(
        csv(clean.assign(x=np.where(SIZES % 7, SIZES.astype(str) + " L", "NULL"))), clean
    )


def test_one_comma_does_not_change_a_tables_decimal_mark(csv):
    frame = table(RNG.uniform(1, 9, N).round(3), NOISE > 0)
    model, asked = jbels.evaluate(SMALL, frame).model, frame.assign(noise=["2,5", *[1] * (N - 1)])
    expected = model.predict_proba(frame.assign(noise=1))
    np.testing.assert_array_equal(model.predict_proba(csv(asked))[1:], expected[1:])


def test_a_counter_is_no_week_and_a_bare_delay_counts_weeks():
    counted = table(200_001 + np.arange(N) // 5, NOISE > 0)
    weeks = pd.date_range("2019-01-07", periods=N, freq="7D").strftime("%G%V").astype(int)
    assert jbels.evaluate(SMALL, counted, time="x", delay=4).label_delay == 20
    assert jbels.evaluate(SMALL, counted.assign(x=weeks), time="x", delay=4).label_delay == 4


@pytest.mark.parametrize("zone", ["EST-0500", "(EST)", "est", "Etc/GMT+5"])
def test_spellings_of_a_zone(zone):
    assert read_time(f"2024-01-05 10:00:00 {zone}", None)[1] == -5 * 3600


def test_a_zones_long_name_tells_no_offset(csv):
    frame = table(DAYS.strftime("%Y-%m-%d 10:00:00 Eastern Standard Time"), DAYS.day_of_week > 4)
    assert jbels.evaluate(SMALL, csv(frame[["x", "y"]])).accuracy > 0.9
    with pytest.raises(ValueError, match="is ambiguous or unknown"):
        jbels.evaluate(SMALL, frame.sort_values("x"), time="x")


@pytest.mark.parametrize(
    ("java", "python"),
    [("yy/MM/dd HH:mm:ss.S", "%y/%m/%d %H:%M:%S.0"), ("yyyy-D hh:m", "%Y-%j %H:%M")],
)
def test_arff_dates_follow_their_declared_format(file, java, python):
    clean = table(DAYS - pd.Timedelta(days=365 * 60, hours=11.5), DAYS.day_of_week > 4)
    head = f'@relation r\n@attribute x date "{java}"\n@attribute noise real\n@attribute y {{0,1}}\n'
    rows = clean.assign(x="'" + clean.x.dt.strftime(python) + "'").to_csv(index=False, header=False)
    assert_same_run(file(f"{head}@data\n{rows}"), clean)
    with pytest.raises(ValueError, match="'ww' in a date's format"):
        jbels.evaluate(SMALL, file(f"{head.replace(java, 'yyyy-ww')}@data\n{rows}"))


def test_whole_numbers_too_long_for_a_float_are_ids():
    frame = table(10**17 + SIZES % 20, SIZES % 20 % 3 == 0)
    assert jbels.evaluate(SMALL, frame).accuracy > 0.9


def test_partitions_are_columns(tmp_path):
    frame = table(np.where(NOISE > 0, "New York", "a/b"), NOISE > 0).assign(noise=SIZES)
    frame.to_parquet(tmp_path / "rows", partition_cols=["x"])
    model = jbels.evaluate(SMALL, tmp_path / "rows", shuffle=True).model
    assert np.mean(model.predict(frame) == frame.y) > 0.99


def test_partitions_may_be_numbers_at_first(tmp_path):
    for run in "1", "2", "2b":
        (tmp_path / f"run={run}").mkdir()
        pd.concat([table(SIZES, NOISE > 0)] * 2).to_csv(tmp_path / f"run={run}/0.csv", index=False)
    assert jbels.evaluate(SMALL, tmp_path).rows == 6 * N


def test_a_target_in_days_is_predicted_in_days(csv):
    frame = table(SIZES, SIZES // 10_000 + 1)
    source = csv(frame.assign(y=[f"{days} day{'s' * (days > 1)}" for days in frame.y]))
    found, expected = (jbels.evaluate(SMALL, s, task="regression") for s in (source, frame))
    assert found.mae == pytest.approx(expected.mae)


def test_labels_of_their_rows_own_date_come_at_its_end_in_later_rows_too():
    at = pd.date_range("2024-01-01", periods=2400, freq="h")
    known = at.floor("D") + pd.to_timedelta(1 * (np.arange(2400) < 1200), "D")
    y = RNG.integers(2, size=100).repeat(24)
    frame = pd.DataFrame({"at": at, "known": known, "y": y})
    report = jbels.evaluate(SMALL, frame, time="at", label_time="known")
    assert report.no_change_accuracy < 0.65


def test_merged_cells_count_for_each_of_their_rows(tmp_path):
    clean = table([f"shop {i // 10 % 3}" for i in range(N)], np.arange(N) // 10 % 3 == 0)
    clean.set_index(["x", "noise"]).to_excel(tmp_path / "m.xlsx")
    assert_same_run(tmp_path / "m.xlsx", clean)


def test_a_folders_files_are_read_in_one_code_page(tmp_path):
    towns = ["İzmir", "Muğla", "Şanlıurfa", "Eskişehir", "Diyarbakır", "Çanakkale"]  # noqa: RUF001
    for day, names in enumerate([towns, towns[:2]]):
        frame = pd.DataFrame({"x": range(60), "y": np.resize(names, 60)})
        frame.to_csv(tmp_path / f"{day}.csv", index=False, encoding="cp1254")
    assert len(jbels.evaluate(SMALL, tmp_path).labels) == len(towns)
    frame.assign(y=["Москва", "Новосибирск"] * 30).to_csv(tmp_path / "2.csv", encoding="cp1251")
    with pytest.raises(ValueError, match="like cp1251, but an earlier file's like cp1254"):
        jbels.evaluate(SMALL, tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        {300: '0.5,"item,late', 560: '0.5,5",late'},
        dict.fromkeys([300, 320], '0.5,"nut, long,late'),
        dict.fromkeys([300, 301], '0.5,",late'),
    ],
)
def test_stray_quotes_are_found_where_the_categories_have_changed(file, damage):
    lines = [damage.get(i, f"{i},part {i // 40},{'late' if i > 250 else i % 2}") for i in range(N)]
    with pytest.raises(ValueError, match="line 302: a quote is not closed"):
        jbels.evaluate(SMALL, file("\n".join(["x,name,y", *lines, ""])))
