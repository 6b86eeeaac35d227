"""A stack of output layers on the same inputs, of which only some are in use at a time.

A list of heads is an array of slot numbers, padded at its end with a number past the last slot.
Work is done on groups of heads, and stops after the last group that holds one.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.loops import repeat_at_least, split
from jbels.core.numerics import matmul
from jbels.core.pytree import Tree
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


def first_to_pass(
    wanted: Int[Array, ""],
    candidates: Bool[Array, " heads"],
    slots: Int[Array, " heads"],
    test: Callable[[Array], Array],
) -> Bool[Array, " heads"]:
    """Test groups of slots in turn until `wanted` candidates have passed. The rest count as not."""
    if len(slots) == 0:
        return jnp.zeros(0, bool)
    size = min(SCORING_GROUP, len(slots))
    groups, entered = split(slots, size), split(candidates, size)
    last = jnp.where(entered.any(axis=1), jnp.arange(len(groups), dtype=jnp.int32), -1).max()

    def test_group(loop: tuple) -> tuple:
        i, wanted, passed = loop
        passes = test(groups[i]) & entered[i]
        return i + 1, wanted - passes.sum(dtype=jnp.int32), passed.at[i].set(passes)

    start = jnp.int32(0), wanted, jnp.zeros(groups.shape, bool)
    passed = jax.lax.while_loop(lambda loop: (loop[0] <= last) & (loop[1] > 0), test_group, start)
    return passed[2].ravel()[: len(slots)]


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


def _members_in_turn(learn_rows: Callable) -> Callable:
    """Make `vmap` lay its members' stacks end to end, and train them one member after another.

    Each member then pays only for its own heads, and keeps the kernels that suit the cache.
    """
    wrapped = jax.custom_batching.custom_vmap(learn_rows)

    @wrapped.def_vmap
    def _(size: int, batched: list, *arguments: Tree) -> tuple[LeastSquares, Tree]:
        def spread(leaf: Array, is_batched: bool) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

        heads, slots, inputs, targets = jax.tree.map(spread, list(arguments), list(batched))
        shape = heads.packed.shape

        def learn_member(i: Array, stack: LeastSquares) -> LeastSquares:
            stacked_slots = jnp.where(slots[i] < shape[1], slots[i] + i * shape[1], size * shape[1])
            return wrapped(stack, stacked_slots, inputs[i], targets[i])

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
    absorb_rows = least_squares.absorber(inputs, targets, width)

    def absorb_group(i: Array, packed: Array) -> Array:
        group = packed.at[groups[i]].get(mode="clip")
        return packed.at[groups[i]].set(jax.vmap(absorb_rows)(group), mode="drop")

    def absorb_single(i: Array, flat: Array) -> Array:
        # Without the barrier XLA cuts the head out of the stack once for each use.
        start = jax.lax.dynamic_index_in_dim(starts, i, 0, False, allow_negative_indices=False)
        head = jax.lax.optimization_barrier(jax.lax.dynamic_slice_in_dim(flat, start, height))
        return jax.lax.dynamic_update_slice_in_dim(flat, absorb_rows(head), start, 0)

    n_heads = jnp.sum(slots < n_slots, dtype=jnp.int32)
    if size > 1:
        packed = repeat_at_least(-(-n_heads // size), absorb_group, heads.packed)
    else:
        starts = (slots * height).astype(jnp.uint32)
        flat = jax.lax.fori_loop(0, n_heads, absorb_single, heads.packed.reshape(-1, width))
        packed = flat.reshape(heads.packed.shape)
    return dataclasses.replace(heads, packed=packed)
