"""Linear models whose weights drift, each tracked by a Kalman filter.

The weights follow a mean-reverting random walk whose stationary law is the prior `N(0, P0)`. With
each labelled row they decay by `g = exp(-1 / memory)`. For inputs `a`, and with the
cross-covariance `u = P a` of the weights and the score `W a`:

    W <- g (W + e u')        P <- g^2 (P - k u u') + (1 - g^2) P0

The loss supplies `k` and `e`. For a squared loss, `k` is the inverse of the innovation's variance
and `e` is `k` times the innovation. `P` never exceeds `P0`, so there is no covariance wind-up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jbels.core.arrays import AnyArray, floats, zeros
from jbels.core.pytree import choose, record

# The noise variance is at least this share of a score's prior variance, which float32 can resolve.
MIN_NOISE_SHARE = 1e-4
# The square of a larger weight would overflow.
MAX_WEIGHT = 1e19


@record
class Filters:
    """The weights `W` of several filters, and their covariance `P` or only its diagonal.

    All outputs of a filter share its `P`.
    """

    weights: Float[Array, "filters outputs inputs"]
    covariance: Float[Array, "filters inputs inputs"] | Float[Array, "filters inputs"]

    @property
    def diagonal(self) -> bool:
        return self.covariance.ndim < self.weights.ndim


@record
class Prior:
    """The memory of each filter, in labelled rows, and the diagonal of its `P0`."""

    memory: Float[Array, " filters"]
    variance: Float[Array, "filters inputs"]


def init(prior: Prior, n_outputs: int, diagonal: bool = False) -> Filters:
    n_filters, n_inputs = prior.variance.shape
    p0 = prior.variance if diagonal else prior.variance[:, None] * floats(np.eye(n_inputs))[None]
    return Filters(weights=zeros((n_filters, n_outputs, n_inputs)), covariance=p0)


def predict(
    state: Filters, a: Float[Array, " inputs"]
) -> tuple[
    Float[Array, "filters outputs"], Float[Array, " filters"], Float[Array, "filters inputs"]
]:
    """Return the scores `W a`, their variance `v = a'P a`, and the cross-covariance `u = P a`."""
    u = state.covariance * a[None] if state.diagonal else _times(state.covariance, a)
    return _times(state.weights, a), jnp.maximum(_times(u, a), 0), u


def update(
    state: Filters,
    prior: Prior,
    u: Float[Array, "filters inputs"],
    e: Float[Array, "filters outputs"],
    k: Float[Array, " filters"],
    labelled: Float[Array, ""],
) -> Filters:
    """Apply the equations above. A row that is not `labelled` has `e = k = 0`, and `g = 1`.

    A filter whose weights have overflowed, as extreme settings can make them, starts again.
    """
    fresh = init(prior, e.shape[1], state.diagonal)
    g, renewal = jnp.exp(-labelled / prior.memory), -jnp.expm1(-2 * labelled / prior.memory)
    outer = u * u if state.diagonal else u[:, :, None] * u[:, None]

    def scaled(factor: Array, matrices: Array) -> Array:
        return jnp.expand_dims(factor, range(1, matrices.ndim)) * matrices

    learned = Filters(
        weights=scaled(g, state.weights + e[:, :, None] * u[:, None]),
        covariance=scaled(g**2, state.covariance - scaled(k, outer))
        + scaled(renewal, fresh.covariance),
    )
    sound = jnp.all(jnp.abs(learned.weights) < MAX_WEIGHT, axis=(1, 2))
    return jax.vmap(choose)(sound, learned, fresh)


def noise_precision(
    prior: Prior, a: Float[Array, " inputs"], weight: Float[Array, ""]
) -> Float[Array, " filters"]:
    """Return the inverse of a row's noise variance, which is 1 / `weight` plus a floor."""
    return weight / (1 + MIN_NOISE_SHARE * weight * _times(prior.variance, a * a))


def _times(matrices: AnyArray, vector: Array) -> Array:
    return jnp.matmul(matrices, vector, precision="highest")
