"""Rolling gradient boosting: take the oldest tree out, and fit a new one to what is then left."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from jbels.core.loops import repeat_at_least
from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.learners.kalman.trees import draws, nodes, splits
from jbels.learners.kalman.trees.losses import Loss, size_of
from jbels.learners.kalman.trees.nodes import Trees, pick
from jbels.learners.kalman.trees.ring import Ring
from jbels.learners.kalman.trees.rounds import ROWS_AT_ONCE, add_at, part, with_part
from jbels.learners.kalman.trees.splits import Sample

# Splits are chosen on this share of the rows, but on no fewer than about `MIN_SAMPLE`. `EVEN_SHARE`
# of them are drawn uniformly, and the rest by the size of the gradient, which keeps a rare class.
SAMPLE_SHARE, MIN_SAMPLE, EVEN_SHARE = 0.3, 1024, 0.3


@record
class Forest:
    """Trees whose values add up to a score, and what they say of each row of a ring.

    Attributes:
        bias: What all scores start from.
        leaves: The leaf of each place in each tree, counted from the left.
        scores: The sum of those leaves' values.
        n_grown: How many trees there have been.
        gain: Each column's recent share of the splits' gain.
        mean_gradient: The mean size of the gradient that the last tree met.
    """

    trees: Trees
    bias: Float[Array, " outputs"]
    leaves: UInt8[Array, "trees places"]
    scores: Float[Array, "outputs places"]
    n_grown: Int[Array, ""]
    gain: Float[Array, " columns"]
    mean_gradient: Float[Array, ""]


@record
class Growth:
    """How to grow a tree on the latest `n_rows` rows. With 0 rows, nothing changes."""

    n_rows: Int[Array, ""]
    columns: Int[Array, " drawn"]
    rate: Float[Array, ""]
    l2: Float[Array, ""]
    seed: Array


def empty(n_trees: int, depth: int, ring: Ring, n_outputs: int) -> Forest:
    return Forest(
        trees=nodes.empty(n_trees, depth, n_outputs),
        bias=jnp.zeros(n_outputs),
        leaves=jnp.zeros((n_trees, ring.capacity), jnp.uint8),
        scores=jnp.zeros((n_outputs, ring.capacity)),
        n_grown=jnp.zeros((), jnp.int32),
        gain=jnp.zeros(len(ring.x)),
        mean_gradient=jnp.zeros(()),
    )


def replace_oldest(forest: Forest, ring: Ring, loss: Loss, growth: Growth) -> Forest:
    window = _Window(ring, growth.n_rows)
    n_trees, max_depth = len(forest.leaves), forest.trees.depth
    oldest = forest.n_grown % n_trees
    old = jax.tree.map(lambda values: values[oldest], forest.trees)
    leaves = forest.leaves[oldest]
    scores = _add_leaves(window, forest.scores, leaves, -old.value)
    drawn, size, mean_gradient, shift = _draw_rows(window, forest, scores, loss, growth.seed)
    bias = forest.bias + shift

    sample = _with_channels(drawn, size, ring, bias, scores, loss, mean_gradient, growth.seed)
    # A leaf of the deepest level should have about eight rows: this is floor(log2(n_rows)) - 3.
    depth = jnp.clip(28 - jax.lax.clz(growth.n_rows), 2, max_depth)
    depth = jnp.where(growth.n_rows > 0, depth, 0)
    column, threshold, gain = splits.grow(
        ring.x, growth.columns, sample, max_depth, depth, growth.l2, growth.seed
    )
    new = Trees(column=column, threshold=threshold, value=old.value)
    leaves, gradient, hessian = _sum_by_node(window, new, leaves, bias, scores, loss)
    value = growth.rate * loss.step_size * loss.limit(gradient / (hessian + growth.l2))
    new = choose(growth.n_rows > 0, dataclasses.replace(new, value=value), old)

    by_column = jnp.zeros_like(forest.gain).at[column].add(gain)
    memory = jnp.minimum(forest.n_grown + 1, n_trees).astype(float)
    fading = jnp.where(gain.sum() > 0, 1 / memory, 0)
    return Forest(
        trees=jax.tree.map(lambda values, own: values.at[oldest].set(own), forest.trees, new),
        bias=bias,
        leaves=forest.leaves.at[oldest].set(leaves),
        scores=_add_leaves(window, scores, leaves, value),
        n_grown=(forest.n_grown + jnp.minimum(growth.n_rows, 1)) % (n_trees << 20),
        gain=forest.gain + fading * (divide(by_column, gain.sum()) - forest.gain),
        mean_gradient=jnp.where(growth.n_rows > 0, mean_gradient, forest.mean_gradient),
    )


class _Window:
    """The latest rows of a ring, in the parts that loops take them in."""

    def __init__(self, ring: Ring, n_rows: Array) -> None:
        start = (ring.next - n_rows) % ring.capacity
        self.ring, self.n_rows, self.first = ring, n_rows, start // ROWS_AT_ONCE
        reached = jnp.where(n_rows > 0, -(-(start % ROWS_AT_ONCE + n_rows) // ROWS_AT_ONCE), 0)
        self.n_parts = jnp.minimum(reached, ring.capacity // ROWS_AT_ONCE)

    def part(self, i: Array) -> tuple[Array, Array, Array]:
        """Return the number of the `i`th part, its places, and which of them are in the window."""
        number = (self.first + i) % (self.ring.capacity // ROWS_AT_ONCE)
        places = number * ROWS_AT_ONCE + jnp.arange(ROWS_AT_ONCE, dtype=jnp.int32)
        return number, places, self.ring.age(places) < self.n_rows

    def gradients(self, i: Array, bias: Array, scores: Array, loss: Loss) -> tuple[Array, Array]:
        """Return the weighted gradients and Hessians of the `i`th part."""
        number, _, inside = self.part(i)
        weight = jnp.where(inside, part(self.ring.weight, number), 0)[None]
        own = bias[:, None] + part(scores, number, 1)
        gradient, hessian = loss.gradients(own, part(self.ring.y, number, 1))
        return weight * gradient, weight * hessian


def _add_leaves(window: _Window, scores: Array, leaves: Array, value: Array) -> Array:
    by_leaf = value[len(value) // 2 :].T

    def add(i: Array, scores: Array) -> Array:
        number, _, inside = window.part(i)
        own = pick(by_leaf, slice(None), part(leaves, number).astype(int))
        added = jnp.where(inside[None], own, 0)
        return with_part(scores, number, part(scores, number, 1) + added, 1)

    return repeat_at_least(window.n_parts, add, scores)


def _draw_rows(
    window: _Window, forest: Forest, scores: Array, loss: Loss, seed: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the drawn places with their chances, their number, the mean size of the gradient, and
    the Newton step of the bias."""
    room = min(window.ring.capacity, max(window.ring.capacity // 2, 2 * MIN_SAMPLE))
    n_rows = jnp.maximum(window.n_rows, 1).astype(float)
    share = jnp.maximum(SAMPLE_SHARE, MIN_SAMPLE / n_rows)

    def draw(i: Array, loop: tuple) -> tuple:
        drawn, size, sums = loop
        _, places, inside = window.part(i)
        gradient, hessian = window.gradients(i, forest.bias, scores, loss)
        wrong = size_of(loss, gradient)
        chance = share * (EVEN_SHARE + (1 - EVEN_SHARE) * divide(wrong, forest.mean_gradient))
        chance = jnp.where(share < 1, jnp.minimum(chance, 1), 1)
        taken = inside & (draws.uniform(seed, places) < chance)
        count = jnp.cumsum(taken, dtype=jnp.int32)
        entry = jnp.where(taken, size + count - 1, room)
        drawn = drawn.at[entry].set(jnp.stack([places.astype(float), chance], 1), mode="drop")
        sums = sums + jnp.concatenate([gradient, hessian, wrong[None]])
        return drawn, jnp.minimum(size + count[-1], room), sums

    n_outputs = len(scores)
    start = (
        jnp.zeros((room, 2)),
        jnp.zeros((), jnp.int32),
        jnp.zeros((2 * n_outputs + 1, ROWS_AT_ONCE)),
    )
    drawn, size, sums = repeat_at_least(window.n_parts, draw, start)
    gradient, hessian, wrong = jnp.split(sums.sum(axis=1), [n_outputs, 2 * n_outputs])
    shift = loss.step_size * loss.limit(gradient / (hessian + 1e-3))
    return drawn, size, wrong[0] / n_rows, shift


def _with_channels(
    drawn: Array,
    size: Array,
    ring: Ring,
    bias: Array,
    scores: Array,
    loss: Loss,
    unit: Array,
    seed: Array,
) -> Sample:
    """Weigh each drawn row by the inverse of its chance, so that sums are those of all rows."""
    projections, places = divide(loss.projections(seed), unit), drawn[:, 0].astype(jnp.int32)

    def fill(i: Array, channels: Array) -> Array:
        own, chance = part(places, i), part(drawn, i)[:, 1]
        y, own_scores = (pick(values, slice(None), own) for values in (ring.y, scores))
        gradient, hessian = loss.gradients(bias[:, None] + own_scores, y)
        projected = jnp.sum(projections[:, :, None] * gradient[None], axis=1)
        sums = jnp.concatenate([projected, hessian.sum(axis=0)[None] / loss.n_outputs])
        weight = divide(pick(ring.weight, own), chance)
        rows = jnp.vstack([sums * weight[None], (chance > 0).astype(float)])
        return with_part(channels, i, rows.T)

    channels = jnp.zeros((len(places), len(projections) + 2))
    channels = repeat_at_least(-(-size // ROWS_AT_ONCE), fill, channels)
    return Sample(places=places, channels=channels, size=size)


def _sum_by_node(
    window: _Window, tree: Trees, leaves: Array, bias: Array, scores: Array, loss: Loss
) -> tuple[Array, Array, Array]:
    """Send all rows down a tree. Return their leaves, and each node's gradient and Hessian."""
    n_leaves = 2**tree.depth

    def add(i: Array, loop: tuple[Array, tuple]) -> tuple[Array, tuple]:
        leaves, sums = loop
        number, places, inside = window.part(i)

        def descend(_: Array, node: Array) -> Array:
            value = pick(window.ring.x, pick(tree.column, node), places)
            return 2 * node + (value > pick(tree.threshold, node)).astype(jnp.int32)

        roots = jnp.ones(ROWS_AT_ONCE, jnp.int32)
        leaf = jax.lax.fori_loop(0, tree.depth, descend, roots) - n_leaves
        added = window.gradients(i, bias, scores, loss)
        sums = tuple(add_at(own, leaf, new.T) for own, new in zip(sums, added, strict=True))
        found = jnp.where(inside, leaf.astype(jnp.uint8), part(leaves, number))
        return with_part(leaves, number, found), sums

    start = leaves, (jnp.zeros((n_leaves, len(bias))),) * 2
    leaves, sums = repeat_at_least(window.n_parts, add, start)
    levels = [jnp.hstack(sums)]
    while len(levels[0]) > 1:
        levels.insert(0, levels[0][::2] + levels[0][1::2])
    gradient, hessian = jnp.split(jnp.concatenate([levels[0], *levels]), 2, axis=1)
    return leaves, gradient, hessian
