"""Standardise each row by the rows before it, and start afresh when a column changes for good."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.layers.scaling import CLIP

# The moments forget at this length, so that float32 never loses a new row.
LONGEST = 1e5
# A row is strange if it lies this many deviations out, or moves this many times less than usual.
FAR, SLIGHT = 8.0, 30.0
# After so many strange rows in a row, the column has a new offset or scale.
PATIENCE = 32
# Up to this many columns, the moments are packed into one array.
NARROW = 32


@record
class Tracker:
    """The running moments of each column, from its first value that is not 0.

    Attributes:
        count: The rows behind the moments.
        last: The latest value.
        pace: The mean distance between successive values.
        strange: How many of the latest moves were strange.
    """

    count: Float[Array, " columns"]
    mean: Float[Array, " columns"]
    variance: Float[Array, " columns"]
    last: Float[Array, " columns"]
    pace: Float[Array, " columns"]
    strange: Float[Array, " columns"]


@record
class Scale:
    """The mean and the deviation by which rows are standardised; a deviation of 0 is unknown."""

    mean: Float[Array, "rows columns"]
    deviation: Float[Array, "rows columns"]

    def standardise(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        return jnp.clip(divide(x - self.mean, self.deviation), -CLIP, CLIP)


def init(n_columns: int) -> Tracker:
    return Tracker(**{name: jnp.zeros(n_columns) for name in Tracker.__annotations__})


def scale(tracker: Tracker) -> Scale:
    return Scale(mean=tracker.mean[None], deviation=jnp.sqrt(tracker.variance)[None])


def learn(
    tracker: Tracker, x: Float[Array, "rows columns"], counts: Bool[Array, " rows"]
) -> tuple[Tracker, Scale]:
    """Take in the rows that count, and return the scale as it was before each."""
    leaves, fields = jax.tree.flatten(tracker)
    # A narrow row is quickest as one kernel on one array, and a wide one as six vector loops.
    pack: Callable = jnp.stack if x.shape[1] <= NARROW else list

    def advance(held: Any, row: tuple[Array, Array]) -> tuple[Any, Array]:
        (x, counts), tracker = row, jax.tree.unflatten(fields, held)
        begun = counts & ((tracker.count > 0) | (x != 0))
        learned = choose(begun, _including(tracker, x), tracker)
        return pack(jax.tree.leaves(learned)), jnp.stack([tracker.mean, tracker.variance])

    held, moments = jax.lax.scan(advance, pack(leaves), (x, counts))
    before = Scale(mean=moments[:, 0], deviation=jnp.sqrt(moments[:, 1]))
    return jax.tree.unflatten(fields, held), before


def _including(tracker: Tracker, x: Array) -> Tracker:
    # A lone wild value counts as if it lay at the edge of the usual.
    reach = jnp.where(tracker.variance > 0, FAR * jnp.sqrt(tracker.variance), jnp.inf)
    shift = jnp.clip(x - tracker.mean, -reach, reach)
    move = jnp.where(tracker.count > 0, jnp.abs(x - tracker.last), 0)
    odd = (jnp.abs(shift) == reach) | (SLIGHT * move < tracker.pace)
    strange = jnp.where(move == 0, tracker.strange, jnp.where(odd, tracker.strange + 1, 0))
    count = jnp.minimum(tracker.count + 1, LONGEST)
    rate, anew = 1 / count, strange >= PATIENCE
    return Tracker(
        count=jnp.where(anew, 1, count),
        mean=jnp.where(anew, x, tracker.mean + rate * shift),
        variance=jnp.where(anew, move**2, (1 - rate) * (tracker.variance + rate * shift**2)),
        last=x,
        pace=jnp.where(anew, move, tracker.pace + rate * (jnp.minimum(move, reach) - tracker.pace)),
        strange=jnp.where(anew, 0, strange),
    )
