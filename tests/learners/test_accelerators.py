"""The code for GPUs and TPUs gives the CPU's answers when run on a CPU, and lowers for both."""

import contextlib
import re
from unittest import mock

import chex
import jax
import numpy as np

import jbels
from jbels.engine.backends.batch import BatchedStates, stacked
from jbels.learners.registry import LEARNERS, WRAPPERS
from jbels.studies import search
from tests.streams import drifting, traced_apart

# BELS's chunks are longer than its blocks, so that their rows are condensed.
BELS = jbels.BELS(n_groups=1, n_enhancement=4, max_heads=4, max_pool=2, chunk_size=30, ridge=1e-3)
CONFIGS = [
    BELS,
    jbels.BLS(n_groups=1, n_enhancement=4),
    jbels.KalmanBELS(n_enhancement=40, window=50, chunk_size=20),
    jbels.AOSELM(n_hidden=20, detect_drift=True),
    jbels.drift.ResetOnDrift(learner=jbels.AOSELM(n_hidden=20), detector=jbels.drift.KSWIN()),
]
# Routines that run on the host, whatever the device.
ON_THE_HOST = "lapack|hybrid|callback"


@contextlib.contextmanager
def backend(name):
    """Programs that were traced under another backend must not be used here."""
    with mock.patch("jax.default_backend", return_value=name), traced_apart(name):
        yield


def assert_lowers(config):
    state = jax.eval_shape(lambda: jbels.init(config, jax.random.key(0), 4, 3))
    chunk = jbels.Chunk(x=np.zeros((config.chunk_size, 4)), y=np.zeros(config.chunk_size, int))
    leaves, structure = jax.tree.flatten((state, chunk))
    step = jax.jit(lambda leaves: jax.tree.leaves(jbels.step(*structure.unflatten(leaves))))
    exported = jax.export.export(step, platforms=["cuda", "tpu"])(leaves)
    calls = re.findall(r"custom_call @(\w+)", exported.mlir_module())
    assert exported.platforms == ("cuda", "tpu")
    assert [name for name in calls if re.search(ON_THE_HOST, name)] == []


def test_every_learners_step_lowers_for_cuda_and_tpu(small_trees):
    assert {type(config) for config in CONFIGS} == {*LEARNERS, *WRAPPERS.values()}
    with backend("gpu"):
        for config in CONFIGS:
            assert_lowers(config)


def test_bels_also_lowers_for_them_from_a_process_on_a_cpu():
    assert_lowers(BELS)


def test_a_sweep_of_bels_gives_the_same_through_the_accelerators_branches(x64):
    """That takes in the batched heads, factorisations and members, and the QR without pivots."""

    def figures():
        runs = jbels.sweep(BELS, *drifting(900), grid={"ridge": [1e-3, 1.0]}).runs
        return [[run["accuracy"], run["brier"]] for run in runs]

    expected = figures()
    with backend("gpu"), mock.patch("jbels.layers.least_squares._to_rank") as pivoted:
        chex.assert_trees_all_close(figures(), expected, atol=1e-8)
    pivoted.assert_not_called()


def test_the_search_and_fleets_leave_out_what_suits_only_a_cpu():

    shapes = jax.eval_shape(lambda: jbels.init(BELS, jax.random.key(0), 4, 3))
    state = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), shapes)
    with mock.patch("jax.default_backend", return_value="tpu"):
        assert search._compiler_options.__wrapped__() is None
        assert BatchedStates.for_fleet(stacked([state])).page_size == 1024 * jax.device_count()
