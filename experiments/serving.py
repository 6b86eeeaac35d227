"""Measure `jbels serve` under load from this process, on loopback.

Eight clients each post events and then their labels. The rows are those of electricity.

    rates    beside River's default forest behind the same framework
    latency  while new categories and classes arrive, and checkpoints are written
    long     memory and the folder's size over many events, and a restart after SIGKILL
    rebuild  the waits of single requests, without a rebuild and during one
    retain   the folder's size under a --retain of 100 bytes an event, with some corrections
"""

import contextlib
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from experiments.common import load, parser, print_table, stored_as
from experiments.servers import Client, jbels_serve, running, size_of

N_CLIENTS = 8
# The first rows fix the columns, and are not timed.
FIRST_ROWS = 2000
# Gives the features and the label of a row, by its number.
Rows = Callable[[int], tuple[dict, Any]]


def electricity(data: Path) -> Rows:
    xs, ys = (values.tolist() for values in load(data, "electricity"))
    return lambda i: ({f"x{j}": x for j, x in enumerate(xs[i % len(xs)])}, str(ys[i % len(ys)]))


def play(port: int, rows: Rows, numbers: range, size: int) -> tuple[float, list[float]]:
    """Return the labelled events a second, and each request's seconds."""

    def bodies(start: int) -> list[tuple[str, bytes]]:
        events = [(i, *rows(i)) for i in range(start, start + size)]
        lists = {
            "predict": [{"id": i, "features": x} for i, x, _ in events],
            "label": [{"id": i, "label": y} for i, _, y in events],
        }
        return [(k, json.dumps(v if size > 1 else v[0]).encode()) for k, v in lists.items()]

    work, latencies = iter([*map(bodies, numbers[::size])]), []

    def post(_: int) -> None:
        with contextlib.closing(Client(port)) as client:
            for route, body in (request for pair in work for request in pair):
                started, (status, answer) = time.perf_counter(), client.request(route, body)
                latencies.append(time.perf_counter() - started)
                if status != 200 or b'"error"' in answer:
                    raise RuntimeError(f"/{route} answered {answer[:200]!r}")

    started = time.perf_counter()
    with ThreadPoolExecutor(N_CLIENTS) as pool:
        [*pool.map(post, range(N_CLIENTS))]
    return len(numbers) / (time.perf_counter() - started), latencies


def metric(port: int, name: str) -> float:
    with contextlib.closing(Client(port)) as client:
        families = text_string_to_metric_families(client.request("metrics")[1].decode())
    return next(s.value for family in families for s in family.samples if s.name == name)


def warm_up(port: int, rows: Rows) -> None:
    play(port, rows, range(FIRST_ROWS), 100)


def rates(folder: Path, rows: Rows, given: Any) -> Iterator[list[Any]]:
    yield ["Items in a request", "Server", "Events/s", "Ratio"]
    with (
        running("experiments.servers") as (_, river),
        jbels_serve(folder / "default") as (_, default),
    ):
        ports = {"River's forest": river, "jbels": default}
        warm_up(river, rows)
        warm_up(default, rows)
        start = FIRST_ROWS
        for size, n_rows in (1, 1500), (100, 10_000):
            rounds = [range(start + i * n_rows, start + (i + 1) * n_rows) for i in range(3)]
            timed = [[play(port, rows, r, size)[0] for port in ports.values()] for r in rounds]
            best, start = np.max(timed, axis=0), rounds[-1].stop
            for name, rate in zip(ports, best, strict=True):
                yield [size, name, f"{rate:,.0f}", rate / best[0]]


def latency(folder: Path, rows: Rows, given: Any) -> Iterator[list[Any]]:
    n_rows = 6000

    def growing(i: int) -> tuple[dict, Any]:
        """There are 3 shops and 2 classes at first, and in the end 23 and 6."""
        (x, y), share = rows(i), max(i - FIRST_ROWS, 0) / n_rows
        rare = i % 50 == 0 and share > 0.2
        return x | {"shop": f"s{i % int(3 + 21 * share)}"}, f"c{int(5 * share)}" if rare else y

    yield ["Requests", "Median (ms)", "99% (ms)", "Ratio", "Slowest (ms)"]
    with jbels_serve(folder, "--new-classes") as (_, port):
        warm_up(port, growing)
        seconds = play(port, growing, range(FIRST_ROWS, FIRST_ROWS + n_rows), 1)[1]
    median, slow, slowest = 1000 * np.percentile(seconds, [50, 99, 100])
    yield [f"{len(seconds):,}", median, slow, slow / median, f"{slowest:,.0f}"]


