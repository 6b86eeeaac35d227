import jax.numpy as jnp
import numpy as np

from jbels.layers.scaling import Moments, standardise_rows


def test_moments_over_chunks_equal_those_of_the_whole():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(200, 3)) + 3) * [1e-6, 1, 1e9]
    weight = rng.random(200)
    moments = Moments.empty(3)
    for rows in np.split(np.arange(200), 20):
        moments = moments.including(jnp.asarray(x[rows]), jnp.asarray(weight[rows]))
    mean = np.average(x, axis=0, weights=weight)
    np.testing.assert_allclose(moments.mean.value, mean, rtol=1e-5)
    variance = np.average((x - mean) ** 2, axis=0, weights=weight)
    np.testing.assert_allclose(moments.variance.value, variance, rtol=1e-4)


def test_no_spread_gives_zero():
    x = jnp.full((7, 3), 0.1)
    moments = Moments.empty(3).including(x, jnp.ones(7)).including(x, jnp.ones(7))
    assert not moments.standardise(x + 1).any()
    assert not standardise_rows(x, 3).any()
