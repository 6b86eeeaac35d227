import time

import numpy as np
import pyarrow as pa
import pytest

from jbels.data.encoding.dates import read_times
from jbels.data.encoding.order import runs_backwards
from tests.tables import encoded


def hours_ahead(text):
    times = read_times(pa.array([text]), day_first=False)
    assert times.local[0] == np.datetime64("2024-03-01T10:00:00").astype(float)
    return (times.local[0] - times.utc[0]) / 3600


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("Fri Mar 01 2024 10:00:00 GMT+0300", 3),
        ("Fri Mar 01 2024 10:00:00 GMT-0330 (Newfoundland Standard Time)", -3.5),
        ("2024-03-01 10:00 UTC+3", 3),
        ("2024-03-01 10:00:00 +0100 CET", 1),
        ("Fri, 01 Mar 2024 10:00:00 GMT", 0),
        ("2024-03-01T10:00:00+05:30", 5.5),
    ],
)
def test_an_offset_is_ahead_of_utc(text, hours):
    assert hours_ahead(text) == hours


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be set here")
@pytest.mark.parametrize("name", ["EST", "GMT"])
def test_the_machines_zone_changes_nothing(monkeypatch, name):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", f"{name}5")
            time.tzset()
            assert hours_ahead(f"Mar 1 2024 10:00 {name}") == 0
    finally:
        time.tzset()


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
