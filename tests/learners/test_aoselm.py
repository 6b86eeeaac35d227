import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jbels
from jbels.data.generators import sea, stagger
from jbels.learners.aoselm.hidden import ACTIVATIONS
from tests.streams import steady

ROWS = 24
XS, YS = steady(1000)
SMALL = jbels.AOSELM(n_hidden=12)
cuts = st.sets(st.integers(1, ROWS - 1)).map(lambda inner: [0, *sorted(inner), ROWS])


def calibrated(config, x, seed=0):
    return jbels.aoselm.calibrate(jbels.init(config, jax.random.key(seed), x.shape[1], 3), x)


def learn_in_pieces(state, x, y, edges):
    """Masks cut the pieces, so that they share one program."""
    for start, stop in itertools.pairwise(edges):
        mask = (start <= np.arange(ROWS)) & (np.arange(ROWS) < stop)
        state = jbels.update(state, jbels.Chunk(x=x, y=y, mask=mask))
    return state


def solved(h, y, ridge):
    return np.linalg.solve(h.T @ h + ridge * np.eye(h.shape[1]), h.T @ np.eye(3)[y])


@given(edges=cuts | st.just(list(range(ROWS + 1))), seed=st.integers(0, 99))
def test_os_elm_equals_offline_elm_for_any_split(edges, seed):
    with jax.enable_x64(True):
        x, y = steady(ROWS, seed=seed)
        start = calibrated(SMALL, x, seed)
        state = learn_in_pieces(start, x, y, edges)
        offline = jbels.update(start, jbels.Chunk(x=x, y=y))
        h = np.asarray(jbels.aoselm.activations(start, x))
        np.testing.assert_allclose(state.weights, offline.weights, atol=1e-10)
        np.testing.assert_allclose(state.weights, solved(h, y, SMALL.ridge), atol=1e-10)
        np.testing.assert_allclose(state.gram, h.T @ h, atol=1e-10)


def test_single_rows_equal_one_chunk(x64):
    x, y = XS[:ROWS], YS[:ROWS]
    start = calibrated(SMALL, x)
    state, _ = jbels.scan(start, jbels.chunked(x, y, size=1))
    offline = jbels.update(start, jbels.Chunk(x=x, y=y))
    np.testing.assert_allclose(state.weights, offline.weights, atol=1e-10)


@given(edges=cuts, seed=st.integers(0, 99))
def test_ceos_elm_equals_the_solve_on_the_padded_matrix(edges, seed):
    with jax.enable_x64(True):
        x, y = steady(2 * ROWS, seed=seed)
        state = learn_in_pieces(calibrated(SMALL, x, seed), x[:ROWS], y[:ROWS], edges)
        state = jbels.aoselm.calibrate(jbels.grow(state, n_hidden=17), x)
        state = learn_in_pieces(state, x[ROWS:], y[ROWS:], edges)
        h = np.array(jbels.aoselm.activations(state, x))
        h[:ROWS, 12:] = 0
        np.testing.assert_allclose(state.weights, solved(h, y, SMALL.ridge), atol=1e-10)


def test_ros_puts_each_node_through_a_row():
    h = jbels.aoselm.activations(calibrated(SMALL, XS[:ROWS]), XS[:ROWS])
    np.testing.assert_allclose(np.abs(h - 0.5).min(axis=0), 0, atol=1e-5)


@pytest.mark.parametrize(
    ("activation", "initializer"), list(zip(ACTIVATIONS, 2 * ["norm", "ros"], strict=True))
)
def test_every_activation_and_initializer_learns(activation, initializer):
    config = jbels.AOSELM(n_hidden=30, activation=activation, initializer=initializer)
    state = jbels.update(calibrated(config, XS[:500]), jbels.Chunk(x=XS[:500], y=YS[:500]))
    assert np.mean(np.equal(jbels.predict(state, XS[500:]).prediction, YS[500:])) > 0.8


def test_defaults_do_not_care_about_units():
    plain = jbels.evaluate(jbels.AOSELM(), XS, YS).accuracy
    scaled = jbels.evaluate(jbels.AOSELM(), (XS + 3) * [1e-6, 1, 1e3, 1e9], YS).accuracy
    assert plain > 0.8
    assert scaled == pytest.approx(plain, abs=0.005)


