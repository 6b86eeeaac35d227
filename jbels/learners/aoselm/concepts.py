"""AOS-ELM's blocks of outputs, one for each concept (output marginalisation, Fig. 3).

A block is `[H, 1]' [T, 1]` summed over its concept's rows. So it holds that concept's `D`, and
its last row holds the sums of the targets and the number of rows.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.numerics import Sum, divide, matmul
from jbels.core.pytree import record
from jbels.learners.aoselm import gram


@record
class Concepts:
    """A fixed number of slots for blocks.

    Attributes:
        trial: Rows set aside by the drift detector. They count towards the active block unless
            a drift gives them to another.
        last_active: Orders the slots by when they were last made active; -1 for a free slot.
    """

    blocks: Sum
    trial: Float[Array, "nodes_and_one outputs_and_one"]
    active: Int[Array, ""]
    last_active: Int[Array, " slots"]

    @property
    def used(self) -> Bool[Array, " slots"]:
        return self.last_active >= 0

    @property
    def spare(self) -> Int[Array, ""]:
        """A free slot or, failing that, the one that has been out of use longest."""
        return jax.lax.argmin(self.last_active, 0, jnp.int32)

    def block(self, slot: Array) -> Float[Array, "nodes_and_one outputs_and_one"]:
        return self.blocks.value[slot] + jnp.where(slot == self.active, self.trial, 0)


def init(n_slots: int, n_nodes: int, n_outputs: int) -> Concepts:
    return Concepts(
        blocks=Sum.zeros(n_slots, n_nodes + 1, n_outputs + 1),
        trial=jnp.zeros((n_nodes + 1, n_outputs + 1)),
        active=jnp.int32(0),
        last_active=jnp.full(n_slots, -1, jnp.int32).at[0].set(0),
    )


def grow(concepts: Concepts, n_nodes: int, n_outputs: int) -> Concepts:
    """Insert zeros for new nodes and outputs, before the last row and column."""

    def widen(block: Array) -> Array:
        for axis, size in (-2, n_nodes), (-1, n_outputs):
            last = block.shape[axis] - 1
            block = jnp.insert(block, jnp.full(size - last, last), 0, axis=axis)
        return block

    blocks, trial = jax.tree.map(widen, (concepts.blocks, concepts.trial))
    return dataclasses.replace(concepts, blocks=blocks, trial=trial)


def add(concepts: Concepts, h: Array, targets: Array, weight: Array) -> Concepts:
    """Add rows to the trial block."""
    weighted = _with_ones(targets) * weight[:, None]
    trial = concepts.trial + matmul(weighted.T, _with_ones(h)).T
    return dataclasses.replace(concepts, trial=trial)


def settle(concepts: Concepts) -> Concepts:
    """Give the rows on trial to the active block."""
    blocks = concepts.blocks.plus(
        jnp.where(_is(concepts, concepts.active), concepts.trial[None], 0)
    )
    return dataclasses.replace(concepts, blocks=blocks, trial=jnp.zeros_like(concepts.trial))


def merge(a: Concepts, b: Concepts, shift: Float[Array, " outputs"]) -> Concepts:
    """Add the blocks of `b` to those of `a`, with `shift` added to each of its targets."""
    a, blocks = settle(a), settle(b).blocks.value
    blocks += blocks[:, :, -1:] * jnp.pad(shift, (0, 1))[None, None]
    last_active = jnp.maximum(a.last_active, jnp.minimum(b.last_active, 0))
    return dataclasses.replace(a, blocks=a.blocks.plus(blocks), last_active=last_active)


def activate(concepts: Concepts, slot: Array) -> Concepts:
    last_active = concepts.last_active.at[slot].set(concepts.last_active.max() + 1)
    return dataclasses.replace(concepts, active=slot, last_active=last_active)


def clear(concepts: Concepts, slot: Array) -> Concepts:
    return dataclasses.replace(
        concepts,
        blocks=jax.tree.map(lambda sums: jnp.where(_is(concepts, slot), 0, sums), concepts.blocks),
        last_active=concepts.last_active.at[slot].set(-1),
    )


def readout(
    blocks: Float[Array, "blocks nodes_and_one outputs_and_one"],
    upper: Float[Array, "nodes nodes"],
    all_rows: Array,
    ridge: Array | float,
    centred: bool,
) -> tuple[Float[Array, "blocks nodes outputs"], Float[Array, "blocks outputs"]]:
    """Return each block's amplified weights and intercept.

    All blocks share `K`, so each takes the other concepts' rows as targets of 0, and its output
    shrinks to its share of the rows. Dividing by that share undoes this. With `centred`, only
    the targets' departures from their concept's mean go through the layer.
    """
    rows = blocks[:, -1:, -1:]
    mean = divide(blocks[:, -1:, :-1], rows) * float(centred)
    cross = (blocks[:, :-1, :-1] - blocks[:, :-1, -1:] * mean) * divide(all_rows, rows)
    side_by_side = cross.swapaxes(0, 1)
    weights = gram.solve(upper, side_by_side.reshape(len(upper), -1), ridge)
    return weights.reshape(side_by_side.shape).swapaxes(0, 1), mean[:, 0]


def _is(concepts: Concepts, slot: Array) -> Array:
    return (jnp.arange(len(concepts.last_active), dtype=jnp.int32) == slot)[:, None, None]


def _with_ones(rows: Array) -> Array:
    return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)
