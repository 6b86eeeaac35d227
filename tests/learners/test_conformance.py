"""What every learner must do. A new learner joins with one line in `CONFIGS`."""

import contextlib
import copy
import dataclasses
import pickle

import chex
import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest

import jbels
from jbels import native
from jbels.layers import least_squares
from jbels.learners.registry import LEARNERS, WRAPPERS
from tests.configs import small_forests
from tests.shapes import check_fields
from tests.streams import counting_compiles, on_jax_path, steady

CONFIGS = {
    "kalman": jbels.KalmanBELS(n_enhancement=6, window=50),
    "bels": jbels.BELS(n_groups=2, n_enhancement=6, max_heads=6, max_pool=4, ridge=1e-3),
    "bls": jbels.BLS(n_groups=2, n_enhancement=6, ridge=1e-3),
    "aoselm": jbels.AOSELM(n_hidden=20),
    "aoselm-detecting": jbels.AOSELM(n_hidden=20, detect_drift=True, max_concepts=3),
    "reset": jbels.drift.ResetOnDrift(
        learner=jbels.BLS(n_groups=1, n_enhancement=2, ridge=1e-3),
        detector=jbels.drift.PageHinkley(threshold=1e3),
    ),
}
SIZE = 10
XS, YS = steady(400)


@pytest.fixture(
    params=[*CONFIGS, pytest.param("kalman in jax", marks=pytest.mark.slow)], scope="module"
)
def config(request):
    name, _, in_jax = request.param.partition(" in ")
    with contextlib.ExitStack() as stack:
        for context in [on_jax_path(), small_forests()] if in_jax else []:
            stack.enter_context(context)
        yield CONFIGS[name]


def fresh(config, seed=0):
    return jbels.init(config, jax.random.key(seed), n_features=4, n_classes=3)


def changed(config, **fields):
    if isinstance(config, jbels.drift.ResetOnDrift):
        return dataclasses.replace(config, learner=changed(config.learner, **fields))
    return dataclasses.replace(config, **fields)


def weights(state):
    return getattr(state, "learner", state).weights


def chunk(i, **changes):
    rows = slice(i * SIZE, (i + 1) * SIZE)
    whole = jbels.Chunk(x=XS[rows], y=YS[rows], weight=np.ones(SIZE), mask=np.ones(SIZE, bool))
    return dataclasses.replace(whole, **changes)


def stepped(state, indices):
    for i in indices:
        state, _ = jbels.step(state, chunk(i))
    return state


@pytest.fixture(scope="module")
def trained(config):
    return stepped(fresh(config), range(20))


def assert_alike(a, b):
    chex.assert_trees_all_close(a, b, rtol=2e-3, atol=2e-3)


def test_every_learner_is_here():
    assert {type(config) for config in CONFIGS.values()} == {*LEARNERS, *WRAPPERS.values()}


def test_config_is_frozen_keyword_only_and_has_defaults(config):
    default = type(config)()
    assert all(isinstance(leaf, float) for leaf in jax.tree.leaves(default))
    with pytest.raises(dataclasses.FrozenInstanceError):
        default.chunk_size = 3
    with pytest.raises(TypeError):
        type(config)(3)


def test_uniform_before_learning(config):
    np.testing.assert_allclose(jbels.predict(fresh(config), XS[:SIZE]).proba, 1 / 3, rtol=1e-6)


