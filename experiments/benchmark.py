"""Time jbels beside its peers, in one run.

Each measurement has a process of its own. Rounds interleave the workloads, and the fastest round
of each counts, because other load on a machine only ever slows a program down.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jbels
from experiments.aoselm.speed import time_aoselm, time_pyoselm
from experiments.common import (
    in_new_process,
    keep_to_one_core,
    load,
    parser,
    peak_megabytes,
    print_table,
    stored_as,
)

Figures = tuple[float, float, float]
MNIST_ROWS = 15_000
BELS_WORKLOADS: dict[str, tuple[str, dict[str, Any]]] = {
    "W1": ("electricity", {"n_enhancement": 1, "chunk_size": 2}),
    "W2": ("interchanging_rbf", {"n_enhancement": 50, "chunk_size": 20}),
    "W3": ("mg_2c_2d", {"n_groups": 10, "group_size": 10, "n_enhancement": 100, "chunk_size": 50}),
}


class Timing(NamedTuple):
    rows_per_second: float
    accuracy: float
    compile_seconds: float
    peak_megabytes: float


def time_river(data: Path, limit: int | None, ours: Any = None) -> Figures:
    """Time River's default forest, or a config of `ours`, row by row, but for the first rows."""
    from river.forest import ARFClassifier

    xs, ys = load(data, "electricity")
    model: Any = jbels.river.Classifier(ours) if ours else ARFClassifier(seed=0)
    named = [{f"x{i}": value for i, value in enumerate(x)} for x in xs[:limit].tolist()]
    rows = [*zip(named, ys.tolist(), strict=False)]
    hits, times = 0, [time.perf_counter()]
    for row, label in rows:
        hits += model.predict_one(row) == label
        model.learn_one(row, label)
        times.append(time.perf_counter())
    first, seconds = np.split(np.diff(times), [2])
    median, slow = 1e6 * np.percentile(seconds, [50, 99])
    print(f"a row takes {median:.0f} us (median), {slow:.0f} us (99%)", file=sys.stderr)
    return 1 / seconds.mean(), hits / len(rows), first.sum()


def time_online(data: Path, limit: int | None) -> Figures:
    """Time `Online` in the same way. Each row has an id, by which its label follows."""
    xs, ys = (values[:limit].tolist() for values in load(data, "electricity"))
    rows = [{f"x{i}": value for i, value in enumerate(x)} for x in xs]
    live, hits, ids = jbels.Online(), 0, [f"T{i}" for i in range(len(rows))]
    started = time.perf_counter()
    for id, row, label in zip(ids, rows, ys, strict=True):
        hits += live.predict(row, id).prediction == label
        live.label(id, label)
    return len(rows) / (time.perf_counter() - started), hits / len(rows), 0.0


def time_width(n_features: int, limit: int | None) -> Figures:
    xs = np.random.default_rng(0).normal(size=(limit or 4096, n_features))
    report = jbels.evaluate(jbels.KalmanBELS(), xs, xs[:, 0] > 0)
    return report.rows_per_second, report.accuracy, report.compile_seconds


def time_jbels(data: Path, limit: int | None, stream: str, config: Any, delay: int = 0) -> Figures:
    xs, ys = load(data, stream)
    report = jbels.evaluate(config, xs[:limit], ys[:limit], delay=delay)
    return report.rows_per_second, report.accuracy, report.compile_seconds


def without_kernel(workload: Callable[[], Figures]) -> Figures:
    os.environ["JBELS_KERNEL"] = "0"
    return workload()


def time_scan(data: Path, limit: int | None, size: int) -> Figures:
    xs, ys = (values[:limit] for values in load(data, "electricity"))
    state, chunks = (
        jbels.init(jbels.KalmanBELS(), jax.random.key(0), 6, 2),
        jbels.chunked(xs, ys, size),
    )
    times = [time.perf_counter()]
    program = jax.jit(partial(jax.lax.scan, jbels.step)).lower(state, chunks).compile()
    times.append(time.perf_counter())
    predictions = np.ravel(program(state, chunks)[1].prediction)[: len(ys)]
    compiling, seconds = np.diff([*times, time.perf_counter()])
    return len(ys) / seconds, float(np.mean(predictions == ys)), compiling


