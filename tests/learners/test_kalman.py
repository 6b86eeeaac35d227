"""KalmanBELS without its trees. `test_trees` and the conformance suite have the rest."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from jbels.learners.kalman import filters, tasks
from jbels.learners.kalman.heads import broad
from tests.streams import drifting, steady

SMALL = jbels.KalmanBELS(n_enhancement=12, max_linear=3, window=40, trees=False)


def fresh(config=SMALL, **outputs):
    return jbels.init(config, jax.random.key(0), 4, **(outputs or {"n_classes": 3}))


def test_heads_do_not_depend_on_how_rows_are_cut(x64):
    xs, ys = drifting(100)
    ys[::7] = -1
    whole = jbels.update(fresh(), jbels.Chunk(x=xs, y=ys))
    single = fresh()
    for x, y in zip(xs[:, None], ys[:, None], strict=True):
        single = jbels.update(single, jbels.Chunk(x=x, y=y))
    chex.assert_trees_all_close(whole.heads, single.heads, rtol=1e-6, atol=1e-8)


def test_without_forgetting_a_broad_head_takes_weight_two_for_a_repeated_row(x64):
    a, y = np.random.default_rng(0).normal(size=(2, 8, 3))
    prior = filters.Prior(memory=jnp.array([1e12]), variance=jnp.ones((1, 3)))
    targets = tasks.Targets(values=np.tile(y, (2, 1)), weight=np.repeat([2.0, 0], 8))

    @jax.jit
    def learned(targets):
        task = tasks.Regression(scale=None)
        return broad.learn_rows(filters.init(prior, 3), prior, jnp.tile(a, (2, 1)), targets, task)[
            0
        ]

    repeated = dataclasses.replace(targets, weight=np.ones(16))
    chex.assert_trees_all_close(learned(targets), learned(repeated), atol=1e-3)


def test_late_labels_are_judged_by_what_was_issued():
    xs, ys = drifting(4000, period=100)
    report = jbels.evaluate(SMALL, xs, ys, delay=80)
    # By the time a label comes its concept is nearly over, and the probabilities must say so.
    assert report.label_delay == 80
    assert report.calibration_error < 0.08


@pytest.fixture(scope="module")
def flipped():
    xs, ys = steady(8000)
    return jbels.evaluate(SMALL, xs, np.where(np.arange(8000) < 5000, ys, (ys + 1) % 3))


def test_probabilities_are_calibrated(flipped):
    assert flipped.accuracy > 0.9
    assert flipped.calibration_error < 0.03


def test_a_drift_shortens_the_memory_and_is_reported(flipped):
    assert len(flipped.drifts) == 1
    assert 5000 <= flipped.drifts[0] < 5200


def test_intervals_hold_when_the_noise_changes():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(6000, 4))
    noise = rng.normal(size=(6000, 2)) * np.repeat([0.1, 1], 3000)[:, None]
    ys = 1000 + np.column_stack([xs[:, 0] - xs[:, 1], np.sin(xs[:, 2])]) + noise
    report = jbels.evaluate(SMALL, xs, ys)
    inside = np.abs(ys - report.predictions) <= 1.645 * report.deviations
    assert np.abs(inside.reshape(4, -1).mean(axis=1) - 0.9).max() < 0.03
    for rows in np.s_[2000:3000, 5000:]:
        z_scores = ((ys - report.predictions) / report.deviations)[rows]
        np.testing.assert_allclose(z_scores.std(axis=0), 1, rtol=0.1)
