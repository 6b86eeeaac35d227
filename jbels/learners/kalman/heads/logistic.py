"""Linear heads: extended Kalman filters for logistic regression, which allow for wrong labels.

A head expects a share of the labels to be drawn at random. It weighs each row by the chance that
its label is true, so that a boundary can stay sharp under label noise. In regression the loss is
squared. The gain depends on the scores, so these filters advance row by row.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.chunk import Shape
from jbels.layers import fourier
from jbels.learners.kalman import filters
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.filters import Filters, Prior
from jbels.learners.kalman.heads import HeadFamily, HeadPredictions, Inputs
from jbels.learners.kalman.tasks import Classification, Regression, Targets, Task

# The filters with a full covariance, and those with a diagonal one.
Groups = tuple[Filters, Filters]


@dataclasses.dataclass(frozen=True)
class LogisticHead:
    """A memory, a weight's prior variance in each task, and the expected share of random labels."""

    memory: float
    class_prior: float
    regression_prior: float
    label_noise: float = 0.0


@dataclasses.dataclass(frozen=True)
class LogisticHeads(HeadFamily[Groups]):
    """Two groups of heads, which share one loop over the rows because that is quicker.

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
        scores, variance = zip(*map(filters.predict, state, _group_inputs(inputs)), strict=True)
        return self._predictions(jnp.hstack(scores), jnp.hstack(variance), inputs.task)

    def learn(
        self, config: KalmanBELS, state: Groups, inputs: Inputs, targets: Targets
    ) -> tuple[Groups, HeadPredictions]:
        task, a = inputs.task, _group_inputs(inputs)
        priors = self._priors(config, inputs.standardised.shape[1], isinstance(task, Regression))
        elapsed = targets.labelled[:, None] / jnp.hstack([prior.memory for prior in priors])[None]
        if isinstance(task, Classification):
            task, weight = task.including(targets), jnp.tile(targets.weight[:, None], self.n_heads)
        else:
            weight = jnp.hstack([*map(filters.noise_precision, priors, a, [targets.weight] * 2)])
        p0 = filters.diagonal_matrices(priors[0].variance), priors[1].variance

        def advance(state: Groups, row: tuple) -> tuple[tuple, Array]:
            a, target, task, weight, decay, renewal = row
            u, moments = zip(*map(_moments, state, a), strict=True)
            both = jnp.concatenate(moments)
            scores, variance = both[:, :-1], jnp.maximum(both[:, -1], 0)
            e, k = _correction(scores, variance, self._label_noise(), target, task)
            # A heavy row counts as repeats of itself, each of which has less left to teach.
            repeats = weight / jnp.maximum(1 + (weight - 1) * k * variance, 1e-6)
            terms = repeats[:, None] * e, repeats * k, decay, renewal
            by_group = (jnp.split(term, [len(self.full)]) for term in terms)
            return tuple(map(_update, state, p0, u, *by_group)), both

        rows = a, targets.values, task, weight, jnp.exp(-elapsed), -jnp.expm1(-2 * elapsed)
        state, both = jax.lax.scan(advance, state, rows)
        full, diagonal = map(filters.reset_nonfinite, state, priors)
        variance = jnp.maximum(both[..., -1], 0)
        return (full, diagonal), self._predictions(both[..., :-1], variance, inputs.task)

    def _priors(self, config: KalmanBELS, n_features: int, regression: bool) -> tuple[Prior, Prior]:
        def prior(heads: tuple[LogisticHead, ...], n_columns: int) -> Prior:
            memory = config.linear_memory_scale * jnp.array([head.memory for head in heads], float)
            each = [[head.regression_prior if regression else head.class_prior] for head in heads]
            variance = jnp.array(each, float) / config.linear_ridge
            return Prior(memory=memory, variance=jnp.tile(variance, 1 + n_columns))

        n_projected = min(n_features, config.max_linear)
        return prior(self.full, n_projected), prior(self.diagonal, n_features)

    def _label_noise(self) -> Float[Array, " heads"]:
        return jnp.array([head.label_noise for head in self.full + self.diagonal], float)

    def _predictions(self, scores: Array, variance: Array, task: Task) -> HeadPredictions:
        if isinstance(task, Regression):
            return HeadPredictions(values=scores)
        eligible = task.eligible[:, None]
        clean = _softmax(_moderation(variance)[:, :, None] * scores, eligible)
        chance = eligible.astype(float) / eligible.sum(2, float, keepdims=True)
        return HeadPredictions(values=clean + self._label_noise()[None, :, None] * (chance - clean))


def _group_inputs(inputs: Inputs) -> tuple[Array, Array]:
    return fourier.with_constant(inputs.projected), fourier.with_constant(inputs.standardised)


def _moments(group: Filters, a: Float[Array, " inputs"]) -> tuple[Array, Array]:
    """Return `u = P a`, and from one product the scores `W a` followed by their variance `u a`."""
    p = group.covariance
    u = p * a[None] if group.diagonal else filters.multiply(p, a[None])[:, :, 0]
    stacked = jnp.concatenate([group.weights, u[:, None]], axis=1)
    return u, filters.multiply(stacked, a[None])[:, :, 0]


def _update(
    group: Filters, p0: Array, u: Array, e: Array, k: Array, decay: Array, renewal: Array
) -> Filters:
    """Apply the equations of `filters`, where `decay` is `g` and `renewal` is `1 - g^2`."""
    weights = decay[:, None, None] * (group.weights + e[:, :, None] * u[:, None])
    outer = u * u if group.diagonal else u[:, :, None] * u[:, None]
    k, decay, renewal = (jnp.expand_dims(v, range(1, p0.ndim)) for v in (k, decay, renewal))
    covariance = decay**2 * (group.covariance - k * outer) + renewal * p0
    return Filters(weights=weights, covariance=covariance)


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
    curvature = (1 - jnp.sum(p * p, axis=1)) / jnp.maximum(n_classes - 1, 1)
    e = (label_is_true * moderation)[:, None] * (target[None] - p)
    return e, label_is_true * moderation**2 * curvature


def _moderation(variance: Array) -> Array:
    """MacKay's probit approximation, which flattens probabilities where scores are uncertain."""
    return jax.lax.rsqrt(1 + math.pi / 4 * variance)


def _softmax(logits: Array, eligible: Bool[Array, "*rows classes"]) -> Array:
    return jax.nn.softmax(jnp.where(eligible, logits, -jnp.inf), axis=-1)
