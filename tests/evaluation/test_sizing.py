"""Under JAX a state starts at one of a few shapes and grows in few steps, which streams share."""

import jax
import numpy as np
import pytest

import jbels
from jbels.data.limits import Limits
from jbels.engine import sizing
from tests.streams import counting_compiles, drifting

pytestmark = pytest.mark.usefixtures("jax_path")
DEFAULT = Limits()
SMALL = jbels.KalmanBELS(trees=False, n_enhancement=6, window=20, max_linear=6)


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
    assert shapes == [(32, 8), (128, 32), (512, 128)]


def test_streams_of_other_widths_reach_the_same_shape():
    states = [like(jbels.KalmanBELS(trees=False), n, 2) for n in (40, 56)]
    assert larger(states[0], 41, 2) == larger(states[1], 57, 2) == {"n_features": 128}


@pytest.mark.parametrize("n_classes", [3, 8])
def test_classes_that_are_few_or_have_never_grown_keep_their_room(n_classes):
    assert larger(like(jbels.KalmanBELS(), 40, 8), 41, n_classes) == {"n_features": 128}


def test_the_margin_is_narrow_where_memory_counts():
    state = like(jbels.KalmanBELS(), 40, 2)
    assert larger(state, 41, 2, fleet=True) == {"n_features": 60}
    assert larger(state, 41, 2, Limits(max_model_mb=9)) == {"n_features": 60}


def test_files_of_nearly_one_shape_share_their_programs():
    jbels.evaluate(SMALL, *drifting(100, n_features=4, n_classes=3))
    with counting_compiles() as compiles:
        report = jbels.evaluate(SMALL, *drifting(150, n_features=7, n_classes=3))
    assert compiles == []
    assert (report.state.n_features, report.state.n_classes) == (7, 3)


@pytest.mark.parametrize(
    ("config", "task"),
    [
        (SMALL, "classification"),
        pytest.param(jbels.KalmanBELS(max_linear=6), "regression", marks=pytest.mark.slow),
    ],
)
def test_the_state_that_users_get_has_their_own_shape(config, task, tmp_path):
    xs, ys = drifting(300, n_features=3, n_classes=3)
    model = jbels.evaluate(config, xs, ys, task=task).model
    jbels.save(tmp_path / "model.npz", model)
    for state in model.state, jbels.load(tmp_path / "model.npz"):
        output = jbels.predict(state, xs.astype(np.float32))
        if task == "regression":
            np.testing.assert_allclose(output.prediction[:, 0], model.predict(xs), atol=1e-4)
        else:
            np.testing.assert_allclose(output.proba, model.predict_proba(xs), atol=1e-4)


@pytest.mark.slow
def test_a_stream_in_which_both_arrive_grows_them_together():
    shops, labels = [f"shop {max(i - 1000, 0) // 2}" for i in range(1100)], np.arange(1100) % 2
    labels[1001:1005] = 2, 3, 4, 5
    report = jbels.evaluate(SMALL, {"shop": shops, "label": [f"class {i}" for i in labels]})
    assert (report.state.n_features, report.state.n_classes) == (128, 32)
