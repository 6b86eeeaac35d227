"""Run a batch of states on every device of every process, with JAX's own sharding.

Under `jax.distributed` each process must make the same calls with the same data.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jbels.core.loops import split

MEMBERS = PartitionSpec("members")
# On a CPU, members run side by side only as far as their states fit a core's cache together.
CACHE_BYTES = 2**18


def size_in_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def spread(batch: Any) -> Any:
    """Put arrays on the devices, split along their first axis."""
    sharding = NamedSharding(_mesh(), MEMBERS)
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(a.shape, sharding, a.__getitem__), batch
    )


def gather(batch: Any) -> Any:
    """Return arrays that were spread as NumPy's, whole in every process."""
    if jax.process_count() > 1:
        batch = jax.jit(_copy, out_shardings=NamedSharding(_mesh(), PartitionSpec()))(batch)
    return jax.device_get(batch)


@functools.cache
def for_each_member(program: Callable) -> Callable:
    """Compile `program(state, *arguments)` for spread batches. It takes over the states."""

    def on_device(states: Any, *arguments: Any) -> Any:
        n_members = len(states.key)
        fit = CACHE_BYTES * n_members // size_in_bytes(states) if on_cpu() else n_members
        width = max(n for n in range(1, n_members + 1) if n_members % n == 0 and n <= max(fit, 1))
        if width == 1:
            return jax.lax.map(lambda own: program(*own), (states, *arguments))
        groups = jax.tree.map(lambda a: split(a, width), (states, *arguments))
        results = jax.lax.map(lambda group: jax.vmap(program)(*group), groups)
        return jax.tree.map(lambda a: a.reshape(n_members, *a.shape[2:]), results)

    sharded = jax.shard_map(
        on_device, mesh=_mesh(), in_specs=MEMBERS, out_specs=MEMBERS, check_vma=False
    )
    return jax.jit(sharded, donate_argnums=0, out_shardings=NamedSharding(_mesh(), MEMBERS))


def copied(batch: Any) -> Any:
    """Left to itself, XLA gives an empty array another sharding, which would compile anew."""
    return jax.jit(_copy, out_shardings=NamedSharding(_mesh(), MEMBERS))(batch)


def _copy(batch: Any) -> Any:
    return jax.tree.map(jax.numpy.copy, batch)


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("members",))
