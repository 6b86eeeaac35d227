"""Derivatives for a fast path that has none of its own."""

from collections.abc import Callable

import jax
from jax.custom_derivatives import SymbolicZero

from jbels.core.pytree import Tree


def with_derivatives_of(definition: Callable, fast: Callable) -> Callable:
    """Return a function that runs `fast`, or `definition` where it is differentiated.

    Tangents that are known to be zero stay symbolic, as they would with `definition` alone. Zeros
    that were multiplied out would turn an infinite slope, such as that of a root at 0, into NaN.
    """

    def differentiate(primals: tuple, tangents: tuple) -> tuple[Tree, Tree]:
        (leaves, structure), changes = jax.tree.flatten(primals), jax.tree.leaves(tangents)
        varied = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
        result_zeros: list[SymbolicZero | None] = []

        def of_varied(*values: jax.Array) -> Tree:
            given = dict(enumerate(leaves)) | dict(zip(varied, values, strict=True))
            return _noting_zeros(
                definition(*jax.tree.unflatten(structure, given.values())), result_zeros
            )

        result, slopes = jax.jvp(
            of_varied, [leaves[i] for i in varied], [changes[i] for i in varied]
        )
        dense, result_structure = jax.tree.flatten(slopes)
        kept = [
            slope if zero is None else zero for slope, zero in zip(dense, result_zeros, strict=True)
        ]
        return result, jax.tree.unflatten(result_structure, kept)

    function = jax.custom_jvp(lambda *arguments: fast(*arguments))
    function.defjvp(differentiate, symbolic_zeros=True)
    return function


def _noting_zeros(tree: Tree, zeros: list[SymbolicZero | None]) -> Tree:
    """Return `tree`, and list for each leaf its tangent if that is known to be zero, or `None`."""
    zeros[:] = [SymbolicZero(jax.typeof(leaf).to_tangent_aval()) for leaf in jax.tree.leaves(tree)]

    def note(primals: tuple, tangents: tuple) -> tuple[Tree, Tree]:
        zeros[:] = [t if isinstance(t, SymbolicZero) else None for t in jax.tree.leaves(tangents)]
        return primals[0], tangents[0]

    identity = jax.custom_jvp(lambda same: same)
    identity.defjvp(note, symbolic_zeros=True)
    return identity(tree)
