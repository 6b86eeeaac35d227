"""What KalmanBELS watches about itself: the memory that it favours, and its intervals."""

import math
import statistics

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

# It is a drift when the favoured memory falls to this share of its usual length.
DROP = 1 / 3
# The usual length follows the favoured one over about this many labelled rows. It starts again
# from 1 after a drift, so that one fall is reported once.
USUAL_ROWS = 500

# A normal variable stays within this many deviations nine times in ten.
NINETY_PERCENT = statistics.NormalDist().inv_cdf(0.95)
MISSES, INTERVAL_RATE = 0.1, 0.1


def watch_memory(
    usual: Float[Array, ""], log_memory: Float[Array, " rows"], ticks: Float[Array, " rows"]
) -> tuple[Float[Array, ""], Bool[Array, " rows"]]:
    """Return the usual log memory, and the rows at which the favoured one fell far below it."""

    def advance(usual: Array, row: Array) -> tuple[Array, Array]:
        now, tick = row
        fell = (tick > 0) & (now < usual + math.log(DROP))
        return jnp.where(fell, 0, usual + tick * (now - usual) / USUAL_ROWS), fell

    return jax.lax.scan(advance, usual, jnp.stack([log_memory, ticks], axis=1))


def watch_intervals(
    spread: Float[Array, " targets"], error: Array, deviation: Array, ticks: Array
) -> tuple[Float[Array, " targets"], Float[Array, "rows targets"]]:
    """Track the log of the factor on `deviation` at which 90% intervals miss one row in ten.

    This is the quantile tracker of Angelopoulos, Candes and Tibshirani. Returns it after the last
    row, and before each.
    """

    def advance(spread: Array, row: tuple) -> tuple[Array, Array]:
        error, deviation, tick = row
        missed = jnp.abs(error) > NINETY_PERCENT * jnp.exp(spread) * deviation
        moved = spread + tick * INTERVAL_RATE * (missed.astype(float) - MISSES)
        return jnp.clip(moved, -5, 5), spread

    return jax.lax.scan(advance, spread, (error, deviation, ticks))
