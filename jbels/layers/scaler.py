"""Standardise each row by the rows before it, and start afresh when a column changes for good."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import zeros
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
    return Scaler(**{name: zeros(n_columns) for name in Scaler.__annotations__})


def current(scaler: Scaler) -> Scale:
    return Scale(mean=scaler.mean[None], deviation=jnp.sqrt(scaler.variance)[None])


def learn(
    scaler: Scaler, x: Float[Array, "rows columns"], present: Bool[Array, " rows"]
) -> tuple[Scaler, Scale, Bool[Array, "rows columns"]]:
    """Take in the rows that are `present`. Return the scale as it was before each, and the spikes.

    A spike leaves the moments as they are.
    """

    def advance(scaler: Scaler, row: tuple[Array, Array]) -> tuple[Scaler, tuple]:
        learned, is_spike = learn_row(scaler, row[0])
        return choose(row[1], learned, scaler), (scaler.mean, scaler.variance, is_spike)

    scaler, (mean, variance, is_spike) = jax.lax.scan(advance, scaler, (x, present))
    return scaler, Scale(mean=mean, deviation=jnp.sqrt(variance)), is_spike


def learn_row(
    scaler: Scaler, x: Float[Array, " columns"], in_full: Array | bool = False
) -> tuple[Scaler, Bool[Array, " columns"]]:
    """`in_full` marks the outliers that count as they are."""
    is_spike = spikes(scaler, x[None])[0]
    skipped = dataclasses.replace(scaler, anomalies=scaler.anomalies + 1)
    learned = choose(is_spike, skipped, _including(scaler, x, in_full))
    # Leading zeros do not count, so a column that is added later loses nothing.
    return choose((scaler.count > 0) | (x != 0), learned, scaler), is_spike


def after_zeros(scaler: Scaler, n_zeros: Float[Array, " columns"]) -> Scaler:
    """Count so many zeros before the only value that each column has had."""
    count = scaler.count + n_zeros
    mean = divide(scaler.mean, count)
    return dataclasses.replace(scaler, count=count, mean=mean, variance=n_zeros * mean**2)


def spikes(scaler: Scaler, x: Float[Array, "rows columns"]) -> Bool[Array, "rows columns"]:
    """A jump from 0 or to 0 is no spike, since flags and amounts that are mostly 0 do that."""
    known = (scaler.count >= SPIKE_AFTER_ROWS) & (scaler.variance > 0) & (scaler.last != 0)
    watched = known & (scaler.anomalies < SPIKE_RUN)
    far = (x - scaler.mean[None]) ** 2 > SPIKE_SIGMAS**2 * scaler.variance[None]
    return watched[None] & far & (x != 0)


def _including(scaler: Scaler, x: Float[Array, " columns"], in_full: Array | bool) -> Scaler:
    # A lone outlier counts as if it lay at the limit.
    unlimited = (scaler.variance == 0) | in_full
    limit = jnp.where(unlimited, jnp.inf, OUTLIER_SIGMAS * jnp.sqrt(scaler.variance))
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
