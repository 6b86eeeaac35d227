"""From the predictions of all heads to one, in three stages.

1. Each *vote* averages the heads, with weights that fall exponentially with their recent loss.
2. Each *stacker* learns a weighted sum of the heads and the votes. For classes it is a logistic
   regression, which is what calibrates the probabilities.
3. A final vote averages the stackers and the last `n_final_votes` votes.

The heads, the votes and the stackers, in that order, give the *base predictions*. Each stage learns
from the base predictions as they were issued for a row, however late its label comes.

So for one delay after the first label, nothing yet tells the heads apart. Most of them overrate a
rare class, since they forget towards even shares. Those heads issue zeros before the first label,
which makes the votes start with the others.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import floats, zeros
from jbels.core.numerics import divide
from jbels.core.pytree import record
from jbels.learners.kalman import filters
from jbels.learners.kalman.filters import Filters, Prior
from jbels.learners.kalman.tasks import Classification, Regression, Targets, Task

# A typical Brier score. It puts the log of a squared error on the scale that the votes' rates suit.
TYPICAL_LOSS = 0.3
# So much of the Newton step's own damping is kept. With none, a rare class is overrated at first.
NEWTON_DAMPING = 0.25
# Takes some base predictions of a block and the index of the first among all of them. Returns the
# same ones as they were issued for the rows whose labels are being learned.
AsIssued = Callable[[Array, int], Array]


@dataclasses.dataclass(frozen=True)
class Vote:
    """Its weights are `softmax(-rate * loss)`, where losses fade over `memory` labelled rows.

    The loss is the squared error. A `relative` vote goes by its logarithm, and so tells heads apart
    as quickly where all errors are small, as with a rare class. In regression every vote does.
    """

    rate: float
    memory: float
    relative: bool = False


@dataclasses.dataclass(frozen=True)
class Stacker:
    """A Kalman filter over the weights of its sum, with their prior variance and its memory.

    For classes it sums the square roots of the probabilities, or with `log_inputs` their logs.
    It starts from the mean of its inputs from the votes, or with `from_last_vote` from that vote.
    """

    prior: float
    memory: float
    log_inputs: bool = False
    from_last_vote: bool = False


@record
class CombinerState:
    """Each vote's faded sums of losses, followed by that of the rows' weights, and the stackers."""

    losses: Float[Array, "votes heads_and_weight"]
    stackers: Filters
    final_losses: Float[Array, "1 stackers_and_weight"]


@record
class Combined:
    """The combiner's result for some rows. In regression it is in z-scores.

    Attributes:
        head_logits: The logs of the heads' weights in the watched vote.
        error: In regression, the expected size of the error.
        has_errors: Whether that comes from any errors that have been seen.
    """

    prediction: Float[Array, "rows outputs"]
    base_predictions: Float[Array, "rows base outputs"]
    head_logits: Float[Array, "#rows heads"]
    error: Float[Array, "rows outputs"]
    has_errors: Bool[Array, " #rows"]


@dataclasses.dataclass(frozen=True)
class Combiner:
    """The tables of the three stages. The votes come in order of rising memory.

    In the methods, `vote_rate` is that of the config. `losses` has a first axis for the rows, which
    is 1 long if they all meet the same state.

    Attributes:
        watched_vote: The vote whose losses give the expected error and the effective memory.
        n_final_votes: So many of the last votes join the stackers in the final vote.
    """

    votes: tuple[Vote, ...]
    stackers: tuple[Stacker, ...]
    final_vote: Vote
    watched_vote: int = -1
    n_final_votes: int = 0

    @property
    def n_finalists(self) -> int:
        return self.n_final_votes + len(self.stackers)

    def init(self, n_heads: int) -> CombinerState:
        return CombinerState(
            losses=zeros((len(self.votes), n_heads + 1)),
            stackers=filters.init(self._prior(n_heads + len(self.votes)), 1),
            final_losses=zeros((1, self.n_finalists + 1)),
        )

    def predict(
        self, state: CombinerState, heads: Array, task: Task, vote_rate: Array | float
    ) -> Combined:
        losses, weights, final_losses = state.losses, state.stackers.weights, state.final_losses
        base = _with_votes(_logits(self.votes, losses[None], task, vote_rate), heads, task)
        base = _with_stackers(self, weights[None], losses[None], base, task)
        return self._result(losses[None], final_losses[None], base, task, vote_rate)

    def learn(
        self,
        state: CombinerState,
        heads: Float[Array, "rows heads outputs"],
        task: Task,
        vote_rate: Array | float,
        targets: Targets,
        as_issued: AsIssued,
    ) -> tuple[CombinerState, Combined]:
        """Learn a block, and return what `predict` would have said of each row just before it."""
        losses = add_losses(self.votes, state.losses, as_issued(heads, 0), targets)
        base = _with_votes(_logits(self.votes, losses[:-1], task, vote_rate), heads, task)

        n_inputs, issued = base.shape[1], as_issued(base, 0)
        prior = self._prior(n_inputs)
        stackers, weights = _learn_stackers(
            self, state.stackers, prior, losses[:-1], issued, targets, task
        )
        base = _with_stackers(self, weights, losses[:-1], base, task)

        first = n_inputs - self.n_final_votes
        issued = as_issued(base[:, first:], first)
        final_losses = add_losses((self.final_vote,), state.final_losses, issued, targets)
        state = CombinerState(losses=losses[-1], stackers=stackers, final_losses=final_losses[-1])
        return state, self._result(losses[:-1], final_losses[:-1], base, task, vote_rate)

    def _prior(self, n_inputs: int) -> Prior:
        variance = floats([[stacker.prior] * n_inputs for stacker in self.stackers])
        return Prior(memory=floats([s.memory for s in self.stackers]), variance=variance)

    def _result(
        self, losses: Array, final_losses: Array, base: Array, task: Task, vote_rate: Array | float
    ) -> Combined:
        logits = _logits((self.final_vote,), final_losses, task, vote_rate)
        prediction = _average(logits, base[:, -self.n_finalists :])[:, 0]
        if self.n_final_votes and isinstance(task, Classification):
            # Unlike a stacker's, a vote's shares need not add up to 1.
            prediction /= prediction.sum(axis=1, keepdims=True)
        return Combined(
            prediction=prediction,
            base_predictions=base,
            head_logits=_logits(self.votes, losses, task, vote_rate)[:, self.watched_vote],
            error=_expected_error(self, losses, base),
            has_errors=losses[:, self.watched_vote, -1] > 0,
        )


def add_losses(
    votes: tuple[Vote, ...],
    sums: Float[Array, "votes n_and_weight"],
    predictions: Float[Array, "rows n outputs"],
    targets: Targets,
) -> Float[Array, "rows_and_end votes n_and_weight"]:
    """Add losses to the fading sums. Return them before each row, and after the last."""
    losses = jnp.sum((predictions - targets.values[:, None]) ** 2, axis=2)
    losses = jnp.pad(jnp.minimum(losses, 1e6), ((0, 0), (0, 1)), constant_values=1)
    memories = jnp.array([[vote.memory] for vote in votes], float)

    def advance(sums: Array, row: tuple[Array, Targets]) -> tuple[Array, Array]:
        losses, target = row
        return jnp.exp(-target.labelled / memories) * sums + target.weight * losses[None], sums

    after, before = jax.lax.scan(advance, sums, (losses, targets))
    return jnp.concatenate([before, after[None]])


def _logarithms(p: Float[Array, "rows n classes"]) -> Float[Array, "rows n classes"]:
    """A head's 0 counts as a small share of the mean probability, however rare the class is."""
    return jnp.log(jnp.maximum(p, 0) + 0.01 * jnp.abs(p.mean(axis=1, keepdims=True)) + 1e-4)


