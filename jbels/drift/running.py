"""The running mean of a detector's values."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.numerics import Sum, divide
from jbels.core.pytree import record


@record
class Mean:
    """A count and a total, compensated so that float32 goes on counting past 2^24 values."""

    counted: Sum
    total: Sum

    @staticmethod
    def empty() -> "Mean":
        return Mean(counted=Sum.zeros(), total=Sum.zeros())

    @property
    def count(self) -> Float[Array, ""]:
        return self.counted.value

    @property
    def value(self) -> Float[Array, ""]:
        return divide(self.total.value, self.count)

    def including(self, value: Float[Array, ""]) -> "Mean":
        return Mean(counted=self.counted.plus(jnp.ones(())), total=self.total.plus(value))
