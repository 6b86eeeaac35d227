"""Kalman filters that advance row by row, with a logistic loss that allows for wrong labels.

A head expects a share `noise` of the labels to be drawn at random. It weighs each row by the chance
that its label is true, so that a boundary can stay sharp under label noise. In regression the loss
is squared.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.loops import scan_rows
from jbels.layers import filters
from jbels.layers.filters import Beliefs, Filters, Lesson


def shares(
    scores: Float[Array, "rows heads classes"], variance: Array, noise: Array, known: Array
) -> Float[Array, "rows heads classes"]:
    """Return class probabilities, which are flatter where the weights are uncertain."""
    mask = known[:, None]
    clean = _softmax(_moderation(variance)[:, :, None] * scores, mask)
    chance = mask.astype(float) / mask.sum(2, float, keepdims=True)
    return clean + noise[None, :, None] * (chance - clean)


def learn(
    bank: Filters, beliefs: Beliefs, noise: Array, a: Float[Array, "rows inputs"], lesson: Lesson
) -> tuple[Filters, Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Learn rows, and return each one's scores and their variance before it was learned."""
    prior = filters.init(beliefs, 0, bank.diagonal).covariance
    per_head = range(1, prior.ndim)
    elapsed = lesson.ticks[:, None] / beliefs.memory[None]
    weight = jnp.broadcast_to(lesson.weight[:, None], elapsed.shape)
    if lesson.known is None:
        weight = filters.trust(beliefs, a, lesson.weight)

    def advance(bank: Filters, row: tuple) -> tuple[Filters, tuple[Array, Array]]:
        a, lesson, weight, decay, renewal = row
        p = bank.covariance
        u = p * a[None] if bank.diagonal else jnp.sum(p * a[None, None], axis=2)
        variance = jnp.maximum(jnp.sum(u * a[None], axis=1), 0)
        scores = jnp.sum(bank.weights * a[None, None], axis=2)
        step, gain = _observe(scores, variance, noise, lesson)
        # A heavy row counts as repeats of itself, each of which has less left to teach.
        repeats = weight / jnp.maximum(1 + (weight - 1) * gain * variance, 1e-6)
        moved = bank.weights + (repeats[:, None] * step)[:, :, None] * u[:, None]
        square = u * u if bank.diagonal else u[:, :, None] * u[:, None]
        gain, fading, renewal = (
            jnp.expand_dims(v, per_head) for v in (repeats * gain, decay**2, renewal)
        )
        p = fading * (p - gain * square) + renewal * prior
        return Filters(weights=decay[:, None, None] * moved, covariance=p), (scores, variance)

    rows = a, lesson, weight, jnp.exp(-elapsed), -jnp.expm1(-2 * elapsed)
    bank, (scores, variance) = scan_rows(advance, bank, rows)
    return filters.mended(bank, beliefs), scores, variance


def _observe(scores: Array, variance: Array, noise: Array, lesson: Lesson) -> tuple[Array, Array]:
    """Return the step `e` and the gain `k` for one row of weight 1."""
    if lesson.known is None:
        gain = 1 / (1 + variance)
        return gain[:, None] * (lesson.target[None] - scores), gain
    moderation, n_known = _moderation(variance), lesson.known.sum(dtype=float)
    p = _softmax(moderation[:, None] * scores, lesson.known[None])
    likelihood = (1 - noise) * jnp.sum(p * lesson.target[None], axis=1) + 1e-12
    true = likelihood / (likelihood + noise / n_known)
    curvature = (1 - jnp.sum(p * p, axis=1)) / jnp.maximum(n_known - 1, 1)
    step = (true * moderation)[:, None] * (lesson.target[None] - p)
    return step, true * moderation**2 * curvature


def _moderation(variance: Array) -> Array:
    """MacKay's factor, for the difference of two scores that each have this variance."""
    return jax.lax.rsqrt(1 + math.pi / 4 * variance)


def _softmax(logits: Array, known: Array) -> Array:
    return jax.nn.softmax(jnp.where(known, logits, -jnp.inf), axis=-1)
