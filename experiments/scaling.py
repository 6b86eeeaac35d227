"""The cost of sweeps and fleets, beside single runs and River's forest, and on more cores.

Each measurement has a process of its own, and is taken once its programs are compiled.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbels
from experiments.benchmark import time_river
from experiments.common import in_new_process, load, parser, peak_megabytes, print_table
from jbels.cli.settings import keep_compiled_programs

GRID = {"ridge": np.geomspace(1e-3, 10, 8)}
CONFIGS: dict[str, Any] = {
    "BELS": jbels.BELS(n_enhancement=1, chunk_size=10),
    "KalmanBELS without trees": jbels.KalmanBELS(trees=False),
}
SMALL = jbels.KalmanBELS(n_enhancement=24, window=100, trees=False)
ROWS_A_MEMBER = 500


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


def fleet(n_members: int) -> list[Any]:
    use_cores(len(os.sched_getaffinity(0)))
    n_rows, rng = n_members * ROWS_A_MEMBER, np.random.default_rng(0)
    xs, keys = rng.normal(size=(n_rows, 8)), rng.permutation(n_rows) % n_members
    ys = np.sum(xs * rng.normal(size=(n_members, 8))[keys], axis=1) > 0
    jbels.evaluate(SMALL, xs[:100], ys[:100], group=keys[:100])
    started = time.perf_counter()
    report = jbels.evaluate(SMALL, xs, ys, group=keys)
    seconds, peak = time.perf_counter() - started, peak_megabytes()
    alone = [jbels.evaluate(SMALL, xs[keys == k], ys[keys == k]) for k in range(n_members)]
    same = [
        np.mean(own.predictions == report.predictions[keys == k]) for k, own in enumerate(alone)
    ]
    return [f"{n_members:,}", seconds, f"{peak:.0f}", 100 * report.accuracy, f"{np.mean(same):.4%}"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("table", choices=["sweeps", "fleets"])
    options.add_argument("--limit", type=int, help="use only the first rows of electricity")
    given = options.parse_args()
    if given.table == "sweeps":
        costs = ["Single run", "Sweep, 1 core", "Sweep, 2 cores", "River's forest, 2 cores"]
        print_table(["Seconds a run", *costs, "Gain of 2 cores", "Over River"], sweeps(given))
    else:
        header = ["Members", "Seconds", "Peak MB", "Accuracy", "Predictions as in separate runs"]
        print_table(header, (in_new_process(fleet, n) for n in (100, 1000)))
