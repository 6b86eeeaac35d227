import dataclasses

import chex
import jax
import numpy as np
import pytest

import jbels
from tests.streams import SHARED, drifting, needs_shared
from tests.twins.bels import TwinBELS

# The twin solves the normal equations, which even in float64 cannot resolve the default ridge.
SMALL = jbels.BELS(n_groups=2, group_size=3, n_enhancement=8, max_heads=8, max_pool=5, ridge=1e-3)


def follow_twin(config, n_rows):
    xs, ys = drifting(n_rows, period=15 * config.chunk_size, noise=0.2)
    state = jbels.init(config, jax.random.key(1), n_features=4, n_classes=3)
    twin = TwinBELS(config, state)
    for start in range(0, n_rows, config.chunk_size):
        x, y = (rows[start : start + config.chunk_size] for rows in (xs, ys))
        state, output = jbels.step(state, jbels.Chunk(x=x, y=y))
        np.testing.assert_array_equal(output.prediction, twin.step(x, y))
        if start % (7 * config.chunk_size) == 0:
            assert_same_heads(state, twin, "age", "weights")
    return state, twin


@jax.jit
def public(state):
    names = "t1", "t2", "gram", "cross", "weights", "active", "pooled", "age", "recent_accuracy"
    return {name: getattr(state, name) for name in names}


def assert_same_heads(state, twin, *names):
    """No two heads are of one age, which tells whose slot is whose."""
    ours = jax.device_get(public(state))
    for mask, heads in (ours["active"], twin.ensemble), (ours["pooled"], twin.pool):
        slots = sorted(np.flatnonzero(mask), key=ours["age"].__getitem__)
        for slot, head in zip(slots, sorted(heads, key=lambda head: head.age), strict=True):
            theirs = vars(head) | {"recent_accuracy": head.recent_accuracy()}
            for name in names:
                expected = 0 if theirs[name] is None else theirs[name]
                np.testing.assert_allclose(ours[name][slot], expected, 1e-6, 1e-6, err_msg=name)
    for name in names:
        assert not ours[name][~ours["active"] & ~ours["pooled"]].any()


@pytest.mark.parametrize(
    "changes",
    [
        {"chunk_size": 2, "scaling": "none"},
        {"chunk_size": 5, "scaling": "row", "max_pool": 2, "sparsity": 0.01},
        {"chunk_size": 30, "scaling": "standard", "n_enhancement": 50},
        {"chunk_size": 2, "scaling": "standard", "max_heads": 30, "max_pool": 80},
    ],
    ids=str,
)
def test_matches_the_twin_head_for_head(changes, x64):
    config = dataclasses.replace(SMALL, **changes)
    state, twin = follow_twin(config, 400 * config.chunk_size)
    assert all(twin.events.values()), f"the stream left a branch untested: {twin.events}"

    assert_same_heads(state, twin, "gram", "cross", "weights", "age", "recent_accuracy")
    np.testing.assert_allclose(public(state)["t1"], twin.features.t1, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(public(state)["t2"], twin.features.t2, rtol=1e-8, atol=1e-8)


def test_a_batch_of_states_has_the_matrices_of_each(x64):
    xs, ys = drifting(200)
    states = [
        jbels.init(dataclasses.replace(SMALL, ridge=ridge), jax.random.key(1), 4, 3)
        for ridge in (1e-3, 2.0)
    ]
    for start in range(0, 200, 10):
        chunk = jbels.Chunk(x=xs[start : start + 10], y=ys[start : start + 10])
        states = [jbels.step(state, chunk)[0] for state in states]
    batch, expected = (
        jax.tree.map(lambda *a: np.stack(a), *own) for own in (states, map(public, states))
    )
    chex.assert_trees_all_close(public(batch), jax.vmap(public)(batch), expected, atol=1e-8)


@pytest.mark.parametrize("changes", [{"max_pool": 0}, {"max_heads": 1, "max_pool": 0}], ids=str)
def test_ablations_match_the_twin(changes, x64):
    _, twin = follow_twin(dataclasses.replace(SMALL, **changes), 1003)
    assert twin.events["returned"] == 0


def test_regression_is_refused_by_name():
    with pytest.raises(ValueError, match="BELS only classifies"):
        jbels.init(jbels.BELS(), jax.random.key(0), n_features=2, n_targets=1)


@needs_shared
@pytest.mark.slow
def test_each_part_helps_on_electricity():
    table = np.loadtxt(SHARED / "data/electricity.csv.gz", delimiter=",", skiprows=1, max_rows=8000)
    size = {"n_enhancement": 1, "chunk_size": 2, "scaling": "none"}
    bls, single, ensemble, full = (
        jbels.evaluate(config, table[:, :-1], table[:, -1]).accuracy
        for config in (
            jbels.BLS(**size),
            jbels.BELS(**size, max_heads=1, max_pool=0),
            jbels.BELS(**size, max_pool=0),
            jbels.BELS(**size),
        )
    )
    assert single < ensemble < full
    assert bls < full - 0.05
    assert full > 0.86
