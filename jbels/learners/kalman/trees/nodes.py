"""Complete binary trees as arrays, and the way of a row through them.

Nodes are numbered level by level from 1, so the children of node `i` are `2i` and `2i + 1`. Index 0
is unused.
"""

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


def paths(trees: Trees, x: Float[Array, "rows columns"]) -> list[Int[Array, "rows trees"]]:
    """Return the node that each row reaches in each tree, for each level from the root's."""
    tree, row = jnp.arange(len(trees.column)), jnp.arange(len(x))[:, None]
    nodes = [jnp.ones((len(x), len(tree)), jnp.int32)]
    for _ in range(trees.depth):
        column = pick(trees.column, tree, nodes[-1])
        goes_right = pick(x, row, column) > pick(trees.threshold, tree, nodes[-1])
        nodes.append(2 * nodes[-1] + goes_right.astype(jnp.int32))
    return nodes


def scores(trees: Trees, leaves: Int[Array, "rows trees"]) -> Float[Array, "rows outputs"]:
    """Add up the leaves' values."""
    return sum_in_pairs(pick(trees.value, jnp.arange(leaves.shape[1]), leaves))


def pick(array: Array, *index: Array | slice) -> Array:
    """`array[index]` for indices that are known to be valid, which spares the checks."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_in_pairs(values: Float[Array, "rows n outputs"]) -> Float[Array, "rows outputs"]:
    """Sum in a fixed order, which `jnp.sum` does not promise: rounding can change a split."""
    while (n := values.shape[1]) > 1:
        paired = values[:, : n // 2] + values[:, n // 2 : n - n % 2]
        values = jnp.concatenate([paired, values[:, n - n % 2 :]], axis=1)
    return values[:, 0]
