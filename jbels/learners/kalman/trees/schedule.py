"""When a forest grows trees, on which rows, and with what L2 penalty (ridge) on the leaves.

All of it is decided once in a period of labelled rows, from the errors that the forest made on
those rows before any of its trees had seen them.
"""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core import draws
from jbels.core.arrays import zeros
from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.learners.kalman.trees import boosting
from jbels.learners.kalman.trees.boosting import Forest, Growth
from jbels.learners.kalman.trees.losses import Loss, sizes_of
from jbels.learners.kalman.trees.ring import Ring

PERIOD = 32
# The moments of the periods' errors fade over so many periods.
MEMORY = 32
# How far the log of the leaves' ridge moves in a period, and from its start.
LOG_L2_STEP, LOG_L2_RANGE = 0.05, (-2, 4)
# A tree takes its number of rows from the budget, but no less than this.
MIN_COST = 256
# Rows are padded to one of these lengths, or to the whole ring; see `spend`.
PADDED_LENGTHS = (2048, 16384)
# A tree chooses its splits among so many columns.
DRAWN_COLUMNS = 32
# Page's CUSUM test on the periods' errors, in their standard deviations.
CUSUM_SLACK, CUSUM_ALARM = 0.7, 6.0
# A forest that forgets is grown on no more than so many rows, and the first forest on no fewer.
RECENT_ROWS = 16384
# The CUSUM test on the first forest's excess error, whose size is judged over so many periods.
# The alarm is high, so that a spell of a few thousand unusual rows does not drop the past.
STALE_SLACK, STALE_ALARM, EXCESS_MEMORY = 0.25, 300.0, 1024


@dataclasses.dataclass(frozen=True)
class TreeHead:
    """A forest's settings.

    Attributes:
        budget: The rows of tree fitting that each labelled row pays for.
        rate: The learning rate: the share of its Newton step that a leaf takes.
        l2: The ridge of the leaves at the start. It rises if the forest overfits, and else falls.
        forgets: Whether the forest drops all older rows when its error rises.
        rate_decay: As the ridge rises from its least value, the rate falls by this power of it.
    """

    n_trees: int
    depth: int
    budget: float
    rate: float
    l2: float
    forgets: bool = False
    rate_decay: float = 0.0


