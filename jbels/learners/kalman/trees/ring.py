"""The latest labelled rows, which the trees are grown on. Rows lie along the last axis."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jbels.core.pytree import record


@record
class Ring:
    """A ring buffer that fills from place 0.

    Attributes:
        x: What the trees read of each row.
        y: Its class index, or its quantities.
        weight: 0 for an empty place.
        next: Where the next row goes.
        filled: How many places hold a row.
    """

    x: Float[Array, "columns places"]
    y: Float[Array, "labels places"]
    weight: Float[Array, " places"]
    next: Int[Array, ""]
    filled: Int[Array, ""]

    @property
    def capacity(self) -> int:
        return self.weight.shape[-1]

    def age(self, places: Int[Array, " n"]) -> Int[Array, " n"]:
        """Return how many rows were stored after those at `places`."""
        return (self.next - 1 - places) % self.capacity

    def places_for(self, stored: Bool[Array, " rows"]) -> Int[Array, " rows"]:
        """Return the place of each row that is `stored`, and one past the end for the others."""
        places = (self.next + jnp.cumsum(stored, dtype=jnp.int32) - 1) % self.capacity
        return jnp.where(stored, places, self.capacity)


def empty(n_columns: int, n_labels: int, capacity: int) -> Ring:
    return Ring(
        x=jnp.zeros((n_columns, capacity)),
        y=jnp.zeros((n_labels, capacity)),
        weight=jnp.zeros(capacity),
        next=jnp.zeros((), jnp.int32),
        filled=jnp.zeros((), jnp.int32),
    )


def store(
    ring: Ring,
    places: Int[Array, " rows"],
    x: Float[Array, "rows columns"],
    y: Float[Array, "rows labels"],
    weight: Float[Array, " rows"],
) -> Ring:
    n_stored = jnp.sum(places < ring.capacity, dtype=jnp.int32)
    return Ring(
        x=ring.x.at[:, places].set(x.T, mode="drop"),
        y=ring.y.at[:, places].set(y.T, mode="drop"),
        weight=ring.weight.at[places].set(weight, mode="drop"),
        next=(ring.next + n_stored) % ring.capacity,
        filled=jnp.minimum(ring.filled + n_stored, ring.capacity),
    )


def moved(ring: Ring, per_place: Shaped[Array, "*values places"], capacity: int) -> Array:
    """Lay out values that go with a ring's places as `resized` lays out its rows."""
    if capacity == ring.capacity:
        return per_place
    kept, places = jnp.minimum(ring.filled, capacity), jnp.arange(capacity, dtype=jnp.int32)
    return jnp.where(places < kept, per_place[..., (ring.next - kept + places) % ring.capacity], 0)


def resized(ring: Ring, capacity: int) -> Ring:
    """Return a ring of another capacity, with the latest rows that fit."""
    if capacity == ring.capacity:
        return ring
    x, y, weight = (moved(ring, values, capacity) for values in (ring.x, ring.y, ring.weight))
    kept = jnp.minimum(ring.filled, capacity)
    return Ring(x=x, y=y, weight=weight, next=kept % capacity, filled=kept)
