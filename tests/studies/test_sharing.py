"""Under JAX, runs on the same rows work out once what their settings do not touch."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest

import jbels
from jbels.engine.backends import batch
from jbels.engine.backends.programs import Layout, run_steps
from jbels.engine.plan import Plan
from jbels.engine.sizing import shapes_of
from jbels.parallel import sharing
from tests.streams import drifting

pytestmark = pytest.mark.usefixtures("jax_path", "small_trees")
XS, YS = drifting(505)
KALMAN = jbels.KalmanBELS(n_enhancement=6, window=20)


def own_families(field):
    """Return the families of heads that runs cannot share if they differ in a field."""
    state = jax.eval_shape(lambda: jbels.init(KALMAN, jax.random.key(0), XS.shape[1], 3))
    plan = Plan.to_learn(Layout.of(state), {"x": np.asarray(XS), "y": np.asarray(YS)})
    arguments = shapes_of((state, *plan.steps((0, 32))))
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
    differs = tuple(name.endswith(f".config.{field}") for name in names)
    own = np.compress(sharing.reached(run_steps, arguments, differs), names)
    return {family for family in state.heads if any(f"['{family}']" in name for name in own)}


@pytest.mark.parametrize(("field", "families"), [("ridge", {"broad"}), ("vote_rate", set())])
def test_a_setting_touches_only_its_own_heads(field, families):
    assert own_families(field) == families


def test_differences_count_only_within_a_device():
    leaves = [np.array([1, 1, 2, 2]), np.array([1, 1, 2, 3]), np.zeros((4, 0))]
    assert sharing.differing(leaves, 2) == (False, True, False)


@pytest.mark.parametrize(
    ("config", "delay"),
    [
        pytest.param(KALMAN, 0, marks=pytest.mark.slow),
        (dataclasses.replace(KALMAN, trees=False), 40),
    ],
)
def test_runs_that_share_work_give_what_each_gives_alone(config, delay):
    batch._for_each_member.cache_clear()
    with mock.patch.object(sharing, "run_together", wraps=sharing.run_together) as together:
        runs = jbels.sweep(config, XS, YS, grid={"ridge": [0.01, 1, 100]}, delay=delay).runs
    together.assert_called()
    assert len({run["brier"] for run in runs}) == 3
    for run in runs:
        alone = jbels.evaluate(dataclasses.replace(config, ridge=run["ridge"]), XS, YS, delay=delay)
        assert run["brier"] == pytest.approx(alone.brier, abs=1e-5)
