"""Loops whose length is known only at run time, and that stay cheap under `vmap`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Carry = TypeVar("Carry")
Item = TypeVar("Item")
Result = TypeVar("Result")


@jax.custom_batching.custom_vmap
def _largest_in_batch(count: Array) -> Array:
    return count


@_largest_in_batch.def_vmap
def _(size: int, batched: Sequence[bool], count: Array) -> tuple[Array, bool]:
    return _largest_in_batch(count.max(axis=0) if batched[0] else count), False


def repeat_at_least(count: Array, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Run `body(i, carry)` for `i` below `count`; a round past `count` must change nothing.

    Under `vmap` all members run as many rounds as the longest. A plain `fori_loop` would
    also copy the whole carry in every round, to hold back the members that have finished.
    """
    return jax.lax.fori_loop(0, _largest_in_batch(count), body, carry)


def scan_first(
    count: Array, step: Callable[[Carry, Item], tuple[Carry, Result]], carry: Carry, items: Item
) -> tuple[Carry, Result]:
    """Like `lax.scan` over the first `count` items. Under `vmap` later ones may run too."""
    length = len(jax.tree.leaves(items)[0])
    # Jitted so that asking for the result's shape does not trace the step a second time.
    step = jax.jit(step)

    def item(i: Array | int) -> Item:
        return jax.tree.map(lambda leaf: leaf[i], items)

    def body(i: Array, loop: tuple[Carry, Result]) -> tuple[Carry, Result]:
        carry, result = step(loop[0], item(i))
        return carry, jax.tree.map(lambda rows, row: rows.at[i].set(row), loop[1], result)

    shapes = jax.eval_shape(step, carry, item(0))[1]
    results = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), shapes)
    return repeat_at_least(count, body, (carry, results))


def in_blocks(
    step: Callable[[Carry, Item], tuple[Carry, Result]], carry: Carry, rows: Item, size: int
) -> tuple[Carry, Result]:
    """Scan `step` over blocks of at most `size` rows, padded with zeros, and join its results."""
    n_rows = len(jax.tree.leaves(rows)[0])
    if n_rows <= size:
        return step(carry, rows)
    carry, results = jax.lax.scan(step, carry, jax.tree.map(lambda a: split(a, size), rows))
    return carry, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:n_rows], results)


def split(rows: Array, size: int, padding: int = 0) -> Array:
    """Cut the first axis into pieces of `size`, filling the last with `padding`."""
    widths = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    padded = jnp.pad(rows, widths, constant_values=jnp.asarray(padding, rows.dtype))
    return padded.reshape(len(padded) // size, size, *rows.shape[1:])
