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
from experiments.common import in_new_process, load, parser, peak_megabytes, print_table, stored_as
from jbels.cli.settings import keep_compiled_programs
from jbels.engine.model import runner_of
from jbels.engine.sizing import size_in_bytes

SMALL = jbels.KalmanBELS(n_enhancement=24, window=100, trees=False)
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


def seconds_on(n_cores: int, workload: str, data: Path, limit: int | None) -> float:
    """Return the least of three times, the first of which may include compiling."""
    use_cores(n_cores)
    stream = [values[:limit] for values in load(data, "electricity")]
    xs, ys, keys = fleet_rows(16, limit or 5000)
    bels = jbels.BELS(n_enhancement=1, chunk_size=10)
    calls: dict[str, Callable] = {
        "A sweep of KalmanBELS": lambda: jbels.sweep(jbels.KalmanBELS(), *stream, seeds=8),
        "A fleet of KalmanBELS": lambda: jbels.evaluate(jbels.KalmanBELS(), xs, ys, group=keys),
        "A sweep of BELS": lambda: jbels.sweep(bels, *stream, seeds=8),
    }
    return min(timed(calls[workload]) for _ in range(3))


def cores(data: Path, limit: int | None) -> Iterator[list[Any]]:
    for workload in "A sweep of KalmanBELS", "A fleet of KalmanBELS", "A sweep of BELS":
        one, two = (in_new_process(seconds_on, n, workload, data, limit) for n in (1, 2))
        yield [workload, one, two, one / two]


def fleet_rows(n_members: int, rows_each: int) -> tuple[NDArray, NDArray, NDArray]:
    n_rows, rng = n_members * rows_each, np.random.default_rng(0)
    xs, keys = rng.normal(size=(n_rows, 8)), rng.permutation(n_rows) % n_members
    ys = np.sum(xs * rng.normal(size=(n_members, 8))[keys], axis=1) > 0
    return xs, ys, keys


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
    options.add_argument("table", choices=["cores", "hosts"])
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    options.add_argument("--limit", type=int, help="use only so many rows of each stream")
    given = options.parse_args()
    if given.table == "cores":
        header = ["Workload", "Seconds on 1 core", "On 2 cores", "Gain"]
        print_table(header, cores(given.data, given.limit), stored_as("cores", given.store))
    else:
        header = ["Learner", "Members", "Rows each", "Processes", "States, MB", "Growth, MB"]
        header += ["Peak MB", "CPU seconds", "Same probabilities"]
        print_table(header, hosts(), stored_as("hosts", given.store))
