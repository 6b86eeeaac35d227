"""Random decision trees that are never built: a node's split follows from its own key."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.data.drawing import uniform

N_CATEGORIES = 5
FIRST_LEAF_LEVEL, LEAF_SHARE = 3, 0.15


def classify(
    key: Array,
    concept: Int[Array, " rows"],
    draws: Float[Array, "rows features"],
    n_numeric: int,
    n_classes: int,
    depth: int,
) -> Int[Array, " rows"]:
    """Walk each row down its concept's tree. A draw after the first `n_numeric` picks a category.

    A number is split at a random point of the range that is left of it. A category is split into
    all its values, and so only once on a path.
    """
    columns = jnp.arange(draws.shape[1], dtype=jnp.int32)

    def walk(concept: Array, row: Array) -> Array:
        def descend(node: tuple, level: Array) -> tuple[tuple, tuple[Array, Array]]:
            key, low, high, unused = node
            own_key, child_key = jax.random.split(key)
            stop, label, pick, point = uniform(own_key, 4)
            is_leaf = (level == depth) | ((level >= FIRST_LEAF_LEVEL) & (stop < LEAF_SHARE))
            so_far = jnp.cumsum(unused, dtype=jnp.float32)
            column = jnp.argmax(so_far > pick * so_far[-1]).astype(jnp.int32)
            threshold = low[column] + point * (high[column] - low[column])
            is_number, above = column < n_numeric, row[column] >= threshold
            category = (row[column] * N_CATEGORIES).astype(jnp.int32)
            child = (
                jax.random.fold_in(
                    child_key, jnp.where(is_number, above.astype(jnp.int32), category)
                ),
                jnp.where((columns == column) & above, threshold, low),
                jnp.where((columns == column) & ~above, threshold, high),
                unused & (is_number | (columns != column)),
            )
            return child, (is_leaf, (label * n_classes).astype(jnp.int32))

        root = jax.random.fold_in(key, concept), 0 * row, 0 * row + 1, columns >= 0
        is_leaf, labels = jax.lax.scan(descend, root, jnp.arange(depth + 1, dtype=jnp.int32))[1]
        return labels[is_leaf.argmax()]

    return jax.vmap(walk)(concept, draws)
