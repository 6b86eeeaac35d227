"""Banks of linear heads whose weights drift, each tracked by a Kalman filter.

A head believes that its weights decay towards a prior `N(0, P0)`, by `g = exp(-1 / memory)` with
each labelled row. For a row `a`, with `u = P a`:

    W <- g (W + e u')        P <- g^2 (P - k u u') + (1 - g^2) P0

The loss supplies the step `e` and the gain `k`. `P` never exceeds `P0`, so nothing winds up.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.numerics import TINY_PRODUCT, matmul
from jbels.core.pytree import record

# No row counts as more exact than this share of the prior's variance, which float32 can resolve.
LEAST_NOISE = 1e-4


@record
class Filters:
    """The weights `W`, and their covariance `P` or only its diagonal, which all outputs share."""

    weights: Float[Array, "heads outputs inputs"]
    covariance: Float[Array, "heads inputs inputs"] | Float[Array, "heads inputs"]

    @property
    def diagonal(self) -> bool:
        return self.covariance.ndim < self.weights.ndim


@record
class Beliefs:
    """The memory of each head, in labelled rows, and the diagonal of its `P0`."""

    memory: Float[Array, " heads"]
    prior: Float[Array, "heads inputs"]


@record
class Lesson:
    """The labels of some rows.

    Attributes:
        target: One-hot classes, or quantities.
        weight: 0 for rows without a label.
        known: The classes that have occurred, up to and with each row; `None` in regression.
    """

    target: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]
    known: Bool[Array, "*rows outputs"] | None

    @property
    def ticks(self) -> Float[Array, "*rows"]:
        """1 for each row that makes time pass."""
        return (self.weight > 0).astype(float)


def init(beliefs: Beliefs, n_outputs: int, diagonal: bool = False) -> Filters:
    n_heads, n_inputs = beliefs.prior.shape
    return Filters(
        weights=jnp.zeros((n_heads, n_outputs, n_inputs)),
        covariance=beliefs.prior if diagonal else as_matrices(beliefs.prior),
    )


def as_matrices(diagonals: Float[Array, "heads n"]) -> Float[Array, "heads n n"]:
    return jnp.where(jnp.eye(diagonals.shape[1], dtype=bool)[None], diagonals[:, None], 0)


def forecast(
    bank: Filters, a: Float[Array, "rows inputs"]
) -> tuple[Float[Array, "rows heads outputs"], Float[Array, "rows heads"]]:
    """Return the scores `W a`, and their variance `a'P a`."""
    if bank.diagonal:
        variance = matmul(a * a, bank.covariance.T)
    else:
        variance = jnp.sum(times(bank.covariance, a) * a.T[None], axis=1).T
    return times(bank.weights, a).transpose(2, 0, 1), jnp.maximum(variance, 0)


def times(
    matrices: Float[Array, "heads m inputs"], a: Float[Array, "rows inputs"]
) -> Float[Array, "heads m rows"]:
    """Multiply every row by every head's matrix, in one product."""
    if len(a) == 1 and matrices.size <= TINY_PRODUCT:
        return jnp.sum(matrices * a[None], axis=2)[:, :, None]
    flat = matrices.reshape(-1, a.shape[1])
    product = jnp.matmul(flat, a[0], precision="highest") if len(a) == 1 else matmul(flat, a.T)
    return product.reshape(*matrices.shape[:2], len(a))


def trust(beliefs: Beliefs, a: Array, weight: Array) -> Float[Array, "rows heads"]:
    """Return each row's weight as the inverse of a noise variance, kept above `LEAST_NOISE`."""
    return weight[:, None] / (1 + LEAST_NOISE * weight[:, None] * matmul(a * a, beliefs.prior.T))


def mended(bank: Filters, beliefs: Beliefs) -> Filters:
    """Restart any head that has left the finite numbers, as extreme settings can make it."""
    fresh = init(beliefs, bank.weights.shape[1], bank.diagonal)
    sound = jnp.isfinite(jnp.sum(bank.weights**2, axis=(1, 2)))
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(sound, range(1, a.ndim)), a, b), bank, fresh
    )
