"""Tree heads: forests of gradient-boosted trees over one ring buffer of the latest labelled rows.

The trees change only at the end of a *period* of 32 labelled rows, wherever that falls in a block.
So their predictions do not depend on how a stream is cut into calls.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.chunk import Shape
from jbels.core.loops import repeat_at_least
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.heads import HeadFamily, HeadPredictions, Inputs, overlay
from jbels.learners.kalman.tasks import Classification, Targets, Task
from jbels.learners.kalman.trees import (
    boosting,
    categories,
    draws,
    nodes,
    periods,
    relevance,
    ring,
    schedule,
)
from jbels.learners.kalman.trees.boosting import Forest
from jbels.learners.kalman.trees.losses import CrossEntropy, Loss, SquaredError
from jbels.learners.kalman.trees.periods import Forests
from jbels.learners.kalman.trees.rounds import ROWS_AT_ONCE
from jbels.learners.kalman.trees.schedule import PERIOD, TreeHead

# The ring has fewer places if it would hold more numbers than this.
MAX_RING_VALUES = 2**25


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

    def init(self, config: KalmanBELS, key: Array, shape: Shape) -> Forests:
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
            hashes=jnp.zeros((PERIOD, n_hashes)),
            relevance=relevance.start(shape.n_features),
            activity=jnp.zeros(shape.n_features),
            standing=jnp.ones(()),
            n_periods=jnp.zeros((), jnp.int32),
            seed=draws.hashed(0, *jax.random.key_data(key)),
        )

    def tailored(self, hash_columns: tuple[int, ...], max_rows: int | None) -> "TreeHeads":
        room = None
        if max_rows is not None:
            # It grows in few steps, since each is a compile, and shrinks only at a fleet's start.
            room = (max_rows and self.room) or ROWS_AT_ONCE
            while room < min(max_rows, self.max_rows):
                room = min(8 * room, self.max_rows)
        return dataclasses.replace(self, hash_columns=hash_columns, room=room)

    def grow(self, config: KalmanBELS, state: Forests, key: Array, shape: Shape) -> Forests:
        fresh, old = self.init(config, key, shape), state.ring
        capacity = fresh.ring.capacity
        forests = tuple(
            dataclasses.replace(
                own,
                leaves=ring.moved(old, own.leaves, capacity),
                scores=ring.moved(old, own.scores, capacity),
            )
            for own in state.forests
        )
        n_entries = len(fresh.statistics.by_category)
        statistics = categories.resized(state.statistics, n_entries, len(self.hash_columns))
        rows = ring.resized(old, capacity)
        return overlay(
            dataclasses.replace(state, ring=rows, forests=forests, statistics=statistics), fresh
        )

    def predict(self, config: KalmanBELS, state: Forests, inputs: Inputs) -> HeadPredictions:
        x = self._columns(state, inputs)
        return _predictions(state, [_walk(forest, x)[1] for forest in state.forests], inputs.task)

    def learn(
        self, config: KalmanBELS, state: Forests, inputs: Inputs, targets: Targets
    ) -> tuple[Forests, HeadPredictions]:
        task, (y, stored) = inputs.task, _labels(inputs.task, targets)
        count = state.ring.next % PERIOD + jnp.cumsum(stored, dtype=jnp.int32)
        in_next_period = count - stored.astype(jnp.int32) >= PERIOD
        ends, last_row = count[-1] >= PERIOD, jnp.argmax(count >= PERIOD)
        loss = _loss(task, targets, last_row)

        def learn_part(i: Array, loop: tuple[Forests, HeadPredictions]) -> tuple:
            """Part 0 is the rows up to the end of the period, and part 1 is the rest."""
            state, earlier = loop
            own, x = in_next_period == (i == 1), self._columns(state, inputs)
            leaves, scores = zip(*(_walk(forest, x) for forest in state.forests), strict=True)
            predictions = jax.tree.map(
                lambda new, old: jnp.where(jnp.expand_dims(own, range(1, new.ndim)), new, old),
                *(_predictions(state, scores, task), earlier),
            )
            places = state.ring.places_for(stored & own)
            forests = tuple(
                dataclasses.replace(
                    forest,
                    leaves=forest.leaves.at[:, places].set(leaf.T, mode="drop"),
                    scores=forest.scores.at[:, places].set(score.T, mode="drop"),
                )
                for forest, leaf, score in zip(state.forests, leaves, scores, strict=True)
            )
            in_period = jnp.where(stored & own, places % PERIOD, PERIOD)
            state = dataclasses.replace(
                state,
                ring=ring.store(state.ring, places, x, y, jnp.minimum(targets.weight, 1e6)),
                forests=forests,
                hashes=state.hashes.at[in_period].set(self._hashes(inputs), mode="drop"),
            )
            due = ends & (i == 0)

            def end_period(_: Array, state: Forests) -> Forests:
                return periods.end(self.heads, state, loss, due)

            return repeat_at_least(due.astype(jnp.int32), end_period, state), predictions

        shapes = jax.eval_shape(self.predict, config, state, inputs)
        start = state, jax.tree.map(jnp.zeros_like, shapes)
        return repeat_at_least(1 + in_next_period.any().astype(jnp.int32), learn_part, start)

    def judged(self, state: Forests, standing: Array, task: Task, targets: Targets) -> Forests:
        """Keep the standing at the row that ended a period, if this block has one."""
        stored = _labels(task, targets)[1]
        later = jnp.cumsum(stored[::-1], dtype=jnp.int32)[::-1] - stored.astype(jnp.int32)
        ended = stored & (later == state.ring.next % PERIOD)
        return dataclasses.replace(
            state, standing=jnp.where(ended.any(), standing[jnp.argmax(ended)], state.standing)
        )

    def _capacity(self, shape: Shape) -> int:
        fitting = MAX_RING_VALUES // (shape.n_features + self.n_heads * shape.n_outputs)
        return min(self.room or self.max_rows, max(2 ** (fitting.bit_length() - 1), ROWS_AT_ONCE))

    def _hashes(self, inputs: Inputs) -> Float[Array, "rows categorical"]:
        return inputs.raw[:, list(self.hash_columns)] if self.hash_columns else inputs.raw[:, :0]

    def _columns(self, state: Forests, inputs: Inputs) -> Float[Array, "rows columns"]:
        x = jnp.where(inputs.missing, nodes.MISSING, inputs.raw)
        if not self.hash_columns:
            return x
        encoded = categories.encode(state.statistics, self._hashes(inputs))
        return x.at[:, list(self.hash_columns)].set(encoded)


def _walk(forest: Forest, x: Array) -> tuple[Array, Float[Array, "rows outputs"]]:
    leaves = nodes.walk(forest.trees, x)
    return (leaves - 2**forest.trees.depth).astype(jnp.uint8), nodes.scores(forest.trees, leaves)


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
