"""The age and the recent accuracy of each of BELS's heads."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.numerics import divide
from jbels.core.pytree import record

# A row's part in a head's recent accuracy falls by a factor of e over so many later rows.
RECENT_ROWS = 100


@record
class HeadHistory:
    """A line for each slot.

    Attributes:
        age: How many chunks with a label have come since the head was made.
        tally: The fading weights of the rows that it got right, and of those that it voted on.
    """

    age: Int[Array, "*runs slots"]
    tally: Float[Array, "*runs slots 2"]

    @staticmethod
    def empty(n_slots: int) -> "HeadHistory":
        return HeadHistory(age=jnp.zeros(n_slots, jnp.int32), tally=jnp.zeros((n_slots, 2)))

    @property
    def recent_accuracy(self) -> Float[Array, "*runs slots"]:
        return divide(self.tally[..., 0], self.tally[..., 1])

    def of(self, slots: Int[Array, " heads"]) -> tuple[Array, Array]:
        """Return the ages and the recent accuracies; a number past the last slot gives 0."""
        columns = self.age, self.recent_accuracy
        age, accuracy = (column.at[slots].get(mode="fill", fill_value=0) for column in columns)
        return age, accuracy

    def after(
        self,
        voters: Int[Array, " heads"],
        accuracy: Float[Array, " heads"],
        weight: Float[Array, ""],
        newborn: Int[Array, ""],
    ) -> "HeadHistory":
        """Add a chunk whose labels weigh `weight`, and clear the slot of the `newborn` head."""
        is_new = jnp.arange(len(self.age), dtype=jnp.int32) == newborn
        # -1 stands for a head that did not vote.
        latest = jnp.full(len(self.age), -1.0).at[voters].set(accuracy, mode="drop")[:, None]
        gained = weight * jnp.where(jnp.array([[True, False]]), latest, 1)
        faded = jnp.exp(-weight / RECENT_ROWS) * self.tally + gained
        return HeadHistory(
            age=jnp.where(is_new, 0, self.age + (weight > 0).astype(jnp.int32)),
            tally=jnp.where(is_new[:, None], 0, jnp.where(latest < 0, self.tally, faded)),
        )
