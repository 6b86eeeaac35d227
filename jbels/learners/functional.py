"""The pure functions that serve every learner."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jbels.core.checks import check_count
from jbels.core.chunk import Chunk, Output, Shape
from jbels.core.numerics import next_keys
from jbels.core.pytree import Tree
from jbels.core.screening import screen, screen_features
from jbels.learners.protocol import Config, State
from jbels.learners.registry import learner_of, learner_of_state

S = TypeVar("S", bound=State)


def init(
    config: Config,
    key: Array,
    n_features: int,
    n_classes: int | None = None,
    *,
    n_targets: int | None = None,
) -> Tree:
    """Return the state of a learner that has seen nothing.

    >>> import jbels
    >>> state = jbels.init(jbels.BELS(), jax.random.key(0), n_features=3, n_classes=2)
    >>> jbels.predict(state, jnp.ones((1, 3))).proba.tolist()
    [[0.5, 0.5]]

    Args:
        config: A learner's config, such as `jbels.BELS()`.
        key: A JAX random key, which fixes the random weights.
        n_features: The number of columns in `x`.
        n_classes: The number of classes.
        n_targets: For regression, in place of `n_classes`. BELS and BLS refuse it.
    """
    learner = learner_of(config)
    learner.check(config)
    check_count("n_features", n_features)
    if n_targets is not None and not learner.regresses:
        name = type(config).__name__
        raise ValueError(
            f"{name} only classifies: give n_classes, or use KalmanBELS for regression"
        )
    if (n_classes is None) == (n_targets is None):
        raise ValueError("give either n_classes, or n_targets for regression")
    regression = n_targets is not None
    n_outputs = n_classes if n_targets is None else n_targets
    check_count("n_targets" if regression else "n_classes", n_outputs)
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), not {key!r}")
    shape = Shape(int(n_features), int(n_outputs or 0), regression)
    return init_with_spec(config, key, shape, learner.spec(config, regression))


@functools.partial(jax.jit, static_argnums=(2, 3))
def init_with_spec(config: Config, key: Array, shape: Shape, spec: Hashable) -> State:
    # Plain arrays of a fixed type: a step then returns the types that it was given.
    config = jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(float)), config)
    key = jax.random.key_data(key)[:2]
    return jax.tree.map(_on_device, learner_of(config).init(config, key, shape, spec))


def shapes_for(config: Config, shape: Shape, spec: Hashable) -> State:
    """Return the shapes and types of a new state, without making one."""
    return init_with_spec.eval_shape(config, np.zeros(2, np.uint32), shape, spec)


def _on_device(leaf: ArrayLike) -> Array:
    """A constant from `core.arrays.full` becomes a broadcast, and not a copy in the program."""
    if isinstance(leaf, np.ndarray) and leaf.size and not any(leaf.strides):
        return jnp.full(leaf.shape, leaf.flat[0], leaf.dtype)
    return jnp.asarray(leaf)


@jax.jit
def predict(state: State, x: ArrayLike) -> Output:
    """Predict the rows of `x`, of shape `(rows, n_features)`, and learn nothing.

    >>> import jbels
    >>> state = jbels.init(jbels.BLS(), jax.random.key(0), n_features=3, n_classes=2)
    >>> jbels.predict(state, jnp.ones((5, 3))).prediction.shape
    (5,)
    """
    learner = learner_of_state(state)
    x, missing = screen_features(x, state.n_features)
    output = learner.predict(state, x, missing)
    return dataclasses.replace(output, skipped=missing.any(axis=1).sum(dtype=jnp.int32))


@jax.jit
def step(state: S, chunk: Chunk) -> tuple[S, Output]:
    """Predict all rows of a chunk, then learn from them. The old state stays valid.

    >>> import jbels
    >>> state = jbels.init(jbels.BLS(), jax.random.key(0), n_features=3, n_classes=2)
    >>> state, output = jbels.step(state, jbels.Chunk(x=jnp.ones((1, 3)), y=jnp.array([1])))
    >>> output.proba.tolist(), jbels.predict(state, jnp.ones((1, 3))).proba.tolist()
    ([[0.5, 0.5]], [[0.0, 1.0]])
    """
    learner = learner_of_state(state)
    rows, skipped = screen(chunk, state.data_shape)
    if len(rows.x) == 0:
        return state, predict(state, rows.x)
    state, output = learner.step(state, rows)
    return state, dataclasses.replace(output, skipped=skipped)


@jax.jit
def update(state: S, chunk: Chunk) -> S:
    """Learn from a chunk, exactly as `step` does.

    >>> import jbels
    >>> state = jbels.init(jbels.BLS(), jax.random.key(0), n_features=3, n_classes=2)
    >>> state = jbels.update(state, jbels.Chunk(x=jnp.ones((1, 3)), y=jnp.array([1])))
    """
    return step(state, chunk)[0]


@jax.jit
def scan(state: S, chunks: Chunk) -> tuple[S, Output]:
    """Run `step` over chunks from `jbels.chunked` in one `lax.scan`, and stack the outputs.

    >>> import jbels
    >>> state = jbels.init(jbels.BLS(), jax.random.key(0), n_features=3, n_classes=2)
    >>> xs, ys = jbels.data.sea(jax.random.key(0), 100)
    >>> jbels.scan(state, jbels.chunked(xs, ys, 20))[1].prediction.shape
    (5, 20)
    """
    if not isinstance(chunks, Chunk) or jnp.ndim(chunks.x) != 3:
        raise ValueError("scan takes a stack of chunks: make it with jbels.chunked(xs, ys, size)")
    n_chunks, size, _ = jnp.shape(chunks.x)
    if learner_of_state(state).step_rows and size == 1 and n_chunks and chunks.issued is None:
        return _scan_rows(state, chunks)
    return jax.lax.scan(step, state, chunks)


def _scan_rows(state: S, chunks: Chunk) -> tuple[S, Output]:
    """Scan over chunks of one row, with a learner that can take several of them at once."""
    learner = learner_of_state(state)
    assert learner.step_rows is not None
    rows, skipped = jax.vmap(lambda chunk: screen(chunk, state.data_shape))(chunks)
    rows = jax.tree.map(lambda column: column[:, 0], rows)
    state, output = learner.step_rows(state, rows)
    output = jax.tree.map(lambda column: column[:, None], output)
    return state, dataclasses.replace(output, skipped=skipped)


def grow(
    state: S,
    *,
    n_features: int | None = None,
    n_classes: int | None = None,
    n_hidden: int | None = None,
) -> S:
    """Return a larger state that has lost nothing. Each size is the new total.

    New features and classes come last. Until the next update, an old row padded with zeros
    keeps its predicted class, and a class never wins before it has been seen.

    >>> import jbels
    >>> state = jbels.init(jbels.BLS(), jax.random.key(0), n_features=2, n_classes=2)
    >>> state = jbels.grow(state, n_features=3, n_classes=5)
    >>> jbels.predict(state, jax.numpy.ones((1, 3))).proba.shape
    (1, 5)

    Args:
        n_features: The number of features (virtual drift).
        n_classes: The number of classes (real drift).
        n_hidden: The number of hidden nodes, for AOS-ELM. Earlier rows count as 0 on new nodes.
    """
    learner_of_state(state)
    shape, config = state.data_shape, state.config
    if n_classes is not None and shape.regression:
        raise ValueError("this state is for regression, and has no classes to add to")
    if n_hidden is not None:
        if "n_hidden" not in vars(config):
            raise ValueError(f"{type(config).__name__} has no n_hidden; only AOSELM can add nodes")
        config = dataclasses.replace(
            config, n_hidden=_larger("n_hidden", config.n_hidden, n_hidden)
        )
    shape = Shape(
        _larger("n_features", shape.n_features, n_features),
        _larger("n_classes", shape.n_outputs, n_classes),
        shape.regression,
    )
    return _grow(state, config, shape)


@functools.partial(jax.jit, static_argnums=2)
def _grow(state: State, config: Config, shape: Shape) -> State:
    kept, used = next_keys(state.key)
    return dataclasses.replace(learner_of(config).grow(state, used, shape, config), key=kept)


def _larger(name: str, old: int, new: int | None) -> int:
    if new is None:
        return old
    check_count(name, new)
    if new < old:
        raise ValueError(f"cannot shrink {name} from {old} to {new}: grow takes the new total")
    return int(new)
