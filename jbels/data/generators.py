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
) -> tuple[Float[Array, "rows 3"], Int[Array, " rows"]]:
    """Street and Kim's SEA; by default the BELS paper's SEA-Abrupt-01210.

    Three features are uniform on [0, 10], and the class says whether the first two add up to
    more than the concept's threshold. The concepts take equal turns, and each label is flipped
    with probability `noise`.
    """
    x_key, noise_key = jax.random.split(key)
    x = jax.random.uniform(x_key, (n_rows, 3), jnp.float32, maxval=10)
    turn = jnp.arange(n_rows) // -(-n_rows // len(concepts))
    threshold = jnp.array([SEA_THRESHOLDS[concept] for concept in concepts], jnp.float32)[turn]
    flipped = jax.random.uniform(noise_key, (n_rows,), jnp.float32) < noise
    return x, ((x[:, 0] + x[:, 1] > threshold) ^ flipped).astype(jnp.int32)
