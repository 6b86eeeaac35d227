import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jbels
from jbels.drift import score

ROWS = st.lists(st.integers(0, 299), unique=True, max_size=12)


def test_delays_misses_and_false_alarms():
    result = score([5, 100, 130, 151, 420], [100, 300, 400, 900], within=50, n_rows=600)
    np.testing.assert_array_equal(result.delays, [0, np.nan, 20])
    assert json.loads(json.dumps(result.to_dict())) == {
        "drifts": [100, 300, 400],
        "delays": [0, None, 20],
        "recoveries": [None] * 3,
        "false_alarms": [5, 151],
        "repeated_alarms": [130],
        "calm_rows": 447,
        "missed": [300],
        "n_found": 2,
        "mean_delay": 10,
        "mean_recovery": None,
        "false_alarm_rate": 2 / 447,
    }
    assert repr(result).startswith("2 of 3 drifts found after 10 rows on average; 2 false alarms")


@given(ROWS, ROWS, st.integers(0, 80), st.integers(0, 40))
def test_each_row_belongs_to_one_span_at_most(alarms, drifts, within, width):
    def owner(row):
        latest = max((drift for drift in drifts if drift - width <= row), default=None)
        return latest if latest is not None and row <= latest + width + within else None

    result = score(alarms, drifts, within=within, width=width, n_rows=300)
    assert result.false_alarms.tolist() == sorted(row for row in alarms if owner(row) is None)
    assert result.calm_rows == sum(owner(row) is None for row in range(300))
    first = [min((a - d for a in alarms if owner(a) == d), default=np.nan) for d in sorted(drifts)]
    np.testing.assert_array_equal(result.delays, first)
    assert result.n_found + len(result.false_alarms) + len(result.repeated_alarms) == len(alarms)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_recovery_is_when_the_window_is_as_good_as_before(task):
    rows, loss = np.arange(10, 4001, 10), np.full(400, 0.1)
    loss[(rows > 1020) & (rows < 1300)] = loss[rows > 3050] = 0.3
    figures = dict.fromkeys(jbels.Report.__dataclass_fields__) | {"task": task, "rows": 4000}
    curves = {"window_rows": rows, "window_accuracy": 1 - loss, "window_mae": loss, "drifts": []}
    result = score(jbels.Report(**figures | curves), [1000, 2000, 3000])
    np.testing.assert_array_equal(result.recoveries, [300, 0, np.nan])
    assert result.mean_recovery == 150


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alarms": [True, False]}, "flatnonzero"),
        ({"drifts": [1.5]}, "drifts must be a list of row numbers"),
        ({"n_rows": 7}, "n_rows must be a whole number of at least 8"),
        ({"within": -1}, "within"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        score(**{"alarms": [7], "drifts": [5]} | arguments)
