"""What goes into a step and what comes out of it."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jbels.core.checks import check_count
from jbels.core.pytree import record


@record
class Chunk:
    """Rows that are all predicted before any of them is learned.

    Attributes:
        x: Features, of shape `(rows, n_features)`.
        y: Class indices, of shape `(rows,)`. A row with -1 has no label: it is predicted and
            the feature layer learns from it, but the output layers do not.
        weight: How many rows each row counts for. The default is 1.
        mask: False for rows that only pad the chunk, whatever they hold.
    """

    x: ArrayLike
    y: ArrayLike
    weight: ArrayLike | None = None
    mask: ArrayLike | None = None


@record
class Output:
    """The predictions for a chunk, and what the learner has to say about it.

    Attributes:
        prediction: The class index of each row.
        proba: Class probabilities; each row sums to 1.
        skipped: How many rows could not be learned, for a feature that is NaN, infinite or
            beyond 1e15, a label that is no class, or a weight that is negative or not finite.
        n_heads: How many heads voted (BELS only).
        n_pooled: How many heads waited in the pool (BELS only).
    """

    prediction: Int[Array, "*chunks rows"]
    proba: Float[Array, "*chunks rows classes"]
    skipped: Int[Array, "*chunks"] | None = None
    n_heads: Int[Array, "*chunks"] | None = None
    n_pooled: Int[Array, "*chunks"] | None = None


@record
class Rows:
    """A chunk as a learner receives it: checked, finite, and with its mask folded into weights.

    Attributes:
        x: Features; 0 where `missing`.
        missing: True for the entries of `x` that held no usable number.
        y: Class indices; 0 for rows without a label.
        weight: The weight for layers that need no label; 0 for padding and skipped rows.
        label_weight: The same, and also 0 for rows without a label.
    """

    x: Float[Array, "rows features"]
    missing: Bool[Array, "rows features"]
    y: Int[Array, " rows"]
    weight: Float[Array, " rows"]
    label_weight: Float[Array, " rows"]


def chunked(xs: ArrayLike, ys: ArrayLike, size: int, *, weight: ArrayLike | None = None) -> Chunk:
    """Cut a stream into chunks of `size` rows for `scan`, padding and masking the last.

    >>> chunked(jnp.zeros((5, 3)), jnp.zeros(5, int), size=2).mask.tolist()
    [[True, True], [True, True], [True, False]]
    """
    check_count("size", size)
    x = jnp.asarray(xs)
    if x.ndim != 2:
        raise ValueError(f"xs must have shape (rows, features), not {x.shape}")
    n_chunks = -(-len(x) // size)

    def cut(name: str, values: ArrayLike) -> Array:
        column = jnp.asarray(values)
        if column.shape[:1] != x.shape[:1]:
            raise ValueError(f"xs has {len(x)} rows, but {name} has shape {column.shape}")
        padding = [(0, n_chunks * size - len(x))] + [(0, 0)] * (column.ndim - 1)
        return jnp.pad(column, padding).reshape(n_chunks, size, *column.shape[1:])

    return Chunk(
        x=cut("xs", x),
        y=cut("ys", ys),
        weight=None if weight is None else cut("weight", weight),
        mask=cut("mask", jnp.ones(len(x), bool)),
    )
