"""Read a skewed positive column by its logarithm.

A column is read so as far as a normal law fits its logarithms better than its values, which is Box
and Cox's choice between the powers 0 and 1. The change is gradual, so that weights can follow it.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import zeros
from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.layers.scaler import MAX_COUNT, Scale

# The logarithm's share rises from 0 to 1 between these gains of log-likelihood for each row.
LEAST_GAIN, FULL_GAIN = 0.1, 0.3
# A column needs so many positive values, and at most this share of zeros and negative ones.
MIN_ROWS, MAX_NOT_POSITIVE = 10, 0.01


@record
class LogMoments:
    """The moments of the logs of each column's positive values, and the count of its other values.

    Like the scaler, it leaves out the zeros with which a column begins.
    """

    count: Float[Array, "*rows columns"]
    mean: Float[Array, "*rows columns"]
    variance: Float[Array, "*rows columns"]
    others: Float[Array, "*rows columns"]


def init(n_columns: int) -> LogMoments:
    return LogMoments(**{name: zeros(n_columns) for name in LogMoments.__annotations__})


def current(moments: LogMoments) -> LogMoments:
    return jax.tree.map(lambda values: values[None], moments)


def learn(
    moments: LogMoments, x: Float[Array, "rows columns"], present: Bool[Array, " rows"]
) -> tuple[LogMoments, LogMoments]:
    """Take in the rows that are `present`. Return the moments after all, and before each row."""

    def advance(moments: LogMoments, row: tuple[Array, Array]) -> tuple[LogMoments, LogMoments]:
        x, present = row
        positive = x > 0
        count = moments.count + positive.astype(float)
        others = moments.others + (~positive & ((count > 0) | (x < 0))).astype(float)
        rate, shift = divide(positive.astype(float), count), _log(x) - moments.mean
        fading = jnp.minimum(MAX_COUNT / jnp.maximum(count + others, 1), 1)
        learned = LogMoments(
            count=fading * count,
            mean=moments.mean + rate * shift,
            variance=(1 - rate) * (moments.variance + rate * shift**2),
            others=fading * others,
        )
        return choose(present, learned, moments), moments

    return jax.lax.scan(advance, moments, (x, present))


def blend(
    moments: LogMoments, scale: Scale, x: Float[Array, "rows columns"], z_scores: Array
) -> Float[Array, "rows columns"]:
    """Move the z-scores of skewed columns towards those of their logarithms."""
    deviation = jnp.sqrt(moments.variance)
    gain = _log(scale.deviation) - _log(deviation) - moments.mean
    known = (moments.count >= MIN_ROWS) & (deviation > 0) & (scale.deviation > 0)
    usable = known & (moments.others <= MAX_NOT_POSITIVE * moments.count)
    share = jnp.where(usable, (gain - LEAST_GAIN) / (FULL_GAIN - LEAST_GAIN), 0).clip(0, 1)
    of_logs = Scale(mean=moments.mean, deviation=deviation).standardise(_log(x))
    return z_scores + share * (of_logs - z_scores)


def _log(x: Array) -> Array:
    return jnp.log(jnp.maximum(x, 1e-30))
