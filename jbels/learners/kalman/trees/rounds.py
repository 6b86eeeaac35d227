"""Loops over rows take a fixed number of them in each round, and stop where the data end."""

import jax
from jaxtyping import Array

ROWS_AT_ONCE = 256


def part(values: Array, i: Array, axis: int = 0) -> Array:
    """Return the rows of round `i`."""
    start = i * ROWS_AT_ONCE
    return jax.lax.dynamic_slice_in_dim(
        values, start, ROWS_AT_ONCE, axis, allow_negative_indices=False
    )


def with_part(values: Array, i: Array, own: Array, axis: int = 0) -> Array:
    """Replace the rows of round `i`."""
    start = i * ROWS_AT_ONCE
    return jax.lax.dynamic_update_slice_in_dim(
        values, own, start, axis, allow_negative_indices=False
    )


def add_at(sums: Array, index: Array, added: Array) -> Array:
    """Add rows to those of `sums`, at indices that are known to be valid."""
    return sums.at[index].add(added, mode="promise_in_bounds", wrap_negative_indices=False)
