"""What the generators share: which concept each row has, uniform numbers, and label noise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.checks import check_count, check_number

Stream = tuple[Float[Array, "rows features"], Int[Array, " rows"]]


def turn_length(n_rows: int, concepts: tuple[int, ...]) -> int:
    return -(-n_rows // len(concepts))


def uniform(key: Array, *shape: int) -> Array:
    return jax.random.uniform(key, shape, jnp.float32)


def in_turn(
    key: Array, n_rows: int, concepts: tuple[int, ...], width: float, known: int = 2**16
) -> Int[Array, " rows"]:
    """Return each row's concept."""
    check_count("n_rows", n_rows)
    check_number("width", width, 0)
    if len(concepts) == 0 or not all(concept in range(known) for concept in concepts):
        raise ValueError(f"concepts must be whole numbers from 0 to {known - 1}, not {concepts}")
    jitter = jax.random.logistic(jax.random.fold_in(key, 99), (n_rows,), jnp.float32) * width / 4
    place = jnp.arange(n_rows, dtype=jnp.int32) + jnp.round(jitter).astype(jnp.int32)
    turn = jnp.clip(place, 0, n_rows - 1) // turn_length(n_rows, concepts)
    return jnp.array(concepts, jnp.int32)[turn]


def noisy(key: Array, truth: Array, noise: float, n_classes: int) -> Int[Array, " rows"]:
    check_number("noise", noise, 0, 1)
    draw = uniform(key, len(truth))
    # Below `noise` the same draw is still uniform, and picks the other class.
    other = 1 + (draw / jnp.maximum(noise, 1e-30).astype(jnp.float32) * (n_classes - 1)).astype(
        jnp.int32
    )
    return (truth.astype(jnp.int32) + jnp.where(draw < noise, other, 0)) % n_classes
