"""Times that are wrong or out of order, and the clock's own column as a feature."""

import numpy as np
import pandas as pd
import pytest

import jbels
from jbels.engine.clock import Clock, Disorder, arrivals
from tests.configs import KALMAN
from tests.streams import steady

ELM = jbels.AOSELM(n_hidden=30, chunk_size=20)
N_ROWS = 1200
XS, YS = steady(N_ROWS, n_features=3, n_classes=2)
HOURS = np.arange(N_ROWS, dtype=float)


def table(times, ys=YS):
    return pd.DataFrame({"t": times, "a": XS[:, 0], "b": XS[:, 1], "c": XS[:, 2], "y": ys})


def run(times, **options):
    return jbels.evaluate(KALMAN, XS, YS, time=times, delay=5, **options)


@pytest.mark.parametrize("rows", [[0], [20], [20, 21, 22], [100, 700]], ids=str)
def test_learning_goes_on_after_a_time_far_ahead(rows):
    times = HOURS.copy()
    times[rows] += 160_000
    report = run(times)
    assert report.accuracy > run(HOURS).accuracy - 0.02
    assert any(f"{time:.0f} lies far ahead" in report.notices[0] for time in times[rows])


@pytest.mark.parametrize(
    "times",
    [HOURS + np.random.default_rng(0).normal(0, 5, N_ROWS), HOURS + 1e6 * (HOURS > 600)],
    ids=["a little out of order", "a long pause"],
)
def test_ordinary_times_keep_the_latest_as_their_clock(times):
    report = run(times)
    np.testing.assert_array_equal(report.predictions, run(np.maximum.accumulate(times)).predictions)
    assert report.notices == []


def test_rows_that_run_backwards_are_refused():
    with pytest.raises(ValueError, match="run backwards in time"):
        run(-HOURS)
    with pytest.raises(ValueError, match="run backwards in time"):
        jbels.sweep(KALMAN, XS, YS, time=-HOURS)


def test_shuffled_rows_get_a_notice():
    notices = run(np.random.default_rng(0).permutation(HOURS)).notices
    assert any("not in the order" in notice for notice in notices)


def test_labels_arrive_alike_however_the_rows_are_cut():
    times = np.where(HOURS % 300 == 20, 1e6, HOURS % 700)

    def arrival_rows(size):
        clock, waiting, due, found = Clock(), np.zeros(0, int), np.zeros(N_ROWS), {}
        for rows in np.split(np.arange(N_ROWS), range(size, N_ROWS, size)):
            ticks = clock.advance(times[rows], rows, Disorder())
            due[rows], waiting = ticks.times + 5, np.append(waiting, rows)
            order, n_known = arrivals(due[waiting], ticks)
            for place, label in enumerate(waiting[order[: n_known[-1]]]):
                found[label] = rows[np.searchsorted(n_known, place, side="right")]
            waiting = np.sort(waiting[order[n_known[-1] :]])
        return list(found.items())

    whole = arrival_rows(N_ROWS)
    assert whole == arrival_rows(1) == arrival_rows(37)
    assert len(whole) > 1000
    assert all(row > label for label, row in whole)


@pytest.mark.parametrize("per_second", [1e3, 1e9])
def test_a_duration_fits_unix_time_in_any_unit(per_second):
    times = (1.7e9 + 3600 * HOURS) * per_second
    report = jbels.evaluate(KALMAN, XS, YS, time=times, delay="4.5h")
    np.testing.assert_array_equal(report.predictions, run(HOURS).predictions)


WEEK = pd.date_range("2024-03-01", periods=N_ROWS, freq="504s")


@pytest.mark.parametrize(
    "config",
    [
        ELM,
        jbels.BLS(n_groups=2, n_enhancement=6, chunk_size=20),
    ],
)
def test_a_clock_that_says_nothing_does_no_harm(config, x64):
    """In float32, rounding under BLS's tiny ridge moves either score by more than this margin."""
    kept, ignored = (
        jbels.evaluate(config, table(WEEK), time="t", delay="3d", ignore=names).accuracy
        for names in ([], ["t"])
    )
    assert kept > ignored - 0.03


def test_a_clock_that_tells_the_label_is_used_and_saved(tmp_path):
    rows = table(WEEK, WEEK.hour >= 12)
    whole = jbels.evaluate(ELM, rows, time="t", delay="1h")
    assert np.mean((whole.predictions == rows.y)[-400:]) > 0.9
    assert np.mean(whole.model.predict(rows) == rows.y) > 0.9
    jbels.save(tmp_path / "m.npz", jbels.evaluate(ELM, rows[:60], time="t", delay="1h").model)
    later = jbels.evaluate(jbels.load_model(tmp_path / "m.npz"), rows[60:], delay="1h")
    np.testing.assert_array_equal(later.predictions, whole.predictions[60:])
