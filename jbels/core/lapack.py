"""Factorisations that are safe to batch on a CPU.

jaxlib 0.10 hands a large batch of them to the thread pool in which it may be running itself, and
waits. Two devices that do so at once can take every thread, and then wait for ever. A small batch
runs where it is called, so `vmap` is made to take a few matrices at a time.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from jbels.core.pytree import Tree

# In multiplications. jaxlib turns to its pool at 200,000.
SMALL_BATCH = 150_000
# OpenBLAS wakes its own threads for a triangular solve of more columns, which doubles its cost.
MAX_SOLVE_COLUMNS = 16


def in_small_batches(function: Callable) -> Callable:
    """Wrap a function of matrices. The result has no reverse-mode gradient."""

    @custom_vmap
    def on_stacks(*stacks: Array) -> Tree:
        rows, columns = stacks[0].shape[1:]
        group = max(SMALL_BATCH // (rows * columns * max(a.shape[2] for a in stacks)), 1)
        if len(stacks[0]) <= group or jax.default_backend() != "cpu":
            return jax.vmap(function)(*stacks)
        return jax.lax.map(lambda matrices: function(*matrices), stacks, batch_size=group)

    def batch(stacked: bool, size: int, batched: list[bool], *arrays: Array) -> tuple[Tree, Tree]:
        pairs = zip(arrays, batched, strict=True)
        whole = [a if has else jnp.broadcast_to(a, (size, *a.shape)) for a, has in pairs]
        lead = whole[0].shape[: 1 + stacked]
        results = on_stacks(*(a.reshape(-1, *a.shape[-2:]) for a in whole))
        results = jax.tree.map(lambda a: a.reshape(*lead, *a.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    single = custom_vmap(lambda *matrices: function(*matrices))
    single.def_vmap(functools.partial(batch, False))
    on_stacks.def_vmap(functools.partial(batch, True))
    return single


def invert_lower(factor: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Invert the lower triangle of a small matrix."""
    n = len(factor)
    bands = []
    for start in range(0, n, MAX_SOLVE_COLUMNS):
        columns = jnp.eye(n - start, min(MAX_SOLVE_COLUMNS, n - start))
        solved = jax.scipy.linalg.solve_triangular(factor[start:, start:], columns, lower=True)
        bands.append(jnp.pad(solved, ((start, 0), (0, 0))))
    return jnp.concatenate(bands, axis=1)


cholesky = in_small_batches(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False))
