"""Rolling gradient boosting: take the oldest tree out, and fit a new one to what is then left."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from jbels.core import draws
from jbels.core.arrays import namespace, zeros
from jbels.core.numerics import divide, matmul
from jbels.core.pytree import record
from jbels.learners.kalman.trees import nodes, splits
from jbels.learners.kalman.trees.losses import Loss, sizes_of
from jbels.learners.kalman.trees.nodes import Trees
from jbels.learners.kalman.trees.ring import Ring
from jbels.learners.kalman.trees.splits import Sample

# Splits are chosen on this share of the rows, but on no fewer than about `MIN_SAMPLE`. `EVEN_SHARE`
# of them are drawn uniformly, and the rest by the size of the gradient, which keeps a rare class.
SAMPLE_SHARE, MIN_SAMPLE, EVEN_SHARE = 0.3, 1024, 0.3


@record
class Forest:
    """Trees whose values add up to a score, and what they say of each row of a ring.

    Attributes:
        bias: What all scores start from.
        leaves: The leaf of each slot in each tree, counted from the left.
        scores: The sum of those leaves' values.
        n_grown: How many trees there have been.
        gain: Each column's recent share of the splits' gain.
        mean_gradient: The mean size of the gradient that the last tree met.
    """

    trees: Trees
    bias: Float[Array, " outputs"]
    leaves: UInt8[Array, "trees slots"]
    scores: Float[Array, "outputs slots"]
    n_grown: Int[Array, ""]
    gain: Float[Array, " columns"]
    mean_gradient: Float[Array, ""]


@record
class Growth:
    """How to grow a tree on the latest `n_rows` rows."""

    n_rows: Int[Array, ""]
    columns: Int[Array, " drawn"]
    rate: Float[Array, ""]
    l2: Float[Array, ""]
    seed: Array


def empty(n_trees: int, depth: int, ring: Ring, n_outputs: int) -> Forest:
    return Forest(
        trees=nodes.empty(n_trees, depth, n_outputs),
        bias=zeros(n_outputs),
        leaves=zeros((n_trees, ring.capacity), jnp.uint8),
        scores=zeros((n_outputs, ring.capacity)),
        n_grown=zeros((), jnp.int32),
        gain=zeros(len(ring.x)),
        mean_gradient=zeros(()),
    )


def deepened(forest: Forest, depth: int) -> Forest:
    """Return the same forest with more levels, in which no new node splits."""
    xp = namespace(forest.bias)
    for _ in range(depth - forest.trees.depth):
        column, threshold, value = forest.trees.column, forest.trees.threshold, forest.trees.value
        trees = Trees(
            column=xp.hstack([column, xp.zeros_like(column)]),
            threshold=xp.hstack([threshold, xp.full_like(threshold, nodes.NO_SPLIT)]),
            value=xp.hstack([value, xp.repeat(value[:, column.shape[1] :], 2, axis=1)]),
        )
        forest = dataclasses.replace(forest, trees=trees, leaves=forest.leaves + forest.leaves)
    return forest


def replace_oldest(forest: Forest, ring: Ring, loss: Loss, growth: Growth, length: int) -> Forest:
    """Arrays of rows have the static `length`, which must be at least `growth.n_rows`."""
    slots = ring.latest(growth.n_rows, length)
    inside = jnp.arange(length, dtype=jnp.int32) < growth.n_rows
    n_trees, max_depth = len(forest.leaves), forest.trees.depth
    oldest = forest.n_grown % n_trees
    old = jax.tree.map(lambda values: values[oldest], forest.trees)
    scores = forest.scores[:, slots] - _leaf_values(old, forest.leaves[oldest, slots])

    def gradients(bias: Array) -> tuple[Array, Array]:
        weight = jnp.where(inside, ring.weight[slots], 0)[None]
        gradient, hessian = loss.gradients(bias[:, None] + scores, ring.y[:, slots])
        return weight * gradient, weight * hessian

    # The bias takes a Newton step first.
    gradient, hessian = gradients(forest.bias)
    bias = forest.bias + _newton_step(loss, gradient.sum(axis=1), hessian.sum(axis=1), 1e-3)
    sizes = sizes_of(loss, gradient).sum(axis=0)
    mean_gradient = sizes.sum() / growth.n_rows.astype(float)
    chance = _chances(divide(sizes, forest.mean_gradient), growth.n_rows)
    taken = inside & (draws.uniform(growth.seed, slots) < chance)

    gradient, hessian = gradients(bias)
    projected = matmul(divide(loss.projections(growth.seed), mean_gradient), gradient)
    # A drawn row is weighed by the inverse of its chance, so that sums are those of all rows.
    channels = jnp.vstack([projected, hessian.sum(axis=0) / loss.n_outputs]) / chance[None]
    sample = _sample(ring, slots, taken, channels, growth.columns)
    # A leaf of the deepest level should have about eight rows: this is floor(log2(n_rows)) - 3.
    depth = jnp.clip(28 - jax.lax.clz(growth.n_rows), 2, max_depth)
    column, threshold, gain = splits.grow(
        sample, growth.columns, max_depth, depth, growth.l2, growth.seed
    )

    new = Trees(column=column, threshold=threshold, value=old.value)
    leaves = nodes.leaves_of(new, ring.x.T, slots)
    gradient, hessian = (_sum_by_node(values, leaves, max_depth) for values in (gradient, hessian))
    value = growth.rate * _newton_step(loss, gradient, hessian, growth.l2)
    new = dataclasses.replace(new, value=value)

    written = jnp.where(inside, slots, ring.capacity)
    shares = divide(jnp.zeros_like(forest.gain).at[column].add(gain), gain.sum())
    fading = jnp.where(
        gain.sum() > 0, 1 / jnp.minimum(forest.n_grown + 1, n_trees).astype(float), 0
    )
    return Forest(
        trees=jax.tree.map(lambda values, one: values.at[oldest].set(one), forest.trees, new),
        bias=bias,
        leaves=forest.leaves.at[oldest, written].set(leaves.astype(jnp.uint8), mode="drop"),
        scores=forest.scores.at[:, written].set(scores + _leaf_values(new, leaves), mode="drop"),
        n_grown=(forest.n_grown + 1) % (n_trees << 20),
        gain=forest.gain + fading * (shares - forest.gain),
        mean_gradient=mean_gradient,
    )


def _leaf_values(tree: Trees, leaves: Array) -> Float[Array, "outputs rows"]:
    return tree.value[2**tree.depth + leaves.astype(jnp.int32)].T


def _newton_step(loss: Loss, gradient: Array, hessian: Array, l2: Array | float) -> Array:
    return loss.step_size * loss.limit(gradient / (hessian + l2))


def _chances(relative_size: Float[Array, " rows"], n_rows: Array) -> Float[Array, " rows"]:
    """Return each row's chance to be drawn, from the size of its gradient over the usual one."""
    share = jnp.maximum(SAMPLE_SHARE, MIN_SAMPLE / n_rows.astype(float))
    chance = share * (EVEN_SHARE + (1 - EVEN_SHARE) * relative_size)
    return jnp.where(share < 1, jnp.minimum(chance, 1), 1)


def _sample(
    ring: Ring, slots: Array, taken: Array, channels: Float[Array, "channels rows"], columns: Array
) -> Sample:
    """Gather the rows that are `taken`, up to half of a large ring."""
    room = min(len(slots), max(ring.capacity // 2, 2 * MIN_SAMPLE))
    size = jnp.minimum(taken.sum(dtype=jnp.int32), room)
    [rows] = jnp.nonzero(taken, size=room)
    channels = jnp.vstack([channels[:, rows], jnp.ones(room)])
    return Sample(
        x=ring.x[columns[None], slots[rows, None]],
        channels=jnp.where(jnp.arange(room, dtype=jnp.int32)[None] < size, channels, 0).T,
        size=size,
    )


def _sum_by_node(
    values: Float[Array, "outputs rows"], leaves: Int[Array, " rows"], depth: int
) -> Float[Array, "nodes outputs"]:
    """Sum the values of the rows that pass each node. The unused node 0 repeats the root."""
    levels = [jax.ops.segment_sum(values.T, leaves, 2**depth)]
    for _ in range(depth):
        levels.insert(0, levels[0][::2] + levels[0][1::2])
    return jnp.concatenate([levels[0], *levels])
