"""Kalman filters that advance row by row, with a logistic loss that allows for wrong labels.

A head expects a share `noise` of the labels to be drawn at random. It weighs each row by the chance
that its label is true, so that a boundary can stay sharp under label noise. In regression the loss
is squared.
"""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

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
    banks: Sequence[Filters],
    beliefs: Sequence[Beliefs],
    inputs: Sequence[Float[Array, "rows _"]],
    noise: Float[Array, " heads"],
    lesson: Lesson,
) -> tuple[list[Filters], Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Learn rows, and return each one's scores and their variance before it was learned.

    The banks, each with inputs of its own, share one loop and one evaluation of the loss.
    """
    ends = list(itertools.accumulate(len(bank.weights) for bank in banks))[:-1]
    elapsed = lesson.ticks[:, None] / jnp.concatenate([held.memory for held in beliefs])[None]
    weight = jnp.broadcast_to(lesson.weight[:, None], elapsed.shape)
    if lesson.known is None:
        weight = jnp.hstack(
            [filters.trust(b, a, lesson.weight) for b, a in zip(beliefs, inputs, strict=True)]
        )
    priors = [
        filters.init(b, 0, bank.diagonal).covariance for b, bank in zip(beliefs, banks, strict=True)
    ]

    def advance(banks: list[Filters], row: tuple) -> tuple[list[Filters], Array]:
        inputs, lesson, weight, decay, renewal = row
        leverage, seen = zip(*map(_look, banks, inputs), strict=True)
        both = jnp.concatenate(seen)
        scores, variance = both[:, :-1], jnp.maximum(both[:, -1], 0)
        step, gain = _observe(scores, variance, noise, lesson)
        # A heavy row counts as repeats of itself, each of which has less left to teach.
        repeats = weight / jnp.maximum(1 + (weight - 1) * gain * variance, 1e-6)
        moves = (
            jnp.split(v, ends) for v in (repeats[:, None] * step, repeats * gain, decay, renewal)
        )
        return list(map(_move, banks, priors, leverage, *moves)), both

    rows = inputs, lesson, weight, jnp.exp(-elapsed), -jnp.expm1(-2 * elapsed)
    banks, both = jax.lax.scan(advance, list(banks), rows)
    return list(map(filters.mended, banks, beliefs)), both[..., :-1], jnp.maximum(both[..., -1], 0)


def _look(bank: Filters, a: Array) -> tuple[Array, Array]:
    """Return `u`, and the scores followed by their variance."""
    p = bank.covariance
    u = p * a[None] if bank.diagonal else _times(p, a)
    return u, _times(jnp.concatenate([bank.weights, u[:, None]], axis=1), a)


def _times(matrices: Array, a: Array) -> Array:
    return filters.times(matrices, a[None])[:, :, 0]


def _move(
    bank: Filters, prior: Array, u: Array, step: Array, gain: Array, decay: Array, renewal: Array
) -> Filters:
    weights = decay[:, None, None] * (bank.weights + step[:, :, None] * u[:, None])
    square = u * u if bank.diagonal else u[:, :, None] * u[:, None]
    gain, decay, renewal = (
        jnp.expand_dims(v, range(1, prior.ndim)) for v in (gain, decay, renewal)
    )
    return Filters(
        weights=weights, covariance=decay**2 * (bank.covariance - gain * square) + renewal * prior
    )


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
