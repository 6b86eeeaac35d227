"""A state with its small arrays joined, for calls that do little work each.

Each array that enters or leaves a call costs a few microseconds, and building a state's records
costs more. A packed state is a short list of arrays.
"""

import functools
import math

import jax
import jax.numpy as jnp

from jbels.core.pytree import Tree
from jbels.engine.sizing import shapes_of

# Arrays of fewer numbers than this are joined, into one for each type of number.
MAX_JOINED_SIZE = 2000
PackedState = list[jax.Array]
# A tree's structure, and the shapes and types of its leaves.
Packing = tuple[Tree, tuple[jax.ShapeDtypeStruct, ...]]


def packing_of(tree: Tree) -> Packing:
    leaves, structure = jax.tree.flatten(shapes_of(tree))
    return structure, tuple(leaves)


@jax.jit
def pack(tree: Tree) -> PackedState:
    leaves = jax.tree.leaves(tree)
    groups = _groups(packing_of(tree))
    return [
        jnp.concatenate([leaves[i].ravel() for i in group]) if group[1:] else leaves[group[0]]
        for group in groups
    ]


@functools.partial(jax.jit, static_argnums=0)
def unpack(packing: Packing, arrays: PackedState) -> Tree:
    structure, shapes = packing
    leaves = {}
    for group, joined in zip(_groups(packing), arrays, strict=True):
        start = 0
        for i in group:
            end = start + math.prod(shapes[i].shape)
            leaves[i] = joined[start:end].reshape(shapes[i].shape) if group[1:] else joined
            start = end
    return jax.tree.unflatten(structure, [leaves[i] for i in range(len(shapes))])


def _groups(packing: Packing) -> list[list[int]]:
    """Return the numbers of the leaves that make up each array."""
    groups: dict[object, list[int]] = {}
    for i, leaf in enumerate(packing[1]):
        is_small = math.prod(leaf.shape) < MAX_JOINED_SIZE
        groups.setdefault(str(leaf.dtype) if is_small else i, []).append(i)
    return [*groups.values()]
