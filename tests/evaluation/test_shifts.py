import numpy as np
import pandas as pd
import pytest

import jbels
from tests.configs import KALMAN


def calm(n_rows, seed=0):
    """Its amounts have heavy tails and many gaps, and its shops are many and mostly rare."""
    rng = np.random.default_rng(seed)
    amount = np.where(rng.random(n_rows) < 0.4, np.nan, rng.lognormal(3, 1.2, n_rows))
    frame = pd.DataFrame({"amount": amount, "age": rng.normal(size=n_rows)})
    frame["device"] = rng.choice(["ios", "web", "android"], n_rows)
    frame["at"] = pd.date_range("2024-01-01", periods=n_rows, freq="min")
    return frame.assign(y=(frame.age + rng.normal(size=n_rows) > 0).astype(int))


def test_a_calm_stream_has_no_warning():
    frame = calm(40_000)
    frame.insert(0, "shop", np.random.default_rng(0).zipf(1.5, len(frame)).clip(0, 40).astype(str))
    report = jbels.evaluate(KALMAN, frame, categorical="shop")
    assert report.column_drifts + report.score_drifts == []


@pytest.mark.parametrize(
    ("column", "changed", "change"),
    [
        ("amount", lambda a: 2.5 * a, "higher"),
        ("amount", lambda a: a.where(a.index % 2 == 0), "missing more often"),
        ("age", lambda a: 2 * a, "more spread"),
        ("device", lambda a: a.where(a.index % 10 > 0, "bot"), "more of 'bot'"),
    ],
)
def test_a_column_that_moves_is_named_once_and_needs_no_label(column, changed, change):
    frame = calm(9000).astype({"y": float})
    frame.loc[4000:, column], frame.loc[3000:, "y"] = changed(frame[column][4000:]), np.nan
    [shift] = jbels.evaluate(KALMAN, frame, task="classification").column_drifts
    assert (shift["column"], shift["change"]) == (column, change)
    assert 4000 < shift["row"] < 5500


@pytest.mark.parametrize(
    ("task", "change"), [("classification", "more of '1'"), ("regression", "higher 'y'")]
)
def test_the_scores_move_with_a_column_that_matters(task, change):
    frame = calm(7000).drop(columns="at")
    frame.loc[5000:, "age"] += 1.5
    report = jbels.evaluate(KALMAN, frame, task=task, delay=2000)
    assert [shift["change"] for shift in report.score_drifts] == [change]


@pytest.mark.parametrize(
    ("column", "value", "start"),
    [("age", None, 700), ("at", None, 990), ("device", "IOS 18", 1490), ("device", None, 1200)],
)
def test_an_outage_is_reported_at_once(column, value, start):
    frame = calm(1600)
    model = jbels.evaluate(jbels.KalmanBELS(trees=False), frame[:600]).model
    frame.loc[start:, column] = value
    [shift] = jbels.evaluate(model, frame[600:]).column_drifts
    assert (shift["column"], 600 + shift["row"]) == (column, start + 24)
    live, events = jbels.Online(model), frame[600:].drop(columns="y")
    for first in range(0, 1000, 111):
        live.predict(events[first : first + 111])
    assert live.report().column_drifts == [shift]
    with pytest.warns(UserWarning, match=f"column '{column}' has moved: suddenly"):
        model.predict(frame[-30:])


def test_a_column_that_always_swings_is_not_reported_for_it():
    frame = calm(30_000)
    frame["age"] += np.random.default_rng(0).normal(size=100).repeat(300)
    assert len(jbels.evaluate(KALMAN, frame).column_drifts) <= 1


def test_a_saved_model_warns_in_every_use(command, file, tmp_path):
    frame = calm(5500)
    frame.loc[4000:, "amount"] *= 3
    [expected] = jbels.evaluate(KALMAN, frame).column_drifts
    jbels.save(tmp_path / "m.npz", jbels.evaluate(KALMAN, frame[:3777]).model)
    model, rest = jbels.load_model(tmp_path / "m.npz"), frame[3777:]
    expected["row"] -= 3777
    assert jbels.evaluate(model, rest).column_drifts == [expected]
    live = jbels.Online(model)
    live.predict(rest)
    assert live.report().column_drifts == [expected]
    errors = command("predict", tmp_path / "m.npz", file(rest.to_csv(index=False)))[2]
    assert f"by row {expected['row'] + 1:,}, column 'amount' has moved: higher" in errors
