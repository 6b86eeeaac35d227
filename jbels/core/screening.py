"""Turn a user's chunk into rows that are safe to learn from.

Shapes are checked while tracing. Values cannot raise inside `jit`, so a bad row gets weight 0
and is counted.
"""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jbels.core.chunk import Chunk, Rows

# Squares and products of numbers up to this size still fit in float32.
LARGEST = 1e15


def screen_features(values: ArrayLike, n_features: int) -> tuple[Array, Array]:
    """Return the features with unusable entries set to 0, and where those were."""
    x = jnp.asarray(values).astype(float)
    if x.ndim != 2 or x.shape[1] != n_features:
        raise ValueError(f"x must have shape (rows, {n_features}) for this model, not {x.shape}")
    usable = jnp.abs(x) <= LARGEST
    return jnp.where(usable, x, 0), ~usable


def screen(chunk: Chunk, n_features: int, n_classes: int) -> tuple[Rows, Array]:
    """Return the rows to learn from, and how many were skipped."""
    if not isinstance(chunk, Chunk):
        raise TypeError(f"expected a jbels.Chunk(x=..., y=...), not a {type(chunk).__name__}")
    x, missing = screen_features(chunk.x, n_features)
    y = _per_row("y", chunk.y, len(x)).astype(float)
    weight = _per_row("weight", chunk.weight, len(x)).astype(float)
    exists = _per_row("mask", chunk.mask, len(x)).astype(bool)

    labelled = (y >= 0) & (y < n_classes) & (y == jnp.floor(y))
    unlabelled = (y == -1) | jnp.isnan(y)
    sound = ~missing.any(axis=1) & (labelled | unlabelled) & (weight >= 0) & (weight <= LARGEST)
    weight = jnp.where(exists & sound, weight, 0)
    rows = Rows(
        x=x,
        missing=missing,
        y=jnp.where(labelled, y, 0).astype(jnp.int32),
        weight=weight,
        label_weight=jnp.where(labelled, weight, 0),
    )
    return rows, jnp.sum(exists & ~sound, dtype=jnp.int32)


def _per_row(name: str, values: ArrayLike | None, n_rows: int) -> Array:
    if values is None and name != "y":
        return jnp.ones(n_rows)
    if values is None:
        raise ValueError("y is None; give -1 for each row that has no label")
    column = jnp.asarray(values)
    if column.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},) to match x, not {column.shape}")
    return column
