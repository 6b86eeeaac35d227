import jax
import numpy as np
import pandas as pd
import pytest

import jbels
from tests.streams import drifting

XS, YS = drifting(300)
CONFIG = jbels.AOSELM(n_hidden=10, chunk_size=1)
DAYS = np.datetime64("2024-01-01") + np.arange(300) // 10


def run(ys=YS, **options):
    return jbels.evaluate(CONFIG, XS, ys, probabilities=True, **options)


def first_row_to_notice(row, **options):
    """Change one label, and see whose prediction is the first to differ."""
    changed = np.where(np.arange(300) == row, (YS + 1) % 3, YS)
    return np.argmax((run(**options).proba != run(changed, **options).proba).any(axis=1))


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({}, 106),
        ({"delay": 30}, 135),
        ({"time": DAYS}, 110),
        ({"time": DAYS, "delay": "3d"}, 130),
        ({"time": DAYS, "label_time": DAYS + np.where(np.arange(300) == 105, 9, 1)}, 190),
    ],
)
def test_a_label_is_used_when_it_arrives_and_no_sooner(options, row):
    assert first_row_to_notice(105, **options) == row


def test_the_no_change_baseline_waits_too():
    report = run(delay=30)
    assert report.label_delay == 30
    # Before any label, it gives the first class, as a learner does.
    assert report.no_change_accuracy == pytest.approx(np.mean(np.pad(YS[:-30], (30, 0)) == YS))


def test_hidden_labels_are_seeded_and_still_scored():
    first, again, other = (run(labelled=0.3, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.proba, again.proba)
    assert first.labelled_rows == 300
    assert 60 < first.state.rows.value != other.state.rows.value < 120


def test_labels_that_are_still_waiting_survive_a_save(tmp_path):
    frame = pd.DataFrame(XS).assign(y=YS)
    jbels.save(tmp_path / "m.npz", jbels.evaluate(CONFIG, frame[:200], delay=30).model)
    later = jbels.evaluate(jbels.load_model(tmp_path / "m.npz"), frame[200:], delay=30)
    np.testing.assert_array_equal(later.predictions, run(delay=30).predictions[200:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": -1}, "delay must be"),
        ({"delay": "3d"}, "need a time column"),
        ({"delay": 3, "time": DAYS}, "needs a unit"),
        ({"labelled": 2}, "labelled must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


KALMAN = jbels.KalmanBELS(n_enhancement=12, max_linear=3, window=40)


def step_by_step(ys, due, **outputs):
    """The functional core alone: before row `i`, learn each label that is due by then."""
    state, issued, answers = jbels.init(KALMAN, jax.random.key(0), 4, **outputs), [], []
    for i in range(len(ys)):
        for j in np.flatnonzero(due == i):
            state = jbels.update(state, jbels.Chunk(x=XS[[j]], y=ys[[j]], issued=issued[j]))
        output = jbels.predict(state, XS[[i]])
        issued.append(output.issued)
        parts = [output.prediction, output.deviation] if output.proba is None else [output.proba]
        answers.append(np.hstack(parts)[0])
    return np.array(answers)


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("delay", [3, 40, np.random.default_rng(0).integers(1, 50, 300)])
@pytest.mark.slow
def test_kalman_in_blocks_gives_what_it_does_row_by_row(x64, small_trees, regression, delay):
    ys, rows = XS[:, 0] * XS[:, 1] if regression else YS, np.arange(300)
    timing = {"time": rows, "label_time": rows + delay} if np.ndim(delay) else {"delay": delay}
    report = jbels.evaluate(KALMAN, XS, ys, probabilities=not regression, **timing)
    found = np.column_stack([report.predictions, report.deviations]) if regression else report.proba
    expected = step_by_step(
        ys, rows + delay, **{"n_targets": 1} if regression else {"n_classes": 3}
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("delays", [(20, 20, 20, 20), (20, 20, 45, 18)])
@pytest.mark.slow
def test_kalman_goes_on_from_any_row_even_with_another_delay(x64, small_trees, delays):
    def in_parts(clock):
        model, parts = KALMAN, []
        for rows, delay in zip(np.split(np.arange(300), [7, 101, 200]), delays, strict=True):
            options = {"delay": delay, "time": rows if clock else None, "probabilities": True}
            report = jbels.evaluate(model, XS[rows], YS[rows], **options)
            model = report.model
            parts.append(report.proba)
        return np.concatenate(parts[1:])

    np.testing.assert_allclose(in_parts(clock=False), in_parts(clock=True), atol=1e-6)
    if len(set(delays)) == 1:
        whole = jbels.evaluate(KALMAN, XS, YS, delay=20, probabilities=True)
        np.testing.assert_array_equal(in_parts(clock=False), whole.proba[7:])
