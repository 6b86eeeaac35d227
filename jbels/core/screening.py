"""Turn a user's chunk into rows that are safe to learn from.

Shapes are checked while tracing. Values cannot raise inside `jit`, so a bad row gets weight 0
and is counted.
"""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jbels.core.chunk import Chunk, Rows, Shape

# Squares and products of numbers up to this size still fit in float32.
MAX_MAGNITUDE = 1e15


def screen_features(values: ArrayLike, n_features: int) -> tuple[Array, Array]:
    """Return the features with unusable entries set to 0, and where those were."""
    x = jnp.asarray(values).astype(float)
    if x.ndim != 2 or x.shape[1] != n_features:
        raise ValueError(f"x must have shape (rows, {n_features}) for this model, not {x.shape}")
    usable = jnp.abs(x) <= MAX_MAGNITUDE
    return jnp.where(usable, x, 0), ~usable


def screen(chunk: Chunk, shape: Shape) -> tuple[Rows, Array]:
    """Return the rows to learn from, and how many were skipped."""
    if not isinstance(chunk, Chunk):
        raise TypeError(f"expected a jbels.Chunk(x=..., y=...), not a {type(chunk).__name__}")
    x, missing = screen_features(chunk.x, shape.n_features)
    if chunk.y is None:
        raise ValueError("y is None; give -1, or NaN in regression, for a row that has no label")
    read = _targets if shape.regression else _classes
    y, labelled, unlabelled = read(chunk.y, len(x), shape.n_outputs)
    weight = _per_row("weight", chunk.weight, len(x)).astype(float)
    exists = _per_row("mask", chunk.mask, len(x)).astype(bool)

    sound = (
        ~missing.any(axis=1) & (labelled | unlabelled) & (weight >= 0) & (weight <= MAX_MAGNITUDE)
    )
    weight = jnp.where(exists & sound, weight, 0)
    rows = Rows(
        x=x,
        missing=missing,
        y=y,
        weight=weight,
        label_weight=jnp.where(labelled, weight, 0),
        issued=None if chunk.issued is None else jnp.asarray(chunk.issued).astype(float),
    )
    return rows, jnp.sum(exists & ~sound, dtype=jnp.int32)


def _classes(values: ArrayLike, n_rows: int, n_classes: int) -> tuple[Array, Array, Array]:
    """Return the labels, which rows have a good one, and which have none."""
    y = _per_row("y", values, n_rows).astype(float)
    labelled = (y >= 0) & (y < n_classes) & (y == jnp.floor(y))
    return jnp.where(labelled, y, 0).astype(jnp.int32), labelled, (y == -1) | jnp.isnan(y)


def _targets(values: ArrayLike, n_rows: int, n_targets: int) -> tuple[Array, Array, Array]:
    y = jnp.asarray(values).astype(float)
    y = y[:, None] if y.shape == (n_rows,) and n_targets == 1 else y
    if y.shape != (n_rows, n_targets):
        raise ValueError(f"y must have shape ({n_rows}, {n_targets}) to match x, not {y.shape}")
    labelled = (jnp.abs(y) <= MAX_MAGNITUDE).all(axis=1)
    return jnp.where(labelled[:, None], y, 0), labelled, jnp.isnan(y).any(axis=1)


def _per_row(name: str, values: ArrayLike | None, n_rows: int) -> Array:
    if values is None:
        return jnp.ones(n_rows)
    column = jnp.asarray(values)
    if column.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},) to match x, not {column.shape}")
    return column
