"""KalmanBELS's boosted trees, and what they give the other heads."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from jbels.learners.kalman.trees import boosting, losses, nodes, relevance, ring
from tests.twins import trees as twin

RNG = np.random.default_rng(0)
XS = RNG.normal(size=(6000, 12))
NOISE = RNG.normal(size=6000)
BOXES = (XS[:, 0] > 0.5) ^ (XS[:, 1] > -0.5)


@pytest.mark.parametrize("classes", [True, False], ids=["classes", "quantities"])
def test_equals_its_numpy_twin(x64, classes):
    x, weight = np.exp(XS[:200, :3]), RNG.uniform(0.5, 2, 200)
    labels = BOXES[:200] + (XS[:200, 2] > 1).astype(float)
    y = np.eye(3)[labels.astype(int)] if classes else np.column_stack([labels, NOISE[:200]])
    stored = jnp.asarray(labels[:, None] if classes else y)
    rows = ring.empty(3, stored.shape[1], 256)
    rows = ring.store(rows, jnp.arange(200), jnp.asarray(x), stored, jnp.asarray(weight))
    loss = losses.SquaredError(unit=jnp.ones(2))
    loss = losses.CrossEntropy(seen=jnp.ones(3, bool)) if classes else loss

    forest, expected = (
        boosting.empty(3, 4, rows, y.shape[1]),
        twin.Forest(3, 4, x, y, weight, classes),
    )
    for seed in jnp.arange(7, dtype=jnp.uint32):
        settings = {"rate": jnp.array(0.3), "l2": jnp.array(3.0), "seed": seed}
        columns = jnp.arange(3, dtype=jnp.int32)
        growth = boosting.Growth(n_rows=jnp.int32(200), columns=columns, **settings)
        forest = jax.jit(boosting.replace_oldest)(forest, rows, loss, growth)
        expected.replace_oldest(0.3, 3.0, seed, np.asarray(loss.projections(seed)))

    bias, new = np.asarray(forest.bias), np.exp(XS[200:300, :3])
    np.testing.assert_allclose(
        bias + np.asarray(forest.scores).T[:200], expected.scores(x), atol=1e-9
    )
    found = nodes.scores(forest.trees, nodes.walk(forest.trees, jnp.asarray(new)))
    np.testing.assert_allclose(bias + np.asarray(found), expected.scores(new), atol=1e-9)


def late_accuracy(report, ys):
    return np.mean(report.predictions[-1000:] == ys[-1000:])


@pytest.mark.slow
def test_thresholds_are_found_among_noise_and_again_after_a_drift():
    ys = np.append(BOXES[:3000], (XS[3000:, 5] > 0.5) & (np.abs(XS[3000:, 6]) < 1))
    before = jbels.evaluate(jbels.KalmanBELS(), XS[:3000], ys[:3000])
    assert late_accuracy(before, ys[:3000]) > 0.97
    assert {*np.argsort(before.state.heads["trees"].relevance.excess)[-2:]} == {0, 1}
    after = jbels.evaluate(before.model, XS[3000:], ys[3000:])
    assert late_accuracy(after, ys) > 0.97
    assert (len(before.drifts), len(after.drifts)) == (0, 1)
    assert after.drifts[0] < 200


@pytest.mark.slow
def test_log_normal_columns_and_a_wild_cell_cost_little():
    ys, wild = XS[:1500, :4].sum(axis=1) > 0, XS[:1500].copy()
    wild[100, 0] = 1e9
    clean, *others = (
        late_accuracy(jbels.evaluate(jbels.KalmanBELS(), xs, ys), ys)
        for xs in (XS[:1500], 50 * np.exp(2 * XS[:1500]), wild)
    )
    assert min(others) > clean - 0.02


@pytest.mark.slow
def test_many_categories_and_a_gap_are_signals():
    shop, risky, gap = RNG.integers(300, size=6000), RNG.random(300) < 0.3, XS[:, 1] > 1
    columns = {"shop": [f"s{i}" for i in shop], "amount": np.where(gap, np.nan, XS[:, 0])}
    ys = risky[shop] | gap
    assert late_accuracy(jbels.evaluate(jbels.KalmanBELS(), columns, ys), ys) > 0.97


@pytest.mark.parametrize("where", [[0], [7], [500], range(3, 1500, 50)], ids=str)
@pytest.mark.slow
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
def test_the_forests_do_not_depend_on_how_rows_are_cut(x64):
    config = jbels.KalmanBELS(n_enhancement=6, window=20)
    ys = np.where(np.arange(210) % 7, BOXES[:210], -1)
    fresh = jbels.init(config, jax.random.key(0), 12, 2)
    ones, tens = (jbels.scan(fresh, jbels.chunked(XS[:210], ys, size))[0] for size in (1, 10))
    assert ones.heads["trees"].forests[0].n_grown > 64
    chex.assert_trees_all_close(*(own.heads["trees"].forests for own in (ones, tens)), atol=1e-9)


@pytest.mark.parametrize("n_outputs", [3, relevance.MANY_OUTPUTS + 1])
def test_each_step_down_a_tree_is_credited_to_its_column(n_outputs):
    rng = np.random.default_rng(1)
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
