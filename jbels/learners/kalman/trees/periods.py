"""The state of the tree heads, and all that changes in it at the end of a period."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.loops import repeat_at_least
from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.learners.kalman.trees import categories, draws, relevance, schedule
from jbels.learners.kalman.trees.boosting import Forest
from jbels.learners.kalman.trees.categories import Statistics
from jbels.learners.kalman.trees.losses import Loss, SquaredError
from jbels.learners.kalman.trees.relevance import Relevance
from jbels.learners.kalman.trees.ring import Ring
from jbels.learners.kalman.trees.schedule import PERIOD, Schedule, TreeHead, latest

# In periods: the target statistics' half-life, and the memory of the columns' activity.
HALF_LIFE, ACTIVITY_MEMORY = 2048, 512
# Between these values of `Forests.standing`, the relevance goes from ignored to fully trusted.
NO_TRUST, FULL_TRUST = 0.8, 0.95
# Each of these that the standing falls below divides the budget by 4, since other heads lead.
BEHIND = (0.75, 0.55)
# In a period, one in so many trees is asked for the columns' relevance.
TURNS = 4
# Beyond so many outputs or columns, the budget shrinks in proportion.
MAX_OUTPUTS, MAX_COLUMNS = 32, 256


@record
class Forests:
    """What the tree heads have learned. The first forest gives the relevance.

    Attributes:
        hashes: The categories of the current period's rows, which `statistics` has yet to learn.
        activity: How often each column changes from one row to the next.
        standing: The lowest recent loss of any rival head, over that of the best forest.
    """

    ring: Ring
    forests: tuple[Forest, ...]
    schedules: tuple[Schedule, ...]
    statistics: Statistics
    hashes: Float[Array, "period categorical"]
    relevance: Relevance
    activity: Float[Array, " columns"]
    standing: Float[Array, ""]
    n_periods: Int[Array, ""]
    seed: Array


def end(heads: tuple[TreeHead, ...], state: Forests, loss: Loss, due: Bool[Array, ""]) -> Forests:
    """End a period if it is `due`. Under `vmap` this also runs for members whose period is not."""
    x, n_periods = latest(state.ring, state.ring.x), state.n_periods + 1
    changes = jnp.mean(x[:, 1:] != x[:, :-1], axis=1, dtype=float)
    memory = jnp.minimum(n_periods, ACTIVITY_MEMORY).astype(float)
    activity = state.activity + (changes - state.activity) / memory
    active = (activity > 0).astype(float)
    columns = _learn_relevance(state, loss, active, n_periods)

    effort = jnp.minimum(1, MAX_OUTPUTS / loss.n_outputs)
    effort *= jnp.minimum(1, MAX_COLUMNS / (active.sum() + 1))
    effort *= 0.25 ** jnp.sum(state.standing < jnp.array(BEHIND), dtype=float)
    # This adds 0. Growth then waits for the relevance, or XLA would copy the trees that it reads.
    effort += jnp.minimum(jnp.nan_to_num(jnp.abs(columns.evidence[0])), 0)
    schedules, forests = [], []
    for i, (head, own, forest) in enumerate(
        zip(heads, state.schedules, state.forests, strict=True)
    ):
        own = choose(due, schedule.review(head, own, forest, state.ring, loss, effort), own)
        seed = draws.hashed(state.seed, i)
        own, forest = schedule.spend(head, own, forest, state.ring, loss, activity, seed)
        schedules.append(own)
        forests.append(forest)
    return dataclasses.replace(
        state,
        forests=tuple(forests),
        schedules=tuple(schedules),
        statistics=_learn_statistics(state, n_periods, due),
        relevance=choose(due, columns, state.relevance),
        activity=jnp.where(due, activity, state.activity),
        n_periods=state.n_periods + due.astype(jnp.int32),
    )


def _learn_relevance(state: Forests, loss: Loss, active: Array, n_periods: Array) -> Relevance:
    ring, forest = state.ring, state.forests[0]
    y, weight, leaves = (latest(ring, values) for values in (ring.y, ring.weight, forest.leaves))
    # The gradient at the bias alone is the labels less their mean.
    bias = jnp.broadcast_to(forest.bias[:, None], (len(forest.bias), PERIOD))
    labels = (weight[None] * loss.gradients(bias, y)[0]).T
    if isinstance(loss, SquaredError):
        labels = divide(divide(labels, loss.unit[None]), loss.unit[None])
    # The trees take turns, since their evidence is averaged over many periods anyway.
    some = (n_periods + TURNS * jnp.arange(-(-len(leaves) // TURNS), dtype=jnp.int32)) % len(leaves)
    covariance = relevance.covariances(forest.trees, some, leaves[some], labels, len(active))
    trust = jnp.clip((state.standing - NO_TRUST) / (FULL_TRUST - NO_TRUST), 0, 1)
    return relevance.learn(state.relevance, covariance, active, n_periods, trust)


def _learn_statistics(state: Forests, n_periods: Array, due: Array) -> Statistics:
    if not state.hashes.size:
        return state.statistics
    y, weight = (latest(state.ring, values) for values in (state.ring.y, state.ring.weight))
    statistics = categories.learn(state.statistics, state.hashes, y[0], jnp.where(due, weight, 0))
    halved = due & (n_periods % HALF_LIFE == 0)

    def fade(_: Array, sums: Statistics) -> Statistics:
        return categories.faded(sums, jnp.where(halved, 0.5, 1))

    return repeat_at_least(halved.astype(jnp.int32), fade, statistics)
