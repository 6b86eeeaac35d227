"""Kalman filters with a squared loss, advanced a block of rows at a time by matrix products.

With `c_t` labelled rows before row `t` of the block, the scores of rows `s <= t` have covariance

    K[t, s] = g^(c_t - c_s) a_t' (g^(2 c_s) P + (1 - g^(2 c_s)) P0) a_s.

The Cholesky factor of `K` plus the noise tells how each row's error moves the scores of the rows
after it. So each row is predicted exactly as if all earlier rows had been learned one by one,
while `P` is read and written once.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.lapack import inverse_cholesky
from jbels.core.numerics import divide, matmul
from jbels.layers import filters
from jbels.layers.filters import Beliefs, Filters, Lesson


def learn(
    bank: Filters, beliefs: Beliefs, a: Float[Array, "rows inputs"], lesson: Lesson
) -> tuple[Filters, Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Learn a block, and return each row's scores and their variance before it was learned."""
    rate = 1 / jnp.maximum(beliefs.memory[:, None], 1)
    clock, end = (jnp.cumsum(lesson.ticks) - lesson.ticks)[None], lesson.ticks.sum()
    kept, renewed = jnp.exp(-rate * clock), -jnp.expm1(-2 * rate * clock)

    # `P a` at the time of each row had no label been seen, taken back to the block's start.
    leverage = kept[:, None] * filters.times(bank.covariance, a)
    leverage += (renewed / kept)[:, None] * beliefs.prior[:, :, None] * a.T[None]
    leverage = leverage.mT
    # Only the lower triangle is `K`, and only that is read.
    kernel = kept[:, :, None] * filters.times(leverage, a).mT

    root = jnp.sqrt(filters.trust(beliefs, a, jnp.where(lesson.weight > 0, lesson.weight, 1))).T
    root = root * lesson.ticks[None]
    whitener = _inverse_root(root[:, :, None] * kernel * root[:, None]) * root[:, None]
    influence = jnp.tril(matmul(kernel, whitener.mT), -1)
    variance = jnp.diagonal(kernel, axis1=1, axis2=2) - jnp.sum(influence**2, axis=2)

    start = (kept[:, None] * filters.times(bank.weights, a)).transpose(2, 0, 1)
    pivots = jnp.diagonal(whitener, axis1=1, axis2=2)
    scores, surprises = _correct(start, influence, pivots, lesson)

    decay, renewal = jnp.exp(-rate * end)[:, :, None], -jnp.expm1(-2 * rate * end)
    gains = matmul(decay * whitener, leverage)
    bank = Filters(
        weights=decay * bank.weights + matmul(surprises, gains),
        covariance=decay**2 * bank.covariance
        + filters.as_matrices(renewal * beliefs.prior)
        - matmul(gains.mT, gains),
    )
    return filters.mended(bank, beliefs), scores, jnp.maximum(variance.T, 0)


def shares(scores: Array, known: Array) -> Array:
    """Turn class scores, which decay towards 0, into probabilities, which may overshoot."""
    return jnp.where(known, scores + divide(jnp.ones(()), known.sum(-1, float, keepdims=True)), 0)


def _inverse_root(kernel: Float[Array, "heads rows rows"]) -> Array:
    """Return the inverse of the Cholesky factor of `I + kernel`, from its lower triangle."""
    if kernel.shape[1] == 1:
        return jax.lax.rsqrt(1 + jnp.maximum(kernel, 0))
    return jax.vmap(inverse_cholesky)(jnp.eye(kernel.shape[1])[None] + kernel)


def _correct(
    start: Float[Array, "rows heads outputs"], influence: Array, pivots: Array, lesson: Lesson
) -> tuple[Float[Array, "rows heads outputs"], Float[Array, "heads outputs rows"]]:
    """Return the scores and the whitened errors. A class score beyond its target is no error."""
    goal, high = lesson.target, jnp.full_like(lesson.target, jnp.inf)
    low = -high
    if lesson.known is not None:
        low = jnp.where(lesson.known & (goal == 0), low, 0)
        high = jnp.where(goal > 0, high, 0)
        goal = goal - shares(jnp.zeros_like(goal), lesson.known)

    def advance(surprises: Array, row: tuple) -> tuple[Array, Array]:
        place, start, influence, pivot, (goal, low, high) = row
        score = start + jnp.sum(surprises * influence[:, None], axis=2)
        surprise = pivot[:, None] * jnp.clip(goal[None] - score, low[None], high[None])
        return jnp.where(place[None, None], surprise[:, :, None], surprises), score

    places = jnp.eye(len(start), dtype=bool)
    rows = places, start, influence.swapaxes(0, 1), pivots.T, (goal, low, high)
    surprises, scores = jax.lax.scan(advance, jnp.zeros((*start.shape[1:], len(start))), rows)
    return scores, surprises