def time_sweep(data: Path, limit: int | None) -> Figures:
    """Count the rows of every run. The time includes encoding and scoring."""
    xs, ys = (values[:limit] for values in load(data, "electricity"))
    grid, times = {"ridge": np.geomspace(0.01, 100, 16)}, [time.perf_counter()]
    for n_rows in 100, len(xs):
        runs = jbels.sweep(jbels.KalmanBELS(), xs[:n_rows], ys[:n_rows], grid=grid).runs
        times.append(time.perf_counter())
    first, seconds = np.diff(times)
    return len(runs) * len(xs) / seconds, float(np.mean([run["accuracy"] for run in runs])), first


def suites(data: Path, limit: int | None) -> dict[str, dict[str, Callable[[], Figures]]]:
    """Return groups of workloads. The first of each group is its yardstick."""
    bels = {
        f"{name}, scaling {scaling}": partial(
            time_jbels, data, limit, stream, jbels.BELS(scaling=scaling, **fields)
        )
        for scaling in ("standard", "none")
        for name, (stream, fields) in BELS_WORKLOADS.items()
    }
    elms: dict[str, dict[str, Callable[[], Figures]]] = {
        f"aoselm-{suite}": {
            "pyoselm": partial(time_pyoselm, data, limit or MNIST_ROWS, testing),
            "AOSELM": partial(time_aoselm, data, limit or MNIST_ROWS, testing),
        }
        for suite, testing in (("learn", False), ("test-then-train", True))
    }
    forest = {"River ARFClassifier": partial(time_river, data, limit)}
    kalman = {"KalmanBELS": partial(time_jbels, data, limit, "electricity", jbels.KalmanBELS())}
    return {
        "events": {
            **forest,
            **kalman,
            "Single events through `jbels.river`": partial(
                time_river, data, limit, jbels.KalmanBELS()
            ),
            "Single events through `Online`, with ids": partial(time_online, data, limit),
        },
        "yardstick": {
            **forest,
            **kalman,
            "KalmanBELS in JAX alone": partial(without_kernel, kalman["KalmanBELS"]),
            "KalmanBELS, labels 50 rows late": partial(kalman["KalmanBELS"], delay=50),
            **{
                f"KalmanBELS in a `lax.scan` of `step`, chunks of {size}": partial(
                    time_scan, data, limit, size
                )
                for size in (1, 32)
            },
            "KalmanBELS, a sweep over 16 ridges": partial(time_sweep, data, limit),
            **bels,
        },
        "width": {f"{n:,} features": partial(time_width, n, limit) for n in (10, 100, 1000, 10**4)},
        **elms,
    }


def measure(workload: Callable[[], Figures]) -> Timing:
    return Timing(*workload(), peak_megabytes())


def run_suite(
    title: str, workloads: dict[str, Callable[[], Figures]], rounds: int, store: bool
) -> None:
    timings: dict[str, list[Timing]] = {name: [] for name in workloads}
    for _ in range(rounds):
        for name, workload in workloads.items():
            timings[name].append(in_new_process(measure, workload))
            print(f"{name}: {timings[name][-1].rows_per_second:,.0f} rows/s", file=sys.stderr)
    best = {name: max(runs) for name, runs in timings.items()}
    yardstick = next(iter(best.values())).rows_per_second
    print_table(
        ["Workload", "Rows/s", "Ratio", "Accuracy", "Compile (s)", "Peak memory (MB)"],
        [
            [name, f"{speed:,.0f}", speed / yardstick, 100 * right, f"{wait:.1f}", f"{peak:.0f}"]
            for name, (speed, right, wait, peak) in best.items()
        ],
        stored_as(title, store),
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--suite", action="append", choices=suites(Path(), 1), help="default: all")
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--limit", type=int, help="use only the first rows of each stream")
    options.add_argument("--all-cores", action="store_true", help="do not keep to one core")
    options.add_argument("--store", action="store_true", help="replace the manual's results")
    given = options.parse_args()
    if not given.all_cores:
        keep_to_one_core()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    for title, workloads in suites(given.data, given.limit).items():
        if title in (given.suite or [title]):
            run_suite(title, workloads, given.rounds, given.store)


if __name__ == "__main__":
    main()
