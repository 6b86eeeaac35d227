"""Find the few telling columns among very many, where a tree would seldom draw them by chance.

It is a sign test: over pairs of recent rows, does a column rise when the label does? Ranks need no
scale, and counts have no rounding.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.numerics import divide
from jbels.learners.kalman.trees.ring import Ring

# Each of the latest rows is paired with the one that is `PAIR_DISTANCE` from it.
SCREENED_ROWS, PAIR_DISTANCE = 1024, 16
# Among 10,000 columns of noise, hardly one has a squared z-score above this.
BY_CHANCE = 20


def evidence(ring: Ring) -> Float[Array, " columns"]:
    """Return how far each column's squared z-score is above chance."""
    length = min(SCREENED_ROWS, ring.capacity)
    n_rows = jnp.minimum(ring.filled, length)
    slots = ring.latest(n_rows, length).reshape(-1, 2, PAIR_DISTANCE)
    inside = jnp.arange(length, dtype=jnp.int32).reshape(slots.shape)[:, 0] < n_rows

    def rises(values: Array) -> Array:
        first, second = values[..., slots[:, 0]], values[..., slots[:, 1]]
        return (second > first).astype(float) - (second < first).astype(float)

    agreement = rises(ring.x) * jnp.where(inside, rises(ring.y[0]), 0)[None]
    squared = divide(agreement.sum(axis=(1, 2)) ** 2, jnp.abs(agreement).sum(axis=(1, 2)))
    return jnp.maximum(squared - BY_CHANCE, 0)
