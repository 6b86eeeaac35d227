"""Broad heads: Kalman filters with a squared loss, on the Fourier features and the columns.

The name is that of the broad learning system's wide random layer. For classes they regress on the
one-hot label. The symbols are those of `filters`.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import AnyArray, floats
from jbels.core.chunk import Shape
from jbels.core.numerics import divide
from jbels.layers import fourier
from jbels.learners.kalman import filters
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.filters import Filters, Prior
from jbels.learners.kalman.heads import HeadFamily, HeadPredictions, Inputs
from jbels.learners.kalman.tasks import Classification, Targets, Task

# Heads with longer memories than this differ mainly by their priors, and report this one.
MAX_REPORTED_MEMORY = 1e5


@dataclasses.dataclass(frozen=True)
class BroadHead:
    """A memory in labelled rows, and the prior variances of three kinds of weight.

    Those are the weights of the columns, and of the Fourier features of low and of high frequency.
    """

    memory: float
    linear_prior: float
    low_frequency_prior: float
    high_frequency_prior: float


@dataclasses.dataclass(frozen=True)
class BroadHeads(HeadFamily[Filters]):
    """The heads come in order of rising memory."""

    heads: tuple[BroadHead, ...]

    @property
    def n_heads(self) -> int:
        return len(self.heads)

    def memories(self, config: KalmanBELS) -> AnyArray:
        memories = [min(head.memory, MAX_REPORTED_MEMORY) for head in self.heads]
        return config.memory_scale * floats(memories)

    def init(self, config: KalmanBELS, key: Array, shape: Shape) -> Filters:
        return filters.init(self.prior(config, shape.n_features), shape.n_outputs)

    def predict(self, config: KalmanBELS, state: Filters, inputs: Inputs) -> HeadPredictions:
        a = fourier.with_constant(inputs.fourier, inputs.projected)
        scores, variance, _ = jax.vmap(filters.predict, (None, 0))(state, a)
        return _predictions(scores, variance, inputs.task)

    def learn(
        self, config: KalmanBELS, state: Filters, inputs: Inputs, targets: Targets
    ) -> tuple[Filters, HeadPredictions]:
        a = fourier.with_constant(inputs.fourier, inputs.projected)
        prior = self.prior(config, inputs.standardised.shape[1])
        state, scores, variance = learn_rows(state, prior, a, targets, inputs.task)
        return state, _predictions(scores, variance, inputs.task)

    def prior(self, config: KalmanBELS, n_features: int) -> Prior:
        """The inputs are a constant, the Fourier features and the projected columns."""
        high = fourier.frequencies(config.n_enhancement) > 1
        variances = [
            np.r_[
                head.linear_prior,
                np.where(high, head.high_frequency_prior, head.low_frequency_prior),
                [head.linear_prior] * min(n_features, config.max_linear),
            ]
            for head in self.heads
        ]
        return Prior(
            memory=config.memory_scale * floats([head.memory for head in self.heads]),
            variance=floats(variances) / config.ridge,
        )


def _predictions(
    scores: Float[Array, "rows heads outputs"], variance: Float[Array, "rows heads"], task: Task
) -> HeadPredictions:
    if isinstance(task, Classification):
        seen = task.seen[:, None]
        scores = jnp.where(seen, scores + _uniform(seen), 0).clip(0, 1)
    # The two longest memories know best whether a row is unlike those before it.
    return HeadPredictions(values=scores, novelty=variance[:, -2:].mean(axis=1))


def _uniform(eligible: Bool[Array, "*rows classes"]) -> Float[Array, "*rows classes"]:
    """A class score is a probability less this, so that a head that forgets tends to chance."""
    return divide(eligible.astype(float), eligible.sum(-1, float, keepdims=True))


def learn_rows(
    state: Filters, prior: Prior, a: Float[Array, "rows inputs"], targets: Targets, task: Task
) -> tuple[Filters, Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Learn row by row, and return each row's scores and their variance before it was learned."""
    goal, high = targets.values, jnp.full_like(targets.values, jnp.inf)
    low = -high
    if isinstance(task, Classification):
        # A class score that is beyond its target has no error.
        eligible = task.including(targets).eligible
        low, high = jnp.where(eligible & (goal == 0), low, 0), jnp.where(goal > 0, high, 0)
        goal = goal - _uniform(eligible)

    def advance(state: Filters, row: tuple) -> tuple[Filters, tuple]:
        a, goal, low, high, weight, labelled = row
        scores, variance, u = filters.predict(state, a)
        precision = filters.noise_precision(prior, a, weight)
        k = precision / (1 + precision * variance)
        e = k[:, None] * jnp.clip(goal[None] - scores, low[None], high[None])
        return filters.update(state, prior, u, e, k, labelled), (scores, variance)

    rows = a, goal, low, high, targets.weight, targets.labelled
    state, (scores, variance) = jax.lax.scan(advance, state, rows)
    return state, scores, variance
