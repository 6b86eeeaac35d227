"""Let runs on the same rows share whatever they would all work out alike.

Runs that differ in a ridge have the same scaler, features, neighbours and trees. `vmap` computes
once what depends on no batched argument, so only the arrays that can differ are batched. No learner
need say which those are: they are found by tracing its program.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from jbels.core.pytree import Tree
from jbels.learners.protocol import State

# For each leaf of a tree, whether it is batched.
Batched = tuple[bool, ...]


def differing(batch: Tree, width: int) -> Batched:
    """Tell which leaves differ within some group of `width` neighbours along the first axis."""
    groups = (
        np.reshape(leaf, (len(leaf) // width, width, leaf[0].size))
        for leaf in jax.tree.leaves(batch)
    )
    return tuple(not (group == group[:, :1]).all() for group in groups)


def reached(program: Callable, arguments: tuple, batched: Batched) -> Batched:
    """Add to the batched `arguments` each leaf of the state that comes to depend on them.

    `program(state, *others)` loops over steps, and returns the new state first.
    """
    found: list[bool] = []

    @jax.custom_batching.custom_vmap
    def probe(leaves: list) -> list:
        return leaves

    @probe.def_vmap
    def _(size: int, is_batched: Sequence[list[bool]], leaves: list) -> tuple[list, list[bool]]:
        found[:] = is_batched[0]
        return leaves, found

    leaves, structure = jax.tree.flatten(arguments)
    pairs = [
        jax.ShapeDtypeStruct((2,) * is_batched + leaf.shape, leaf.dtype)
        for leaf, is_batched in zip(leaves, batched, strict=True)
    ]

    def run(*leaves: jax.Array) -> list:
        return probe(jax.tree.leaves(program(*jax.tree.unflatten(structure, leaves))[0]))

    jax.eval_shape(jax.vmap(run, _axes(batched), axis_size=2), *pairs)
    return tuple(is_batched or found[i : i + 1] == [True] for i, is_batched in enumerate(batched))


def run_together(program: Callable, batched: Batched, states: State, *others: Tree) -> Tree:
    """Do as `vmap(program)` does, given that the leaves that are not `batched` repeat one value."""
    leaves, structure = jax.tree.flatten((states, *others))
    given = [
        leaf if is_batched else leaf[0] for leaf, is_batched in zip(leaves, batched, strict=True)
    ]

    def run(*leaves: jax.Array) -> Tree:
        return program(*jax.tree.unflatten(structure, leaves))

    return jax.vmap(run, _axes(batched), axis_size=len(states.key))(*given)


def _axes(batched: Batched) -> tuple[int | None, ...]:
    return tuple(0 if is_batched else None for is_batched in batched)
