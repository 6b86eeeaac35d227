"""Standardise each row by the rows before it, and start afresh when a column changes for good."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.layers.scaling import CLIP_SIGMAS

# The count stops here, and the moments then forget, so that a new row still registers in float32.
MAX_COUNT = 1e5
# A value is anomalous if it lies this many deviations out, or if its step from the last value is
# this many times smaller than the mean step.
OUTLIER_SIGMAS, STEP_SHRINKAGE = 8.0, 30.0
# After so many anomalies in a row, the column has a new offset or scale.
RESTART_AFTER = 32
# A spike is a glitch to skip. It lies this many deviations out, after so many rows, and is at most
# the second anomaly in a run.
SPIKE_SIGMAS, SPIKE_AFTER_ROWS, SPIKE_RUN = 24.0, 5, 2
# Up to this many columns, the moments are packed into one array.
MAX_PACKED_COLUMNS = 32


@record
class Scaler:
    """The running moments of each column, from its first value that is not 0.

    Attributes:
        count: The rows behind the moments.
        last: The latest value.
        mean_step: The mean distance between successive values.
        anomalies: How many of the latest values, in a row, were anomalous.
    """

    count: Float[Array, " columns"]
    mean: Float[Array, " columns"]
    variance: Float[Array, " columns"]
    last: Float[Array, " columns"]
    mean_step: Float[Array, " columns"]
    anomalies: Float[Array, " columns"]


@record
class Scale:
    """The mean and the deviation by which rows are standardised. A deviation of 0 is unknown."""

    mean: Float[Array, "rows columns"]
    deviation: Float[Array, "rows columns"]

    def standardise(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        return jnp.clip(divide(x - self.mean, self.deviation), -CLIP_SIGMAS, CLIP_SIGMAS)


def init(n_columns: int) -> Scaler:
    return Scaler(**{name: jnp.zeros(n_columns) for name in Scaler.__annotations__})


def current(scaler: Scaler) -> Scale:
    return Scale(mean=scaler.mean[None], deviation=jnp.sqrt(scaler.variance)[None])


def learn(
    scaler: Scaler, x: Float[Array, "rows columns"], present: Bool[Array, " rows"], robust: bool
) -> tuple[Scaler, Scale, Bool[Array, "rows columns"]]:
    """Take in the rows that are `present`. Return the scale as it was before each, and the spikes.

    Only a `robust` scaler finds spikes, and they leave its moments as they are.
    """
    leaves, structure = jax.tree.flatten(scaler)
    # A narrow row is quickest as one kernel on one array, and a wide one as six vector loops.
    pack: Callable = jnp.stack if x.shape[1] <= MAX_PACKED_COLUMNS else list

    def advance(packed: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        (x, present), scaler = row, jax.tree.unflatten(structure, packed)
        # Leading zeros do not count, so a column that is added later loses nothing.
        begun = present & ((scaler.count > 0) | (x != 0))
        learned, limit = _including(scaler, x), _spike_limit(scaler, robust)
        if robust:
            skipped = dataclasses.replace(scaler, anomalies=scaler.anomalies + 1)
            learned = choose(_beyond(limit, scaler.mean, x), skipped, learned)
        before = jnp.stack([scaler.mean, scaler.variance, limit])
        return pack(jax.tree.leaves(choose(begun, learned, scaler))), before

    packed, moments = jax.lax.scan(advance, pack(leaves), (x, present))
    before = Scale(mean=moments[:, 0], deviation=jnp.sqrt(moments[:, 1]))
    return jax.tree.unflatten(structure, packed), before, _beyond(moments[:, 2], before.mean, x)


def spikes(
    scaler: Scaler, x: Float[Array, "rows columns"], robust: bool
) -> Bool[Array, "rows columns"]:
    return _beyond(_spike_limit(scaler, robust)[None], scaler.mean[None], x)


def _spike_limit(scaler: Scaler, robust: bool) -> Float[Array, " columns"]:
    """A jump from 0 or to 0 is no spike, since flags and amounts that are mostly 0 do that."""
    known = (scaler.count >= SPIKE_AFTER_ROWS) & (scaler.variance > 0) & (scaler.last != 0)
    watched = robust & known & (scaler.anomalies < SPIKE_RUN)
    return jnp.where(watched, SPIKE_SIGMAS**2 * scaler.variance, jnp.inf)


def _beyond(squared_limit: Array, mean: Array, x: Array) -> Array:
    return ((x - mean) ** 2 > squared_limit) & (x != 0)


def _including(scaler: Scaler, x: Float[Array, " columns"]) -> Scaler:
    # A lone outlier counts as if it lay at the limit.
    limit = jnp.where(scaler.variance > 0, OUTLIER_SIGMAS * jnp.sqrt(scaler.variance), jnp.inf)
    shift = jnp.clip(x - scaler.mean, -limit, limit)
    step = jnp.where(scaler.count > 0, jnp.abs(x - scaler.last), 0)
    anomalous = (jnp.abs(shift) == limit) | (STEP_SHRINKAGE * step < scaler.mean_step)
    anomalies = jnp.where(anomalous, scaler.anomalies + 1, 0)
    # A repeated value, as in a column of flags, neither adds to the run nor ends it.
    anomalies = jnp.where(step == 0, scaler.anomalies, anomalies)
    count = jnp.minimum(scaler.count + 1, MAX_COUNT)
    rate, restart = 1 / count, anomalies >= RESTART_AFTER
    mean_step = scaler.mean_step + rate * (jnp.minimum(step, limit) - scaler.mean_step)
    return Scaler(
        count=jnp.where(restart, 1, count),
        mean=jnp.where(restart, x, scaler.mean + rate * shift),
        variance=jnp.where(restart, step**2, (1 - rate) * (scaler.variance + rate * shift**2)),
        last=x,
        mean_step=jnp.where(restart, step, mean_step),
        anomalies=jnp.where(restart, 0, anomalies),
    )
