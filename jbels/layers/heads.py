"""A stack of output layers on the same inputs, of which only some are in use at a time.

A list of heads is an array of slot numbers, padded at its end with a number past the last slot.
Work is done on groups of heads, and stops after the last group that holds one.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.loops import repeat_at_least, split
from jbels.core.numerics import matmul
from jbels.layers import least_squares
from jbels.layers.least_squares import LeastSquares

# Rows that a head absorbs at once. More rows make better matrix products but a dearer QR.
BLOCK = 25
# On a CPU, small heads are batched to share the cost of each call. Large ones go singly, because
# one of them fills the cache and XLA's batched products are slower than its plain ones.
SMALL_HEAD = 2048
SMALL_GROUP = 25
SCORING_GROUP = 75


def scores(
    heads: LeastSquares, slots: Int[Array, " heads"], inputs: Float[Array, "rows nodes"]
) -> Float[Array, "outputs heads rows"]:
    """Return `A W` for the listed heads, as one flat product."""
    n_slots, height, width = heads.packed.shape
    outputs = jnp.arange(heads.n_nodes, height, dtype=jnp.int32)
    rows = jnp.minimum(slots, n_slots - 1)[None] * height + outputs[:, None]
    weights = heads.packed.reshape(-1, width).at[rows.ravel()].get(mode="promise_in_bounds")
    inputs = jnp.pad(inputs, ((0, 0), (0, width - heads.n_nodes)))
    return matmul(weights, inputs.T).reshape(len(outputs), len(slots), len(inputs))


def test_first(
    count: Int[Array, ""], slots: Int[Array, " heads"], test: Callable[[Array], Array]
) -> Bool[Array, " heads"]:
    """Apply `test` to groups of slots until the first `count` are covered."""
    if len(slots) == 0:
        return jnp.zeros(0, bool)
    size = min(SCORING_GROUP, len(slots))
    groups = split(slots, size)
    passed = repeat_at_least(
        -(-count // size),
        lambda i, passed: passed.at[i].set(test(groups[i])),
        jnp.zeros(groups.shape, bool),
    )
    return passed.ravel()[: len(slots)]


def reset(heads: LeastSquares, slot: Int[Array, ""], ridge: Array | float) -> LeastSquares:
    """Empty one slot; a number past the last empties none."""
    fresh = least_squares.empty(heads.n_nodes, heads.packed.shape[1] - heads.n_nodes, ridge)
    return dataclasses.replace(heads, packed=heads.packed.at[slot].set(fresh.packed, mode="drop"))


def learn(
    heads: LeastSquares,
    slots: Int[Array, " heads"],
    inputs: Float[Array, "rows nodes"],
    targets: Float[Array, "rows outputs"],
    weight: Float[Array, " rows"],
    block: int = BLOCK,
) -> LeastSquares:
    """Add the same weighted rows to every listed head."""
    inputs, targets = least_squares.weigh(inputs, weight), least_squares.weigh(targets, weight)
    learn_rows: Callable = functools.partial(_learn_rows, block=block)
    if jax.default_backend() == "cpu":
        learn_rows = _members_in_turn(learn_rows)
    return learn_rows(heads, slots, inputs, targets)


def _learn_rows(
    heads: LeastSquares, slots: Array, inputs: Array, targets: Array, block: int
) -> LeastSquares:
    if len(inputs) <= block:
        return _absorb(heads, slots, inputs, targets)
    inputs, targets, rank = least_squares.condense(inputs, targets)
    input_blocks, target_blocks = split(inputs, block), split(targets, block)
    return repeat_at_least(
        -(-rank // block),
        lambda i, heads: _absorb(heads, slots, input_blocks[i], target_blocks[i]),
        heads,
    )


def _members_in_turn(learn_rows: Callable) -> Any:
    """Make `vmap` lay its members' stacks end to end, and train them one member after another.

    Each member then pays only for its own heads, and keeps the kernels that suit the cache.
    """
    wrapped = jax.custom_batching.custom_vmap(learn_rows)

    @wrapped.def_vmap
    def _(size: int, batched: list, *arguments: Any) -> tuple[LeastSquares, Any]:
        def spread(leaf: Array, is_batched: bool) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

        heads, slots, inputs, targets = jax.tree.map(spread, list(arguments), list(batched))
        shape = heads.packed.shape

        def learn_member(i: Array, stack: LeastSquares) -> LeastSquares:
            own = jnp.where(slots[i] < shape[1], slots[i] + i * shape[1], size * shape[1])
            return wrapped(stack, own, inputs[i], targets[i])

        stack = dataclasses.replace(heads, packed=heads.packed.reshape(-1, *shape[2:]))
        stack = jax.lax.fori_loop(jnp.int32(0), jnp.int32(size), learn_member, stack)
        heads = dataclasses.replace(heads, packed=stack.packed.reshape(shape))
        return heads, jax.tree.map(lambda _: True, heads)

    return wrapped


def _absorb(heads: LeastSquares, slots: Array, inputs: Array, targets: Array) -> LeastSquares:
    n_slots, height, width = heads.packed.shape
    size = len(slots)
    if jax.default_backend() == "cpu":
        size = min(size, SMALL_GROUP if height * width <= SMALL_HEAD else 1)
    groups = split(slots, size, padding=n_slots)

    def absorb_head(packed: Array) -> Array:
        head = dataclasses.replace(heads, packed=packed)
        return least_squares.absorb(head, inputs, targets).packed

    def absorb_group(i: Array, packed: Array) -> Array:
        group = packed.at[groups[i]].get(mode="clip")
        return packed.at[groups[i]].set(jax.vmap(absorb_head)(group), mode="drop")

    def absorb_single(i: Array, packed: Array) -> Array:
        head = packed.at[slots[i]].get(mode="clip")
        return packed.at[slots[i]].set(absorb_head(head), mode="drop")

    n_groups = -(-jnp.sum(slots < n_slots, dtype=jnp.int32) // size)
    packed = repeat_at_least(n_groups, absorb_single if size == 1 else absorb_group, heads.packed)
    return dataclasses.replace(heads, packed=packed)
