"""Choose one tree's splits, level by level, from histograms of a sample's gradients.

Each tree draws its own bin edges from the sample's values. They follow any skew and any drift,
and between them the trees try many more thresholds than one set of bins would offer.

With `G` and `H` the sums of gradients and of Hessians, a split's gain is

    G_left^2 / (H_left + l2) + G_right^2 / (H_right + l2) - G^2 / (H + l2)
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core import draws
from jbels.core.pytree import record
from jbels.learners.kalman.trees.nodes import NO_SPLIT

BINS = 32
MIN_LEAF_ROWS = 5
MIN_GAIN = 1e-9
# Gains are compared without their last so many bits, and the first of equals wins. The choice then
# hardly depends on the order in which sums were rounded.
IGNORED_BITS = 11


@record
class Sample:
    """The rows that choose the splits are the first `size`. The rest have channels of 0.

    Attributes:
        x: Their values in the drawn columns.
        channels: What the histograms sum: the projected gradients, the Hessian, and a count of 1.
    """

    x: Float[Array, "rows drawn"]
    channels: Float[Array, "rows channels"]
    size: Int[Array, ""]


def grow(
    sample: Sample,
    columns: Int[Array, " drawn"],
    max_depth: int,
    depth: Int[Array, ""],
    l2: Float[Array, ""],
    seed: Array,
) -> tuple[Int[Array, " inner"], Float[Array, " inner"], Float[Array, " inner"]]:
    """Return each inner node's column, threshold and gain. Only the top `depth` levels split."""
    edges = _draw_edges(sample, columns, seed)
    bins = jnp.sum(sample.x[:, :, None] > edges[None], axis=2, dtype=jnp.int32)
    rows, drawn = (jnp.arange(n) for n in bins.shape)
    # The first entry is that of the unused node 0.
    levels = [(jnp.zeros(1, jnp.int32), jnp.zeros(1, jnp.int32), jnp.zeros(1))]
    node = jnp.zeros(len(rows), jnp.int32)
    for level in range(max_depth):
        empty = jnp.zeros((2**level, len(drawn), BINS, sample.channels.shape[1]))
        histograms = empty.at[node[:, None], drawn[None], bins].add(sample.channels[:, None])
        which, last_left, gain = _best_splits(histograms, l2)
        gain = jnp.where(level < depth, gain, 0)
        levels.append((which, last_left, gain))
        goes_right = (gain[node] > 0) & (bins[rows, which[node]] > last_left[node])
        node = 2 * node + goes_right.astype(jnp.int32)
    which, last_left, gain = map(jnp.concatenate, zip(*levels, strict=True))
    threshold = jnp.where(gain > 0, edges[which, last_left], NO_SPLIT)
    return jnp.where(gain > 0, columns[which], 0), threshold, gain


def _draw_edges(sample: Sample, columns: Array, seed: Array) -> Float[Array, "drawn edges"]:
    order, size = jnp.arange(BINS - 1), jnp.maximum(sample.size, 1).astype(jnp.uint32)
    rows = (draws.hashed(seed, columns[:, None], order) % size).astype(jnp.int32)
    values = sample.x[rows, jnp.arange(len(columns))[:, None]]
    # Every other edge lies just under its value, so a common value can be cut off on either side.
    lowered = values - 1e-6 * jnp.abs(values) - 1e-30
    return jnp.sort(jnp.where(order[None] % 2 == 1, lowered, values), axis=1)


def _best_splits(
    histograms: Float[Array, "nodes drawn bins channels"], l2: Array
) -> tuple[Int[Array, " nodes"], Int[Array, " nodes"], Float[Array, " nodes"]]:
    """Return each node's drawn column, its last bin on the left, and its gain: 0 for no split."""
    left = jnp.cumsum(histograms, axis=2)
    total = left[:, :, -1:]
    right = total - left

    def score(sums: Array) -> Array:
        return jnp.sum(sums[..., :-2] ** 2, axis=-1) / (jnp.maximum(sums[..., -2], 0) + l2)

    gain = score(left) + score(right) - score(total)
    allowed = (jnp.minimum(left[..., -1], right[..., -1]) >= MIN_LEAF_ROWS) & (gain > MIN_GAIN)
    # An empty bin would only repeat the split before it.
    allowed &= histograms[..., -1] > 0
    bits = jnp.where(allowed, gain, 0).astype(jnp.float32).view(jnp.int32)
    gain = (bits >> IGNORED_BITS << IGNORED_BITS).view(jnp.float32).reshape(len(gain), -1)
    best = jax.lax.argmax(gain, 1, jnp.int32)
    return best // BINS, best % BINS, gain.max(axis=1).astype(float)
