"""The state of the tree heads, and all that changes in it at the end of a period."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core import draws
from jbels.core.numerics import divide
from jbels.core.pytree import record
from jbels.learners.kalman.trees import categories, relevance, schedule, sign_test
from jbels.learners.kalman.trees.boosting import Forest
from jbels.learners.kalman.trees.categories import Statistics
from jbels.learners.kalman.trees.losses import Loss, SquaredError
from jbels.learners.kalman.trees.relevance import Relevance
from jbels.learners.kalman.trees.ring import Ring
from jbels.learners.kalman.trees.schedule import PERIOD, Schedule, TreeHead, last_period

# In periods: the target statistics' half-life, and the memory of the columns' activity.
HALF_LIFE, ACTIVITY_MEMORY = 2048, 512
# Between these values of `Forests.advantage`, the relevance goes from ignored to fully trusted.
NO_TRUST, FULL_TRUST = 0.8, 0.95
# Each of these that the advantage falls below divides the budget by 4, since other heads lead.
BEHIND = (0.75, 0.55)
# In a period, one in so many trees is asked for the columns' relevance.
TURNS = 4
# Beyond so many outputs or columns, the budget shrinks in proportion, and columns are screened.
MAX_OUTPUTS, MAX_COLUMNS = 32, 256


@record
class Forests:
    """What the tree heads have learned. The first forest gives the relevance.

    Attributes:
        hashes: The categories of the current period's rows, which `statistics` has yet to learn.
        activity: How often each column changes from one row to the next.
        advantage: The lowest recent loss of the other heads, over that of the best forest.
    """

    ring: Ring
    forests: tuple[Forest, ...]
    schedules: tuple[Schedule, ...]
    statistics: Statistics
    hashes: Float[Array, "period categorical"]
    relevance: Relevance
    activity: Float[Array, " columns"]
    advantage: Float[Array, ""]
    n_periods: Int[Array, ""]
    seed: Array


def end(heads: tuple[TreeHead, ...], state: Forests, loss: Loss) -> Forests:
    x, n_periods = last_period(state.ring, state.ring.x), state.n_periods + 1
    changes = jnp.mean(x[:, 1:] != x[:, :-1], axis=1, dtype=float)
    memory = jnp.minimum(n_periods, ACTIVITY_MEMORY).astype(float)
    activity = state.activity + (changes - state.activity) / memory
    active = (activity > 0).astype(float)

    effort = jnp.minimum(1, MAX_OUTPUTS / loss.n_outputs)
    effort *= jnp.minimum(1, MAX_COLUMNS / (active.sum() + 1))
    effort *= 0.25 ** jnp.sum(state.advantage < jnp.array(BEHIND), dtype=float)
    reviews = [
        schedule.review(head, each, forest, state.ring, loss, effort)
        for head, each, forest in zip(heads, state.schedules, state.forests, strict=True)
    ]
    favour = 0.5 * divide(jnp.sqrt(activity), jnp.sqrt(activity).sum())
    if len(activity) > MAX_COLUMNS:
        evidence = jnp.where(active.sum() > MAX_COLUMNS, sign_test.evidence(state.ring), 0)
        favour += 0.5 * divide(evidence, evidence.sum())
    schedules, forests = [], []
    for i, (head, forest) in enumerate(zip(heads, state.forests, strict=True)):
        (reviewed, error), seed = reviews[i], draws.hashed(state.seed, i)
        if i == 0 and not head.forgets and state.ring.capacity > schedule.RECENT_ROWS:
            reviewed = schedule.compare(reviewed, error - reviews[-1][1])
        spent, forest = schedule.spend(head, reviewed, forest, state.ring, loss, favour, seed)
        schedules.append(spent)
        forests.append(forest)
    return dataclasses.replace(
        state,
        forests=tuple(forests),
        schedules=tuple(schedules),
        statistics=_learn_statistics(state, n_periods),
        relevance=_learn_relevance(state, loss, active, n_periods),
        activity=activity,
        n_periods=n_periods,
    )


def _learn_relevance(state: Forests, loss: Loss, active: Array, n_periods: Array) -> Relevance:
    ring, forest = state.ring, state.forests[0]
    y, weight, leaves = (last_period(ring, a) for a in (ring.y, ring.weight, forest.leaves))
    # The gradient at the bias alone is the labels less their mean.
    bias = jnp.broadcast_to(forest.bias[:, None], (len(forest.bias), PERIOD))
    labels = (weight[None] * loss.gradients(bias, y)[0]).T
    if isinstance(loss, SquaredError):
        labels = divide(divide(labels, loss.unit[None]), loss.unit[None])
    # The trees take turns, since their evidence is averaged over many periods anyway.
    some = (n_periods + TURNS * jnp.arange(-(-len(leaves) // TURNS), dtype=jnp.int32)) % len(leaves)
    covariance = relevance.covariances(forest.trees, some, leaves[some], labels, len(active))
    trust = jnp.clip((state.advantage - NO_TRUST) / (FULL_TRUST - NO_TRUST), 0, 1)
    return relevance.learn(state.relevance, covariance, active, n_periods, trust)


def _learn_statistics(state: Forests, n_periods: Array) -> Statistics:
    if not state.hashes.size:
        return state.statistics
    y, weight = (last_period(state.ring, values) for values in (state.ring.y, state.ring.weight))
    statistics = categories.learn(state.statistics, state.hashes, y[0], weight)
    return categories.faded(statistics, jnp.where(n_periods % HALF_LIFE == 0, 0.5, 1))
