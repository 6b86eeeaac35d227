"""Time a stream, a sweep and a fleet on a GPU, beside the same on the CPU and beside the peers.

The rows are Agrawal's loans with four drifts. They are generated, so no data is needed. Each line
of the table has a process of its own, in which nothing is compiled yet.
"""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

import jbels
from experiments.common import in_new_process, print_table
from jbels.cli.settings import parse_fields, use_every_core
from jbels.learners.registry import BUILT_IN, NAMES, default_config, learner_of

PEERS = {
    "river-forest": "River's forest",
    "lightgbm": "Refitted LightGBM",
    "moa-forest": "MOA's forest",
}
HEADER = ["Workload", "Learner", "Device", "Rows/s", "Ratio", "Accuracy", "First call (s)"]
NO_GPU = (
    "JAX finds no GPU. `make benchmark-gpu` needs Linux and NVIDIA's driver, which `nvidia-smi` "
    "checks. To time the CPU alone, give --cpu-only (with make, OPTIONS=--cpu-only)."
)
# Runs a learner over its rows, and returns how many it predicted and its accuracy.
Workload = Callable[[], tuple[int, float]]


class Timing(NamedTuple):
    rows_per_second: float
    accuracy: float
    first_seconds: float


def stream(config: Any, xs: NDArray, ys: NDArray) -> tuple[int, float]:
    return len(ys), jbels.evaluate(config, xs, ys).accuracy


def sweep(config: Any, xs: NDArray, ys: NDArray, n_runs: int) -> tuple[int, float]:
    grid = {"ridge": np.geomspace(0.1, 10, n_runs)}
    runs = jbels.sweep(config, xs, ys, grid=grid, progress=False).runs
    return len(ys) * n_runs, _mean_accuracy(runs)


def fleet(config: Any, xs: NDArray, ys: NDArray, n_members: int) -> tuple[int, float]:
    return len(ys), jbels.evaluate(config, xs, ys, group=np.arange(len(ys)) % n_members).accuracy


def _mean_accuracy(runs: Sequence[dict]) -> float:
    """A run that failed early would pass for a quick one."""
    for run in runs:
        if run["error"]:
            raise RuntimeError(run["error"])
    return float(np.mean([run["accuracy"] for run in runs]))


def time_ours(workload: Workload) -> Timing:
    """The first call compiles, and the second counts. Both end with their results on the host."""
    use_every_core()
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        n_rows, accuracy = workload()
        seconds.append(time.perf_counter() - started)
    return Timing(n_rows / seconds[1], accuracy, seconds[0])


def time_peer(name: str, xs: NDArray, ys: NDArray) -> Timing:
    """A peer's speed is that of its own calls alone, as `jbels.compare` times them."""
    runs = jbels.compare([name], (xs, ys), progress=False).runs
    accuracy, speed = _mean_accuracy(runs), runs[0]["rows_per_second"]
    return Timing(speed, accuracy, len(ys) / speed)


def gpus() -> list[str]:
    try:
        return [device.device_kind for device in jax.devices() if device.platform == "gpu"]
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return []


def on(device: str, function: Callable, *arguments: Any) -> Any:
    """Call a function in a new process. Left to itself, JAX takes the GPU if it finds one."""
    os.environ["JAX_PLATFORMS"] = "" if device == "GPU" else "cpu"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    return in_new_process(function, *arguments)


def loans(n_rows: int) -> tuple[NDArray, NDArray]:
    xs, ys = jbels.data.agrawal(jax.random.key(0), n_rows)
    return np.asarray(xs), np.asarray(ys)


def measurements(given: argparse.Namespace, config: Any) -> Iterator[tuple[list[str], Callable]]:
    """Yield the first cells of each line, and what to call for the rest."""
    (xs, ys), one = on("CPU", loans, given.rows), f"A stream of {given.rows:,} rows"
    for name in given.peer or ["river-forest", "lightgbm"]:
        yield [one, PEERS[name], "CPU"], partial(on, "CPU", time_peer, name, xs, ys)
    fleet_xs, fleet_ys = on("CPU", loans, given.members * given.member_rows)
    workloads = {
        one: partial(stream, config, xs, ys),
        f"A sweep of {given.runs:,} runs on it": partial(sweep, config, xs, ys, given.runs),
        f"A fleet of {given.members:,}, with {given.member_rows:,} rows each": partial(
            fleet, config, fleet_xs, fleet_ys, given.members
        ),
    }
    learner = ", ".join([type(config).__name__, *given.set])
    for title, workload in workloads.items():
        for device in ["CPU"] if given.cpu_only else ["CPU", "GPU"]:
            yield [title, learner, device], partial(on, device, time_ours, workload)


def lines(given: argparse.Namespace, config: Any, failures: list[str]) -> Iterator[list[Any]]:
    yardstick = 0.0
    for names, measure in measurements(given, config):
        try:
            speed, accuracy, first = measure()
        # A device may run out of memory or lack a kernel, and the other lines are worth having.
        except Exception as error:
            failures.append(f"{'; '.join(names)}: {str(error) or type(error).__name__}")
            yield [*names, "failed", "", "", ""]
            continue
        yardstick = yardstick or speed
        yield [*names, f"{speed:,.0f}", speed / yardstick, 100 * accuracy, f"{first:.1f}"]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--cpu-only", action="store_true", help="leave the GPU's lines out")
    for name, default, meaning in (
        ("rows", 20_000, "of the stream, and of each run of the sweep"),
        ("runs", 64, "of the sweep, each with another ridge"),
        ("members", 256, "of the fleet"),
        ("member-rows", 500, "for each member"),
    ):
        options.add_argument(f"--{name}", type=count, default=default, help=f"{meaning}: {default}")
    options.add_argument("--peer", action="append", choices=PEERS, help="default: the first two")
    options.add_argument("--model", choices=BUILT_IN, default="kalman")
    options.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    given = options.parse_args(arguments)
    try:
        config = default_config(given.model, **parse_fields(NAMES[given.model], given.set))
        learner_of(config).check(config)
    except ValueError as error:
        options.error(str(error))

    # This process must start no backend of JAX's, which would take most of the GPU's memory.
    found = [] if given.cpu_only else on("GPU", gpus)
    if not (found or given.cpu_only):
        sys.exit(NO_GPU)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    print(f"GPU: {', '.join(found) or 'not used'}")
    print(f"CPU: {cores} cores, {platform.machine()}")
    print(f"JAX {jax.__version__}, jbels {jbels.__version__}\n")
    failures: list[str] = []
    print_table(HEADER, lines(given, config, failures))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
