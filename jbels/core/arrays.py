"""Array code that runs under JAX or, with NumPy's arrays, on the host, where it compiles nothing.

KalmanBELS builds and grows its state with these, so that one definition serves JAX and the kernel.
"""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike, NDArray

# A `jax.Array` or a NumPy array. Records are annotated with JAX's, and hold NumPy's on the host.
AnyArray: TypeAlias = Any


def namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any value is JAX's, and else `numpy`."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def floats(values: ArrayLike) -> AnyArray:
    """Return constants in JAX's current float type."""
    return np.asarray(values, jax.dtypes.canonicalize_dtype(float))


def full(shape: int | tuple[int, ...], value: float, dtype: DTypeLike = float) -> AnyArray:
    """Return a read-only view of one value. It takes no memory, in a compiled program either."""
    return np.broadcast_to(np.asarray(value, jax.dtypes.canonicalize_dtype(dtype)), shape)


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = float) -> AnyArray:
    return full(shape, 0, dtype)


def writable_copy(values: AnyArray) -> NDArray:
    """A view of one zero becomes untouched memory, which costs nothing until it is written to."""
    values = np.asarray(values)
    if values.size and not any(values.strides) and not values.flat[0]:
        return np.zeros(values.shape, values.dtype)
    return np.array(values, order="C")


def writable(values: AnyArray) -> NDArray:
    """Return the array itself if native code can write to it, and else a copy."""
    in_place = isinstance(values, np.ndarray) and values.flags.carray
    return values if in_place else writable_copy(values)


def with_corner(large: AnyArray, small: AnyArray) -> AnyArray:
    """Return a copy of `large` with `small` written over its leading corner."""
    corner = tuple(map(slice, small.shape))
    if namespace(large, small) is jnp:
        return jnp.asarray(large).at[corner].set(small)
    if large.shape == small.shape:
        return writable_copy(small)
    merged = writable_copy(large)
    merged[corner] = small
    return merged
