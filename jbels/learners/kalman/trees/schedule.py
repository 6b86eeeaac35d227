"""When a forest grows trees, on which rows, and with what L2 penalty (ridge) on the leaves.

All of it is decided once in a period of labelled rows, from the errors that the forest made on
those rows before any of its trees had seen them.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.loops import repeat_at_least
from jbels.core.numerics import divide
from jbels.core.pytree import record
from jbels.learners.kalman.trees import boosting, draws
from jbels.learners.kalman.trees.boosting import Forest, Growth
from jbels.learners.kalman.trees.losses import Loss, size_of
from jbels.learners.kalman.trees.ring import Ring

PERIOD = 32
# The moments of the periods' errors fade over so many periods.
MEMORY = 32
# How far the log of the leaves' ridge moves in a period, and from its start.
LOG_L2_STEP, LOG_L2_RANGE = 0.05, (-2, 4)
# A tree takes its number of rows from the budget, but no less than this.
MIN_COST = 256
# A tree chooses its splits among so many columns.
DRAWN_COLUMNS = 32
# Page's CUSUM test on the periods' errors, in their standard deviations.
CUSUM_SLACK, CUSUM_ALARM = 0.7, 6.0


@dataclasses.dataclass(frozen=True)
class TreeHead:
    """A forest's settings.

    Attributes:
        budget: The rows of tree fitting that each labelled row pays for.
        rate: The learning rate: the share of its Newton step that a leaf takes.
        l2: The ridge of the leaves at the start. It rises if the forest overfits, and else falls.
        forgets: Whether the forest drops all older rows when its error rises.
    """

    n_trees: int
    depth: int
    budget: float
    rate: float
    l2: float
    forgets: bool = False


@record
class Schedule:
    """The state of one forest's schedule.

    Attributes:
        credit: The part of the budget that is not yet spent, in rows.
        n_rows: How many of the latest rows the trees are grown on.
        log_l2: The log of the factor on the leaves' ridge.
        mean_square: The running mean square of the `agreement` that moves `log_l2`; see `review`.
        error: The number of periods since the window began, and their errors' mean and variance.
        cusum: The CUSUM statistic, and the rows since it was last 0.
    """

    credit: Float[Array, ""]
    n_rows: Int[Array, ""]
    log_l2: Float[Array, ""]
    mean_square: Float[Array, ""]
    error: Float[Array, " 3"]
    cusum: Float[Array, " 2"]


def start() -> Schedule:
    return Schedule(
        credit=jnp.zeros(()),
        n_rows=jnp.zeros((), jnp.int32),
        log_l2=jnp.zeros(()),
        mean_square=jnp.zeros(()),
        error=jnp.zeros(3),
        cusum=jnp.zeros(2),
    )


def review(
    head: TreeHead, schedule: Schedule, forest: Forest, ring: Ring, loss: Loss, effort: Array
) -> Schedule:
    """Take in the period that has just ended. `effort` is the share of the budget that it earns."""
    scores, y, weight = (latest(ring, values) for values in (forest.scores, ring.y, ring.weight))
    gradient = weight[None] * loss.gradients(forest.bias[:, None] + scores, y)[0]
    # If scores of a smaller size would have done better, then the trees follow noise.
    agreement = jnp.sum(gradient * scores)
    mean_square = schedule.mean_square + (agreement**2 - schedule.mean_square) / MEMORY
    log_l2 = schedule.log_l2 - LOG_L2_STEP * divide(agreement, jnp.sqrt(mean_square))
    schedule = dataclasses.replace(
        schedule,
        credit=schedule.credit + effort * PERIOD * head.budget,
        n_rows=jnp.minimum(schedule.n_rows + PERIOD, ring.capacity),
        log_l2=log_l2.clip(*LOG_L2_RANGE),
        mean_square=mean_square,
    )
    if head.forgets:
        return _test_for_drift(schedule, divide(size_of(loss, gradient).sum(), weight.sum()))
    return schedule


def spend(
    head: TreeHead,
    schedule: Schedule,
    forest: Forest,
    ring: Ring,
    loss: Loss,
    activity: Array,
    seed: Array,
) -> tuple[Schedule, Forest]:
    """Grow as many trees as there is credit for."""
    cost = jnp.maximum(schedule.n_rows, MIN_COST).astype(float)
    n_trees, left = jnp.divmod(schedule.credit, cost)
    n_trees = n_trees.astype(jnp.int32)

    def replace(i: Array, forest: Forest) -> Forest:
        own_seed = draws.hashed(seed, forest.n_grown)
        growth = Growth(
            n_rows=jnp.where(i < n_trees, schedule.n_rows, 0),
            columns=_draw_columns(forest.gain, activity, draws.hashed(own_seed, 0)),
            rate=jnp.asarray(head.rate, float),
            l2=head.l2 * jnp.exp(schedule.log_l2),
            seed=own_seed,
        )
        return boosting.replace_oldest(forest, ring, loss, growth)

    spent = dataclasses.replace(schedule, credit=left)
    return spent, repeat_at_least(n_trees, replace, forest)


def latest(ring: Ring, per_place: Array) -> Array:
    """Return the values of the period that has just ended. It never straddles the ring's end."""
    return jax.lax.dynamic_slice_in_dim(per_place, (ring.next - PERIOD) % ring.capacity, PERIOD, -1)


def _draw_columns(gain: Array, activity: Array, seed: Array) -> Int[Array, " drawn"]:
    """Draw without replacement, favouring columns with recent gain and those that often change."""
    paid, changing = jnp.sqrt(gain), jnp.sqrt(activity)
    chance = divide(paid, paid.sum()) + 0.5 * divide(changing, changing.sum())
    priority = chance / -jnp.log(draws.uniform(seed, jnp.arange(len(gain))))
    return jax.lax.top_k(priority.astype(jnp.float32), min(DRAWN_COLUMNS, len(gain)))[1]


def _test_for_drift(schedule: Schedule, error: Array) -> Schedule:
    (count, mean, variance), (cusum, run) = schedule.error, schedule.cusum
    excess = jnp.where(count >= 4, divide(error - mean, jnp.sqrt(variance)).clip(-4, 4), 0)
    cusum = jnp.maximum(cusum + excess - CUSUM_SLACK, 0)
    run = jnp.where(cusum > 0, run + PERIOD, 0)
    rate = 1 / jnp.minimum(count + 1, MEMORY)
    moments = (
        count + 1,
        mean + rate * (error - mean),
        (1 - rate) * (variance + rate * (error - mean) ** 2),
    )
    alarm = cusum > CUSUM_ALARM
    return dataclasses.replace(
        schedule,
        n_rows=jnp.where(
            alarm, jnp.minimum(run.astype(jnp.int32), schedule.n_rows), schedule.n_rows
        ),
        error=jnp.where(alarm, 0, jnp.stack(moments)),
        cusum=jnp.where(alarm, 0, jnp.stack([cusum, run])),
    )
