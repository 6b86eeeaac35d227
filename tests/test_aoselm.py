import dataclasses
import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jbels
from jbels import aoselm
from jbels.data.generators import stagger
from tests.streams import steady

CONCEPTS = [stagger(jax.random.key(i), 1000, (i,)) for i in range(3)]
FUNCTIONS = [lambda x: np.sinc(x / np.pi), np.sin, lambda x: np.exp(-(x**2) / 2)]
GRID = np.linspace(-10, 10, 200)[:, None]


def in_turn(state, concepts):
    for i, (x, y) in enumerate(concepts):
        state = jbels.update(aoselm.start_concept(state) if i else state, jbels.Chunk(x=x, y=y))
    return state


@functools.cache
def three_classifiers():
    config = jbels.AOSELM(n_hidden=20, max_concepts=3)
    return in_turn(jbels.init(config, jax.random.key(0), 9, 2), CONCEPTS)


@functools.cache
def three_curves():
    draws = np.random.default_rng(0).uniform(-10, 10, (3, 20_000, 1))
    state = jbels.init(jbels.AOSELM(n_hidden=100), jax.random.key(0), 1, n_targets=1)
    return in_turn(state, [(x, f(x)) for x, f in zip(draws, FUNCTIONS, strict=True)])


@pytest.mark.parametrize("concept", range(3))
def test_every_concept_is_kept(concept):
    x, y = CONCEPTS[concept]
    output = aoselm.predict(three_classifiers(), x, concept=concept)
    np.testing.assert_array_equal(output.prediction, y)
    again = aoselm.reactivate_concept(three_classifiers(), concept)
    np.testing.assert_array_equal(jbels.predict(again, x).prediction, y)


def test_dropping_a_concept_frees_its_slot_and_spares_the_others():
    state, x = three_classifiers(), CONCEPTS[0][0]
    with pytest.raises(ValueError, match="raise max_concepts"):
        aoselm.start_concept(state)
    dropped = aoselm.drop_concept(state, 1)
    np.testing.assert_array_equal(
        *(aoselm.predict(s, x, concept=0).proba for s in (state, dropped))
    )
    with pytest.raises(ValueError, match=r"no concept 1; those in use are \[0, 2\]"):
        aoselm.predict(dropped, x, concept=1)
    fresh = aoselm.start_concept(dropped)
    assert fresh.concept == 1
    np.testing.assert_array_equal(jbels.predict(fresh, x).proba, 0.5)


def test_the_active_concept_cannot_be_dropped():
    with pytest.raises(ValueError, match="is active"):
        aoselm.drop_concept(three_classifiers(), 2)


def test_concepts_work_under_jit_and_vmap():
    def under(concept):
        return jbels.predict(
            aoselm.reactivate_concept(three_classifiers(), concept), CONCEPTS[1][0]
        )

    output = jax.jit(jax.vmap(under))(np.arange(3))
    np.testing.assert_array_equal(output.prediction[1], CONCEPTS[1][1])


@pytest.mark.parametrize("concept", range(3))
def test_every_curve_is_recovered_with_no_constant(concept):
    fit, truth = aoselm.predict(three_curves(), GRID, concept=concept), FUNCTIONS[concept](GRID)
    assert 1 - np.mean((np.asarray(fit.prediction) - truth) ** 2) / truth.var() > 0.99


def test_amplification_can_be_given():
    default = aoselm.predict(three_curves(), GRID, concept=1).prediction
    raw = aoselm.predict(three_curves(), GRID, concept=1, amplification=1).prediction
    np.testing.assert_allclose(3 * raw, default, atol=1e-5)
    with pytest.raises(ValueError, match="amplification is for regression"):
        aoselm.predict(three_classifiers(), CONCEPTS[0][0], amplification=2)


def test_a_falling_rank_warns_and_a_rising_one_does_not():
    x, y = steady(2000, n_features=30)

    def before_and_after(config, n_rows):
        before = jbels.update(jbels.init(config, jax.random.key(0), 30, 3), jbels.Chunk(x=x, y=y))
        chunk = jbels.Chunk(x=x, y=y, mask=np.arange(2000) < n_rows)
        return before, jbels.update(jbels.grow(before, n_hidden=60), chunk)

    config = jbels.AOSELM(n_hidden=40)
    assert aoselm.compare_ranks(*before_and_after(config, 2000)) == (40, 60)
    with pytest.warns(aoselm.UnderfittingWarning, match="fell from 40"):
        aoselm.compare_ranks(*before_and_after(dataclasses.replace(config, ridge=1e-6), 3))


def test_other_learners_are_refused():
    with pytest.raises(TypeError, match="state of an AOSELM"):
        aoselm.start_concept(jbels.init(jbels.BLS(), jax.random.key(0), 2, 2))


@pytest.mark.parametrize("outputs", [{"n_classes": 3}, {"n_targets": 1}])
def test_merged_shards_equal_sequential_training(outputs, x64):
    xs, ys = steady(60)
    ys = ys if "n_classes" in outputs else 100 + xs[:, 0] * ys
    state = jbels.init(jbels.AOSELM(n_hidden=12), jax.random.key(0), 4, **outputs)
    state = jbels.aoselm.calibrate(state, xs)

    def learned(mask):
        return jbels.update(state, jbels.Chunk(x=xs, y=ys, mask=mask))

    @given(st.lists(st.integers(0, 3), min_size=60, max_size=60))
    def check(owners):
        merged = jbels.aoselm.merge(*(learned(np.equal(owners, i)) for i in range(4)))
        whole = learned(np.ones(60, bool))
        for figure in (lambda s: s.weights), (lambda s: jbels.predict(s, xs).prediction):
            np.testing.assert_allclose(figure(merged), figure(whole), atol=1e-7)

    check()


@pytest.mark.parametrize(
    ("seed", "scale", "message"), [(1, 1, "hidden layers differ"), (0, 2, "scalings differ")]
)
def test_merge_refuses_states_that_do_not_share_a_layer(seed, scale, message):
    def calibrated(seed, scale):
        state = jbels.init(jbels.AOSELM(n_hidden=12), jax.random.key(seed), 4, 3)
        return jbels.aoselm.calibrate(state, scale * steady(60)[0])

    with pytest.raises(ValueError, match=message):
        jbels.aoselm.merge(calibrated(0, 1), calibrated(seed, scale))
