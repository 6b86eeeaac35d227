"""Random numbers as hashes of counters.

A draw depends on its own counters alone, so more columns, classes or rows change no other draw.
The arithmetic is exact, so JAX, NumPy and the native kernel give the same bits.
"""

import numpy as np
from jax.typing import ArrayLike

from jbels.core.arrays import AnyArray, floats, namespace


def hashed(first: ArrayLike, *counters: ArrayLike) -> AnyArray:
    """Mix whole numbers into 32 random bits, by MurmurHash3's finaliser."""
    xp = namespace(first, *counters)
    bits = xp.asarray(first).astype(np.uint32)
    with np.errstate(over="ignore"):
        for counter in counters:
            bits, number = xp.broadcast_arrays(bits, xp.asarray(counter).astype(np.uint32))
            bits = bits + np.uint32(0x9E3779B9) * (number + 1)
            bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
            bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
            bits = bits ^ (bits >> 16)
    return bits


def uniform(first: ArrayLike, *counters: ArrayLike) -> AnyArray:
    """Return numbers strictly between 0 and 1."""
    return (_as_float(hashed(first, *counters) >> 9) + 0.5) / 2**23


def normal(first: ArrayLike, *counters: ArrayLike) -> AnyArray:
    """Return nearly standard normal numbers, as sums of twelve uniform ones (Irwin and Hall)."""
    bits = hashed(first, *counters)
    words = [hashed(bits, i) for i in range(3)]
    total = sum((word >> shift) & 255 for word in words for shift in (0, 8, 16, 24))
    return (_as_float(total) - 12 * 127.5) / 256


def _as_float(numbers: AnyArray) -> AnyArray:
    return numbers.astype(floats(0).dtype)
