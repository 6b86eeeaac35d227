"""KalmanBELS's boosted trees, and what they give the other heads."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from jbels.learners.kalman.trees import boosting, losses, nodes, relevance, ring

RNG = np.random.default_rng(0)
XS = RNG.normal(size=(6000, 12))
NOISE = RNG.normal(size=6000)
BOXES = (XS[:, 0] > 0.5) ^ (XS[:, 1] > -0.5)


def test_a_tree_takes_the_best_split_and_its_leaves_a_newton_step(x64):
    x, weight = np.column_stack([XS[:64, 0], np.arange(64) % 4]), RNG.uniform(0.5, 2, 64)
    y = np.where(x[:, 1] > 1, 5.0, 1.0) + 0.01 * NOISE[:64]
    rows = jax.tree.map(jnp.asarray, ring.empty(2, 1, 64))
    rows = ring.store(rows, jnp.arange(64), *map(jnp.asarray, (x, y[:, None], weight)))
    settings = {"rate": jnp.array(0.3), "l2": jnp.array(3.0), "seed": jnp.uint32(0)}
    growth = boosting.Growth(n_rows=jnp.int32(64), columns=jnp.arange(2, dtype="int32"), **settings)
    loss, forest = losses.SquaredError(unit=jnp.ones(1)), boosting.empty(1, 1, rows, 1)
    forest = jax.jit(boosting.replace_oldest, static_argnums=4)(forest, rows, loss, growth, 64)

    assert forest.trees.column[0, 1] == 1 and 1 <= forest.trees.threshold[0, 1] < 2
    bias = weight @ y / (weight.sum() + 1e-3)
    sides = np.array([x[:, 1] <= 1, x[:, 1] > 1]) * weight
    expected = (bias + 0.3 * sides @ (y - bias) / (sides.sum(axis=1) + 3))[(x[:, 1] > 1) * 1]
    np.testing.assert_allclose(forest.bias + forest.scores[0], expected)
    np.testing.assert_allclose(bias + nodes.walk(forest.trees, jnp.asarray(x))[1][:, 0], expected)


def late_accuracy(report, ys):
    return np.mean(report.predictions[-1000:] == ys[-1000:])


def test_thresholds_are_found_among_noise_and_again_after_a_drift():
    ys = np.append(BOXES[:3000], (XS[3000:, 5] > 0.5) & (np.abs(XS[3000:, 6]) < 1))
    before = jbels.evaluate(jbels.KalmanBELS(), XS[:3000], ys[:3000])
    assert late_accuracy(before, ys[:3000]) > 0.97
    assert {*np.argsort(before.state.heads["trees"].relevance.excess)[-2:]} == {0, 1}
    after = jbels.evaluate(before.model, XS[3000:], ys[3000:])
    assert late_accuracy(after, ys) > 0.97
    assert (len(before.drifts), len(after.drifts)) == (0, 1)
    assert after.drifts[0] < 200


def test_log_normal_columns_and_a_wild_cell_cost_little():
    ys, wild = XS[:1500, :4].sum(axis=1) > 0, XS[:1500].copy()
    wild[100, 0] = 1e9
    clean, *others = (
        late_accuracy(jbels.evaluate(jbels.KalmanBELS(), xs, ys), ys)
        for xs in (XS[:1500], 50 * np.exp(2 * XS[:1500]), wild)
    )
    assert min(others) > clean - 0.02


def test_many_categories_and_a_gap_are_signals():
    shop, risky, gap = RNG.integers(300, size=6000), RNG.random(300) < 0.3, XS[:, 1] > 1
    columns = {"shop": [f"s{i}" for i in shop], "amount": np.where(gap, np.nan, XS[:, 0])}
    ys = risky[shop] | gap
    assert late_accuracy(jbels.evaluate(jbels.KalmanBELS(), columns, ys), ys) > 0.97


@pytest.mark.parametrize("where", [[0], [7], [500], range(3, 1500, 50)], ids=str)
def test_spikes_in_the_target_are_borne(where):
    ys = 2 * XS[:1500, 0] + XS[:1500, 1] + 0.1 * NOISE[:1500]
    spiked = np.where(np.isin(range(1500), where), 1e6, ys)
    usual, found = (
        np.median(
            np.abs(jbels.evaluate(jbels.KalmanBELS(), XS[:1500], own).predictions - ys)[-400:]
        )
        for own in (ys, spiked)
    )
    assert found < 2 * usual


@pytest.mark.slow
def test_the_forests_do_not_depend_on_how_rows_are_cut(x64, small_trees):
    config = jbels.KalmanBELS(n_enhancement=6, window=50)
    ys = np.where(np.arange(200) % 7, BOXES[:200], -1)
    fresh = jbels.init(config, jax.random.key(0), 4, 3)
    ones, tens = (jbels.scan(fresh, jbels.chunked(XS[:200, :4], ys, size))[0] for size in (1, 10))
    assert all(forest.n_grown > len(forest.leaves) for forest in ones.heads["trees"].forests)
    chex.assert_trees_all_close(*(own.heads["trees"].forests for own in (ones, tens)), atol=1e-9)


def test_each_step_down_a_tree_is_credited_to_its_column():
    rng, n_outputs = np.random.default_rng(1), 3
    column, value = rng.integers(5, size=(3, 4)), rng.normal(size=(3, 8, n_outputs))
    chosen, leaves, labels = [2, 0], rng.integers(4, size=(2, 6)), rng.normal(size=(6, n_outputs))
    expected = np.zeros(5)
    for (i, row), leaf in np.ndenumerate(leaves):
        for node in leaf + 4, (leaf + 4) // 2:
            step = value[chosen[i], node] - value[chosen[i], node // 2]
            expected[column[chosen[i], node // 2]] += step @ labels[row]
    trees = nodes.Trees(
        column=jnp.asarray(column), threshold=jnp.zeros((3, 4)), value=jnp.asarray(value)
    )
    found = relevance.covariances(
        trees, jnp.array(chosen), jnp.asarray(leaves, jnp.uint8), jnp.asarray(labels), 5
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_one_telling_column_is_found_among_thousands():
    x = np.random.default_rng(0).normal(size=(600, 5000)).astype(np.float32)
    report = jbels.evaluate(jbels.KalmanBELS(), x, y := x[:, 3210] > 0)
    assert np.mean(report.predictions[400:] == y[400:]) > 0.95
