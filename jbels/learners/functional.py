"""The five pure functions that serve every learner."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jbels.core.checks import check_count
from jbels.core.chunk import Chunk, Output, Shape
from jbels.core.loops import in_blocks
from jbels.core.screening import screen, screen_features
from jbels.learners.protocol import State, shape_of
from jbels.learners.registry import learner_of, learner_of_state

S = TypeVar("S", bound=State)


def init(
    config: Any,
    key: Array,
    n_features: int,
    n_classes: int | None = None,
    *,
    n_targets: int | None = None,
) -> Any:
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
    n_outputs: Any = n_targets if regression else n_classes
    check_count("n_targets" if regression else "n_classes", n_outputs)
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), not {key!r}")
    return _init(config, key, Shape(int(n_features), int(n_outputs), regression))


@functools.partial(jax.jit, static_argnums=2)
def _init(config: Any, key: Array, shape: Shape) -> Any:
    # Plain arrays of a fixed type: a step then returns the types that it was given.
    config = jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(float)), config)
    key = jax.random.key_data(key)[:2]
    return learner_of(config).init(config, key, shape)


@jax.jit
def predict(state: State, x: ArrayLike) -> Output:
    """Predict the rows of `x`, of shape `(rows, n_features)`, and learn nothing."""
    learner = learner_of_state(state)
    x, missing = screen_features(x, state.n_features)
    output = learner.predict(state, x, missing)
    return dataclasses.replace(output, skipped=missing.any(axis=1).sum(dtype=jnp.int32))


@jax.jit
def step(state: S, chunk: Chunk) -> tuple[S, Output]:
    """Predict all rows of a chunk, then learn from them. The old state stays valid."""
    learner = learner_of_state(state)
    rows, skipped = screen(chunk, shape_of(state))
    if len(rows.x) == 0:
        return state, predict(state, rows.x)
    state, output = learner.step(state, rows)
    return state, dataclasses.replace(output, skipped=skipped)


@jax.jit
def update(state: S, chunk: Chunk) -> S:
    """Learn from a chunk, exactly as `step` does."""
    return step(state, chunk)[0]


@jax.jit
def scan(state: S, chunks: Chunk) -> tuple[S, Output]:
    """Run `step` over chunks from `jbels.chunked` in one `lax.scan`, and stack the outputs."""
    if not isinstance(chunks, Chunk) or jnp.ndim(chunks.x) != 3:
        raise ValueError("scan takes a stack of chunks: make it with jbels.chunked(xs, ys, size)")
    n_chunks, size, _ = jnp.shape(chunks.x)
    if learner_of_state(state).step_rows and size == 1 and n_chunks and chunks.issued is None:
        return _scan_rows(state, chunks)
    return jax.lax.scan(step, state, chunks)


def stride(config: Any) -> int:
    """Return how many rows of a stream a driver should take at a time."""
    return learner_of(config).rows_at_once if config.chunk_size == 1 else config.chunk_size


def _scan_rows(state: S, chunks: Chunk) -> tuple[S, Output]:
    """Scan over chunks of one row, with a learner that can take several of them at once."""
    learner = learner_of_state(state)
    assert learner.step_rows is not None
    rows, skipped = jax.vmap(lambda chunk: screen(chunk, shape_of(state)))(chunks)
    rows = jax.tree.map(lambda column: column[:, 0], rows)
    state, output = in_blocks(learner.step_rows, state, rows, learner.rows_at_once)
    output = jax.tree.map(lambda column: column[:, None], output)
    return state, dataclasses.replace(output, skipped=skipped)
