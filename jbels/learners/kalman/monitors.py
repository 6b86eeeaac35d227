"""The drift signal for quantities: a fall in the effective memory, that of the leading heads."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

# It is a drift when the effective memory falls to this share of its recent level.
DRIFT_RATIO = 1 / 3
# That level is a moving average over about this many labelled rows. It starts again from a memory
# of 1 after a drift, so that one fall is reported once.
LEVEL_ROWS = 500


def effective_log_memory(
    logits: Float[Array, "rows heads"], memories: Float[Array, " heads"]
) -> Float[Array, " rows"]:
    """Return the mean log memory of some heads, under the weights that a vote gives them."""
    return jnp.sum(jax.nn.softmax(logits, axis=1) * jnp.log(memories)[None], axis=1)


def detect_drift(
    level: Float[Array, ""], log_memory: Float[Array, " rows"], labelled: Float[Array, " rows"]
) -> tuple[Float[Array, ""], Bool[Array, " rows"]]:
    """Return the recent level of the log memory, and the rows at which that fell far below it."""

    def advance(level: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        now, labelled = row
        fell = (labelled > 0) & (now < level + math.log(DRIFT_RATIO))
        return jnp.where(fell, 0, level + labelled * (now - level) / LEVEL_ROWS), fell

    return jax.lax.scan(advance, level, (log_memory, labelled))
