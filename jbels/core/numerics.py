"""Arithmetic that stays right in float32, on any device and over any length of stream."""

import itertools
import math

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


def normals(key: Array, *shapes: tuple[int, ...]) -> list[Array]:
    """Draw arrays of normal numbers that are the same in float32 and float64.

    `key` is a state's raw key. One draw serves all the arrays, as each draw is slow to compile.
    """
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    draws = jax.random.normal(typed_key(key), (ends[-1],), jnp.float32)
    parts = jnp.split(draws.astype(float), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def next_keys(key: Array) -> tuple[Array, Array]:
    """Return two new raw keys. `fold_in` keeps them apart from what `normals(key)` drew."""
    first, second = jax.random.key_data(
        jax.random.split(jax.random.fold_in(typed_key(key), 2**32 - 1))
    )
    return first, second


def typed_key(key: Array) -> Array:
    # States hold raw keys, which NumPy can read, and do not follow the user's choice of generator.
    return jax.random.wrap_key_data(key, impl="threefry2x32")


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
