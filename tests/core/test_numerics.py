import jax
import jax.numpy as jnp

from jbels.core.numerics import Sum


def test_a_sum_keeps_counting_where_float32_stops():
    total = Sum.zeros().plus(jnp.float32(1e8))
    total = jax.lax.fori_loop(0, 80_000, lambda _, total: total.plus(jnp.float32(1)), total)
    assert float(total.value) == 1e8 + 80_000
