"""Tree heads: forests of gradient-boosted trees over one ring buffer of the latest labelled rows.

The trees change only at the end of a *period* of 32 labelled rows, wherever that falls in a block.
So their predictions do not depend on how a stream is cut into calls.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jbels.core import draws
from jbels.core.arrays import AnyArray, full, zeros
from jbels.core.chunk import Shape
from jbels.core.pytree import choose
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.heads import HeadFamily, HeadPredictions, Inputs, overlay
from jbels.learners.kalman.tasks import Classification, Targets, Task
from jbels.learners.kalman.trees import (
    boosting,
    categories,
    nodes,
    periods,
    relevance,
    ring,
    schedule,
)
from jbels.learners.kalman.trees.losses import CrossEntropy, Loss, SquaredError
from jbels.learners.kalman.trees.periods import Forests
from jbels.learners.kalman.trees.schedule import PERIOD, RECENT_ROWS, TreeHead

# The ring has fewer slots if it would hold more numbers than this, but at least `MIN_CAPACITY`.
# One that has grown with a long stream may hold twice as many.
MAX_RING_VALUES, MIN_CAPACITY = 2**25, 256
MAX_WEIGHT = 1e6


@dataclasses.dataclass(frozen=True)
class TreeHeads(HeadFamily[Forests]):
    """The forests' settings, and the size of their ring.

    Attributes:
        max_rows: The ring's capacity, a power of two.
        room: A smaller capacity, for a fleet (a model for each group) that has had few rows.
        hash_columns: The columns that hold hashes of categories.
    """

    heads: tuple[TreeHead, ...]
    max_rows: int
    room: int | None = None
    hash_columns: tuple[int, ...] = ()

    @property
    def n_heads(self) -> int:
        return len(self.heads)

    def n_scores(self, shape: Shape) -> int:
        return shape.n_outputs if shape.regression else 0

    def init(self, config: KalmanBELS, key: AnyArray, shape: Shape) -> Forests:
        n_labels, n_hashes = shape.n_outputs if shape.regression else 1, len(self.hash_columns)
        capacity = self._capacity(shape)
        rows = ring.empty(shape.n_features, n_labels, capacity)
        return Forests(
            ring=rows,
            forests=tuple(
                boosting.empty(h.n_trees, h.depth, rows, shape.n_outputs) for h in self.heads
            ),
            schedules=tuple(schedule.start() for _ in self.heads),
            statistics=categories.empty(4 * capacity if n_hashes else 0, n_hashes),
            hashes=zeros((PERIOD, n_hashes)),
            relevance=relevance.start(shape.n_features),
            activity=zeros(shape.n_features),
            advantage=full((), 1),
            n_periods=zeros((), jnp.int32),
            seed=draws.hashed(
                0, *(key if isinstance(key, np.ndarray) else jax.random.key_data(key))
            ),
        )

    def specialised(self, hash_columns: tuple[int, ...], max_rows: int | None) -> "TreeHeads":
        room = None
        if max_rows is not None:
            # It grows in few steps, since each is a copy, and shrinks only at a fleet's start.
            room = (max_rows and self.room) or MIN_CAPACITY
            while room < min(max_rows, self.max_rows):
                room = min(8 * room, self.max_rows)
        return dataclasses.replace(self, hash_columns=hash_columns, room=room)

    def grow(self, config: KalmanBELS, state: Forests, key: AnyArray, shape: Shape) -> Forests:
        fresh, old = self.init(config, key, shape), state.ring
        capacity = fresh.ring.capacity
        deepened = (
            boosting.deepened(f, h.depth) for f, h in zip(state.forests, self.heads, strict=True)
        )
        forests = tuple(
            dataclasses.replace(
                forest,
                leaves=ring.moved(old, forest.leaves, capacity),
                scores=ring.moved(old, forest.scores, capacity),
            )
            for forest in deepened
        )
        n_entries = len(fresh.statistics.by_category)
        statistics = categories.resized(state.statistics, n_entries, len(self.hash_columns))
        rows = ring.resized(old, capacity)
        return overlay(
            dataclasses.replace(state, ring=rows, forests=forests, statistics=statistics), fresh
        )

    def predict(self, config: KalmanBELS, state: Forests, inputs: Inputs) -> HeadPredictions:
        x = self._columns(state, inputs)
        scores = [nodes.walk(forest.trees, x)[1] for forest in state.forests]
        return _predictions(state, scores, inputs.task)

    def learn(
        self, config: KalmanBELS, state: Forests, inputs: Inputs, targets: Targets
    ) -> tuple[Forests, HeadPredictions]:
        """Take the rows up to the end of the period, end it if it is over, and take the rest."""
        stored = _labels(inputs.task, targets)[1]
        count = state.ring.next % PERIOD + jnp.cumsum(stored, dtype=jnp.int32)
        in_next_period = count - stored.astype(jnp.int32) >= PERIOD
        state, before = self._store(state, inputs, targets, stored & ~in_next_period)
        loss = _loss(inputs.task, targets, jnp.argmax(count >= PERIOD))
        # Choosing splits has no useful gradient.
        state, loss = jax.lax.stop_gradient((state, loss))
        ended = functools.partial(periods.end, self.heads, loss=loss)
        state = jax.lax.cond(count[-1] >= PERIOD, ended, lambda same: same, state)
        state, after = self._store(state, inputs, targets, stored & in_next_period)
        return state, jax.vmap(choose)(in_next_period, after, before)

    def _store(
        self, state: Forests, inputs: Inputs, targets: Targets, stored: Bool[Array, " rows"]
    ) -> tuple[Forests, HeadPredictions]:
        """Predict all rows, and put those that are `stored` into the ring."""
        x, y = self._columns(state, inputs), _labels(inputs.task, targets)[0]
        leaves, scores = zip(*(nodes.walk(each.trees, x) for each in state.forests), strict=True)
        slots = state.ring.slots_for(stored)
        forests = tuple(
            dataclasses.replace(
                forest,
                leaves=forest.leaves.at[:, slots].set(leaf.astype(jnp.uint8), mode="drop"),
                scores=forest.scores.at[:, slots].set(score.T, mode="drop"),
            )
            for forest, leaf, score in zip(state.forests, leaves, scores, strict=True)
        )
        in_period = jnp.where(stored, slots % PERIOD, PERIOD)
        learned = dataclasses.replace(
            state,
            ring=ring.store(state.ring, slots, x, y, jnp.minimum(targets.weight, MAX_WEIGHT)),
            forests=forests,
            hashes=state.hashes.at[in_period].set(self._hashes(inputs), mode="drop"),
        )
        return learned, _predictions(state, scores, inputs.task)

    def _capacity(self, shape: Shape) -> int:
        n_values = MAX_RING_VALUES * (2 if self.max_rows > RECENT_ROWS else 1)
        fitting = n_values // (shape.n_features + self.n_heads * shape.n_outputs)
        return min(self.room or self.max_rows, max(2 ** (fitting.bit_length() - 1), MIN_CAPACITY))

    def _hashes(self, inputs: Inputs) -> Float[Array, "rows categorical"]:
        return inputs.raw[:, list(self.hash_columns)] if self.hash_columns else inputs.raw[:, :0]

    def _columns(self, state: Forests, inputs: Inputs) -> Float[Array, "rows columns"]:
        x = jnp.where(inputs.missing, nodes.MISSING, inputs.raw)
        if not self.hash_columns:
            return x
        encoded = categories.encode(state.statistics, self._hashes(inputs))
        return x.at[:, list(self.hash_columns)].set(encoded)


def with_advantage(
    state: Forests, advantage: Float[Array, " rows"], task: Task, targets: Targets
) -> Forests:
    """After `learn`, keep the advantage at the row that ended a period, if the block has one."""
    stored = _labels(task, targets)[1]
    later = jnp.cumsum(stored[::-1], dtype=jnp.int32)[::-1] - stored.astype(jnp.int32)
    ended = stored & (later == state.ring.next % PERIOD)
    kept = jnp.where(ended.any(), advantage[jnp.argmax(ended)], state.advantage)
    return dataclasses.replace(state, advantage=kept)


def _predictions(state: Forests, scores: Sequence[Array], task: Task) -> HeadPredictions:
    bias = jnp.stack([forest.bias for forest in state.forests])[None]
    factors = jnp.broadcast_to(1 + state.relevance.excess, (len(scores[0]), len(state.activity)))
    if isinstance(task, Classification):
        logits = jnp.where(task.eligible[:, None], bias + jnp.stack(scores, axis=1), -jnp.inf)
        return HeadPredictions(values=jax.nn.softmax(logits, axis=2), relevance=factors)
    begun = jnp.stack([forest.n_grown > 0 for forest in state.forests])[None, :, None]
    values = jnp.where(begun, bias - task.scale.mean[:, None] + jnp.stack(scores, axis=1), 0)
    return HeadPredictions(values=values, relevance=factors, scores=task.standardise(values)[:, 0])


def _labels(
    task: Task, targets: Targets
) -> tuple[Float[Array, "rows labels"], Bool[Array, " rows"]]:
    """Return the labels as the ring holds them, and the rows that it takes."""
    if isinstance(task, Classification):
        return jnp.argmax(targets.values, axis=1, keepdims=True).astype(float), targets.weight > 0
    varied = (task.scale.deviation > 0).any(axis=1)
    return task.scale.mean + targets.values, (targets.weight > 0) & varied


def _loss(task: Task, targets: Targets, row: Array) -> Loss:
    if isinstance(task, Classification):
        return CrossEntropy(seen=task.including(targets).seen[row])
    return SquaredError(unit=task.scale.deviation[row])
