"""From the opinions of KalmanBELS's heads to one forecast, in three rounds.

1. A quick and a slow vote average the heads, with weights that fall with their recent loss.
2. A quick and a slow stacker learn a weighted sum of the heads and the votes. For classes it is a
   logistic regression, which is what calibrates the probabilities.
3. A last vote averages the stackers.

Every round is judged by what it issued before the label was known.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.numerics import divide
from jbels.core.pytree import record
from jbels.layers import filters, mixing
from jbels.layers.filters import Beliefs, Filters, Lesson
from jbels.learners.panel import BROAD, N_HEADS

# The rate and the memory of each vote, and the prior and the memory of each stacker.
VOTES, LAST_VOTE = ((2, 10), (0.5, 300)), ((0.5, 1000),)
STACKERS = ((0.3, 1e4), (0.01, 1e6))
N_INPUTS = N_HEADS + len(VOTES)
N_PARTS = N_INPUTS + len(STACKERS)
# A typical Brier score. A squared error counts as this much when it is of its usual size.
USUAL_LOSS = 0.3
# Heads with longer memories than this differ by their priors, so `log_memory` stops here.
FOR_EVER = 1e5


@record
class Jury:
    """The discounted losses of the heads and of the stackers, and the stackers' weights.

    The last of each vote's sums is that of the rows' weights.
    """

    losses: Float[Array, "votes heads_and_weight"]
    stackers: Filters
    last_losses: Float[Array, "1 stackers_and_weight"]


@record
class Verdict:
    """What the jury says of some rows.

    Attributes:
        parts: The forecasts of the heads, the votes and the stackers.
        log_memory: The mean log memory of the broad heads, as the slow vote weighs them.
        error: The usual size of a head's error on such a row (regression).
    """

    forecast: Float[Array, "rows outputs"]
    parts: Float[Array, "rows parts outputs"]
    log_memory: Float[Array, " rows"]
    error: Float[Array, "rows outputs"]


def init() -> Jury:
    return Jury(
        losses=jnp.zeros((len(VOTES), N_HEADS + 1)),
        stackers=filters.init(_beliefs(), 1),
        last_losses=jnp.zeros((1, len(STACKERS) + 1)),
    )


def decide(config: Any, jury: Jury, heads: Array, known: Array | None) -> Verdict:
    """Combine the heads' forecasts. `known` is `None` in regression, which is in standard units."""
    parts = _voted(config, jury.losses[None], heads, known)
    parts = _stacked(jury.losses[None], jury.stackers.weights[None], parts, known)
    return _verdict(config, jury.losses[None], jury.last_losses[None], parts, known)


def learn(
    config: Any, jury: Jury, heads: Array, issued: Array | None, lesson: Lesson, known: Array | None
) -> tuple[Jury, Verdict]:
    """Give a verdict on the heads' forecasts for each row of a block, and then judge the row.

    What is judged is that verdict's parts or, for a late label, the parts that were `issued` for
    its row at the time.
    """
    losses = _tally(jury.losses, heads if issued is None else issued[:, :N_HEADS], lesson, VOTES)
    parts = _voted(config, losses[:-1], heads, known)

    judged = parts if issued is None else issued[:, :N_INPUTS]
    inputs, base, unit = _inputs(losses[:-1], judged, known)
    if known is None:
        scaled = Lesson(target=divide(lesson.target, unit), weight=lesson.weight, known=None)
    else:
        # A class that had not occurred could not be predicted, which says nothing of the heads.
        foreseeable = jnp.sum(judged[:, -1] * lesson.target, axis=1) > 0
        weight = jnp.where(foreseeable, lesson.weight, 0)
        scaled = Lesson(target=lesson.target, weight=weight, known=known)
    stackers, weights = mixing.stack(jury.stackers, _beliefs(), inputs, base, scaled)
    parts = _stacked(losses[:-1], weights, parts, known)

    judged = parts if issued is None else issued
    last = _tally(jury.last_losses, judged[:, N_INPUTS:], lesson, LAST_VOTE)
    verdict = _verdict(config, losses[:-1], last[:-1], parts, known)
    return Jury(losses=losses[-1], stackers=stackers, last_losses=last[-1]), verdict


