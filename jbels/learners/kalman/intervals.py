"""The width of prediction intervals in regression, in two stages.

1. The combiner's deviation is multiplied by a factor for the row. Its logarithm is a sum of one
   weight for each column's bin, and one for the prediction's. The weights of a row's bins rise when
   its error is large for its interval, and else fall, so each bin comes to be covered alike.
2. For each of `INTERVAL_LEVELS`, a quantile tracker scales the result until that share is covered.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.chunk import INTERVAL_LEVELS, INTERVAL_SIGMAS, USUAL_LEVEL, Output, sigmas_at
from jbels.core.numerics import divide
from jbels.core.pytree import record

# Bins are equally wide within so many deviations of the mean. They can part the hours of a day.
N_BINS, REACH_SIGMAS = 36, 3.0
# The steps of the weights: for all columns together, and for the prediction.
COLUMN_STEP, PREDICTION_STEP = 0.08, 0.02
MAX_LOG_FACTOR = 5.0
# The step of the tracker at 90%: after the first stage, and in a model that lacks that stage.
TRACKER_STEP, LONE_TRACKER_STEP = 0.015, 0.1


@record
class Intervals:
    """The weights of the first stage, and the log factors of the second."""

    by_column: Float[Array, "columns bins targets"]
    by_prediction: Float[Array, "bins targets"]
    by_level: Float[Array, "levels targets"]


@record
class Bins:
    """Where some rows fall. A column that is missing or has never varied is not `used`."""

    of_columns: Int[Array, "rows columns"]
    used: Bool[Array, "rows columns"]
    of_prediction: Int[Array, "rows targets"]


def init(n_columns: int, n_targets: int) -> Intervals:
    return Intervals(
        by_column=jnp.zeros((n_columns, N_BINS, n_targets)),
        by_prediction=jnp.zeros((N_BINS, n_targets)),
        by_level=jnp.zeros((len(INTERVAL_LEVELS), n_targets)),
    )


def bins_of(
    columns: Float[Array, "rows columns"], prediction: Float[Array, "rows targets"]
) -> Bins:
    """Both are z-scores."""

    def bin_of(z: Array) -> Array:
        place = (jax.lax.stop_gradient(z) + REACH_SIGMAS) * (N_BINS / (2 * REACH_SIGMAS))
        return jnp.clip(place, 0, N_BINS - 1).astype(jnp.int32)

    return Bins(of_columns=bin_of(columns), used=columns != 0, of_prediction=bin_of(prediction))


def log_row_factors(intervals: Intervals, bins: Bins) -> Float[Array, "rows targets"]:
    return _bounded(_sums(intervals, bins))


def learn_row_factors(
    intervals: Intervals,
    bins: Bins,
    error: Float[Array, "rows targets"],
    deviation: Float[Array, "rows targets"],
    labelled: Float[Array, " rows"],
) -> tuple[Intervals, Float[Array, "rows targets"]]:
    """Learn a block, and return the log factor that each row had just before it.

    A row moves another's sum as far as they share bins, so the loop need not touch the weights.
    """
    used = bins.used.astype(float)
    steps = COLUMN_STEP * divide(used, used.sum(axis=1, keepdims=True))
    same_prediction = (bins.of_prediction[:, None] == bins.of_prediction[None]).astype(float)

    def influence_of(row: tuple[Array, Array]) -> Array:
        own_bins, own_steps = row
        moved = jnp.where(own_bins[None] == bins.of_columns, own_steps[None] * used, 0)
        return moved.sum(axis=1, keepdims=True)

    # Without this loop, XLA would work out both rows' bins again for each pair.
    shared = jax.lax.map(influence_of, (bins.of_columns, steps))
    log_ratio = jnp.log(jnp.abs(error) + 1e-30) - jnp.log(INTERVAL_SIGMAS * deviation + 1e-30)

    def advance(sums: Array, row: tuple) -> tuple[Array, Array]:
        place, log_ratio, labelled, influence = row
        # A smooth count of a miss, with a mean of about 0 and a variance of about 1 if all is well.
        pull = (jax.nn.sigmoid(4 * (log_ratio - sums[place])) - 0.11) / 0.3
        pull = jnp.where(sums[place] * jnp.sign(pull) < MAX_LOG_FACTOR, labelled * pull, 0)
        return sums + influence * pull[None], jnp.stack([sums[place], pull])

    influences = shared + PREDICTION_STEP * same_prediction
    rows = jnp.arange(len(error)), jax.lax.stop_gradient(log_ratio), labelled, influences
    before, pulls = jax.lax.scan(advance, _sums(intervals, bins), rows)[1].swapaxes(0, 1)
    columns, targets = _all_places(bins)
    learned = dataclasses.replace(
        intervals,
        by_column=intervals.by_column.at[columns, bins.of_columns].add(
            steps[:, :, None] * pulls[:, None]
        ),
        by_prediction=intervals.by_prediction.at[bins.of_prediction, targets].add(
            PREDICTION_STEP * pulls
        ),
    )
    return learned, _bounded(before)


def track_levels(
    intervals: Intervals, error: Array, deviation: Array, labelled: Array
) -> tuple[Intervals, Float[Array, "rows levels targets"]]:
    """Learn the second stage, and return its log factors as they were before each row."""
    by_level, before = _track_quantiles(
        intervals.by_level, INTERVAL_LEVELS, TRACKER_STEP, error, deviation, labelled
    )
    return dataclasses.replace(intervals, by_level=by_level), before


def track_alone(
    log_factor: Float[Array, " targets"], error: Array, deviation: Array, labelled: Array
) -> tuple[Float[Array, " targets"], Float[Array, "rows 1 targets"]]:
    """Do the same for a model that lacks the first stage, and tracks the usual level alone."""
    after, before = _track_quantiles(
        log_factor[None], (USUAL_LEVEL,), LONE_TRACKER_STEP, error, deviation, labelled
    )
    return after[0], before


def finished(
    output: Output,
    by_row: Float[Array, "rows targets"] | None,
    by_level: Float[Array, "#rows #levels targets"],
) -> Output:
    """Apply the log factors of both stages. The deviation after the first joins `issued`."""
    deviation, issued = output.deviation, output.issued
    assert deviation is not None and issued is not None
    if by_row is not None:
        deviation = deviation * jnp.exp(by_row)
        issued = jnp.concatenate([issued, deviation[:, None]], axis=1)
    sigmas = jnp.asarray(sigmas_at(INTERVAL_LEVELS), float)[None, :, None]
    # The trackers know nothing of each other, but a higher level must not be narrower.
    margins = jax.lax.cummax(sigmas * jnp.exp(by_level), axis=1) * deviation[:, None]
    usual = margins[:, INTERVAL_LEVELS.index(USUAL_LEVEL)] / INTERVAL_SIGMAS
    return dataclasses.replace(output, deviation=usual, margins=margins, issued=issued)


def _track_quantiles(
    log_factors: Float[Array, "levels targets"],
    levels: tuple[float, ...],
    step: float,
    error: Float[Array, "rows targets"],
    deviation: Float[Array, "rows targets"],
    labelled: Float[Array, " rows"],
) -> tuple[Float[Array, "levels targets"], Float[Array, "rows levels targets"]]:
    """Track the factors on `deviation` at which normal intervals cover their `levels`.

    This is the quantile tracker of Angelopoulos, Candes and Tibshirani. It returns the logs of the
    factors after the last row, and before each.
    """
    miss_rates = jnp.array([[1 - level] for level in levels], float)
    sigmas = jnp.asarray(sigmas_at(levels)[:, None], float)
    # Each level's tracker wanders as much as that of 90%.
    steps = step * jnp.sqrt(0.09 / (miss_rates * (1 - miss_rates)))

    def advance(log_factors: Array, row: tuple) -> tuple[Array, Array]:
        error, deviation, labelled = row
        missed = jnp.abs(error)[None] > sigmas * jnp.exp(log_factors) * deviation[None]
        moved = log_factors + labelled * steps * (missed.astype(float) - miss_rates)
        return _bounded(moved), log_factors

    return jax.lax.scan(advance, log_factors, (error, deviation, labelled))


def _sums(intervals: Intervals, bins: Bins) -> Float[Array, "rows targets"]:
    columns, targets = _all_places(bins)
    weights = jnp.where(bins.used[:, :, None], intervals.by_column[columns, bins.of_columns], 0)
    return weights.sum(axis=1) + intervals.by_prediction[bins.of_prediction, targets]


def _all_places(bins: Bins) -> tuple[Array, Array]:
    return jnp.arange(bins.used.shape[1])[None], jnp.arange(bins.of_prediction.shape[1])[None]


def _bounded(log_factor: Array) -> Array:
    return jnp.clip(log_factor, -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
