"""A head family is added without editing the learner, and a model keeps the heads it began with."""

import dataclasses
import json

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from jbels.extend import HeadFamily, HeadPredictions
from jbels.learners.kalman import spec
from jbels.learners.kalman.heads.broad import BroadHead, BroadHeads
from tests.streams import steady

CONFIG = jbels.KalmanBELS(n_enhancement=6, window=20, trees=False)
XS, YS = steady(400)


@dataclasses.dataclass(frozen=True)
class Cycles(HeadFamily):
    """Each head repeats the label from so many rows ago."""

    periods: tuple[int, ...]

    @property
    def n_heads(self):
        return len(self.periods)

    def init(self, config, key, shape):
        return jnp.zeros((max(self.periods), shape.n_outputs))

    def predict(self, config, state, inputs):
        ends = jnp.full(len(inputs.raw), len(state))
        return HeadPredictions(values=state[ends[:, None] - jnp.array([self.periods])])

    def learn(self, config, state, inputs, targets):
        labelled = targets.weight > 0
        labels = jnp.vstack([state, targets.values[jnp.argsort(~labelled, stable=True)]])
        ends = len(state) + jnp.cumsum(labelled) - labelled.astype(int)
        values = labels[ends[:, None] - jnp.array([self.periods])]
        return labels[labelled.sum() + jnp.arange(len(state))], HeadPredictions(values=values)


@pytest.mark.slow
def test_a_new_family_is_compared_saved_and_grown(tmp_path):
    ys = np.tile(np.random.default_rng(0).integers(3, size=37), 11)[:400]
    config = dataclasses.replace(CONFIG, families=(Cycles(periods=(5, 37)),))
    report = jbels.evaluate(config, XS, ys)
    assert report.accuracy > 0.85 > 0.6 > jbels.evaluate(CONFIG, XS, ys).accuracy
    assert "Cycles(periods=(5, 37))" in json.dumps(report.to_dict())
    assert "KalmanBELS(families=Cycles)" in str(jbels.compare([CONFIG, config], {"a": (XS, ys)}))
    assert len(jbels.sweep(config, XS, ys, grid={"ridge": [1.0, 2.0]}).runs) == 2

    jbels.save(tmp_path / "m.npz", report.model)
    chex.assert_trees_all_equal(jbels.load(tmp_path / "m.npz"), report.state)
    assert jbels.grow(report.state, n_classes=5).heads["Cycles"].shape == (37, 5)


@pytest.mark.parametrize(
    ("families", "message"),
    [((Cycles,), "a tuple of HeadFamily values"), ((Cycles((1,)), Cycles((2,))), "Cycles twice")],
)
def test_wrong_families_are_refused(families, message):
    with pytest.raises(ValueError, match=message):
        jbels.evaluate(jbels.KalmanBELS(families=families), XS, YS)


@pytest.mark.parametrize("group", [None, np.arange(400) // 150], ids=["alone", "fleet"])
def test_other_default_tables_leave_a_saved_model_as_it_was(monkeypatch, tmp_path, group):
    def run(model, rows):
        own = None if group is None else group[rows]
        return jbels.evaluate(model, XS[rows], YS[rows], group=own, probabilities=True)

    whole = run(CONFIG, np.s_[:])
    jbels.save(tmp_path / "m.npz", run(CONFIG, np.s_[:200]).model)
    monkeypatch.setitem(spec.FAMILIES, "broad", BroadHeads(heads=(BroadHead(9, 1, 1, 1),)))
    later = run(jbels.load_model(tmp_path / "m.npz"), np.s_[200:])
    np.testing.assert_array_equal(later.proba, whole.proba[200:])
    assert not np.allclose(run(CONFIG, np.s_[:]).proba, whole.proba, atol=0.01)
