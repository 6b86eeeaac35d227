"""Complete binary trees as arrays, and the way of a row through them.

Nodes are numbered level by level from 1, so the children of node `i` are `2i` and `2i + 1`. Index 0
is unused.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.pytree import record

# What stands for a missing value. It sorts below all others, so a split can set it apart.
MISSING = -3e38
# The threshold of a node that does not split: every row goes to its left child.
NO_SPLIT = 3e38


@record
class Trees:
    """One tree, or several along a leading axis.

    Attributes:
        column: What each inner node reads. A row goes right if its value is over the `threshold`.
        value: What each node would add to the scores if it were a leaf. The leaves come last.
    """

    column: Int[Array, "*trees inner"]
    threshold: Float[Array, "*trees inner"]
    value: Float[Array, "*trees nodes outputs"]

    @property
    def depth(self) -> int:
        return self.column.shape[-1].bit_length() - 1


def empty(n_trees: int, depth: int, n_outputs: int) -> Trees:
    """Return trees that add nothing to any score."""
    return Trees(
        column=jnp.zeros((n_trees, 2**depth), jnp.int32),
        threshold=jnp.full((n_trees, 2**depth), NO_SPLIT, float),
        value=jnp.zeros((n_trees, 2 ** (depth + 1), n_outputs)),
    )


def walk(trees: Trees, x: Float[Array, "rows columns"]) -> Int[Array, "rows trees"]:
    """Return the node at which each row ends in each tree."""
    tree, row = jnp.arange(len(trees.column)), jnp.arange(len(x))[:, None]

    def descend(_: Array, node: Array) -> Array:
        column = pick(trees.column, tree[None], node)
        goes_right = pick(x, row, column) > pick(trees.threshold, tree[None], node)
        return 2 * node + goes_right.astype(jnp.int32)

    # Unrolled, XLA would work out the upper levels again for each lower one.
    return jax.lax.fori_loop(0, trees.depth, descend, jnp.ones((len(x), len(tree)), jnp.int32))


def scores(trees: Trees, leaves: Int[Array, "rows trees"]) -> Float[Array, "rows outputs"]:
    """Add up the leaves' values."""
    return sum_in_pairs(pick(trees.value, jnp.arange(leaves.shape[1]), leaves))


def pick(array: Array, *index: Array | slice) -> Array:
    """`array[index]` for indices that are known to be valid, which spares the checks."""
    if len(index) > 1 and not isinstance(index[0], slice):
        # With one flat index, XLA need not first join the indices into an array.
        parts = [jnp.asarray(part, jnp.int32) for part in index]
        flat, *rest = jnp.broadcast_arrays(*parts)
        for part, length in zip(rest, array.shape[1:], strict=False):
            flat = flat * length + part
        array, index = array.reshape(-1, *array.shape[len(index) :]), (flat,)
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_in_pairs(values: Float[Array, "rows n outputs"]) -> Float[Array, "rows outputs"]:
    """Sum in a fixed order, which `jnp.sum` does not promise: rounding can change a split."""
    while (n := values.shape[1]) > 1:
        paired = values[:, : n // 2] + values[:, n // 2 : n - n % 2]
        values = jnp.concatenate([paired, values[:, n - n % 2 :]], axis=1)
    return values[:, 0]
