"""Linear heads: extended Kalman filters for logistic regression, which allow for wrong labels.

A head expects a share of the labels to be drawn at random. It weighs each row by the chance that
its label is true, so that a boundary can stay sharp under label noise. In regression the loss is
squared.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import floats
from jbels.core.chunk import Shape
from jbels.layers import fourier
from jbels.learners.kalman import filters
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.filters import Filters, Prior
from jbels.learners.kalman.heads import HeadFamily, HeadPredictions, Inputs
from jbels.learners.kalman.tasks import Classification, Regression, Targets, Task

# The filters with a full covariance, and those with a diagonal one.
Groups = tuple[Filters, Filters]
# From this memory on, a head that expects no random labels gives a rare class its true share.
CALIBRATED_MEMORY = 1e4


@dataclasses.dataclass(frozen=True)
class LogisticHead:
    """A memory, a weight's prior variance in each task, and the expected share of random labels."""

    memory: float
    class_prior: float
    regression_prior: float
    label_noise: float = 0.0

    @property
    def calibrated(self) -> bool:
        """Only such a head predicts before the first label; see `combiner`."""
        return self.memory >= CALIBRATED_MEMORY and not self.label_noise


@dataclasses.dataclass(frozen=True)
class LogisticHeads(HeadFamily[Groups]):
    """Two groups of heads.

    Attributes:
        full: These keep a full covariance, and read the projected columns.
        diagonal: These keep only its diagonal, and so can afford to read every column.
    """

    full: tuple[LogisticHead, ...]
    diagonal: tuple[LogisticHead, ...]

    @property
    def n_heads(self) -> int:
        return len(self.full) + len(self.diagonal)

    def init(self, config: KalmanBELS, key: Array, shape: Shape) -> Groups:
        full, diagonal = self._priors(config, shape.n_features, shape.regression)
        n_outputs = shape.n_outputs
        return filters.init(full, n_outputs), filters.init(diagonal, n_outputs, diagonal=True)

    def predict(self, config: KalmanBELS, state: Groups, inputs: Inputs) -> HeadPredictions:
        predict_rows = jax.vmap(filters.predict, (None, 0))
        scores, variance, _ = zip(*map(predict_rows, state, _group_inputs(inputs)), strict=True)
        return self._predictions(jnp.hstack(scores), jnp.hstack(variance), inputs.task)

    def learn(
        self, config: KalmanBELS, state: Groups, inputs: Inputs, targets: Targets
    ) -> tuple[Groups, HeadPredictions]:
        task = inputs.task
        priors = self._priors(config, inputs.standardised.shape[1], isinstance(task, Regression))
        informed = task.including(targets) if isinstance(task, Classification) else task
        groups = zip(state, (self.full, self.diagonal), priors, _group_inputs(inputs), strict=True)
        learned, scores, variance = zip(
            *(_learn_rows(*group, targets, informed) for group in groups), strict=True
        )
        return learned, self._predictions(jnp.hstack(scores), jnp.hstack(variance), task)

    def _priors(self, config: KalmanBELS, n_features: int, regression: bool) -> tuple[Prior, Prior]:
        def prior(heads: tuple[LogisticHead, ...], n_columns: int) -> Prior:
            memory = config.linear_memory_scale * floats([head.memory for head in heads])
            each = [[head.regression_prior if regression else head.class_prior] for head in heads]
            variance = floats(np.tile(each, 1 + n_columns)) / config.linear_ridge
            return Prior(memory=memory, variance=variance)

        n_projected = min(n_features, config.max_linear)
        return prior(self.full, n_projected), prior(self.diagonal, n_features)

    def _predictions(self, scores: Array, variance: Array, task: Task) -> HeadPredictions:
        if isinstance(task, Regression):
            return HeadPredictions(values=scores)
        eligible = task.eligible[:, None]
        clean = _softmax(_moderation(variance)[:, :, None] * scores, eligible)
        chance = eligible.astype(float) / eligible.sum(2, float, keepdims=True)
        heads = self.full + self.diagonal
        values = clean + _label_noise(heads)[None, :, None] * (chance - clean)
        calibrated = np.array([[head.calibrated for head in heads]])
        predicts = task.seen.any(axis=1, keepdims=True) | calibrated
        return HeadPredictions(values=jnp.where(predicts[:, :, None], values, 0))


def _group_inputs(inputs: Inputs) -> tuple[Array, Array]:
    return fourier.with_constant(inputs.projected), fourier.with_constant(inputs.standardised)


def _label_noise(heads: tuple[LogisticHead, ...]) -> Float[Array, " heads"]:
    return jnp.array([head.label_noise for head in heads], float)


def _learn_rows(
    state: Filters,
    heads: tuple[LogisticHead, ...],
    prior: Prior,
    a: Float[Array, "rows inputs"],
    targets: Targets,
    task: Task,
) -> tuple[Filters, Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Learn row by row, and return each row's scores and their variance before it was learned."""

    def advance(state: Filters, row: tuple[Array, Targets, Task]) -> tuple[Filters, tuple]:
        a, target, task = row
        scores, variance, u = filters.predict(state, a)
        e, k = _correction(scores, variance, _label_noise(heads), target.values, task)
        weight = target.weight
        if isinstance(task, Regression):
            weight = filters.noise_precision(prior, a, weight)
        # A heavy row counts as repeats of itself, each of which has less left to teach.
        repeats = weight / jnp.maximum(1 + (weight - 1) * k * variance, 1e-6)
        e, k = repeats[:, None] * e, repeats * k
        return filters.update(state, prior, u, e, k, target.labelled), (scores, variance)

    state, (scores, variance) = jax.lax.scan(advance, state, (a, targets, task))
    return state, scores, variance


def _correction(
    scores: Float[Array, "heads outputs"],
    variance: Float[Array, " heads"],
    label_noise: Float[Array, " heads"],
    target: Float[Array, " outputs"],
    task: Task,
) -> tuple[Float[Array, "heads outputs"], Float[Array, " heads"]]:
    """Return the `e` and `k` of `filters`, for one row of weight 1."""
    if isinstance(task, Regression):
        k = 1 / (1 + variance)
        return k[:, None] * (target[None] - scores), k
    moderation, n_classes = _moderation(variance), task.eligible.sum(dtype=float)
    p = _softmax(moderation[:, None] * scores, task.eligible[None])
    likelihood = (1 - label_noise) * jnp.sum(p * target[None], axis=1) + 1e-12
    label_is_true = likelihood / (likelihood + label_noise / n_classes)
    # All classes share one covariance, so they share the mean of their curvatures too.
    curvature = jnp.maximum(1 - jnp.sum(p * p, axis=1), 0) / jnp.maximum(n_classes - 1, 1)
    e = (label_is_true * moderation)[:, None] * (target[None] - p)
    return e, label_is_true * moderation**2 * curvature


def _moderation(variance: Array) -> Array:
    """MacKay's probit approximation, which flattens probabilities where scores are uncertain."""
    return jax.lax.rsqrt(1 + math.pi / 4 * variance)


def _softmax(logits: Array, eligible: Bool[Array, "*rows classes"]) -> Array:
    return jax.nn.softmax(jnp.where(eligible, logits, -jnp.inf), axis=-1)
