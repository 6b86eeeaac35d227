"""BELS with each of its parts swapped, through public names alone."""

import dataclasses
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from jbels.bels import FeatureMap, Pruning, SoftVote, Vote
from jbels.extend import record, static
from jbels.storage import archive
from tests.streams import drifting

XS, YS = drifting(600, period=200)


@record
class Eldest(Vote):
    """The oldest head that is good enough decides, by scores that may be negative."""

    bar: float = 0.5

    def support(self, ballots):
        fit = ballots.voting & (ballots.recent_accuracy >= self.bar)
        return ballots.scores[jnp.where(fit, ballots.age, -1).argmax()]


@record
class Rota(Pruning):
    """Every head is pooled at one age, even the first, and comes back at another."""

    leave_at: int = static(default=3)

    def remove(self, ensemble):
        return (ensemble.age == self.leave_at) | (ensemble.age > 8)

    def pool(self, ensemble):
        return ensemble.age == self.leave_at

    def refill(self, ensemble):
        return True

    def recall(self, pool):
        return pool.age == 7


@record
class Centred(FeatureMap):
    def init(self, config, key, n_features):
        return {"mean": jnp.zeros(n_features), "chunks": jnp.zeros(())}

    def learn(self, config, learned, x, weight):
        return {"mean": weight @ x / weight.sum(), "chunks": learned["chunks"] + 1}

    def transform(self, config, learned, x):
        return jnp.pad(x - learned["mean"][None] / 100, ((0, 0), (0, 1)), constant_values=1)


@record
class Variant(jbels.BELS):
    feature_map: FeatureMap = Centred()
    pruning: Pruning = Rota()


VARIANT = Variant(vote=Eldest(bar=0.25), max_heads=8, max_pool=6, ridge=0.1)


@pytest.fixture(scope="module")
def report():
    return jbels.evaluate(VARIANT, XS, YS, probabilities=True)


def test_each_part_does_its_job(report):
    state = report.state
    assert sorted(state.age[state.active].tolist()) == [0, 1, 2, 3, 8, 9]
    assert sorted(state.age[state.pooled].tolist()) == [4, 5, 6, 7]
    assert state.features["chunks"] == 60
    assert not hasattr(state, "t1")

    scaled = np.clip((XS - XS.mean(axis=0)) / XS.std(axis=0), -5, 5)
    nodes = np.column_stack([scaled - np.asarray(state.features["mean"]) / 100, np.ones(600)])
    scores = np.maximum(nodes @ np.asarray(state.weights[state.age.argmax()]), 0)
    expected = scores / scores.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(report.model.predict_proba(XS), expected, atol=1e-4)
    np.testing.assert_allclose(report.proba[:10], 1 / 3, rtol=1e-6)


def test_a_variant_is_swept_and_compared_under_its_own_name(report):
    votes = [VARIANT.vote, Eldest(bar=0.8)]
    swept = jbels.sweep(VARIANT, XS, YS, grid={"vote": votes}).runs
    compared = jbels.compare([dataclasses.replace(VARIANT, vote=v) for v in votes], (XS, YS)).runs
    assert [run["accuracy"] for run in swept] == pytest.approx(
        [run["accuracy"] for run in compared]
    )
    assert swept[0]["accuracy"] == pytest.approx(report.accuracy) != swept[1]["accuracy"]
    assert compared[0]["learner"] == "Variant(vote=Eldest)"


def test_a_variant_is_saved_with_its_parts(report, tmp_path):
    jbels.save(path := tmp_path / "m.npz", jbels.evaluate(VARIANT, XS[:305], YS[:305]).model)
    rest = jbels.evaluate(jbels.load_model(path), XS[305:], YS[305:])
    assert rest.config == VARIANT
    chex.assert_trees_all_equal(rest.state, report.state)

    facts = json.loads(json.dumps(report.to_dict()))
    assert (facts["model"], facts["config"]["vote"]) == ("Variant", "Eldest(bar=0.25)")
    assert Variant(**facts["config"]) == VARIANT


def test_a_class_of_yours_never_stands_in_for_ours(tmp_path, monkeypatch):
    config = jbels.BELS(n_groups=1, n_enhancement=1, max_heads=2, max_pool=0, vote=SoftVote())
    jbels.save(path := tmp_path / "s.npz", jbels.init(config, jax.random.key(0), 4, 3))
    monkeypatch.setitem(jbels.core.parts.KINDS, "SoftVote", Eldest)
    assert type(jbels.load(path).config.vote) is SoftVote

    # A file from before there were parts has the paper's, and counts ages from now on.
    header, arrays = archive.read(path)
    del header["state"]["parts"], header["state"]["config"]["vote"]
    archive.write(path, header, {k: a for k, a in arrays.items() if "history" not in k})
    assert jbels.load(path).config.vote == jbels.bels.HardVote()


def test_the_soft_vote_is_the_mean_softmax():
    scores = np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)
    idle = dict.fromkeys(["choices", "age", "recent_accuracy"])
    masks = {"voting": jnp.array([True, False, True]), "seen": jnp.ones(2, bool)}
    ballots = jbels.bels.Ballots(scores=jnp.array(scores), **masks, **idle)
    second = 1 / (1 + np.exp((scores[::2, :, 0] - scores[::2, :, 1]) / 2))
    np.testing.assert_allclose(
        SoftVote(temperature=2.0).support(ballots)[:, 1], second.sum(0), 1e-5
    )


def test_mistakes_in_a_part_are_named(report):
    class Undecorated(Eldest):
        pass

    @record
    class Flat(Vote):
        kind: str = "flat"

        def support(self, ballots):
            return ballots.choices[0]

    for vote, message in [
        (Eldest, r"write Eldest\(\)"),
        (Rota(), "vote must be a Vote"),
        (Undecorated(), "must be decorated"),
        (Flat(), r"Flat\.kind must be a number, or be declared static"),
        (SoftVote(temperature=0.0), "temperature"),
    ]:
        with pytest.raises(ValueError, match=message):
            jbels.evaluate(jbels.BELS(vote=vote), XS, YS)
    with pytest.raises(ValueError, match=r"Flat\.support must return \(rows, classes\)"):
        config = dataclasses.replace(report.state.config, vote=Flat(kind=0.0))
        jbels.predict(dataclasses.replace(report.state, config=config), XS)
    with pytest.raises(ValueError, match="Centred cannot take new features"):
        jbels.grow(report.state, n_features=5)
