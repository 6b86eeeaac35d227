"""Which of BELS's heads vote and which wait in the pool.

A head stays in one slot for life. The ensemble and the pool are lists of slot numbers, so a
head that moves between them copies no matrix.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jbels.core.pytree import record


@record
class EnsembleSlots:
    """Two lists of slots, longest-standing member first, each padded with `n_slots`.

    Attributes:
        ensemble: The heads that learn.
        pool: The heads that were removed and may return.
        untrained: The slot of the head that has learned nothing yet, or `n_slots`.
    """

    ensemble: Int[Array, "*runs max_heads"]
    pool: Int[Array, "*runs max_pool"]
    untrained: Int[Array, "*runs"]

    @property
    def n_slots(self) -> int:
        return self.ensemble.shape[-1] + self.pool.shape[-1]

    @property
    def votes(self) -> Bool[Array, "*runs max_heads"]:
        """Which places in the ensemble hold a trained head."""
        return (self.ensemble < self.n_slots) & (self.ensemble != self.untrained[..., None])

    @property
    def voters(self) -> Int[Array, "*runs max_heads"]:
        """The ensemble, with `n_slots` in place of the untrained head."""
        return jnp.where(self.votes, self.ensemble, self.n_slots)

    @property
    def next_size(self) -> Int[Array, ""]:
        """The size of the ensemble once a new head has joined, if there is room for one."""
        return jnp.minimum(_count(self.ensemble < self.n_slots) + 1, len(self.ensemble))

    def mask(self, slots: Array) -> Bool[Array, "*runs slots"]:
        """Return which slots a list holds."""
        every = jnp.arange(self.n_slots, dtype=jnp.int32)
        return (slots[..., None] == jnp.expand_dims(every, range(slots.ndim))).any(axis=-2)

    @property
    def n_pooled(self) -> Int[Array, "*runs"]:
        return jnp.sum(self.pool < self.n_slots, axis=-1, dtype=jnp.int32)


def init(max_heads: int, max_pool: int) -> EnsembleSlots:
    """Return slots with one empty head."""
    vacant = max_heads + max_pool
    return EnsembleSlots(
        ensemble=jnp.full(max_heads, vacant, jnp.int32).at[0].set(0),
        pool=jnp.full(max_pool, vacant, jnp.int32),
        untrained=jnp.int32(0),
    )


def revise(
    slots: EnsembleSlots,
    removed: Array,
    pooled: Array,
    refills: Bool[Array, ""],
    test_pool: Callable[[Array, Array], Bool[Array, " max_pool"]],
) -> EnsembleSlots:
    """Add a head if there is room, then trade some heads for good ones from the pool.

    Args:
        slots: Those that predicted the last chunk.
        removed: Which places in the ensemble lose their head, if it has voted.
        pooled: Which of those heads go to the pool. A full pool drops its oldest.
        refills: Whether to fill free places from the pool.
        test_pool: Takes a number and some places in the pool, and tells which of them may return.
            It may stop once it has found that many.
    """
    ensemble, pool, vacant = slots.ensemble, slots.pool, slots.n_slots
    max_heads, max_pool = len(ensemble), len(pool)

    active = ensemble < vacant
    adds = ~active[-1]
    taken = jnp.zeros(vacant, bool).at[jnp.concatenate([ensemble, pool])].set(True, mode="drop")
    untrained = jnp.where(adds & ~taken, jnp.arange(vacant, dtype=jnp.int32), vacant).min()
    leaves = removed & slots.votes
    retires = leaves & pooled

    overflow = slots.n_pooled + _count(retires) - max_pool
    waits = (pool < vacant) & (jnp.arange(max_pool, dtype=jnp.int32) >= overflow)
    qualifies = test_pool(
        jnp.where(refills, max_heads - slots.next_size + _count(leaves), 0), waits
    )

    queue = jnp.concatenate([ensemble, untrained[None], pool])
    new_place = _rank(jnp.concatenate([active & ~leaves, adds[None], qualifies]))
    returns = qualifies & (new_place[max_heads + 1 :] < max_heads)
    # More heads may retire at once than a small pool holds.
    excess = jnp.maximum(_count(retires) - max_pool, 0)
    pool_place = _rank(jnp.concatenate([waits & ~returns, retires])) - excess
    return EnsembleSlots(
        ensemble=_fill(max_heads, vacant, queue, new_place),
        pool=_fill(max_pool, vacant, jnp.concatenate([pool, ensemble]), pool_place),
        untrained=untrained,
    )


def _count(mask: Array) -> Array:
    return mask.sum(dtype=jnp.int32)


def _rank(mask: Array) -> Array:
    """Number the true entries from 0, and give the others -1."""
    return jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32), 0) - 1


def _fill(length: int, vacant: int, members: Array, places: Array) -> Array:
    """Return a list with `members` at `places`, leaving out those that fall outside it."""
    empty = jnp.full(length, vacant, jnp.int32)
    return empty.at[places].set(members, mode="drop", wrap_negative_indices=False)