def _logits(votes: tuple[Vote, ...], sums: Array, task: Task, vote_rate: Array | float) -> Array:
    losses, weight = sums[..., :-1], sums[..., -1:]
    relative = np.array([vote.relative or isinstance(task, Regression) for vote in votes])
    if relative.any():
        # This is a Gaussian log-likelihood whose variance is not known, so it has no unit.
        logs = TYPICAL_LOSS * weight * jnp.log(losses + 1e-20)
        losses = jnp.where(relative[None, :, None], logs, losses)
    return -vote_rate * jnp.array([vote.rate for vote in votes], float)[None, :, None] * losses


def _average(
    logits: Float[Array, "#rows votes n"], predictions: Float[Array, "rows n outputs"]
) -> Float[Array, "rows votes outputs"]:
    return jnp.sum(jax.nn.softmax(logits, axis=2)[..., None] * predictions[:, None], axis=2)


def _with_votes(logits: Array, heads: Array, task: Task) -> Array:
    votes = _average(logits, heads)
    if isinstance(task, Classification):
        # The zeros of some heads before the first label must not count against the votes.
        votes = jnp.where(task.seen.any(axis=1)[:, None, None], votes, 1 / heads.shape[2])
    return jnp.concatenate([heads, votes], axis=1)


def _expected_error(combiner: Combiner, losses: Array, base: Array) -> Float[Array, "rows outputs"]:
    """Join the best head's recent mean squared error and the heads' disagreement on each row.

    Until an error is known, the targets' variance stands for it.
    """
    n_votes, n_heads = losses.shape[1], losses.shape[2] - 1
    watched = losses[:, combiner.watched_vote]
    recent = divide(watched[:, :-1].min(axis=1), watched[:, -1]) / base.shape[2]
    recent = jnp.where(watched[:, -1] > 0, recent, 1)
    consensus = base[:, n_heads : n_heads + n_votes].mean(axis=1, keepdims=True)
    disagreement = jnp.mean((base[:, :n_heads] - consensus) ** 2, axis=1)
    return jnp.sqrt(recent[:, None] + disagreement + 1e-12)