def long(folder: Path, rows: Rows, given: Any) -> Iterator[list[Any]]:
    yield ["Events", "Memory (MB)", "Folder (MB)", "Restart (s)"]
    with jbels_serve(folder) as (_, port):
        warm_up(port, rows)
        for end in range(part := given.events // 5, given.events + 1, part):
            play(port, rows, range(max(end - part, FIRST_ROWS), end), 100)
            size = size_of(folder)
            memory = metric(port, "process_resident_memory_bytes")
            line = [f"{end:,}", f"{memory / 1e6:.0f}", f"{size / 1e6:.0f}"]
            if end + part <= given.events:
                yield [*line, ""]
    started = time.perf_counter()
    with jbels_serve(folder):
        yield [*line, f"{time.perf_counter() - started:.1f}"]


def correct(port: int, rows: Rows, number: int) -> None:
    other = next(y for i in itertools.count() if (y := rows(i)[1]) != rows(number)[1])
    with contextlib.closing(Client(port)) as client:
        client.json("label", {"id": number, "label": other, "replace": True})


def report(port: int) -> dict:
    with contextlib.closing(Client(port)) as client:
        return client.json("report")


def rebuild(folder: Path, rows: Rows, given: Any) -> Iterator[list[Any]]:
    yield ["Rebuild", "Seconds", "Requests", "Median (ms)", "99% (ms)", "Ratio", "Slowest (ms)"]
    starts, usual = itertools.count(given.events // 10, 500), None
    with jbels_serve(folder) as (_, port):
        play(port, rows, range(given.events // 10), 100)
        for is_rebuilding in False, True:
            started, seconds = time.perf_counter(), list[float]()
            if is_rebuilding:
                correct(port, rows, FIRST_ROWS)
            while (
                report(port)["pending_corrections"]
                if is_rebuilding
                else len(seconds) < given.events // 50
            ):
                seconds += play(port, rows, range(start := next(starts), start + 500), 1)[1]
            median, slow, slowest = 1000 * np.percentile(seconds, [50, 99, 100])
            name = f"of {given.events // 10:,} events" if is_rebuilding else "none"
            took, usual = f"{time.perf_counter() - started:.0f}", usual or slow
            yield [name, took, f"{len(seconds):,}", median, slow, slow / usual, f"{slowest:,.0f}"]


def retain(folder: Path, rows: Rows, given: Any) -> Iterator[list[Any]]:
    yield ["Events", "Retained events", "Snapshots", "Corrections", "Largest size so far (MB)"]
    largest, is_done = 0, False

    def watch() -> None:
        nonlocal largest
        while not is_done:
            time.sleep(0.02)
            largest = max(largest, size_of(folder))

    # With trees, the model itself would grow to that size.
    options: tuple = "--retain", f"{given.events // 10_000}MB", "--set", "trees=false"
    options += "--max-waiting", 10_000
    with jbels_serve(folder, *options) as (_, port), ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            for end in range(step := given.events // 20, given.events + 1, step):
                play(port, rows, range(end - step, end), 100)
                correct(port, rows, end - step // 3)
                if end % (4 * step) == 0:
                    found = report(port)
                    snapshots = found["snapshots"]
                    counts = end, end - snapshots[0]["rows"], len(snapshots), found["corrections"]
                    yield [*(f"{count:,}" for count in counts), f"{largest / 1e6:.0f}"]
        finally:
            is_done = True


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (rates, latency, long, rebuild, retain)}
    options = parser(__doc__)
    options.add_argument("suite", nargs="+", choices=suites)
    options.add_argument("--events", type=int, default=10**6, help="for `long` and `retain`")
    options.add_argument("--store", action="store_true", help="keep the tables for the manual")
    given = options.parse_args()
    for name in given.suite:
        with tempfile.TemporaryDirectory() as folder:
            lines = suites[name](Path(folder), electricity(given.data), given)
            print_table(next(lines), lines, stored_as(f"serving-{name}", given.store))
