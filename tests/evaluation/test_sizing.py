"""A state grows in few steps, which streams share."""

import jax

import jbels
from jbels.data.limits import Limits
from jbels.runtime import sizing

DEFAULT = Limits()


def like(config, n_features, n_classes):
    return jax.eval_shape(lambda: jbels.init(config, jax.random.key(0), n_features, n_classes))


def larger(state, n_features, n_classes, limits=DEFAULT, fleet=False):
    return sizing.larger_sizes(state, n_features, n_classes, limits, 1, fleet)


def test_hundreds_of_arrivals_take_a_few_shapes():
    state, shapes = like(jbels.KalmanBELS(trees=False), 32, 4), []
    for n in range(1, 501):
        if sizes := larger(state, n, n // 5):
            state = jax.eval_shape(lambda own, sizes=sizes: jbels.grow(own, **sizes), state)
            shapes.append(state.data_shape[:2])
    assert shapes == [(32, 8), (128, 8), (128, 32), (512, 32), (512, 128)]


def test_streams_of_other_widths_reach_the_same_shape():
    states = [like(jbels.KalmanBELS(trees=False), n, 2) for n in (40, 56)]
    assert larger(states[0], 41, 2) == larger(states[1], 57, 2) == {"n_features": 128}


def test_the_margin_is_narrow_where_memory_counts():
    state = like(jbels.KalmanBELS(), 40, 2)
    assert larger(state, 41, 2, fleet=True) == {"n_features": 60}
    assert larger(state, 41, 2, Limits(max_model_mb=9)) == {"n_features": 60}
