"""The cost of sweeps and fleets, beside single runs and River's forest, on more cores and hosts.

Each measurement has a process of its own, and is taken once its programs are compiled.
"""

import ctypes
import functools
import gc
import os
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import jbels
from experiments.benchmark import time_river
from experiments.common import in_new_process, load, parser, peak_megabytes, print_table, stored_as
from jbels.cli.settings import keep_compiled_programs
from jbels.runtime.model import runner_of
from jbels.runtime.sizing import size_in_bytes

GRID = {"ridge": np.geomspace(1e-3, 10, 8)}
CONFIGS: dict[str, Any] = {
    "BELS": jbels.BELS(n_enhancement=1, chunk_size=10),
    "KalmanBELS without trees": jbels.KalmanBELS(trees=False),
}
SMALL = jbels.KalmanBELS(n_enhancement=24, window=100, trees=False)
ROWS_A_MEMBER = 500
# The learner, the members and the rows of each, for the fleets that are spread over processes.
SPREAD = [("Default", 256, 20), ("Small", 10_000, 10)]


def use_cores(n_cores: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-n_cores:])
    jax.config.update("jax_num_cpu_devices", n_cores)
    keep_compiled_programs()


def timed(function: Callable, *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def sweep_seconds(data: Path, name: str, n_cores: int, limit: int | None) -> list[float]:
    """Return the seconds of a single run, and those of a sweep for each of its 64 runs."""
    use_cores(n_cores)
    xs, ys = (values[:limit] for values in load(data, "electricity"))
    jbels.sweep(CONFIGS[name], xs[:100], ys[:100], grid=GRID, seeds=8)
    single = np.median([timed(jbels.evaluate, CONFIGS[name], xs, ys) for _ in range(6)][1:])
    return [single, timed(jbels.sweep, CONFIGS[name], xs, ys, grid=GRID, seeds=8) / 64]


def forest_seconds(data: Path, limit: int | None) -> float:
    """Return the seconds for each of four runs, two at a time."""
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        speeds = [figures[0] for figures in pool.map(time_river, [data] * 4, [limit] * 4)]
    return len(load(data, "electricity")[1][:limit]) * np.mean(1 / np.array(speeds)) / 2


def sweeps(given: Any) -> Iterator[list[Any]]:
    forest = forest_seconds(given.data, given.limit)
    for name in CONFIGS:
        single, one = in_new_process(sweep_seconds, given.data, name, 1, given.limit)
        two = in_new_process(sweep_seconds, given.data, name, 2, given.limit)[1]
        seconds = (f"{value:.3f}" for value in (single, one, two, forest))
        yield [name, *seconds, one / two, forest / two]


def fleet_rows(n_members: int, rows_each: int) -> tuple[NDArray, NDArray, NDArray]:
    n_rows, rng = n_members * rows_each, np.random.default_rng(0)
    xs, keys = rng.normal(size=(n_rows, 8)), rng.permutation(n_rows) % n_members
    ys = np.sum(xs * rng.normal(size=(n_members, 8))[keys], axis=1) > 0
    return xs, ys, keys


def fleet(n_members: int) -> list[Any]:
    use_cores(len(os.sched_getaffinity(0)))
    xs, ys, keys = fleet_rows(n_members, ROWS_A_MEMBER)
    jbels.evaluate(SMALL, xs[:100], ys[:100], group=keys[:100])
    started = time.perf_counter()
    report = jbels.evaluate(SMALL, xs, ys, group=keys)
    seconds, peak = time.perf_counter() - started, peak_megabytes()
    alone = [jbels.evaluate(SMALL, xs[keys == k], ys[keys == k]) for k in range(n_members)]
    same = [
        np.mean(own.predictions == report.predictions[keys == k]) for k, own in enumerate(alone)
    ]
    return [f"{n_members:,}", seconds, f"{peak:.0f}", 100 * report.accuracy, f"{np.mean(same):.4%}"]


def resident_megabytes() -> float:
    """Free memory goes back to Linux first, or what the compiler left would hide any growth."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def one_process(case: tuple[str, int, int], address: str, count: int, index: int) -> tuple:
    """Return a process's MB of states, growth and peak, its CPU seconds and its answers."""
    jax.config.update("jax_num_cpu_devices", 1)
    keep_compiled_programs()
    if count > 1:
        jax.distributed.initialize(address, count, index, coordinator_bind_address=address)
    config = SMALL if case[0] == "Small" else jbels.KalmanBELS()
    xs, ys, keys = fleet_rows(*case[1:])
    jbels.evaluate(config, xs[: 2 * case[2]], ys[: 2 * case[2]], group=np.arange(2 * case[2]) % 2)
    before, started = resident_megabytes(), time.process_time()
    report = jbels.evaluate(config, xs, ys, group=keys, probabilities=True)
    seconds, growth = time.process_time() - started, resident_megabytes() - before
    runner = runner_of(report.model)
    held = len(runner.queues) * size_in_bytes(runner.states.like) / 2**20
    jax.distributed.shutdown()
    return held, growth, peak_megabytes(), seconds, report.proba


def job(case: tuple[str, int, int], count: int) -> list[tuple]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    with ProcessPoolExecutor(count, mp_context=get_context("spawn")) as pool:
        return [*pool.map(functools.partial(one_process, case, address, count), range(count))]


def hosts() -> Iterator[list[Any]]:
    """Each figure is the largest among the processes."""
    for case in SPREAD:
        jobs = job(case, 1), job(case, 2)
        for found in jobs:
            *megabytes, seconds = np.max([own[:-1] for own in found], axis=0)
            same = all(np.array_equal(own[-1], jobs[0][0][-1]) for own in found)
            figures = *(f"{own:,.0f}" for own in megabytes), f"{seconds:.1f}"
            yield [case[0], f"{case[1]:,}", case[2], len(found), *figures, "Yes" if same else "No"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("table", choices=["sweeps", "fleets", "hosts"])
    options.add_argument("--store", action="store_true", help="keep the hosts table for the manual")
    options.add_argument("--limit", type=int, help="use only the first rows of electricity")
    given = options.parse_args()
    if given.table == "sweeps":
        costs = ["Single run", "Sweep, 1 core", "Sweep, 2 cores", "River's forest, 2 cores"]
        print_table(["Seconds a run", *costs, "Gain of 2 cores", "Over River"], sweeps(given))
    elif given.table == "hosts":
        header = ["Learner", "Members", "Rows each", "Processes", "States, MB", "Growth, MB"]
        header += ["Peak MB", "CPU seconds", "Same probabilities"]
        print_table(header, hosts(), stored_as("hosts", given.store))
    else:
        header = ["Members", "Seconds", "Peak MB", "Accuracy", "Predictions as in separate runs"]
        print_table(header, (in_new_process(fleet, n) for n in (100, 1000)))
