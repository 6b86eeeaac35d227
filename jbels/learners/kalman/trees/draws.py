"""Random numbers as hashes of counters.

A draw depends on its own counters alone, so more columns, classes or places change no other draw.
These are also several times as quick as `jax.random`.
"""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array


def hashed(first: ArrayLike, *counters: ArrayLike) -> Array:
    """Mix whole numbers into 32 random bits, by MurmurHash3's finaliser."""
    bits = jnp.asarray(first).astype(jnp.uint32)
    for counter in counters:
        bits, number = jnp.broadcast_arrays(bits, jnp.asarray(counter).astype(jnp.uint32))
        bits = bits + jnp.uint32(0x9E3779B9) * (number + 1)
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
        bits = bits ^ (bits >> 16)
    return bits


def uniform(first: ArrayLike, *counters: ArrayLike) -> Array:
    """Return numbers strictly between 0 and 1."""
    return ((hashed(first, *counters) >> 9).astype(float) + 0.5) / 2**23
