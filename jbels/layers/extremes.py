"""Tell the true extremes of regression targets from glitches.

A target's distance from its mean is *credible*, and is learned in full, if it is:

- within `SPIKE_SIGMAS` deviations, and that again for each similar suspect from the third on;
- at most 2 to `MAX_LEAP` times the largest credible one so far, by how heavy the tail is; or
- explained: its row shares a column's value with similar suspects, far more often than chance.

Any other makes its row a *suspect*. The targets' moments stay robust, but for a credible jump from
0, which counts in full: such jumps are all that there is to a target that is mostly 0.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import zeros
from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.layers import scaler
from jbels.layers.scaler import MAX_COUNT, SPIKE_SIGMAS, Scale, Scaler

# A target that is not credible is learned as if it lay at most this many units from its mean.
TARGET_CLIP_SIGMAS = 30.0
N_SUSPECTS = 32
# So many of the largest distances make the tail. Its spread is measured from the one with this
# index, which two glitches cannot move.
N_TAIL, TAIL_RANK = 16, 2
# However heavy the tail is, it reaches at most this many times as far as it has so far.
MAX_LEAP = 20.0
FADING = 1 - 1 / MAX_COUNT
# Distances are similar within this factor, and a column's z-scores match within this difference.
SIMILAR, MATCH_SIGMAS = 2.0, 0.5
# The nats that explain a value. They rise with the suspects, as a common glitch is tested often.
EVIDENCE, EVIDENCE_PER_SUSPECT = 7.0, 0.25


@record
class Extremes:
    """The largest credible distance of each target, which fades, and the suspects, newest first.

    Attributes:
        distances: Each suspect's targets less their mean.
        z_scores: Its standardised columns.
        n_matches: How many labelled rows since have matched it in each column.
        age: The labelled rows since, and itself. It is 0 for an empty slot.
        tail: The largest credible distances of values other than 0, largest first. They fade too.
        n_leading: The rows up to a target's first value other than 0. It is 0 from the next on.
    """

    largest: Float[Array, " targets"]
    distances: Float[Array, "suspects targets"]
    z_scores: Float[Array, "suspects columns"]
    n_matches: Float[Array, "suspects columns"]
    age: Float[Array, " suspects"]
    tail: Float[Array, "targets tail"]
    n_leading: Float[Array, " targets"]


@record
class Verdicts:
    """For each row: the targets' scale and count before it, and what they were found to be."""

    scale: Scale
    count: Float[Array, "rows targets"]
    credible: Bool[Array, "rows targets"]
    spikes: Bool[Array, "rows targets"]


def init(n_columns: int, n_targets: int) -> Extremes:
    n_suspects = N_SUSPECTS if n_targets else 0
    return Extremes(
        largest=zeros(n_targets),
        distances=zeros((n_suspects, n_targets)),
        z_scores=zeros((n_suspects, n_columns)),
        n_matches=zeros((n_suspects, n_columns)),
        age=zeros(n_suspects),
        tail=zeros((n_targets, N_TAIL)),
        n_leading=zeros(n_targets),
    )


def current_scale(extremes: Extremes, moments: Scaler) -> Scale:
    """Return the targets' scale, with a unit wide enough for every credible value."""
    scale, least = scaler.current(moments), extremes.largest[None] / TARGET_CLIP_SIGMAS
    return Scale(mean=scale.mean, deviation=jnp.maximum(scale.deviation, least))


def learn(
    extremes: Extremes,
    moments: Scaler,
    y: Float[Array, "rows targets"],
    z_scores: Float[Array, "rows columns"],
    labelled: Bool[Array, " rows"],
) -> tuple[Extremes, Scaler, Verdicts]:
    """Judge each row by those before it, and take in those that are `labelled`."""

    def advance(state: tuple[Extremes, Scaler], row: tuple) -> tuple[tuple, tuple]:
        (extremes, moments), (y, z_scores, labelled) = state, row
        unit = current_scale(extremes, moments).deviation[0]
        extremes, credible = _judge_row(extremes, moments, y, z_scores)
        extremes, learned, spikes = _learn_row(extremes, moments, y, credible)
        before = moments.mean, unit, moments.count
        return choose(labelled, (extremes, learned), state), (*before, credible, spikes)

    (extremes, moments), (mean, unit, count, credible, spikes) = jax.lax.scan(
        advance, (extremes, moments), (y, z_scores, labelled)
    )
    scale = Scale(mean=mean, deviation=unit)
    return extremes, moments, Verdicts(scale=scale, count=count, credible=credible, spikes=spikes)


