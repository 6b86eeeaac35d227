"""Generated streams, as pure functions of a key."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

SEA_THRESHOLDS = (8.0, 9.0, 7.0, 9.5)


def sea(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0, 1, 2, 1, 0),
    noise: float = 0.1,
    integers: bool = False,
) -> tuple[Float[Array, "rows 3"], Int[Array, " rows"]]:
    """Street and Kim's SEA; by default the BELS paper's SEA-Abrupt-01210.

    Three features are uniform on [0, 10], and the class says whether the first two add up to
    more than the concept's threshold. The concepts take equal turns, and each label is flipped
    with probability `noise`. With `integers`, as in the AOS-ELM paper, features are 0 to 9.
    """
    x_key, noise_key = jax.random.split(key)
    x = jax.random.uniform(x_key, (n_rows, 3), jnp.float32, maxval=10)
    x = jnp.floor(x) if integers else x
    threshold = jnp.array(SEA_THRESHOLDS, jnp.float32)[_in_turn(concepts, n_rows)]
    return x, _flipped(noise_key, x[:, 0] + x[:, 1] > threshold, noise)


def stagger(
    key: Array, n_rows: int = 13_200, concepts: tuple[int, ...] = (0, 1, 2), noise: float = 0.0
) -> tuple[Float[Array, "rows 9"], Int[Array, " rows"]]:
    """Schlimmer and Granger's STAGGER: a size, a colour and a shape, each one-hot over three.

    The concepts are "small and red", "green or a circle", and "medium or large".
    """
    x_key, noise_key = jax.random.split(key)
    values = jax.random.randint(x_key, (n_rows, 3), 0, 3, jnp.int32)
    size, colour, shape = values.T
    rules = jnp.stack([(size == 0) & (colour == 0), (colour == 1) | (shape == 0), size > 0])
    truth = rules[_in_turn(concepts, n_rows), jnp.arange(n_rows)]
    x = jax.nn.one_hot(values, 3, dtype=jnp.float32).reshape(n_rows, 9)
    return x, _flipped(noise_key, truth, noise)


def _in_turn(concepts: tuple[int, ...], n_rows: int) -> Int[Array, " rows"]:
    return jnp.array(concepts)[jnp.arange(n_rows) // -(-n_rows // len(concepts))]


def _flipped(key: Array, truth: Array, noise: float) -> Int[Array, " rows"]:
    return (truth ^ (jax.random.uniform(key, truth.shape, jnp.float32) < noise)).astype(jnp.int32)
