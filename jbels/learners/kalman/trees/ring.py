"""The latest labelled rows, which the trees are grown on. Rows lie along the last axis."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jbels.core.arrays import AnyArray, namespace, zeros
from jbels.core.pytree import record


@record
class Ring:
    """A ring buffer that fills from slot 0.

    Attributes:
        x: What the trees read of each row.
        y: Its class index, or its quantities.
        weight: 0 for an empty slot.
        next: Where the next row goes.
        filled: How many slots hold a row.
    """

    x: Float[Array, "columns slots"]
    y: Float[Array, "labels slots"]
    weight: Float[Array, " slots"]
    next: Int[Array, ""]
    filled: Int[Array, ""]

    @property
    def capacity(self) -> int:
        return self.weight.shape[-1]

    def latest(self, n_rows: AnyArray, length: int) -> AnyArray:
        """Return `length` slots, of which the first `n_rows` hold the latest rows, oldest first."""
        return (self.next - n_rows + np.arange(length, dtype=np.int32)) % self.capacity

    def slots_for(self, stored: Bool[Array, " rows"]) -> Int[Array, " rows"]:
        """Return the slot of each row that is `stored`, and one past the end for the others."""
        slots = (self.next + jnp.cumsum(stored, dtype=jnp.int32) - 1) % self.capacity
        return jnp.where(stored, slots, self.capacity)


def empty(n_columns: int, n_labels: int, capacity: int) -> Ring:
    return Ring(
        x=zeros((n_columns, capacity)),
        y=zeros((n_labels, capacity)),
        weight=zeros(capacity),
        next=zeros((), jnp.int32),
        filled=zeros((), jnp.int32),
    )


def store(
    ring: Ring,
    slots: Int[Array, " rows"],
    x: Float[Array, "rows columns"],
    y: Float[Array, "rows labels"],
    weight: Float[Array, " rows"],
) -> Ring:
    n_stored = jnp.sum(slots < ring.capacity, dtype=jnp.int32)
    return Ring(
        x=ring.x.at[:, slots].set(x.T, mode="drop"),
        y=ring.y.at[:, slots].set(y.T, mode="drop"),
        weight=ring.weight.at[slots].set(weight, mode="drop"),
        next=(ring.next + n_stored) % ring.capacity,
        filled=jnp.minimum(ring.filled + n_stored, ring.capacity),
    )


def moved(ring: Ring, per_slot: AnyArray, capacity: int) -> AnyArray:
    """Lay out values that go with a ring's slots as `resized` lays out its rows."""
    if capacity == ring.capacity:
        return per_slot
    xp = namespace(per_slot)
    slots = ring.latest(xp.minimum(ring.filled, capacity), min(capacity, ring.capacity))
    return xp.take(per_slot, slots, axis=-1)


def resized(ring: Ring, capacity: int) -> Ring:
    """Return the latest rows that fit another capacity, from slot 0 on and without padding."""
    if capacity == ring.capacity:
        return ring
    x, y, weight = (moved(ring, values, capacity) for values in (ring.x, ring.y, ring.weight))
    kept = namespace(x).minimum(ring.filled, capacity)
    return Ring(x=x, y=y, weight=weight, next=kept % capacity, filled=kept)