def _judge_row(
    extremes: Extremes,
    moments: Scaler,
    y: Float[Array, " targets"],
    z_scores: Float[Array, " columns"],
) -> tuple[Extremes, Bool[Array, " targets"]]:
    """Return the suspects after a row, and its credible targets. `moments` are from before it."""
    distance, deviation = y - moments.mean, jnp.sqrt(moments.variance)
    used = (extremes.z_scores != 0) & (z_scores != 0)[None]
    matches = used & (jnp.abs(extremes.z_scores - z_scores[None]) < MATCH_SIGMAS)
    extremes = dataclasses.replace(
        extremes,
        n_matches=extremes.n_matches + matches.astype(float),
        age=extremes.age + (extremes.age > 0).astype(float),
    )
    size = jnp.abs(distance)
    ratio = divide(extremes.distances * jnp.sign(distance)[None], size[None])
    similar = (ratio > 1 / SIMILAR) & (ratio < SIMILAR)
    n_similar = similar.sum(axis=0, dtype=float)
    sigmas = SPIKE_SIGMAS * jnp.maximum(n_similar - 1, 1)
    limit = jnp.maximum(sigmas * deviation, SIMILAR * extremes.largest)
    evidence = jax.vmap(_evidence, (None, 1, None))(extremes, similar, matches)
    n_tests = jnp.maximum(jnp.sum(z_scores != 0, dtype=float), 1)
    needed = EVIDENCE + EVIDENCE_PER_SUSPECT * n_similar + jnp.log(n_tests)
    is_in_reach = size <= jnp.maximum(limit, _reach_of_tail(extremes.tail))
    credible = is_in_reach | (evidence > needed)

    with_row = dataclasses.replace(
        extremes,
        distances=_pushed(extremes.distances, distance),
        z_scores=_pushed(extremes.z_scores, z_scores),
        n_matches=_pushed(extremes.n_matches, 0),
        age=_pushed(extremes.age, 1),
    )
    # A run of wild values, as in an outage, is one event.
    suspect = ~credible & (deviation > 0) & (moments.anomalies == 0)
    return choose(suspect.any(), with_row, extremes), credible


def _reach_of_tail(tail: Float[Array, "targets tail"]) -> Float[Array, " targets"]:
    """Return how far out a new record may lie. A tail with few values yet may be the heaviest.

    Short of `MAX_LEAP`, a Pareto tail of any index has about one record in 20 beyond this.
    """
    spread = divide(tail[:, TAIL_RANK], tail[:, -1])
    return jnp.where(tail[:, -1] > 0, jnp.minimum(spread**2, MAX_LEAP), MAX_LEAP) * tail[:, 0]


def _learn_row(
    extremes: Extremes,
    moments: Scaler,
    y: Float[Array, " targets"],
    credible: Bool[Array, " targets"],
) -> tuple[Extremes, Scaler, Bool[Array, " targets"]]:
    """Add a row to the moments and to the largest distances. Also return its spikes."""
    # The moments begin at the first value that is not 0. If a 0 follows, that was an event of a
    # sparse target, and no start: it counts in the tail, and the zeros before it in the moments.
    is_sparse = (moments.count == 1) & (moments.variance == 0) & (y == 0)
    with_zeros = scaler.after_zeros(moments, jnp.maximum(extremes.n_leading - 1, 0))
    in_full = (credible & (moments.last == 0)) | is_sparse
    learned, spikes = scaler.learn_row(choose(is_sparse, with_zeros, moments), y, in_full)

    size = jnp.where(credible | is_sparse, jnp.abs(y - moments.mean), 0)
    in_tail, restarted = jnp.where((y != 0) | is_sparse, size, 0), learned.count <= 1
    tail = FADING * extremes.tail
    next_larger = jnp.roll(tail, 1, axis=1).at[:, 0].set(jnp.inf)
    tail = jnp.maximum(tail, jnp.minimum(next_larger, in_tail[:, None]))
    extremes = dataclasses.replace(
        extremes,
        largest=jnp.where(restarted, 0, jnp.maximum(FADING * extremes.largest, size)),
        tail=jnp.where(restarted[:, None], 0, tail),
        n_leading=jnp.where(moments.count == 0, jnp.minimum(extremes.n_leading + 1, MAX_COUNT), 0),
    )
    return extremes, learned, spikes


def _evidence(
    extremes: Extremes, similar: Bool[Array, " suspects"], matches: Bool[Array, "suspects columns"]
) -> Float[Array, ""]:
    """Return the best column's binomial log-likelihood ratio for its matches among the suspects.

    The chance of a match is its rate since the oldest of them, so a column's drift is no evidence.
    """
    matches &= similar[:, None]
    n, hits = similar.sum(dtype=float), matches.sum(axis=0, dtype=float)
    n_matches = jnp.where(matches, extremes.n_matches, 0).max(axis=0)
    expected = n * divide(n_matches, jnp.where(matches, extremes.age[:, None], 0).max(axis=0))

    def term(count: Array, mean: Array) -> Array:
        return count * (jnp.log(jnp.maximum(count, 1e-30)) - jnp.log(jnp.maximum(mean, 1e-30)))

    return jnp.where(hits > expected, term(hits, expected) + term(n - hits, n - expected), 0).max()


def _pushed(values: Array, newest: Array | float) -> Array:
    return jnp.roll(values, 1, axis=0).at[0].set(newest)
