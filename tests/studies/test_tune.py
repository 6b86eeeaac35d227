import dataclasses

import jax
import pytest

import jbels
from jbels.learners.registry import learner_of
from jbels.studies import tuning
from tests.streams import drifting, steady


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(jbels.KalmanBELS(n_enhancement=6, window=20), marks=pytest.mark.slow),
        jbels.AOSELM(n_hidden=9, chunk_size=20),
    ],
)
def test_gradients_match_finite_differences(config, x64, small_trees):
    state = jbels.init(config, jax.random.key(0), 4, 3)
    segments = tuning.in_segments(*drifting(300), config.chunk_size)
    slopes = tuning.loss_and_gradient(state.config, state, segments)[1]
    for name in learner_of(config).tunable:
        nearby = (getattr(state.config, name) + step for step in (1e-6, -1e-6))
        configs = (dataclasses.replace(state.config, **{name: value}) for value in nearby)
        above, below = (tuning.loss_and_gradient(own, state, segments)[0] for own in configs)
        assert float(getattr(slopes, name)) == pytest.approx(float(above - below) / 2e-6, rel=1e-3)


@pytest.mark.slow
def test_tuning_lowers_the_error_on_later_rows():
    xs, _ = steady(1000)
    ys, start = xs[:, 0] * xs[:, 1], jbels.AOSELM(n_hidden=40, ridge=30.0)
    tuned = jbels.tune(start, xs, ys, limit=500, fields=["ridge"])
    assert tuned == dataclasses.replace(start, ridge=tuned.ridge)
    before, after = (abs(jbels.evaluate(c, xs, ys).predictions - ys)[500:] for c in (start, tuned))
    assert after.mean() < 0.9 * before.mean()


def test_a_learner_without_gradients_is_pointed_to_sweep():
    with pytest.raises(ValueError, match=r"use jbels\.sweep"):
        jbels.tune(jbels.BELS(), *steady(10))
