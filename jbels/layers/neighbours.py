"""Heads that average the labels of recent rows, by an inverse power of their distance.

The weights have no length scale to choose: only the ratios of the distances count.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.numerics import divide, matmul
from jbels.core.pytree import record
from jbels.layers.filters import Lesson

# Squared distances are at least this, which is well above their rounding error.
NEAREST = 1e-4
# They are at most about 100. Measured in this unit, their eighth power fits in float32.
UNIT, HEAVIEST = 0.03, 1e6
# The rings have this many spare places, so that a block can be stored before it is predicted.
SPARE = 32


class Kernel(NamedTuple):
    """A row of age `t` at squared distance `d` has weight `(d + (ageing t)^2)^-power`."""

    power: int
    ageing: float


@record
class Window:
    """A ring of the latest labelled rows and their squared lengths. `next` is the oldest place."""

    points: Float[Array, "places inputs"]
    targets: Float[Array, "places outputs"]
    weight: Float[Array, " places"]
    square: Float[Array, " places"]
    next: Int[Array, ""]


def init(size: int, n_inputs: int, n_outputs: int) -> Window:
    return Window(
        points=jnp.zeros((size + SPARE, n_inputs)),
        targets=jnp.zeros((size + SPARE, n_outputs)),
        weight=jnp.zeros(size + SPARE),
        square=jnp.zeros(size + SPARE),
        next=jnp.zeros((), jnp.int32),
    )


def forecast(window: Window, z: Array, kernels: list[Kernel]) -> Float[Array, "rows heads outputs"]:
    return _average(window, z, window.next[None], kernels)


def learn(
    window: Window, z: Float[Array, "rows inputs"], lesson: Lesson, kernels: list[Kernel]
) -> tuple[Window, Float[Array, "rows heads outputs"]]:
    """Store at most `SPARE` rows, and predict each from those before it."""
    n_places, labelled = len(window.weight), (lesson.weight > 0).astype(jnp.int32)
    places = (window.next + jnp.cumsum(labelled, dtype=jnp.int32) - labelled) % n_places
    stored = jnp.where(labelled > 0, places, n_places)
    window = Window(
        points=window.points.at[stored].set(z, mode="drop"),
        targets=window.targets.at[stored].set(lesson.target, mode="drop"),
        weight=window.weight.at[stored].set(lesson.weight, mode="drop"),
        square=window.square.at[stored].set(jnp.sum(z * z, axis=1), mode="drop"),
        next=(window.next + labelled.sum(dtype=jnp.int32)) % n_places,
    )
    return window, _average(window, z, places, kernels)


def _average(window: Window, z: Array, places: Array, kernels: list[Kernel]) -> Array:
    n_places = len(window.weight)
    age = places.astype(float)[None] - jnp.arange(n_places, dtype=float)[:, None]
    age = jnp.where(age > 0, age, age + n_places)
    squares = window.square[:, None] + jnp.sum(z * z, axis=1)[None]
    distance = jnp.maximum(squares - 2 * matmul(window.points, z.T), 0) + NEAREST
    # Empty places have no weight.
    weight = jnp.minimum(window.weight, HEAVIEST)[None]
    weighted = jnp.concatenate([weight * window.targets.T, weight])
    heads = []
    for power, ageing in kernels:
        closeness = (UNIT / (distance + (ageing * age) ** 2)) ** power
        sums = matmul(weighted, jnp.where(age <= n_places - SPARE, closeness, 0))
        heads.append(divide(sums[:-1], sums[-1:]).T)
    return jnp.stack(heads, axis=1)
