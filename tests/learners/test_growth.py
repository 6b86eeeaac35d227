"""What is particular to `grow`. The conformance suite checks it on every learner."""

import jax
import numpy as np
import pytest

import jbels
from tests.streams import steady

XS, YS = steady(200)


@pytest.mark.parametrize("kind", [jbels.BELS, jbels.BLS])
@pytest.mark.parametrize("scaling", ["none", "row"])
def test_old_rows_keep_their_class_under_every_scaling(kind, scaling):
    state = jbels.init(kind(n_enhancement=4, scaling=scaling, ridge=1e-3), jax.random.key(0), 4, 3)
    state, _ = jbels.scan(state, jbels.chunked(XS, YS, 50))
    grown = jbels.predict(jbels.grow(state, n_features=6), np.pad(XS, ((0, 0), (0, 2))))
    np.testing.assert_array_equal(grown.prediction, jbels.predict(state, XS).prediction)


def test_added_nodes_change_no_prediction_and_differ_each_time():
    state = jbels.init(jbels.AOSELM(n_hidden=10), jax.random.key(0), 4, 3)
    state = jbels.update(state, jbels.Chunk(x=XS, y=YS))
    grown = jbels.grow(jbels.grow(state, n_hidden=20), n_hidden=30)
    np.testing.assert_allclose(*(jbels.predict(s, XS).proba for s in (grown, state)), atol=1e-3)
    assert len(np.unique(grown.hidden.weights)) == 4 * 30


@pytest.mark.parametrize(
    ("config", "outputs", "sizes", "message"),
    [
        (jbels.BLS(), {"n_classes": 3}, {"n_features": 3}, "cannot shrink n_features from 4 to 3"),
        (jbels.BLS(), {"n_classes": 3}, {"n_classes": 2}, "cannot shrink n_classes"),
        (jbels.BLS(), {"n_classes": 3}, {"n_hidden": 9}, "only AOSELM can add nodes"),
        (jbels.AOSELM(), {"n_targets": 1}, {"n_hidden": 9}, "cannot shrink n_hidden"),
        (jbels.AOSELM(), {"n_targets": 1}, {"n_classes": 9}, "for regression"),
    ],
)
def test_mistakes_are_named(config, outputs, sizes, message):
    with pytest.raises(ValueError, match=message):
        jbels.grow(jbels.init(config, jax.random.key(0), 4, **outputs), **sizes)
