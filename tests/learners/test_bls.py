import jax
import numpy as np

import jbels
from tests.streams import steady
from tests.twins.bels import Features, Head


def test_freezes_its_features_and_fits_all_rows(x64):
    config = jbels.BLS(n_groups=2, n_enhancement=8, ridge=1e-3)
    xs, ys = steady(330)
    state = jbels.init(config, jax.random.key(0), n_features=4, n_classes=3)
    features = Features(config, state.features.projection, state.features.enhancement)
    features.learn(xs[:50])
    head = Head(config.ridge)
    head.learn(features.transform(xs), np.eye(3)[ys])

    state, _ = jbels.scan(state, jbels.chunked(xs, ys, size=50))
    np.testing.assert_allclose(state.weights, head.weights, atol=1e-7)
    np.testing.assert_allclose(state.gram, head.gram, atol=1e-6)
    np.testing.assert_allclose(state.cross, head.cross, atol=1e-6)
    np.testing.assert_allclose(state.t1, features.t1, atol=1e-8)
    np.testing.assert_allclose(state.t2, features.t2, atol=1e-8)
