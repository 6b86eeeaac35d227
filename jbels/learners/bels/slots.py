"""Which of BELS's heads vote and which wait in the pool: lines 4 to 20 of Algorithm 3.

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
        ensemble: The heads that learn. The first head ever made always leads the list.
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
    weak: Bool[Array, " max_heads"],
    test_pool: Callable[[Array, Array], Bool[Array, " max_pool"]],
) -> EnsembleSlots:
    """Add a head if there is room, then trade weak heads for good ones from the pool.

    Args:
        slots: Those that predicted the last chunk.
        weak: Which places in the ensemble did badly on it.
        test_pool: Takes a number and some places in the pool, and tells which of them did well on
            it. It may stop once it has found that many.
    """
    ensemble, pool, vacant = slots.ensemble, slots.pool, slots.n_slots
    max_heads, max_pool = len(ensemble), len(pool)
    place = jnp.arange(max_heads, dtype=jnp.int32)

    active = ensemble < vacant
    adds = ~active[-1]
    taken = jnp.zeros(vacant, bool).at[jnp.concatenate([ensemble, pool])].set(True, mode="drop")
    untrained = jnp.where(adds & ~taken, jnp.arange(vacant, dtype=jnp.int32), vacant).min()
    size = _count(active) + adds.astype(jnp.int32)

    marked = weak & slots.votes
    most_marked = 2 * _count(marked) > size
    prunes = most_marked | (size == max_heads)
    # The first head ever made and the newest marked one are spared.
    leaves = prunes & marked & (place > 0) & (place < jnp.where(marked, place, 0).max())
    retires = leaves & most_marked

    overflow = slots.n_pooled + _count(retires) - max_pool
    waits = (pool < vacant) & (jnp.arange(max_pool, dtype=jnp.int32) >= overflow)
    qualifies = test_pool(jnp.where(prunes, max_heads - size + _count(leaves), 0), waits)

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
