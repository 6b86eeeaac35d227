"""A live model whose labels of one class come sooner than the others."""

import numpy as np
import pytest

import jbels

SMALL, N, STEP = jbels.KalmanBELS(n_enhancement=6, window=24, trees=False), 6000, 20
RNG = np.random.default_rng(0)
A = RNG.normal(size=N)
FRAUD = RNG.random(N) < np.where(A > 1, 0.4, 0.02)
ROWS = [{"a": a} for a in A.tolist()]


def answers_of(live, y, waits):
    """Return each row's probability of 1 or its quantity, and NaN where it got no answer."""
    due, answers = (np.arange(N) + waits) // STEP, []
    for start in range(0, N, STEP):
        answers += live.predict(ROWS[start : start + STEP], [*range(start, start + STEP)])
        if len(ids := np.flatnonzero(due == start // STEP)):
            live.label(ids.tolist(), y[ids].tolist())
    return np.array(
        [a.probabilities.get(1, 0) if a.probabilities else a.prediction for a in answers], float
    )


@pytest.mark.parametrize("sooner", [30, 700, RNG.uniform(0, 1200, N)], ids=["far", "some", "any"])
def test_a_new_model_is_calibrated_or_silent(sooner):
    found = answers_of(jbels.Online(SMALL), FRAUD * 1, np.where(FRAUD, sooner, 1200))
    assert np.isnan(found[900:1200]).all()
    assert found[1500:].mean() == pytest.approx(FRAUD.mean(), rel=0.25)


@pytest.mark.parametrize("size", [1, 80.5])
def test_a_complaint_about_the_very_first_row_makes_no_certainty(size):
    y, task = (FRAUD | (np.arange(N) == 0)) * size, "classification" if size == 1 else "regression"
    live = jbels.Online(SMALL, expire=1200, default_label=0, task=task)
    found = answers_of(live, y, np.where(y, 0, N))
    assert np.isnan(found[100:1200]).all()
    assert found[1500:].mean() == pytest.approx(y.mean(), rel=0.25)
    assert live.report().unanswered_rows > 1000


def test_labels_that_never_come_hold_up_no_others():
    model = jbels.evaluate(SMALL, ROWS[:1500], (A[:1500] < -1.5) * 1).model
    waits = np.where(RNG.random(N) < 0.02, N, np.where(FRAUD, 10, 600))
    found = answers_of(live := jbels.Online(model), FRAUD * 1, waits)
    assert found[4000:][A[4000:] > 1.3].mean() > 0.25
    assert 0 < live.report().held_labels < 100


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_waits_that_do_not_depend_on_the_class_hold_nothing(share):
    y = (RNG.random(N) < share) * 1
    waits = np.where(RNG.random(N) < 0.5, N, RNG.exponential(300, N))
    found = answers_of(live := jbels.Online(SMALL), y, waits)
    assert live.report().held_labels == 0
    assert np.isfinite(found[300:]).all()
