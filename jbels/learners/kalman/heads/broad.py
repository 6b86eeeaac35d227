"""Broad heads: Kalman filters with a squared loss, on the Fourier features and the columns.

The name is that of the broad learning system's wide random layer. For classes they regress on the
one-hot label. The symbols are those of `filters`.

A block of rows is learned by matrix products. With `c_t` labelled rows before row `t` of the block,
the scores of rows `s <= t` have the covariance

    K[t, s] = g^(c_t - c_s) a_t' (g^(2 c_s) P + (1 - g^(2 c_s)) P0) a_s.

The Cholesky factor of `K` plus the noise tells how each row's innovation moves the scores of the
rows after it. So each row is predicted exactly as if all earlier rows had been learned one by one,
while `P` is read and written once.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jbels.core.chunk import Shape
from jbels.core.lapack import inverse_cholesky
from jbels.core.numerics import divide, matmul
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

    def memories(self, config: KalmanBELS) -> Array:
        memories = [min(head.memory, MAX_REPORTED_MEMORY) for head in self.heads]
        return config.memory_scale * jnp.array(memories, float)

    def init(self, config: KalmanBELS, key: Array, shape: Shape) -> Filters:
        return filters.init(self.prior(config, shape.n_features), shape.n_outputs)

    def predict(self, config: KalmanBELS, state: Filters, inputs: Inputs) -> HeadPredictions:
        a = fourier.with_constant(inputs.fourier, inputs.projected)
        return _predictions(*filters.predict(state, a), inputs.task)

    def learn(
        self, config: KalmanBELS, state: Filters, inputs: Inputs, targets: Targets
    ) -> tuple[Filters, HeadPredictions]:
        a = fourier.with_constant(inputs.fourier, inputs.projected)
        prior = self.prior(config, inputs.standardised.shape[1])
        state, scores, variance = learn_block(state, prior, a, targets, inputs.task)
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
            memory=config.memory_scale * jnp.array([head.memory for head in self.heads], float),
            variance=jnp.array(variances, float) / config.ridge,
        )


def _predictions(
    scores: Float[Array, "rows heads outputs"], variance: Float[Array, "rows heads"], task: Task
) -> HeadPredictions:
    if isinstance(task, Classification):
        eligible = task.eligible[:, None]
        scores = jnp.where(eligible, scores + _uniform(eligible), 0).clip(0, 1)
    # The two longest memories know best whether a row is unlike those before it.
    return HeadPredictions(values=scores, novelty=variance[:, -2:].mean(axis=1))


def _uniform(eligible: Bool[Array, "*rows classes"]) -> Float[Array, "*rows classes"]:
    """A class score is a probability less this, so that a head that forgets tends to chance."""
    return divide(eligible.astype(float), eligible.sum(-1, float, keepdims=True))


def learn_block(
    state: Filters, prior: Prior, a: Float[Array, "rows inputs"], targets: Targets, task: Task
) -> tuple[Filters, Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Learn a block, and return each row's scores and their variance before it was learned."""
    rate = 1 / jnp.maximum(prior.memory[:, None], 1)
    n_before, n_all = (
        (jnp.cumsum(targets.labelled) - targets.labelled)[None],
        targets.labelled.sum(),
    )
    decay, renewal = jnp.exp(-rate * n_before), -jnp.expm1(-2 * rate * n_before)

    # `P a` at the time of each row had no label been seen, taken back to the block's start.
    cross_covariance = decay[:, None] * filters.multiply(state.covariance, a)
    cross_covariance += (renewal / decay)[:, None] * prior.variance[:, :, None] * a.T[None]
    cross_covariance = cross_covariance.mT
    # Only the lower triangle is `K`, and only that is read.
    kernel = decay[:, :, None] * filters.multiply(cross_covariance, a).mT

    # With `S` the roots of the noise precisions, `whitener` is `chol(I + S K S)^-1 S`. It maps the
    # rows' errors to independent innovations of variance 1. A row without a label has `S = 0`.
    weight = jnp.where(targets.weight > 0, targets.weight, 1)
    root = jnp.sqrt(filters.noise_precision(prior, a, weight)).T * targets.labelled[None]
    whitener = _inverse_root(root[:, :, None] * kernel * root[:, None]) * root[:, None]
    # `influence[h, t, s]` is how far innovation `s` moves the score of a later row `t`.
    influence = jnp.tril(matmul(kernel, whitener.mT), -1)
    variance = jnp.diagonal(kernel, axis1=1, axis2=2) - jnp.sum(influence**2, axis=2)

    prior_scores = (decay[:, None] * filters.multiply(state.weights, a)).transpose(2, 0, 1)
    inverse_deviation = jnp.diagonal(whitener, axis1=1, axis2=2)
    scores, innovations = _innovate(prior_scores, influence, inverse_deviation, targets, task)

    decay, renewal = jnp.exp(-rate * n_all)[:, :, None], -jnp.expm1(-2 * rate * n_all)
    gains = matmul(decay * whitener, cross_covariance)
    state = Filters(
        weights=decay * state.weights + matmul(innovations, gains),
        covariance=decay**2 * state.covariance
        + filters.diagonal_matrices(renewal * prior.variance)
        - matmul(gains.mT, gains),
    )
    return filters.reset_nonfinite(state, prior), scores, jnp.maximum(variance.T, 0)


def _inverse_root(kernel: Float[Array, "heads rows rows"]) -> Float[Array, "heads rows rows"]:
    """Return the inverse of the Cholesky factor of `I + kernel`, from its lower triangle."""
    if kernel.shape[1] == 1:
        return jax.lax.rsqrt(1 + jnp.maximum(kernel, 0))
    return jax.vmap(inverse_cholesky)(jnp.eye(kernel.shape[1])[None] + kernel)


def _innovate(
    prior_scores: Float[Array, "rows heads outputs"],
    influence: Float[Array, "heads rows rows"],
    inverse_deviation: Float[Array, "heads rows"],
    targets: Targets,
    task: Task,
) -> tuple[Float[Array, "rows heads outputs"], Float[Array, "heads outputs rows"]]:
    """Return each row's scores given the rows before it, and its whitened innovation.

    This goes row by row because of a hinge: a class score that is beyond its target is no error.
    """
    goal, high = targets.values, jnp.full_like(targets.values, jnp.inf)
    low = -high
    if isinstance(task, Classification):
        eligible = task.including(targets).eligible
        low, high = jnp.where(eligible & (goal == 0), low, 0), jnp.where(goal > 0, high, 0)
        goal = goal - _uniform(eligible)

    def advance(innovations: Array, row: tuple) -> tuple[Array, Array]:
        is_this_row, prior_score, influence, inverse_deviation, (goal, low, high) = row
        score = prior_score + jnp.sum(innovations * influence[:, None], axis=2)
        own = inverse_deviation[:, None] * jnp.clip(goal[None] - score, low[None], high[None])
        return jnp.where(is_this_row[None, None], own[:, :, None], innovations), score

    n_rows, *others = prior_scores.shape
    places = jnp.eye(n_rows, dtype=bool)
    rows = places, prior_scores, influence.swapaxes(0, 1), inverse_deviation.T, (goal, low, high)
    innovations, scores = jax.lax.scan(advance, jnp.zeros((*others, n_rows)), rows)
    return scores, innovations
