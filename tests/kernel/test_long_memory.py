"""The ring and the first forest grow with the stream, and still drop their past at a drift.

The tests use short streams, and so bring the steps forward.
"""

import numpy as np
import pytest

import jbels
from jbels.learners.kalman import spec
from jbels.learners.kalman.trees.schedule import RECENT_ROWS, TreeHead
from jbels.learners.registry import learner_of
from tests.kernel import cases
from tests.live.feeds import same_states
from tests.streams import steady

pytestmark = cases.needs_kernel
SMALL = jbels.KalmanBELS(n_enhancement=4, window=16)


@pytest.fixture
def sooner(monkeypatch):
    longer = TreeHead(n_trees=70, depth=8, budget=20, rate=0.4, l2=3, rate_decay=0.5)
    monkeypatch.setattr(spec, "LONGER", {1100: (2**16, longer)})
    spec.longer_specs.cache_clear()
    yield
    spec.longer_specs.cache_clear()


def capacity(model):
    return model.state.heads["trees"].ring.capacity


def test_growing_changes_no_prediction(sooner):
    x, y = steady(1000)
    state = jbels.evaluate(SMALL, x, y).model.state
    longer = learner_of(SMALL).with_spec(state, spec.longer_specs(state.spec)[1100])
    rows = cases.stream(cases.Case(state.data_shape.n_features, 3), 50, 0, cases.Faults(masked=1))
    assert longer.heads["trees"].forests[0].leaves.shape == (70, 2**16)
    before, after = (cases.on_kernel(each, rows)[1]["proba"] for each in (state, longer))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_files_events_and_a_resumed_run_grow_at_the_same_row(sooner, tmp_path):
    x, y = steady(1300)
    whole, first = (
        jbels.evaluate(SMALL, x, y).model,
        jbels.evaluate(SMALL, x[:1050], y[:1050]).model,
    )
    assert (capacity(first), capacity(whole)) == (RECENT_ROWS, 2**16)
    live = jbels.river.Classifier(first)
    names = [*first.importances]
    for row, label in zip(x[1050:].tolist(), y[1050:].tolist(), strict=True):
        live.learn_one(dict(zip(sorted(names), row, strict=True)), label)
    jbels.save(tmp_path / "model.npz", jbels.evaluate(first, x[1050:1200], y[1050:1200]).model)
    resumed = jbels.evaluate(jbels.load_model(tmp_path / "model.npz"), x[1200:], y[1200:]).model
    assert same_states(resumed, whole) and same_states(live.model, whole)


def test_the_limit_on_a_models_size_stops_the_growth(sooner):
    (x, y), limits = steady(1200), jbels.data.Limits(max_model_mb=5)
    assert capacity(jbels.evaluate(SMALL, x, y, limits=limits).model) == RECENT_ROWS
    live = jbels.Online(SMALL, limits=limits)
    for row, label in zip(x.tolist(), y.tolist(), strict=True):
        live.learn(dict(zip("abcd", row, strict=True)), label)
    assert capacity(live.model) == RECENT_ROWS


@pytest.fixture(scope="module")
def long_state():
    """A small forest, whose window is longer than that of a forest that forgets."""
    case = cases.Case(3, 2, n_enhancement=0, window=1, capacity=2**16)
    heads = TreeHead(9, 4, 60, 0.4, 3, rate_decay=0.5), TreeHead(9, 4, 60, 0.3, 3, forgets=True)
    rows = cases.stream(case, 60_000, 0)
    return cases.on_kernel(cases.fresh(case, heads=heads), rows[:48_000])[0], rows[48_000:]


def window(state):
    return int(state.heads["trees"].schedules[0].n_rows)


def test_the_window_stays_long_until_a_drift(long_state):
    state, rows = long_state
    assert window(cases.on_kernel(state, rows)[0]) == 60_000
    assert (
        window(cases.on_kernel(state, cases.Rows(rows.x, 1 - rows.y, rows.weight))[0])
        < RECENT_ROWS + 4000
    )


@pytest.mark.slow
def test_the_definition_does_as_the_kernel_until_the_window_is_halved(long_state):
    state, rows = long_state
    rows, indices = cases.Rows(rows.x, 1 - rows.y, rows.weight), np.arange(32, dtype=np.int32)
    for start in range(0, 9600, 32):
        learned, output = cases.on_kernel(state, block := rows[start : start + 32])
        expected = cases.on_jax(state, block, output["issued"], indices)[0]
        found, defined = (cases.by_name(s.heads["trees"].schedules) for s in (learned, expected))
        for name, values in defined.items():
            np.testing.assert_allclose(found[name], values, 1e-3, 1e-3, err_msg=name)
        np.testing.assert_allclose(*(first_forests_size(s) for s in (learned, expected)), 0.01)
        if window(state := learned) < 48_000:
            break
    assert window(state) < 48_000


def first_forests_size(state):
    return np.abs(state.heads["trees"].forests[0].scores).mean()
