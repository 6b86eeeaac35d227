"""The rule by which BELS removes, pools and recalls heads: lines 4 to 20 of Algorithm 3."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.parts import Part
from jbels.core.pytree import record


@record
class Review:
    """What a `Pruning` is given, once the labels of a chunk are known.

    `heads` runs over the places of the ensemble, or over some of the pool's, longest-standing
    member first. What a rule answers for an idle slot is ignored.

    Attributes:
        judged: Which places hold a head that has predicted this chunk.
        chunk_accuracy: Each head's accuracy on this chunk.
        recent_accuracy: As the state's `recent_accuracy`, before this chunk.
        age: As the state's `age`, before this chunk.
        size: How many heads the ensemble has, with the one that joins now if there is room.
        full: Whether that is `max_heads`.
        delta: The paper's bar for the ensemble: 0.5 for chunks of 2, else its accuracy so far.
        eta: The paper's bar for the pool, which is the config's `pool_threshold`.
    """

    judged: Bool[Array, " heads"]
    chunk_accuracy: Float[Array, " heads"]
    recent_accuracy: Float[Array, " heads"]
    age: Int[Array, " heads"]
    size: Int[Array, ""]
    full: Bool[Array, ""]
    delta: Float[Array, ""]
    eta: Float[Array, ""]


@record
class Pruning(Part):
    """The paper's rule. For another, derive a `jbels.extend.record` and replace any method.

    Each method takes a `Review`, and returns a mask over its heads or one truth value for all.

    >>> import jbels
    >>> @jbels.extend.record
    ... class Ageing(Pruning):
    ...     max_age: float = 30.0
    ...
    ...     def remove(self, ensemble):
    ...         return super().remove(ensemble) | (ensemble.age.astype(float) > self.max_age)
    >>> print(jbels.BELS(pruning=Ageing()))
    BELS(pruning=Ageing())
    """

    def mark(self, ensemble: Review) -> Array:
        """Which heads did badly: those below `delta` on this chunk. Only the other methods ask."""
        return ensemble.chunk_accuracy < ensemble.delta

    def remove(self, ensemble: Review) -> Array:
        """Which heads leave: the marked ones, if the ensemble is full or most of it is marked.

        The first head of the ensemble and the newest marked one are spared.
        """
        marked = self._marked(ensemble)
        index = jnp.arange(len(marked), dtype=jnp.int32)
        spared = (index == 0) | (index >= jnp.where(marked, index, 0).max())
        return (ensemble.full | self._most_marked(ensemble)) & marked & ~spared

    def pool(self, ensemble: Review) -> Array:
        """Which of the heads that leave go to the pool: all, if most of the ensemble is marked."""
        return self._most_marked(ensemble)

    def refill(self, ensemble: Review) -> Array:
        """Whether to fill free places from the pool now: if full, or if most heads are marked."""
        return ensemble.full | self._most_marked(ensemble)

    def recall(self, pool: Review) -> Array:
        """Which pooled heads may fill them: those above `eta` on this chunk.

        It is asked about a group of heads at a time, until there are enough.
        """
        return pool.chunk_accuracy > pool.eta

    def check(self) -> None:
        """Raise `ValueError` for fields that make no sense."""

    def _marked(self, ensemble: Review) -> Array:
        return self.mark(ensemble) & ensemble.judged

    def _most_marked(self, ensemble: Review) -> Array:
        return 2 * self._marked(ensemble).sum(dtype=jnp.int32) > ensemble.size
