"""Neighbour heads: averages of recent rows' labels, by an inverse power of their distance.

The weights have no length scale to choose: only the ratios of the distances count.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.arrays import zeros
from jbels.core.chunk import Shape
from jbels.core.numerics import divide, matmul
from jbels.core.pytree import record
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.heads import ROWS_AT_ONCE, HeadFamily, HeadPredictions, Inputs
from jbels.learners.kalman.tasks import Targets

# This is added to squared distances, and is well above their rounding error.
MIN_DISTANCE = 1e-4
# Those are at most about 100. In this unit, their power of -8 times a weight fits in float32.
DISTANCE_UNIT, MAX_WEIGHT = 0.03, 1e6


@dataclasses.dataclass(frozen=True)
class NeighbourHead:
    """A row of age `t` at the squared distance `d` has the weight `(d + (ageing t)^2)^-power`."""

    power: int
    ageing: float


@record
class Window:
    """A ring buffer of the latest labelled rows, whose oldest slot is `next`.

    It has `ROWS_AT_ONCE` spare slots, so that a block can be stored before it is predicted.
    """

    points: Float[Array, "slots inputs"]
    targets: Float[Array, "slots outputs"]
    weight: Float[Array, " slots"]
    squared_norm: Float[Array, " slots"]
    next: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class NeighbourHeads(HeadFamily[Window]):
    """Heads over one window, which holds `config.window` rows, or `max_rows` if that is less."""

    heads: tuple[NeighbourHead, ...]
    max_rows: int | None = None

    @property
    def n_heads(self) -> int:
        return len(self.heads)

    def init(self, config: KalmanBELS, key: Array, shape: Shape) -> Window:
        n_slots = min(config.window, self.max_rows or config.window) + ROWS_AT_ONCE
        return Window(
            points=zeros((n_slots, min(shape.n_features, config.max_linear))),
            targets=zeros((n_slots, shape.n_outputs)),
            weight=zeros(n_slots),
            squared_norm=zeros(n_slots),
            next=zeros((), jnp.int32),
        )

    def predict(self, config: KalmanBELS, state: Window, inputs: Inputs) -> HeadPredictions:
        return self._average(state, inputs.projected, state.next[None])

    def learn(
        self, config: KalmanBELS, state: Window, inputs: Inputs, targets: Targets
    ) -> tuple[Window, HeadPredictions]:
        z, n_slots = inputs.projected, len(state.weight)
        labelled = targets.labelled.astype(jnp.int32)
        slots = (state.next + jnp.cumsum(labelled, dtype=jnp.int32) - labelled) % n_slots
        stored = jnp.where(labelled > 0, slots, n_slots)
        state = Window(
            points=state.points.at[stored].set(z, mode="drop"),
            targets=state.targets.at[stored].set(targets.values, mode="drop"),
            weight=state.weight.at[stored].set(targets.weight, mode="drop"),
            squared_norm=state.squared_norm.at[stored].set(jnp.sum(z * z, axis=1), mode="drop"),
            next=(state.next + labelled.sum(dtype=jnp.int32)) % n_slots,
        )
        return state, self._average(state, z, slots)

    def _average(
        self, window: Window, z: Float[Array, "rows inputs"], slots: Int[Array, " #rows"]
    ) -> HeadPredictions:
        """Predict each row from those stored before its slot in the ring."""
        n_slots = len(window.weight)
        age = slots.astype(float)[None] - jnp.arange(n_slots, dtype=float)[:, None]
        age = jnp.where(age > 0, age, age + n_slots)
        norms = window.squared_norm[:, None] + jnp.sum(z * z, axis=1)[None]
        distance = jnp.maximum(norms - 2 * matmul(window.points, z.T), 0) + MIN_DISTANCE
        # Empty slots have no weight. The last row of `weighted` gives the sum to divide by.
        weight = jnp.minimum(window.weight, MAX_WEIGHT)[None]
        weighted = jnp.concatenate([weight * window.targets.T, weight])
        averages = []
        for head in self.heads:
            closeness = (DISTANCE_UNIT / (distance + (head.ageing * age) ** 2)) ** head.power
            # By age, the row itself and later rows of its block fall among the spare slots.
            sums = matmul(weighted, jnp.where(age <= n_slots - ROWS_AT_ONCE, closeness, 0))
            averages.append(divide(sums[:-1], sums[-1:]).T)
        return HeadPredictions(values=jnp.stack(averages, axis=1))
