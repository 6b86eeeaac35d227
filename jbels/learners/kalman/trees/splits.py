"""Choose one tree's splits, level by level, from histograms of a sample's gradients.

Each tree draws its own bin edges from the sample's values. They follow any skew and any drift,
and between them the trees try many more thresholds than one set of bins would offer.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.loops import repeat_at_least
from jbels.core.pytree import record
from jbels.learners.kalman.trees import draws
from jbels.learners.kalman.trees.nodes import NO_SPLIT, pick
from jbels.learners.kalman.trees.rounds import ROWS_AT_ONCE, add_at, part, with_part

BINS = 32
MIN_LEAF_ROWS = 5
# The best splits are sought for so many nodes in a round.
NODES_AT_ONCE = 4
# Channels are padded to a multiple of this, which a processor adds in one instruction.
VECTOR_WIDTH = 4
# A split's index is kept in the low bits of its gain, so one maximum gives the argmax too. Gains
# that differ by rounding alone then tie, and the choice does not depend on the order of a sum.
NUMBER_BITS = 11


@record
class Sample:
    """The first `size` entries are rows of the ring. The rest have channels of 0.

    Attributes:
        channels: What the histograms sum: the projected gradients, the Hessian, and a count of 1.
    """

    places: Int[Array, " rows"]
    channels: Float[Array, "rows channels"]
    size: Int[Array, ""]


@record
class Splits:
    """For each inner node: which of the drawn columns it reads, its last bin on the left, and
    how much it lowers the loss."""

    slot: Int[Array, " inner"]
    last_left: Int[Array, " inner"]
    gain: Float[Array, " inner"]


def grow(
    x: Float[Array, "columns places"],
    columns: Int[Array, " drawn"],
    sample: Sample,
    max_depth: int,
    depth: Int[Array, ""],
    l2: Float[Array, ""],
    seed: Array,
) -> tuple[Int[Array, " inner"], Float[Array, " inner"], Float[Array, " inner"]]:
    """Return each inner node's column, threshold and gain. Only the top `depth` levels split."""
    edges = _draw_edges(x, columns, sample, seed)
    n_drawn, n_inner, n_rows = len(columns), 2**max_depth, len(sample.places)
    n_channels = sample.channels.shape[1]
    channels = jnp.pad(sample.channels, ((0, 0), (0, -n_channels % VECTOR_WIDTH)))
    n_rounds = -(-sample.size // ROWS_AT_ONCE)
    slots, rows = (jnp.arange(n, dtype=jnp.int32) for n in (n_drawn, ROWS_AT_ONCE))

    def bin_rows(i: Array, cells: Array) -> Array:
        values = pick(x, columns[:, None], part(sample.places, i)[None])

        def pass_edge(j: Array, found: Array) -> Array:
            edge = jax.lax.dynamic_slice_in_dim(edges, j, 1, 1, allow_negative_indices=False)
            return found + n_drawn * (values > edge).astype(jnp.int32)

        in_first_bin = jnp.broadcast_to(slots[:, None], values.shape)
        return with_part(cells, i, jax.lax.fori_loop(0, BINS - 1, pass_edge, in_first_bin).T)

    # Where each value counts in a node's histograms: its bin times `n_drawn`, plus its slot.
    cells = repeat_at_least(n_rounds, bin_rows, jnp.zeros((n_rows, n_drawn), jnp.int32))

    def split_level(level: Array, loop: tuple[Splits, Array, Array]) -> tuple[Splits, Array, Array]:
        splits, nodes, histograms = loop
        first = (1 << level).astype(jnp.int32)

        def add_rows(i: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
            nodes, histograms = loop
            # Rows start at node 0, whose right child is the root.
            parent, own = part(nodes, i), i * ROWS_AT_ONCE + rows
            cell = pick(cells, own, pick(splits.slot, parent))
            right = cell >= (pick(splits.last_left, parent) + 1) * n_drawn
            nodes = with_part(nodes, i, 2 * parent + right.astype(jnp.int32))
            index = (part(nodes, i) - first)[:, None] * BINS * n_drawn + part(cells, i)
            added = jnp.repeat(part(channels, i), n_drawn, axis=0)
            return nodes, add_at(histograms, index.ravel(), added)

        def split_nodes(i: Array, loop: tuple[Splits, Array]) -> tuple[Splits, Array]:
            splits, histograms = loop
            size = NODES_AT_ONCE * BINS * n_drawn
            own = jax.lax.dynamic_slice_in_dim(histograms, i * size, size)
            least_gain = jnp.where(level < depth, 1e-9, jnp.inf)
            by_node = own.reshape(NODES_AT_ONCE, BINS, n_drawn, -1)[..., :n_channels]
            best = _best_splits(by_node, l2, least_gain)
            start = first + i * NODES_AT_ONCE
            splits = jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, 0),
                *(splits, best),
            )
            # They are cleared for the next level. The zeros depend on what was read from them,
            # or XLA would copy all histograms to keep the two steps apart.
            zeros = jnp.broadcast_to(jnp.minimum(best.gain[0], 0), own.shape)
            return splits, jax.lax.dynamic_update_slice_in_dim(histograms, zeros, i * size, 0)

        nodes, histograms = repeat_at_least(n_rounds, add_rows, (nodes, histograms))
        n_groups = -(-first // NODES_AT_ONCE)
        splits, histograms = jax.lax.fori_loop(0, n_groups, split_nodes, (splits, histograms))
        return splits, nodes, histograms

    room = max(n_inner, 2 * NODES_AT_ONCE)
    splits = Splits(
        slot=jnp.zeros(room, jnp.int32),
        last_left=jnp.full(room, BINS - 1, jnp.int32).at[0].set(-1),
        gain=jnp.zeros(room),
    )
    nodes = jnp.zeros(n_rows, jnp.int32)
    histograms = jnp.zeros((room // 2 * BINS * n_drawn, channels.shape[1]))
    splits = repeat_at_least(depth, split_level, (splits, nodes, histograms))[0]
    slot, last_left, gain = (values[:n_inner] for values in jax.tree.leaves(splits))
    threshold = jnp.where(gain > 0, edges[slot, last_left.clip(0, BINS - 2)], NO_SPLIT)
    return jnp.where(gain > 0, columns[slot], 0), threshold, gain


def _draw_edges(x: Array, columns: Array, sample: Sample, seed: Array) -> Array:
    order = jnp.arange(BINS - 1)
    picks = draws.hashed(seed, columns[:, None], order) % jnp.maximum(sample.size, 1).astype(
        "uint32"
    )
    values = pick(x, columns[:, None], pick(sample.places, picks.astype(jnp.int32)))
    # Every other edge lies just under its value, so a common value can be cut off on either side.
    values = jnp.where(order % 2 == 1, values - 1e-6 * jnp.abs(values) - 1e-30, values)
    # For so few values, counting the smaller ones is quicker than sorting.
    a, b = values[:, :, None], values[:, None]
    rank = jnp.sum((b < a) | ((b == a) & jnp.tri(BINS - 1, k=-1, dtype=bool)[None]), axis=2)
    return values.at[jnp.arange(len(columns))[:, None], rank].set(values, mode="promise_in_bounds")


def _best_splits(
    histograms: Float[Array, "nodes bins drawn channels"], l2: Array, least_gain: Array
) -> Splits:
    n_nodes, _, n_drawn, n_channels = histograms.shape
    by_bin = histograms.transpose(1, 3, 0, 2).reshape(BINS, -1)
    left = _running_sums(by_bin).reshape(BINS, n_channels, n_nodes, n_drawn)
    total = left[-1:]
    right = total - left

    def score(sums: Array) -> Array:
        squares = sum(sums[:, channel] ** 2 for channel in range(n_channels - 2))
        return squares / (jnp.maximum(sums[:, -2], 0) + l2)

    gain = score(left) + score(right) - score(total)
    allowed = (jnp.minimum(left[:, -1], right[:, -1]) >= MIN_LEAF_ROWS) & (gain > least_gain)
    bits = jax.lax.bitcast_convert_type(gain.astype(jnp.float32), jnp.int32)
    number = jnp.arange(n_drawn * BINS, dtype=jnp.int32).reshape(n_drawn, BINS).T
    mask = 2**NUMBER_BITS - 1
    best = jnp.where(allowed, (bits | mask) - number[:, None], 0).max(axis=0).max(axis=1)
    found, number = best > 0, mask - (best & mask)
    return Splits(
        slot=jnp.where(found, number // BINS, 0),
        last_left=jnp.where(found, number % BINS, BINS - 1),
        gain=jax.lax.bitcast_convert_type(best & ~mask, jnp.float32).astype(float),
    )


def _running_sums(by_bin: Float[Array, "bins cells"]) -> Float[Array, "bins cells"]:
    """On a CPU this loop is quicker than `jnp.cumsum`, and than a product with a triangle."""

    def add(sums: Array, own: Array) -> tuple[Array, Array]:
        return sums + own, sums + own

    return jax.lax.platform_dependent(
        by_bin,
        cpu=lambda values: jax.lax.scan(add, jnp.zeros_like(values[0]), values)[1],
        default=lambda values: values.cumsum(axis=0),
    )