@record
class Schedule:
    """The state of one forest's schedule.

    Attributes:
        credit: The part of the budget that is not yet spent, in rows.
        n_rows: How many of the latest rows the trees are grown on.
        log_l2: The log of the factor on the leaves' ridge.
        mean_square: The running mean square of the `agreement` that moves `log_l2`; see `review`.
        error: The number of periods since the window began, and their errors' mean and variance.
            For the first forest these are of its excess error; see `compare`.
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
        credit=zeros(()),
        n_rows=zeros((), jnp.int32),
        log_l2=zeros(()),
        mean_square=zeros(()),
        error=zeros(3),
        cusum=zeros(2),
    )


def review(
    head: TreeHead, schedule: Schedule, forest: Forest, ring: Ring, loss: Loss, effort: Array
) -> tuple[Schedule, Float[Array, ""]]:
    """Take in the period that has just ended, and also return its squared error.

    `effort` is the share of the budget that it earns.
    """
    scores, y, weight = (last_period(ring, a) for a in (forest.scores, ring.y, ring.weight))
    gradient = weight[None] * loss.gradients(forest.bias[:, None] + scores, y)[0]
    # If scores of a smaller size would have done better, then the trees follow noise.
    agreement = jnp.sum(gradient * scores)
    mean_square = schedule.mean_square + (agreement**2 - schedule.mean_square) / MEMORY
    # A longer window's trees are replaced more slowly, so quick steps would swing the ridge about.
    pace = RECENT_ROWS / jnp.maximum(schedule.n_rows, RECENT_ROWS).astype(float)
    step = LOG_L2_STEP * pace * jnp.sqrt(pace)
    log_l2 = schedule.log_l2 - step * divide(agreement, jnp.sqrt(mean_square))
    most = min(ring.capacity, RECENT_ROWS) if head.forgets else ring.capacity
    schedule = dataclasses.replace(
        schedule,
        credit=schedule.credit + effort * PERIOD * head.budget,
        n_rows=jnp.minimum(schedule.n_rows + PERIOD, most),
        log_l2=log_l2.clip(*LOG_L2_RANGE),
        mean_square=mean_square,
    )
    sizes = sizes_of(loss, gradient)
    if head.forgets:
        schedule = _test_for_drift(schedule, divide(sizes.sum(axis=0).sum(), weight.sum()))
    return schedule, jnp.sum(sizes**2)


def compare(schedule: Schedule, excess: Float[Array, ""]) -> Schedule:
    """Halve a long window while its forest errs more, by `excess`, than one of recent rows."""
    count = jnp.minimum(schedule.error[0] + 1, EXCESS_MEMORY)
    mean_square = schedule.error[2] + (excess**2 - schedule.error[2]) / count
    step = divide(excess, jnp.sqrt(mean_square)).clip(-4, 4) - STALE_SLACK
    cusum = jnp.maximum(schedule.cusum[0] + step, 0)
    halved = jnp.maximum(schedule.n_rows // (2 * PERIOD) * PERIOD, RECENT_ROWS)
    compared = dataclasses.replace(
        schedule,
        n_rows=jnp.where(cusum > STALE_ALARM, halved, schedule.n_rows),
        error=schedule.error.at[0].set(count).at[2].set(mean_square),
        cusum=schedule.cusum.at[0].set(jnp.where(cusum > STALE_ALARM, STALE_ALARM / 2, cusum)),
    )
    return choose(schedule.n_rows > RECENT_ROWS, compared, schedule)


def spend(
    head: TreeHead,
    schedule: Schedule,
    forest: Forest,
    ring: Ring,
    loss: Loss,
    favour: Array,
    seed: Array,
) -> tuple[Schedule, Forest]:
    """Grow as many trees as there is credit for. `favour` adds to each column's chance."""
    cost = jnp.maximum(schedule.n_rows, MIN_COST).astype(float)
    n_trees, left = jnp.divmod(schedule.credit, cost)

    def replace(_: Array, forest: Forest, length: int) -> Forest:
        tree_seed = draws.hashed(seed, forest.n_grown)
        growth = Growth(
            n_rows=schedule.n_rows,
            columns=_draw_columns(forest.gain, favour, draws.hashed(tree_seed, 0)),
            rate=head.rate * jnp.exp(-head.rate_decay * (schedule.log_l2 - LOG_L2_RANGE[0])),
            l2=head.l2 * jnp.exp(schedule.log_l2),
            seed=tree_seed,
        )
        return boosting.replace_oldest(forest, ring, loss, growth, length)

    # Shapes are static, so the rows are padded to the first of a few lengths that holds them.
    most = min(ring.capacity, RECENT_ROWS) if head.forgets else ring.capacity
    lengths = [n for n in PADDED_LENGTHS if n < most] + [most]
    for shorter, length in itertools.pairwise([0, *lengths]):
        fits = (shorter < schedule.n_rows) & (schedule.n_rows <= length)
        count = jnp.where(fits, n_trees, 0).astype(jnp.int32)
        forest = jax.lax.fori_loop(0, count, functools.partial(replace, length=length), forest)
    return dataclasses.replace(schedule, credit=left), forest


def last_period(ring: Ring, per_slot: Array) -> Array:
    """Return the values of the rows of the period that has just ended."""
    return per_slot[..., ring.latest(PERIOD, PERIOD)]


def _draw_columns(gain: Array, favour: Array, seed: Array) -> Int[Array, " drawn"]:
    """Draw without replacement, by the columns' recent gain and their `favour`."""
    chance = divide(jnp.sqrt(gain), jnp.sqrt(gain).sum()) + favour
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