def _beliefs() -> Beliefs:
    prior, memory = jnp.array(STACKERS, float).T
    return Beliefs(memory=memory, prior=jnp.broadcast_to(prior[:, None], (len(prior), N_INPUTS)))


def _tally(sums: Array, forecasts: Array, lesson: Lesson, votes: tuple) -> Array:
    losses = jnp.sum((forecasts - lesson.target[:, None]) ** 2, axis=2)
    losses = jnp.pad(jnp.minimum(losses, 1e6), ((0, 0), (0, 1)), constant_values=1)
    memory = jnp.array(votes, float)[:, 1]
    return mixing.discounted(sums, lesson.weight[:, None] * losses, lesson.ticks, memory)


def _logits(config: Any, sums: Array, votes: tuple, known: Array | None) -> Array:
    losses, weight = sums[..., :-1], sums[..., -1:]
    if known is None:
        losses = USUAL_LOSS * weight * jnp.log(losses + 1e-20)
    return -config.vote_rate * jnp.array(votes, float)[None, :, :1] * losses


def _voted(config: Any, losses: Array, heads: Array, known: Array | None) -> Array:
    votes = mixing.average(_logits(config, losses, VOTES, known), heads)
    return jnp.concatenate([heads, votes], axis=1)


def _inputs(losses: Array, parts: Array, known: Array | None) -> tuple[Array, Array, Array]:
    """Return the stackers' inputs, their sum before anything is learned, and its unit."""
    if known is None:
        unit = _error(losses, parts)
        base = parts[:, N_HEADS:N_INPUTS].mean(axis=1)
        return (parts - base[:, None]) / unit[:, None], base / unit, unit
    # The root spreads out small probabilities as a logarithm would, without its infinity.
    inputs = 6 * jnp.sqrt(parts + 0.02)
    return inputs, inputs[:, N_HEADS:].mean(axis=1), jnp.ones(())


def _error(losses: Array, parts: Array) -> Array:
    """The best head's usual squared error, and the heads' disagreement on this row."""
    usual = divide(losses[:, -1, :-1].min(axis=1), losses[:, -1, -1]) / parts.shape[2]
    votes = parts[:, N_HEADS:N_INPUTS].mean(axis=1, keepdims=True)
    return jnp.sqrt(usual[:, None] + jnp.mean((parts[:, :N_HEADS] - votes) ** 2, axis=1) + 1e-12)


def _stacked(losses: Array, weights: Array, parts: Array, known: Array | None) -> Array:
    inputs, base, unit = _inputs(losses, parts, known)
    sums = base[:, None] + jnp.sum(weights * inputs.mT[:, None], axis=3)
    if known is None:
        return jnp.concatenate([parts, sums * unit[:, None]], axis=1)
    shares = jax.nn.softmax(jnp.where(known[:, None], sums, -jnp.inf), axis=2)
    return jnp.concatenate([parts, shares], axis=1)


def _verdict(config: Any, losses: Array, last: Array, parts: Array, known: Array | None) -> Verdict:
    favour = jax.nn.softmax(_logits(config, losses, VOTES, known)[:, -1, : len(BROAD)], axis=1)
    memories = jnp.array([[min(head.memory, FOR_EVER) for head in BROAD]], float)
    memory = jnp.log(config.memory_scale * memories)
    return Verdict(
        forecast=mixing.average(_logits(config, last, LAST_VOTE, known), parts[:, N_INPUTS:])[:, 0],
        parts=parts,
        log_memory=jnp.broadcast_to(jnp.sum(favour * memory, axis=1), len(parts)),
        error=_error(losses, parts),
    )
