"""Heads that average the labels of recent rows, by an inverse power of their distance.

The weights have no length scale to choose: only the ratios of the distances count.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.numerics import divide, matmul
from jbels.core.pytree import record
from jbels.layers.filters import Lesson

# Squared distances are at least this, which is well above their rounding error.
NEAREST = 1e-4
# The rings have this many spare places, so that a block can be stored before it is predicted.
SPARE = 32


class Kernel(NamedTuple):
    """A row of age `t` at squared distance `d` has weight `(d + (ageing t)^2)^-power`."""

    power: int
    ageing: float


@record
class Window:
    """A ring of the latest labelled rows. `next` is the place of the oldest."""

    points: Float[Array, "inputs places"]
    targets: Float[Array, "outputs places"]
    weight: Float[Array, " places"]
    next: Int[Array, ""]


def init(size: int, n_inputs: int, n_outputs: int) -> Window:
    return Window(
        points=jnp.zeros((n_inputs, size + SPARE)),
        targets=jnp.zeros((n_outputs, size + SPARE)),
        weight=jnp.zeros(size + SPARE),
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
    window = dataclasses.replace(
        window,
        points=window.points.at[:, stored].set(z.T, mode="drop"),
        targets=window.targets.at[:, stored].set(lesson.target.T, mode="drop"),
        weight=window.weight.at[stored].set(lesson.weight, mode="drop"),
        next=(window.next + labelled.sum(dtype=jnp.int32)) % n_places,
    )
    return window, _average(window, z, places, kernels)


def _average(window: Window, z: Array, places: Array, kernels: list[Kernel]) -> Array:
    n_places = len(window.weight)
    age = places.astype(float)[:, None] - jnp.arange(n_places, dtype=float)[None]
    age = jnp.where(age > 0, age, age + n_places)
    usable = (age <= n_places - SPARE) & (window.weight > 0)[None]
    lengths = jnp.sum(z * z, axis=1)[:, None] + jnp.sum(window.points**2, axis=0)[None]
    distance = jnp.maximum(lengths - 2 * matmul(z, window.points), 0) + NEAREST
    # Relative to the heaviest row, weights times targets cannot overflow.
    weight = divide(window.weight, window.weight.max())[None]
    weighted = jnp.concatenate([weight * window.targets, weight])
    heads = []
    for power, ageing in kernels:
        far = jnp.where(usable, distance + (ageing * age) ** 2, 1e30)
        closeness = jnp.where(usable, (far.min(axis=1, keepdims=True) / far) ** power, 0)
        sums = jnp.matmul(closeness, weighted.T, precision="highest")
        heads.append(divide(sums[:, :-1], sums[:, -1:]))
    return jnp.stack(heads, axis=1)