def test_a_nearly_singular_gram_matrix_is_solved():
    x, y = sea(jax.random.key(0), 12_000, (0,), integers=True)
    config = jbels.AOSELM(n_hidden=600, ridge=1e-12, chunk_size=2000)
    assert jbels.evaluate(config, x, y, warmup=6000).accuracy_after_warmup > 0.87


@functools.cache
def detected(concepts):
    x, y = stagger(jax.random.key(0), 1500 * len(concepts), concepts)
    return jbels.evaluate(jbels.AOSELM(detect_drift=True), x, y)


def test_drifts_are_found_and_old_blocks_return():
    report = detected((0, 1, 2, 0, 1))
    assert report.concepts.tolist() == [1, 2, 0, 1]
    delays = report.drifts - 1500 * np.arange(1, 5)
    assert ((delays > 0) & (delays < 300)).all()
    assert (report.warnings <= report.drifts).all()
    assert report.accuracy > 0.95


def test_noise_alone_is_no_drift():
    x, y = sea(jax.random.key(0), 30_000, (1,))
    assert jbels.evaluate(jbels.AOSELM(detect_drift=True), x, y).drifts.size == 0


def test_a_false_alarm_is_rolled_back_and_loses_no_row():
    x, y = map(np.array, stagger(jax.random.key(0), 3000, (1,)))
    y[1500:1506] = 1 - y[1500:1506]
    watched = jbels.evaluate(jbels.AOSELM(detect_drift=True), x, y)
    assert (len(watched.warnings), len(watched.drifts)) == (1, 0)
    plain = jbels.evaluate(jbels.AOSELM(), x, y)
    np.testing.assert_allclose(watched.state.cross, plain.state.cross, rtol=1e-4)


def test_more_concepts_than_slots():
    x, y = stagger(jax.random.key(0), 6000, (0, 1, 2, 0))
    report = jbels.evaluate(jbels.AOSELM(detect_drift=True, max_concepts=2, n_hidden=40), x, y)
    assert report.concepts.tolist() == [1, 0, 1]


def test_regression_with_several_targets_far_from_zero():
    targets = np.column_stack([1e5 + 100 * XS[:, 0], np.sin(XS[:, 1])])
    report = jbels.evaluate(jbels.AOSELM(), XS, targets)
    error = np.abs(jbels.predict(report.state, XS).prediction - targets).mean(axis=0)
    assert (report.task, report.predictions.shape) == ("regression", (1000, 2))
    assert (error < [5, 0.1]).all()


def test_regression_drift_is_found():
    x = np.random.default_rng(0).uniform(-3, 3, (4000, 1))
    y = np.where(np.arange(4000) < 2000, np.sin(x[:, 0]), np.cos(x[:, 0]))
    report = jbels.evaluate(jbels.AOSELM(detect_drift=True, n_hidden=40), x, y)
    assert len(report.drifts) == 1
    assert 2000 < report.drifts[0] < 2300
    assert report.mae < 0.2 * report.last_value_mae


@pytest.mark.parametrize(
    "field", [{"activation": "step"}, {"initializer": "zero"}, {"n_hidden": 0}, {"detect_drift": 1}]
)
def test_bad_fields_are_named(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        jbels.init(dataclasses.replace(SMALL, **field), jax.random.key(0), 2, 2)


def test_a_batch_of_states_has_the_matrices_of_each():
    config, x = jbels.AOSELM(n_hidden=6), jax.random.normal(jax.random.key(0), (30, 2))
    first = jbels.update(
        jbels.init(config, jax.random.key(1), 2, n_targets=1), jbels.Chunk(x=x, y=5 + x[:, 0])
    )
    second = jbels.update(jbels.aoselm.start_concept(first), jbels.Chunk(x=x, y=x[:, 1]))
    batch = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves)[None], first, second)
    for name in "gram", "cross", "weights":
        expected = np.stack([getattr(first, name), getattr(second, name)])[None]
        np.testing.assert_allclose(getattr(batch, name), expected, rtol=1e-3, atol=1e-3)
