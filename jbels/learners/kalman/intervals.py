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

from jbels.core.arrays import zeros
from jbels.core.chunk import INTERVAL_LEVELS, INTERVAL_SIGMAS, USUAL_LEVEL, Output, sigmas_at
from jbels.core.numerics import divide
from jbels.core.pytree import record

# Bins are equally wide within so many deviations of the mean. They can part the hours of a day.
N_BINS, REACH_SIGMAS = 36, 3.0
# The steps of the weights: for all columns together, and for the prediction.
COLUMN_STEP, PREDICTION_STEP = 0.08, 0.02
MAX_LOG_FACTOR = 5.0
# The step of the tracker at 90%.
TRACKER_STEP = 0.015
# A deviation that was issued this many times as large as it would be now is out of date.
MAX_SHRINKAGE = 1.5


@record
class Intervals:
    """The weights of the first stage, and the log factors of the second."""

    by_column: Float[Array, "columns bins targets"]
    by_prediction: Float[Array, "bins targets"]
    by_level: Float[Array, "levels targets"]


@record
class Bins:
    """Where some rows fall. A column that is missing or has never varied is not `used`."""

    of_columns: Int[Array, "*rows columns"]
    used: Bool[Array, "*rows columns"]
    of_prediction: Int[Array, "*rows targets"]


def init(n_columns: int, n_targets: int) -> Intervals:
    return Intervals(
        by_column=zeros((n_columns, N_BINS, n_targets)),
        by_prediction=zeros((N_BINS, n_targets)),
        by_level=zeros((len(INTERVAL_LEVELS), n_targets)),
    )


def bins_of(
    columns: Float[Array, "rows columns"], prediction: Float[Array, "rows targets"]
) -> Bins:
    """Both are z-scores."""

    def bin_of(z: Array) -> Array:
        position = (jax.lax.stop_gradient(z) + REACH_SIGMAS) * (N_BINS / (2 * REACH_SIGMAS))
        return jnp.clip(position, 0, N_BINS - 1).astype(jnp.int32)

    return Bins(of_columns=bin_of(columns), used=columns != 0, of_prediction=bin_of(prediction))


def log_row_factors(intervals: Intervals, bins: Bins) -> Float[Array, "rows targets"]:
    return _bounded(jax.vmap(_sum_of_weights, (None, 0))(intervals, bins))


def is_telling(issued: Array, current: Array) -> Float[Array, "rows targets"]:
    """Return 1 where a late label's interval may teach today's.

    One that was far wider would narrow them a second time, for as long as labels take to come.
    """
    return ((issued > 0) & (issued <= MAX_SHRINKAGE * current)).astype(float)


def learn_row_factors(
    intervals: Intervals,
    bins: Bins,
    error: Float[Array, "rows targets"],
    deviation: Float[Array, "rows targets"],
    labelled: Float[Array, "rows targets"],
) -> tuple[Intervals, Float[Array, "rows targets"]]:
    """Learn the first stage, and return the log factor that each row had just before it."""
    log_ratio = jnp.log(jnp.abs(error) + 1e-30) - jnp.log(INTERVAL_SIGMAS * deviation + 1e-30)

    def advance(intervals: Intervals, row: tuple) -> tuple[Intervals, Array]:
        bins, log_ratio, labelled = row
        total, used = _sum_of_weights(intervals, bins), bins.used.astype(float)
        # A smooth count of a miss, with a mean of about 0 and a variance of about 1 if all is well.
        pull = (jax.nn.sigmoid(4 * (log_ratio - total)) - 0.11) / 0.3
        pull = jnp.where(total * jnp.sign(pull) < MAX_LOG_FACTOR, labelled * pull, 0)
        steps = COLUMN_STEP * divide(used, used.sum())[:, None] * pull[None]
        of_columns, of_prediction = _entries(bins)
        learned = dataclasses.replace(
            intervals,
            by_column=intervals.by_column.at[of_columns].add(steps),
            by_prediction=intervals.by_prediction.at[of_prediction].add(PREDICTION_STEP * pull),
        )
        return learned, _bounded(total)

    return jax.lax.scan(advance, intervals, (bins, jax.lax.stop_gradient(log_ratio), labelled))


def track_levels(
    intervals: Intervals,
    error: Float[Array, "rows targets"],
    deviation: Float[Array, "rows targets"],
    labelled: Float[Array, "rows targets"],
) -> tuple[Intervals, Float[Array, "rows levels targets"]]:
    """Learn the second stage, and return its log factors as they were before each row.

    This is the quantile tracker of Angelopoulos, Candes and Tibshirani.
    """
    miss_rates = jnp.array([[1 - level] for level in INTERVAL_LEVELS], float)
    sigmas = jnp.asarray(sigmas_at(INTERVAL_LEVELS)[:, None], float)
    # Each level's tracker wanders as much as that of 90%.
    steps = TRACKER_STEP * jnp.sqrt(0.09 / (miss_rates * (1 - miss_rates)))

    def advance(log_factors: Array, row: tuple) -> tuple[Array, Array]:
        error, deviation, labelled = row
        missed = jnp.abs(error)[None] > sigmas * jnp.exp(log_factors) * deviation[None]
        moved = log_factors + labelled[None] * steps * (missed.astype(float) - miss_rates)
        return _bounded(moved), log_factors

    by_level, before = jax.lax.scan(advance, intervals.by_level, (error, deviation, labelled))
    return dataclasses.replace(intervals, by_level=by_level), before


def finished(
    output: Output,
    by_row: Float[Array, "rows targets"],
    by_level: Float[Array, "#rows levels targets"],
) -> Output:
    """Apply the log factors of both stages. The deviation after the first joins `issued`."""
    assert output.deviation is not None and output.issued is not None
    deviation = output.deviation * jnp.exp(by_row)
    issued = jnp.concatenate([output.issued, deviation[:, None]], axis=1)
    sigmas = jnp.asarray(sigmas_at(INTERVAL_LEVELS), float)[None, :, None]
    # The trackers know nothing of each other, but a higher level must not be narrower.
    margins = jax.lax.cummax(sigmas * jnp.exp(by_level), axis=1) * deviation[:, None]
    usual = margins[:, INTERVAL_LEVELS.index(USUAL_LEVEL)] / INTERVAL_SIGMAS
    return dataclasses.replace(output, deviation=usual, margins=margins, issued=issued)


def _sum_of_weights(intervals: Intervals, bins: Bins) -> Float[Array, " targets"]:
    """`bins` are those of one row."""
    of_columns, of_prediction = _entries(bins)
    weights = jnp.where(bins.used[:, None], intervals.by_column[of_columns], 0)
    return weights.sum(axis=0) + intervals.by_prediction[of_prediction]


def _entries(bins: Bins) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return the indices of one row's weights in `by_column` and in `by_prediction`."""
    columns, targets = jnp.arange(len(bins.of_columns)), jnp.arange(len(bins.of_prediction))
    return (columns, bins.of_columns), (bins.of_prediction, targets)


def _bounded(log_factor: Array) -> Array:
    return jnp.clip(log_factor, -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