def test_learns(trained):
    output = jbels.predict(trained, XS[200:])
    assert np.mean(output.prediction == YS[200:].astype(np.int32)) > 0.65
    np.testing.assert_allclose(output.proba.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(output.proba.argmax(axis=1), output.prediction)
    assert output.proba.min() >= 0


def test_step_answers_as_predict_does(trained):
    assert_alike(jbels.step(trained, chunk(20))[1], jbels.predict(trained, chunk(20).x))


def test_update_learns_as_step_does():
    """One function serves all learners. The test of masked rows calls it for each."""
    state = stepped(fresh(CONFIGS["bls"]), range(20))
    assert_alike(jbels.step(state, chunk(20))[0], jbels.update(state, chunk(20)))


@pytest.mark.slow
def test_eager_equals_jit(trained):
    if isinstance(trained.config, jbels.KalmanBELS):
        # Without `jit` the trees' loops take most of a minute.
        trained = stepped(fresh(changed(trained.config, trees=False)), range(20))
    with jax.disable_jit():
        eager = jbels.step(trained, jax.tree.map(jnp.asarray, chunk(20)))
    assert_alike(eager, jbels.step(trained, chunk(20)))


def test_scan_equals_a_loop_and_resumes_exactly(config, trained):
    halves = [jbels.chunked(XS[rows], YS[rows], size=SIZE) for rows in np.s_[:200, 200:]]
    state, _ = jbels.scan(fresh(config), halves[0])
    assert_alike(state, trained)
    resumed = jbels.scan(pickle.loads(pickle.dumps(state)), halves[1])
    chex.assert_trees_all_equal(resumed, jbels.scan(copy.deepcopy(state), halves[1]))
    chex.assert_trees_all_equal(resumed, jbels.scan(state, halves[1]))


@pytest.mark.slow
def test_vmap_over_ridges_and_seeds_equals_separate_runs(config, x64):
    if isinstance(config, jbels.KalmanBELS) and not native.is_turned_off():
        pytest.skip("the kernel has no float64, so this is the case 'kalman in jax'")
    chunks = jbels.chunked(XS[:195], YS[:195], size=SIZE)

    def run(ridge, seed):
        return jbels.scan(fresh(changed(config, ridge=ridge), seed), chunks)[1]

    ridges, seeds = [1e-4, 1.0, 30.0], [0, 1, 2]
    together = jax.jit(jax.vmap(run))(jnp.array(ridges), jnp.array(seeds))
    apart = jax.tree.map(lambda *leaves: np.stack(leaves), *map(run, ridges, seeds))
    chex.assert_trees_all_close(together, apart, atol=1e-6)
    assert together.proba.dtype == np.float64


def test_one_compile_whatever_the_numbers_and_stable_types(config, trained):
    other = fresh(changed(config, ridge=0.5), seed=1)
    with counting_compiles() as compiles:
        later = stepped(other, range(3))
    assert compiles == []
    assert jax.tree.map(jax.typeof, later) == jax.tree.map(jax.typeof, other)


def test_no_label_leak(trained):
    _, output = jbels.step(trained, chunk(20))
    _, misled = jbels.step(trained, chunk(20, y=(chunk(20).y + 1) % 3))
    chex.assert_trees_all_equal(output, misled)


def test_a_row_does_not_affect_the_prediction_of_another(trained):
    wild = np.vstack([np.full((1, 4), 1e12), chunk(20).x[1:]])
    calm, disturbed = jbels.predict(trained, chunk(20).x), jbels.predict(trained, wild)
    np.testing.assert_array_equal(calm.proba[1:], disturbed.proba[1:])
    chex.assert_tree_all_finite(disturbed)


def test_masked_rows_do_not_exist(trained):
    mask = np.arange(SIZE) % 3 > 0
    x = np.where(mask[:, None], chunk(20).x, np.nan)
    padded, output = jbels.step(trained, chunk(20, x=x, mask=mask))
    short = jbels.update(trained, jbels.Chunk(x=x[mask], y=chunk(20).y[mask]))
    assert_alike(jbels.predict(padded, XS[:SIZE]), jbels.predict(short, XS[:SIZE]))
    assert output.skipped == 0


def test_an_empty_chunk_changes_nothing(config, trained):
    for state in (fresh(config), trained):
        masked, _ = jbels.step(state, chunk(20, mask=np.zeros(SIZE, bool)))
        chex.assert_trees_all_equal(masked, state)
    chex.assert_trees_all_equal(jbels.update(trained, jbels.Chunk(x=XS[:0], y=YS[:0])), trained)


def test_unlabelled_rows_do_not_train_the_output(trained):
    state, output = jbels.step(trained, chunk(20, y=np.full(SIZE, -1)))
    np.testing.assert_array_equal(weights(state), weights(trained))
    assert output.skipped == 0


def test_heavier_rows_pull_harder(trained):
    x, wrong = chunk(20).x, (chunk(20).y + 1) % 3

    def belief(weight):
        state, _ = jbels.step(trained, chunk(20, y=wrong, weight=np.full(SIZE, weight)))
        output = jbels.predict(state, x)
        if isinstance(state.config, jbels.KalmanBELS):
            # Heavy rows that its heads got wrong also teach its combiner to distrust them.
            return output.issued[np.arange(SIZE), : state.spec.n_heads, wrong].mean()
        return output.proba[np.arange(SIZE), wrong].mean()

    assert belief(0.0) < belief(5.0) < belief(100.0)


def test_weight_two_is_a_repeated_row(trained):
    if isinstance(trained.config, jbels.KalmanBELS):
        pytest.skip("a repeated row also makes it forget more; test_kalman has the case without")
    x, y = chunk(20).x, chunk(20).y
    weighted, _ = jbels.step(trained, chunk(20, weight=np.repeat([2.0, 0.0], 5)))
    repeated, _ = jbels.step(trained, chunk(20, x=np.tile(x[:5], (2, 1)), y=np.tile(y[:5], 2)))
    assert_alike(jbels.predict(weighted, x), jbels.predict(repeated, x))


@pytest.mark.parametrize(
    ("field", "value"),
    [("x", np.nan), ("x", np.inf), ("x", 1e30), ("y", 3), ("y", -2), ("weight", -1.0)],
)
def test_a_bad_row_is_skipped_and_counted(trained, field, value):
    column = np.array(getattr(chunk(20), field))
    column[4] = value
    state, output = jbels.step(trained, chunk(20, **{field: column}))
    without, _ = jbels.step(trained, chunk(20, mask=np.arange(SIZE) != 4))
    assert output.skipped == 1
    chex.assert_tree_all_finite((state, output))
    assert_alike(state, without)


def test_a_class_not_yet_seen_never_wins(config):
    state, _ = jbels.step(fresh(config), chunk(0, y=np.full(SIZE, 2)))
    output = jbels.predict(state, 1e3 * XS[:SIZE])
    assert output.proba.shape == (SIZE, 3)
    np.testing.assert_array_equal(output.prediction, 2)


def test_grow_keeps_every_prediction(trained):
    grown = jbels.grow(trained, n_features=6, n_classes=5)
    output = jbels.predict(grown, np.pad(XS[200:], ((0, 0), (0, 2))))
    np.testing.assert_array_equal(output.prediction, jbels.predict(trained, XS[200:]).prediction)
    np.testing.assert_allclose(output.proba.sum(axis=1), 1, rtol=1e-5)
    assert output.proba.shape == (200, 5)


def test_a_class_and_a_feature_added_half_way_are_learned(trained):
    rng = np.random.default_rng(0)
    new = rng.random(1000) < 0.3
    x, y = steady(1000)
    x, y = np.column_stack([x, 3.0 * new, rng.normal(size=1000)]), np.where(new, 3, y)
    grown = jbels.grow(trained, n_features=6, n_classes=5)
    predicted = np.ravel(jbels.scan(grown, jbels.chunked(x, y, SIZE))[1].prediction)
    assert np.mean(predicted[500:][new[500:]] == 3) > 0.8
    assert 4 not in predicted


def test_constant_rows_keep_the_state_finite(config):
    constant = jbels.chunked(np.zeros((200, 4)), np.zeros(200, int), size=SIZE)
    chex.assert_tree_all_finite(jbels.scan(fresh(config), constant))


def test_seeds(config, trained):
    chex.assert_trees_all_equal(stepped(fresh(config), range(20)), trained)
    assert not np.allclose(weights(stepped(fresh(config, seed=1), range(20))), weights(trained))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": XS[:SIZE, :3]}, r"x must have shape \(rows, 4\)"),
        ({"x": XS[0]}, r"x must have shape \(rows, 4\)"),
        ({"y": YS[:3]}, r"y must have shape \(10,\)"),
        ({"mask": np.ones((SIZE, 1), bool)}, "mask must have shape"),
    ],
)
def test_wrong_shapes_are_named(trained, changes, message):
    with pytest.raises(ValueError, match=message):
        jbels.step(trained, chunk(0, **changes))


@pytest.mark.parametrize(
    "field", [{"ridge": 0.0}, {"ridge": np.nan}, {"chunk_size": 0}, {"chunk_size": 2.5}]
)
def test_bad_fields_are_named(config, field):
    with pytest.raises(ValueError, match=next(iter(field))):
        fresh(changed(config, **field))


def test_the_state_and_the_output_have_their_annotated_shapes(trained):
    for record in jbels.step(trained, chunk(20)):
        check_fields(record)


def test_a_call_against_its_annotation_fails_in_the_tests():
    with pytest.raises(jaxtyping.TypeCheckError):
        least_squares.weigh(jnp.ones((3, 2)), jnp.ones(1))
