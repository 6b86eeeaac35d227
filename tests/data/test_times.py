import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jbels
from jbels.data.encoding.order import runs_backwards
from jbels.data.encoding.timestamps import looks_like_date, read_time, read_times
from tests.tables import encoded


def hours_ahead(text):
    wall, offsets, _ = read_times(pa.array([text]), day_first=False)
    assert wall[0] == np.datetime64("2024-03-01T10:00:00").astype(float)
    assert read_time(text, day_first=False) == (wall[0], offsets[0])
    return offsets[0] / 3600


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("Fri Mar 01 2024 10:00:00 GMT+0300", 3),
        ("Fri Mar 01 2024 10:00:00 GMT-0330 (Newfoundland Standard Time)", -3.5),
        ("2024-03-01 10:00 UTC+3", 3),
        ("2024-03-01 10:00:00 +0100 CET", 1),
        ("Fri, 01 Mar 2024 10:00:00 GMT", 0),
        ("2024-03-01T10:00:00+05:30", 5.5),
        ("2024-03-01 10:00:00.000000000-0800", -8),
        ("2024-03-01 10:00:00+02", 2),
        ("[01/Mar/2024:10:00:00 +0900]", 9),
        ("Fri Mar  1 10:00:00 PST 2024", -8),
        ("2024-03-01 10:00 CEST", 2),
        ("2024-03-01T10:00+01:00[Europe/Paris]", 1),
        ("01-MAR-24 10.00.00.000000 AM -03:00", -3),
        ("01-MAR-24 10.00.00.000000 AM AMERICA/NEW_YORK", -5),
    ],
)
def test_an_offset_is_ahead_of_utc(text, hours):
    assert hours_ahead(text) == hours


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be set here")
@pytest.mark.parametrize(("name", "hours"), [("EST", -5), ("GMT", 0)])
def test_the_machines_zone_changes_nothing(monkeypatch, name, hours):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", f"{name}7")
            time.tzset()
            assert hours_ahead(f"Mar 1 2024 10:00 {name}") == hours
    finally:
        time.tzset()


SPELLINGS = {
    "1999-07": ["1999-07", "1999/7", "07/1999", "Jul 1999", "July-1999", "1999 Jul", "1999M07"],
    "1999-10": ["1999Q4", "Q4 1999", "1999年10月", "Okt. 1999"],
    "2023-03-06": [
        *["6. März 2023", "Montag, 6. März 2023", "6 mars 2023", "6 de marzo de 2023", "06MAR2023"],
        *["06-MAR-23", "2023-Mar-06", "March 6th, 2023", "2023年3月6日", "2023-W10", "Mar-06-2023"],
    ],
    "2023-03-06T15:04:05": [
        *["06-MAR-23 03.04.05.000000000 PM", "2023-03-06-15.04.05", "06MAR2023:15:04:05"],
        *["20230306T150405", "3/6/23 3:04:05 pm", "Mon Mar  6 15:04:05 2023"],
    ],
    "1962-03-04": ["03/04/62", "04-Mar-62"],
}


@pytest.mark.parametrize("moment", SPELLINGS)
def test_spellings_of_a_time(moment):
    found = {
        text: looks_like_date(text) and read_time(text, False)[0] for text in SPELLINGS[moment]
    }
    assert found == dict.fromkeys(SPELLINGS[moment], np.datetime64(moment, "s").astype(float))


def test_what_is_no_date():
    texts = ["5-45", "10-19", "1.2.3", "2005.01", "2012-13", "May", "Market 12 14", "2023-02-30"]
    assert [*filter(looks_like_date, [*texts, "20230131", "NA", "", "10.0.0.1", "555-1234"])] == []


@pytest.mark.parametrize(
    ("form", "frequency"), [("%Y%m", "MS"), ("%Y%m%d", "3D"), ("%Y%m%d%H%M%S", "100min")]
)
@pytest.mark.parametrize("kind", [str, int, float])
def test_digits_that_are_all_dates_are_dates(form, frequency, kind):
    times = pd.date_range("1998-11-01", periods=60, freq=frequency)
    found = encoded(pa.table({"a": [*map(kind, times.strftime(form))], "y": [0] * 60}))
    np.testing.assert_array_equal(found.x, encoded(pd.DataFrame({"a": times, "y": 0})).x)


@pytest.mark.parametrize("first", [200_001, 20_230_101, 2_023_010_100])
def test_counters_of_the_same_size_are_numbers(first):
    assert encoded({"a": first + np.arange(60), "y": [0] * 60}).kinds == {"a": "number"}


