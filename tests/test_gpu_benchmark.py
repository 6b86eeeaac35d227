"""The benchmark for GPUs, as far as a machine without one can check it."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from experiments import gpu
from jbels.extend import record, register, static

TINY = ["--rows=100", "--runs=2", "--members=2", "--member-rows=50"]
XS, YS = np.arange(100.0)[:, None] % 4, (np.arange(100) % 4 == 3).astype(int)


@record
class First:
    """It always says the first class, and so compiles at once."""

    chunk_size: int = static(default=1)
    ridge: float = 1.0


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


def table(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")][1:]


def test_it_refuses_without_a_gpu(capsys):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with pytest.raises(SystemExit, match="JAX finds no GPU"):
        gpu.main([])
    assert capsys.readouterr().out == ""


def test_its_own_process_leaves_the_gpu_to_the_others():
    program = (
        "import jax\nfrom experiments import gpu\ngpu.on = lambda *_: []\n"
        "try: gpu.main([])\n"
        # This raises once a backend has started.
        "except SystemExit: jax.config.update('jax_num_cpu_devices', 3)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)


def test_each_line_gets_its_device_and_a_failure_spares_the_others(monkeypatch, capsys):
    def pretend(function, *arguments):
        on_gpu = os.environ["JAX_PLATFORMS"] != "cpu"
        if function is gpu.gpus:
            return ["Some GPU"] * on_gpu
        if function is gpu.loans:
            return [], []
        if on_gpu and arguments[0].func is gpu.sweep:
            raise MemoryError
        return gpu.Timing(300.0 if on_gpu else 100.0, 0.9, 1.0)

    monkeypatch.setattr(gpu, "in_new_process", pretend)
    with pytest.raises(SystemExit, match="A sweep of 2 runs on it; KalmanBELS; GPU: MemoryError"):
        gpu.main(TINY)
    cpu, quicker = ["CPU", "100", "1.00"], ["GPU", "300", "3.00"]
    expected = [cpu, cpu, cpu, quicker, cpu, ["GPU", "failed", ""], cpu, quicker]
    assert [line[2:5] for line in table(capsys)] == expected


@pytest.mark.parametrize(
    ("workload", "size", "n_rows"),
    [(gpu.stream, [], 100), (gpu.sweep, [3], 300), (gpu.fleet, [2], 100)],
)
def test_workloads_count_the_rows_of_every_run(workload, size, n_rows, own_learners):
    register(
        First,
        init=lambda config, key, shape: jnp.zeros(()),
        predict=lambda config, _, x: jbels.Output(
            prediction=jnp.zeros(len(x), int), proba=jnp.full((len(x), 2), 0.5)
        ),
        update=lambda config, nothing, rows: nothing,
    )
    assert workload(First(), XS, YS, *size) == (n_rows, pytest.approx(0.75))


@pytest.mark.parametrize("name", ["river-forest", "lightgbm"])
def test_peers_are_timed(name):
    timing = gpu.time_peer(name, XS, YS)
    assert timing.rows_per_second > 0
    assert timing.accuracy > 0.5


@pytest.mark.parametrize("option", ["--rows=0", "--set=leaves=3", "--set=window=0"])
def test_bad_options_are_refused(option):
    with pytest.raises(SystemExit, match="2"):
        gpu.main([option])
