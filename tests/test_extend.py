import chex
import jax
import numpy as np
import pytest

import jbels
from jbels.extend import record, register, static
from jbels.layers import RandomFeatures, RidgeOutput, Standardiser
from tests.streams import steady

XS = steady(500)[0]
YS = np.sin(XS[:, 0]) + XS[:, 1]


@record
class Ridge:
    chunk_size: int = static(default=10)
    ridge: float = 0.1


def init(config, key, shape):
    nodes = RandomFeatures.init(key, shape.n_features, 12)
    head = RidgeOutput.init(nodes.width, shape.n_outputs, config.ridge)
    return {"layers": (Standardiser.init(shape.n_features), nodes), "head": head}


def predict(config, learned, x):
    scale, nodes = learned["layers"]
    return jbels.Output(prediction=learned["head"](nodes(scale(x))))


def update(config, learned, rows):
    scale, nodes = learned["layers"][0].learn(rows.x, rows.weight), learned["layers"][1]
    head = learned["head"].learn(nodes(scale(rows.x)), rows.y, rows.label_weight)
    return {"layers": (scale, nodes), "head": head}


@pytest.fixture
def report(own_learners):
    register(Ridge, init=init, predict=predict, update=update, regresses=True)
    return jbels.evaluate(Ridge(), XS, YS)


def test_it_learns_sweeps_and_saves(report, tmp_path):
    assert report.r2 > 0.8
    assert jbels.sweep(Ridge(), XS, YS).runs[0]["mae"] == pytest.approx(report.mae, rel=1e-4)
    with pytest.raises(ValueError, match="no gradient"):
        jbels.tune(Ridge(), XS, YS)
    jbels.save(tmp_path / "own.npz", report.model)
    chex.assert_trees_all_equal(jbels.load(tmp_path / "own.npz"), report.state)
    with pytest.raises(ValueError, match="register it with grow="):
        jbels.grow(report.state, n_features=5)


def test_mistakes_are_named(own_learners):
    functions = {"init": init, "predict": predict, "update": update}
    with pytest.raises(ValueError, match="own learners"):
        register(jbels.BELS, **functions)
    with pytest.raises(TypeError, match="must be decorated"):
        register(type("Plain", (), {}), **functions)
    with pytest.raises(TypeError, match="expected a config"):
        jbels.init(Ridge(), jax.random.key(0), 4, 2)
