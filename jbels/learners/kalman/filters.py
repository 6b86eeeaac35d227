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
from jaxtyping import Array, Float

from jbels.core.numerics import TINY_PRODUCT, matmul
from jbels.core.pytree import record

# The noise variance is at least this share of a score's prior variance, which float32 can resolve.
MIN_NOISE_SHARE = 1e-4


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
    return Filters(
        weights=jnp.zeros((n_filters, n_outputs, n_inputs)),
        covariance=prior.variance if diagonal else diagonal_matrices(prior.variance),
    )


def diagonal_matrices(diagonals: Float[Array, "filters n"]) -> Float[Array, "filters n n"]:
    return jnp.where(jnp.eye(diagonals.shape[1], dtype=bool)[None], diagonals[:, None], 0)


def predict(
    state: Filters, a: Float[Array, "rows inputs"]
) -> tuple[Float[Array, "rows filters outputs"], Float[Array, "rows filters"]]:
    """Return the scores `W a`, and their variance `a'P a`."""
    if state.diagonal:
        variance = matmul(a * a, state.covariance.T)
    else:
        variance = jnp.sum(multiply(state.covariance, a) * a.T[None], axis=1).T
    return multiply(state.weights, a).transpose(2, 0, 1), jnp.maximum(variance, 0)


def multiply(
    matrices: Float[Array, "filters m inputs"], a: Float[Array, "rows inputs"]
) -> Float[Array, "filters m rows"]:
    """Multiply every row by every filter's matrix, in one product."""
    if len(a) == 1 and matrices.size <= TINY_PRODUCT:
        return jnp.sum(matrices * a[None], axis=2)[:, :, None]
    flat = matrices.reshape(-1, a.shape[1])
    product = jnp.matmul(flat, a[0], precision="highest") if len(a) == 1 else matmul(flat, a.T)
    return product.reshape(*matrices.shape[:2], len(a))


def noise_precision(
    prior: Prior, a: Float[Array, "rows inputs"], weight: Float[Array, " rows"]
) -> Float[Array, "rows filters"]:
    """Return the inverse of each row's noise variance, which is 1 / `weight` plus a floor."""
    prior_variance = matmul(a * a, prior.variance.T)
    return weight[:, None] / (1 + MIN_NOISE_SHARE * weight[:, None] * prior_variance)


def reset_nonfinite(state: Filters, prior: Prior) -> Filters:
    """Restart any filter whose weights have overflowed, as extreme settings can make them."""
    fresh = init(prior, state.weights.shape[1], state.diagonal)
    finite = jnp.isfinite(jnp.sum(state.weights**2, axis=(1, 2)))
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(finite, range(1, a.ndim)), a, b), state, fresh
    )
