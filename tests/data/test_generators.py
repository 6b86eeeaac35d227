import jax
import numpy as np

from jbels.data.generators import sea


def test_sea_follows_its_concepts_with_ten_percent_noise():
    xs, ys = map(np.asarray, sea(jax.random.key(0)))
    clean = xs[:, 0] + xs[:, 1] > np.repeat([8, 9, 7, 9, 8], 20_000)
    np.testing.assert_allclose((clean != ys).reshape(5, -1).mean(axis=1), 0.1, atol=0.01)
