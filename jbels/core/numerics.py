"""Arithmetic that stays right in float32, on any device and over any length of stream."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.pytree import record

# Below this many multiplications, calling a matrix library costs more than the product.
TINY_PRODUCT = 1024


def matmul(a: Array, b: Array) -> Array:
    """Multiply at full precision: a GPU's default, TF32, would ruin a factorisation."""
    if a.ndim == b.ndim == 2 and a.size * b.shape[1] <= TINY_PRODUCT:
        return jnp.sum(a[:, :, None] * b[None], axis=1)
    # The barrier keeps XLA from folding a transpose into the product, which is slow on a CPU.
    a, b = jax.lax.optimization_barrier((a, b))
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def divide(a: Array, b: Array) -> Array:
    """Return `a / b` where `b` is positive, and 0 elsewhere."""
    return jnp.where(b > 0, a / jnp.where(b > 0, b, 1), 0)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Draw normal numbers that are the same in float32 and float64."""
    return jax.random.normal(key, shape, jnp.float32).astype(float)


@record
class Sum:
    """A running sum that keeps its small terms (Kahan's compensated summation)."""

    value: Float[Array, "*shape"]
    excess: Float[Array, "*shape"]

    @staticmethod
    def zeros(*shape: int) -> "Sum":
        return Sum(value=jnp.zeros(shape), excess=jnp.zeros(shape))

    def plus(self, term: Array) -> "Sum":
        # A zero term leaves both fields alone, so that padding changes no bit of a state.
        owed = jnp.where(term == 0, 0, term - self.excess)
        value = self.value + owed
        excess = jnp.where(term == 0, self.excess, (value - self.value) - owed)
        return Sum(value=value, excess=excess)