def _stacker_inputs(
    combiner: Combiner, losses: Array, base: Array, task: Task
) -> tuple[Array, Array, Array]:
    """Return the inputs `a` and the offset `b` of the stackers' sums `b + w . a`, and their unit.

    The offset comes from the votes, so a stacker that has learned nothing follows them. Both have
    an axis for the stackers after that of the rows, which is 1 long if all read the same.
    """
    n_votes = losses.shape[1]
    if isinstance(task, Regression):
        unit, offset = _expected_error(combiner, losses, base), base[:, -n_votes:].mean(axis=1)
        return ((base - offset[:, None]) / unit[:, None])[:, None], (offset / unit)[:, None], unit
    # The root spreads out small probabilities as a logarithm would, without its infinity.
    roots, logs = 6 * jnp.sqrt(base + 0.02)[:, None], _logarithms(base)[:, None]
    by_log = np.array([stacker.log_inputs for stacker in combiner.stackers])
    from_last = np.array([stacker.from_last_vote for stacker in combiner.stackers])
    inputs = jnp.where(by_log[None, :, None, None], logs, roots)
    mean_of_votes = inputs[:, :, -n_votes:].mean(axis=2)
    return inputs, jnp.where(from_last[None, :, None], logs[:, :, -1], mean_of_votes), jnp.ones(())


def _with_stackers(
    combiner: Combiner, weights: Array, losses: Array, base: Array, task: Task
) -> Array:
    inputs, offset, unit = _stacker_inputs(combiner, losses, base, task)
    sums = offset + jnp.sum(weights * inputs.mT, axis=3)
    if isinstance(task, Regression):
        return jnp.concatenate([base, sums * unit[:, None]], axis=1)
    probabilities = jax.nn.softmax(jnp.where(task.eligible[:, None], sums, -jnp.inf), axis=2)
    return jnp.concatenate([base, probabilities], axis=1)


def _learn_stackers(
    combiner: Combiner,
    state: Filters,
    prior: Prior,
    losses: Array,
    issued: Array,
    targets: Targets,
    task: Task,
) -> tuple[Filters, Float[Array, "rows stackers 1 inputs"]]:
    """Learn the stackers' weights row by row, and return them as they were before each.

    A filter observes its weights along the gradient of the loss, which for classes makes this the
    online Newton step. That step's own damping would be strongest on the most surprising labels,
    and so underrate a rare class. So most of the damping goes by the gradient's direction alone.
    """
    inputs, offset, unit = _stacker_inputs(combiner, losses, issued, task)
    if isinstance(task, Classification):
        # A class that had not occurred could not be predicted, which says nothing of the heads.
        foreseeable = jnp.sum(issued[:, -1] * targets.values, axis=1) > 0
        targets = Targets(values=targets.values, weight=jnp.where(foreseeable, targets.weight, 0))
    else:
        targets = Targets(values=divide(targets.values, unit), weight=targets.weight)

    def advance(state: Filters, row: tuple) -> tuple[Filters, Array]:
        inputs, offset, target, task = row
        innovation: Array | float
        damping: Array | float
        sums = offset + jnp.sum(state.weights * inputs.mT, axis=2)
        if isinstance(task, Classification):
            p = jax.nn.softmax(jnp.where(task.eligible[None], sums, -jnp.inf), axis=1)
            direction = target.values[None] - p
            innovation, damping = 1, NEWTON_DAMPING + 1 / (jnp.sum(direction**2, axis=1) + 1e-12)
        else:
            error = target.values[None] - sums
            length = jnp.sqrt(jnp.sum(error**2, axis=1) + 1e-12)
            # As in Huber's loss, an error beyond three deviations pulls no harder.
            direction, innovation, damping = error / length[:, None], jnp.minimum(length, 3), 1
        # Each stacker has inputs of its own.
        a = jnp.sum(direction[:, :, None] * inputs.mT, axis=1)
        u = jnp.sum(state.covariance * a[:, None], axis=2)
        variance = target.weight * jnp.abs(jnp.sum(u * a, axis=1))
        k = target.weight / (1 + variance)
        e = (target.weight * innovation / (1 + damping * variance))[:, None]
        return filters.update(state, prior, u, e, k, target.labelled), state.weights

    return jax.lax.scan(advance, state, (inputs, offset, targets, task))