def test_an_ambiguous_zone_is_refused_in_a_clock_and_harmless_in_an_input():
    times = pd.date_range("2024-05-01", periods=60, freq="h")
    table = {"at": times.strftime("%Y-%m-%d %H:%M IST").tolist(), "y": [0] * 60}
    np.testing.assert_array_equal(encoded(table).x, encoded(pd.DataFrame({"at": times, "y": 0})).x)
    with pytest.raises(ValueError, match=r"column 'at': the zone of '.* IST' is ambiguous"):
        encoded(table, time="at")


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Sydney"])
@pytest.mark.parametrize("start", ["2024-01-10", "2024-03-01"])
def test_offsets_alone_give_the_calendar_of_their_zone(zone, start):
    times = pd.date_range(start, periods=2400, freq="h", tz=zone)
    texts = [*map(str, times[:2300]), *map(str, times[2300:].tz_convert("Asia/Tokyo"))]
    expected = encoded(pd.DataFrame({"at": times.tz_localize(None), "y": 0})).x
    np.testing.assert_array_equal(encoded({"at": texts, "y": [0] * 2400}).x, expected)


def test_a_model_without_a_zone_refuses_times_with_one():
    texts = ["2024-01-01 10:00"] * 1000 + ["2024-01-01T10:00Z", "2024-01-01T10:00+09:00"]
    with pytest.raises(ValueError, match=r"row 1001, column 'at': .* the model's times have none"):
        encoded({"at": texts, "y": [0] * 1002})


def test_label_times_without_a_zone_are_in_the_clocks():
    at = pd.date_range("2024-01-01", periods=200, freq="h", tz="Asia/Tokyo")
    table = pd.DataFrame(
        {"at": at, "known": at + pd.Timedelta("3h"), "y": np.arange(200) % 7 + 0.5}
    )
    zoned, naive = (
        jbels.evaluate(jbels.KalmanBELS(), rows, time="at", label_time="known").predictions
        for rows in (table, table.assign(known=table.known.dt.tz_localize(None)))
    )
    np.testing.assert_array_equal(naive, zoned)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_lag_of_days_holds_when_the_clocks_go_back(as_text):
    at = pd.date_range("2023-10-10", "2023-11-10", freq="30min", tz="America/Chicago")
    table = pd.DataFrame({"at": at.astype(str) if as_text else at, "y": at.hour + at.minute / 60})
    options = {"time": "at", "horizon": "30min", "lags": ["1d"], "season": "1w"}
    rows = jbels.evaluate(jbels.KalmanBELS(), table, **options).last_rows
    np.testing.assert_allclose(rows["seasonal"][-336:], table.y[-336:], atol=1e-4)


@pytest.mark.parametrize(
    ("frequency", "days"),
    [
        ("MS", ["2020-01-01", "2020-01-20", "2020-01-31"]),
        ("ME", ["2020-01-31", "2020-01-01"]),
        ("QS", ["2050-01-01", "2050-03-31"]),
        ("QE", ["2050-03-31", "2050-01-01"]),
    ],
)
def test_any_day_of_a_month_gets_that_months_forecast(tmp_path, frequency, days):
    at = pd.date_range("2005-01-01", periods=180, freq=frequency)
    table = pd.DataFrame({"at": at, "y": 100.5 + 50 * (at.month * 7 % 12)})
    report = jbels.evaluate(jbels.KalmanBELS(), table, time="at", horizon=1, lags=[1, 12])
    jbels.save(tmp_path / "m.npz", report.model)
    found = [jbels.load_model(tmp_path / "m.npz").predict({"at": [day]})[0] for day in days]
    assert found == [found[0]] * len(days)
    assert found[0] == pytest.approx(table.y[0], abs=20)


def test_serial_dates_get_a_notice():
    days, labels = 45292.5 + np.arange(60), [0, 1] * 30
    shuffled = np.random.default_rng(0).permutation(days)
    for columns in {"a": days}, {"order_date": shuffled}:
        assert "serial numbers" in encoded(columns | {"y": labels}).notices[0]
    assert encoded({"salary": shuffled, "y": labels}).notices == []


def test_what_counts_as_running_backwards():
    rows, jitter = np.arange(1000), np.random.default_rng(0).normal(0, 10, 1000)
    assert all(map(runs_backwards, [-rows, -rows // 100, jitter - rows, -rows[:8]]))
    assert not any(map(runs_backwards, [rows, rows + jitter, jitter, rows % 100, 0 * rows]))
    assert not runs_backwards(rows // 10 - rows % 10 * 1000, groups=rows % 10)


def test_dates_that_run_backwards_get_a_notice():
    days = np.datetime64("2024-03-01") - np.arange(60)
    assert "newest first" in encoded({"day": days, "y": [0, 1] * 30}).notices[0]
