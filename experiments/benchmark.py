"""Time jbels beside River's default forest, in one run.

Each measurement has a process of its own. Rounds interleave the workloads, and the fastest round
of each counts, because other load on a machine only ever slows a program down.
"""

import dataclasses
import os
import sys
import time
from pathlib import Path

import jbels
from experiments.common import in_new_process, load, parser, peak_megabytes, print_table

YARDSTICK = "River ARFClassifier"
WORKLOADS = {
    "W1": ("electricity", {"n_enhancement": 1, "chunk_size": 2}),
    "W2": ("interchanging_rbf", {"n_enhancement": 50, "chunk_size": 20}),
    "W3": ("mg_2c_2d", {"n_groups": 10, "group_size": 10, "n_enhancement": 100, "chunk_size": 50}),
}


@dataclasses.dataclass(frozen=True)
class Timing:
    stream: str
    rows_per_second: float
    accuracy: float
    compile_seconds: float
    peak_megabytes: float


def time_forest(data: Path, limit: int | None) -> Timing:
    from river.forest import ARFClassifier

    xs, ys = load(data, "electricity")
    rows: list[tuple[dict, int]]
    rows = [(dict(enumerate(x)), y) for x, y in zip(xs.tolist(), ys.tolist(), strict=True)][:limit]
    forest, hits, started = ARFClassifier(seed=0), 0, time.perf_counter()
    for x, y in rows:
        hits += forest.predict_one(x) == y
        forest.learn_one(x, y)
    speed = len(rows) / (time.perf_counter() - started)
    return Timing("electricity", speed, hits / len(rows), 0.0, peak_megabytes())


def time_bels(data: Path, limit: int | None, name: str, scaling: str) -> Timing:
    stream, fields = WORKLOADS[name]
    xs, ys = load(data, stream)
    config = dataclasses.replace(jbels.BELS(scaling=scaling), **fields)  # type: ignore[arg-type]
    report = jbels.evaluate(config, xs[:limit], ys[:limit])
    figures = report.rows_per_second, report.accuracy, report.compile_seconds
    return Timing(stream, *figures, peak_megabytes())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--limit", type=int, help="use only the first rows of each stream")
    options.add_argument("--scaling", default="standard", help="BELS's scaling")
    options.add_argument("--all-cores", action="store_true", help="do not keep to one core")
    given = options.parse_args()
    if sys.platform == "linux" and not given.all_cores:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

    timings: dict[str, list[Timing]] = {name: [] for name in (YARDSTICK, *WORKLOADS)}
    for _ in range(given.rounds):
        for name, runs in timings.items():
            if name == YARDSTICK:
                runs.append(in_new_process(time_forest, given.data, given.limit))
            else:
                runs.append(in_new_process(time_bels, given.data, given.limit, name, given.scaling))
            print(f"{name}: {runs[-1].rows_per_second:,.0f} rows/s", file=sys.stderr)

    best = {name: max(runs, key=lambda run: run.rows_per_second) for name, runs in timings.items()}
    print_table(
        ["Workload", "Stream", "Rows/s", "Ratio", "Accuracy", "Compile (s)", "Peak memory (MB)"],
        [
            [
                name,
                run.stream,
                f"{run.rows_per_second:,.0f}",
                run.rows_per_second / best[YARDSTICK].rows_per_second,
                100 * run.accuracy,
                f"{run.compile_seconds:.1f}",
                f"{run.peak_megabytes:.0f}",
            ]
            for name, run in best.items()
        ],
    )


if __name__ == "__main__":
    main()
