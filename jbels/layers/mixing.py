"""Two ways to combine forecasts online: a vote by recent loss, and a learned weighted sum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.numerics import matmul
from jbels.layers import filters
from jbels.layers.filters import Beliefs, Filters, Lesson


def discounted(
    sums: Float[Array, "votes parts"],
    losses: Float[Array, "rows parts"],
    ticks: Float[Array, " rows"],
    memory: Float[Array, " votes"],
) -> Float[Array, "rows_and_end votes parts"]:
    """Add losses to sums that fade by `exp(-1 / memory)` a tick; return them before each row."""
    clock = jnp.concatenate([jnp.zeros(1), jnp.cumsum(ticks)])
    rate = 1 / memory[None, :, None]
    lag = jnp.maximum(clock[:, None] - clock[None, 1:], 0)[:, None]
    earlier = jnp.tri(len(clock), len(ticks), -1, bool)[:, None]
    fading = jnp.where(earlier, jnp.exp(-rate * lag), 0).reshape(-1, len(ticks))
    added = matmul(fading, losses).reshape(len(clock), *sums.shape)
    return jnp.exp(-rate * clock[:, None, None]) * sums[None] + added


def average(
    logits: Float[Array, "#rows votes parts"], forecasts: Float[Array, "rows parts outputs"]
) -> Float[Array, "rows votes outputs"]:
    return jnp.sum(jax.nn.softmax(logits, axis=2)[..., None] * forecasts[:, None], axis=2)


def stack(
    bank: Filters,
    beliefs: Beliefs,
    inputs: Float[Array, "rows parts outputs"],
    base: Float[Array, "rows outputs"],
    lesson: Lesson,
) -> tuple[Filters, Float[Array, "rows heads 1 parts"]]:
    """Learn the weights `w` of `base + w . inputs`, and return them as they were before each row.

    The sums are class logits, or quantities. Each head is a Kalman filter that observes `w` along
    the gradient of the loss, which for classes is the online Newton step.
    """
    prior = filters.as_matrices(beliefs.prior)
    elapsed = (lesson.ticks[:, None] / beliefs.memory[None])[:, :, None, None]

    def advance(bank: Filters, row: tuple) -> tuple[Filters, Array]:
        inputs, base, lesson, decay, renewal = row
        sums = base[None] + jnp.sum(bank.weights * inputs.T[None], axis=2)
        if lesson.known is None:
            error = lesson.target[None] - sums
            length = jnp.sqrt(jnp.sum(error**2, axis=1) + 1e-12)
            # Beyond three deviations an error pulls no harder.
            error, pull = error / length[:, None], jnp.minimum(length, 3)
        else:
            p = jax.nn.softmax(jnp.where(lesson.known[None], sums, -jnp.inf), axis=1)
            error, pull = lesson.target[None] - p, jnp.ones(len(p))
        a = jnp.sum(error[:, :, None] * inputs.T[None], axis=1)
        u = jnp.sum(bank.covariance * a[:, None], axis=2)
        gain = lesson.weight / (1 + lesson.weight * jnp.abs(jnp.sum(u * a, axis=1)))
        weights = bank.weights + ((gain * pull)[:, None] * u)[:, None]
        p = bank.covariance - gain[:, None, None] * (u[:, :, None] * u[:, None])
        learned = Filters(weights=decay * weights, covariance=decay**2 * p + renewal * prior)
        return learned, bank.weights

    rows = inputs, base, lesson, jnp.exp(-elapsed), -jnp.expm1(-2 * elapsed)
    bank, weights = jax.lax.scan(advance, bank, rows)
    return filters.mended(bank, beliefs), weights
