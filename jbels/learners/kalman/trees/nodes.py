"""Complete binary trees as arrays, and the way of a row through them.

Nodes are numbered level by level from 1, so the children of node `i` are `2i` and `2i + 1`. Index 0
is unused.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.arrays import full, zeros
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
        column=zeros((n_trees, 2**depth), jnp.int32),
        threshold=full((n_trees, 2**depth), NO_SPLIT),
        value=zeros((n_trees, 2 ** (depth + 1), n_outputs)),
    )


def leaves_of(
    tree: Trees, x: Float[Array, "all_rows columns"], rows: Int[Array, " rows"]
) -> Int[Array, " rows"]:
    """Return the leaf of each of the `rows` of `x` in one tree, counted from the left."""

    def descend(_: Array, node: Array) -> Array:
        goes_right = x[rows, tree.column[node]] > tree.threshold[node]
        return 2 * node + goes_right.astype(jnp.int32)

    roots = jnp.ones(len(rows), jnp.int32)
    return jax.lax.fori_loop(0, tree.depth, descend, roots) - 2**tree.depth


def walk(
    trees: Trees, x: Float[Array, "rows columns"]
) -> tuple[Int[Array, "trees rows"], Float[Array, "rows outputs"]]:
    """Return each row's leaf in each tree, and the sum of those leaves' values."""
    leaves = jax.vmap(leaves_of, (0, None, None))(trees, x, jnp.arange(len(x)))
    values = trees.value[jnp.arange(len(leaves))[:, None], 2**trees.depth + leaves]
    # `sum` promises no order, and a last bit that depended on the batch could change a split.
    return leaves, jax.lax.associative_scan(jnp.add, values)[-1]
