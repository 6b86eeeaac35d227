"""What goes into a step and what comes out of it."""

import statistics
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from jbels.core.checks import check_count
from jbels.core.loops import split
from jbels.core.pytree import record

# A 90% interval reaches this many of `Output.deviation` to each side.
INTERVAL_SIGMAS = statistics.NormalDist().inv_cdf(0.95)
# The shares of the targets that the intervals of `Output.margins` cover, and the usual one.
INTERVAL_LEVELS, USUAL_LEVEL = (0.5, 0.8, 0.9, 0.95, 0.99), 0.9


def sigmas_at(levels: tuple[float, ...]) -> NDArray[np.float64]:
    """Return how many deviations a normal law's intervals of these levels reach to each side."""
    return np.array([statistics.NormalDist().inv_cdf((1 + level) / 2) for level in levels])


class Shape(NamedTuple):
    """The data that a state is made for. Its outputs are classes, or targets in regression."""

    n_features: int
    n_outputs: int
    regression: bool = False


@record
class Chunk:
    """Rows that are all predicted before any of them is learned.

    >>> chunk = Chunk(x=jnp.zeros((2, 3)), y=jnp.array([1, -1]))

    Attributes:
        x: Features, of shape `(rows, n_features)`.
        y: Class indices, of shape `(rows,)`. A row with -1 has no label: it is predicted and
            the feature layer learns from it, but the output layers do not. In regression,
            targets of shape `(rows, n_targets)`, or `(rows,)` for one; NaN means no label.
        weight: How many rows each row counts for. The default is 1.
        mask: False for rows that only pad the chunk, whatever they hold.
        issued: For labels that come late, `Output.issued` from when these rows were predicted.
    """

    x: ArrayLike
    y: ArrayLike
    weight: ArrayLike | None = None
    mask: ArrayLike | None = None
    issued: ArrayLike | None = None


@record
class Output:
    """The predictions for a chunk, and what the learner has to say about it.

    Attributes:
        prediction: The class index of each row, or in regression its `n_targets` values.
        proba: Class probabilities; each row sums to 1. `None` in regression.
        skipped: How many rows could not be learned, for a feature that is NaN, infinite or
            beyond 1e15, a label that is no class, or a weight that is negative or not finite.
        n_heads: How many heads voted (BELS only).
        n_pooled: How many heads waited in the pool (BELS only).
        concept: The concept that predicted (AOS-ELM only).
        deviation: The standard deviation of each prediction (KalmanBELS in regression).
        memory: The effective memory, in rows: that of the leading heads (KalmanBELS only).
        issued: What KalmanBELS needs to judge these predictions later: see `Chunk`.
        warning: True at the row after which the loss looked too high (AOS-ELM only).
        drift: True at the row after which another concept took over (AOS-ELM), or KalmanBELS's
            own signal found a drift.
        margins: How far the intervals that cover 50, 80, 90, 95 and 99% of the targets reach to
            each side of a prediction (KalmanBELS in regression).
    """

    prediction: Array
    proba: Float[Array, "*chunks rows classes"] | None = None
    skipped: Int[Array, "*chunks"] | None = None
    n_heads: Int[Array, "*chunks"] | None = None
    n_pooled: Int[Array, "*chunks"] | None = None
    concept: Int[Array, "*chunks"] | None = None
    deviation: Float[Array, "*chunks rows targets"] | None = None
    memory: Float[Array, "*chunks rows"] | None = None
    issued: Float[Array, "*chunks rows issued outputs"] | None = None
    warning: Bool[Array, "*chunks rows"] | None = None
    drift: Bool[Array, "*chunks rows"] | None = None
    margins: Float[Array, "*chunks rows levels targets"] | None = None


@record
class Rows:
    """A chunk as a learner receives it: checked, finite, and with its mask folded into weights.

    Attributes:
        x: Features; 0 where `missing`.
        missing: True for the entries of `x` that held no usable number.
        y: Class indices, or targets of shape `(rows, n_targets)`; 0 for rows without a label.
        weight: The weight for layers that need no label; 0 for padding and skipped rows.
        label_weight: The same, and also 0 for rows without a label.
        issued: As in `Chunk`.
    """

    x: Float[Array, "rows features"]
    missing: Bool[Array, "rows features"]
    y: Array
    weight: Float[Array, " rows"]
    label_weight: Float[Array, " rows"]
    issued: Array | None = None


def chunked(xs: ArrayLike, ys: ArrayLike, size: int, *, weight: ArrayLike | None = None) -> Chunk:
    """Cut a stream into chunks of `size` rows for `scan`, padding and masking the last.

    >>> chunked(jnp.zeros((5, 3)), jnp.zeros(5, int), size=2).mask.tolist()
    [[True, True], [True, True], [True, False]]
    """
    check_count("size", size)
    x = jnp.asarray(xs)
    if x.ndim != 2:
        raise ValueError(f"xs must have shape (rows, features), not {x.shape}")

    def cut(name: str, values: ArrayLike) -> Array:
        column = jnp.asarray(values)
        if column.shape[:1] != x.shape[:1]:
            raise ValueError(f"xs has {len(x)} rows, but {name} has shape {column.shape}")
        return split(column, size)

    return Chunk(
        x=cut("xs", x),
        y=cut("ys", ys),
        weight=None if weight is None else cut("weight", weight),
        mask=cut("mask", jnp.ones(len(x), bool)),
    )
