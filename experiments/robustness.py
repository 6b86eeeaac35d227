"""Slow checks of the readers and of checkpoints: killing a run, long pipes, and fuzzing."""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common import print_table
from experiments.damage import DAMAGED
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.reading import FORMATS, open_table, read

RUN = [sys.executable, "-m", "jbels", "run"]


def csv_rows(n_rows: int) -> bytes:
    x = np.random.default_rng(0).normal(size=(n_rows, 8))
    lines = (",".join(f"{v:.5f}" for v in row) + f",{int(row[0] > row[1])}\n" for row in x.tolist())
    return "".join(lines).encode()


def encode(source: Any) -> int:
    """Read and encode a source as a run does, and return its rows."""
    limits, n_rows = Limits(), 0
    with open_table(source, {}, limits) as table:
        encoder = infer_encoder(table, Roles(), limits, regresses=True, infer_task=False)
        while (block := table.take(4096)) is not None:
            n_rows += len(encoder.encode(block, table, limits, skip_bad_rows=True).x)
    return n_rows


def kill(folder: Path, given: Any) -> Iterator[list[Any]]:
    """Kill a run at a random moment after it has begun to write, and resume it, 20 times."""
    (folder / "rows.csv").write_bytes(csv_rows(100_000) * 10)
    run = [*RUN, str(folder / "rows.csv"), "--probabilities", "--json", "--predictions"]
    whole, broken, rng = folder / "whole.csv", folder / "broken.csv", random.Random(0)
    subprocess.check_output([*run, str(whole)])
    run += [str(broken), "--checkpoint", str(folder / "m.npz"), "--checkpoint-every=0", "--resume"]
    kills = 0
    for _ in range(20):
        broken.touch()
        written = broken.stat().st_mtime_ns
        with subprocess.Popen(run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and broken.stat().st_mtime_ns == written:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.5))
            process.kill()
        kills += process.returncode < 0
    subprocess.check_output(run)
    yield ["Kills", kills]
    yield ["Same bytes as an unbroken run", whole.read_bytes() == broken.read_bytes()]


def pipe(folder: Path, given: Any) -> Iterator[list[Any]]:
    rows = csv_rows(100_000)
    (folder / "rows.csv").write_bytes(rows * 20)
    started = time.perf_counter()
    speed = encode(folder / "rows.csv") / (time.perf_counter() - started)
    yield ["Rows read and encoded a second", f"{speed:,.0f}"]
    # The first run fills the compilation cache.
    for repeats in 1, 10, 100:
        outputs = ["--predictions", str(folder / "p.csv"), "--json"]
        command = [*RUN, "-", *outputs]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin is not None
            process.stdin.writelines(itertools.repeat(rows, repeats))
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.communicate()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        yield [f"Peak MB on {repeats * 100_000:,} piped rows", f"{peak:.0f}"]


def fuzz(folder: Path, given: Any) -> Iterator[list[Any]]:
    """Read damaged files. A warning, or any error but a `ValueError`, ends the run."""
    warnings.simplefilter("error")
    rng, path = random.Random(given.seed), folder / "damaged"
    for name in given.format or DAMAGED:
        deadline, cases, refused, slowest = time.monotonic() + given.seconds, 0, 0, 0.0
        while time.monotonic() < deadline:
            path.write_bytes(data := DAMAGED[name](rng))
            told = rng.choice([name, None]) if name in FORMATS else None
            cases, started = cases + 1, time.process_time()
            try:
                encode(read(path, format=told))
            except Exception as error:
                # A subclass, such as a `UnicodeError`, is a library's message and not ours.
                if type(error) is not ValueError:
                    raise AssertionError(f"format={told}: {data!r}") from error
                refused += 1
            slowest = max(slowest, time.process_time() - started)
        yield [
            name,
            f"{cases:,} files, {refused:,} refused cleanly, the slowest in {slowest:.1f} s",
        ]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("check", choices=["kill", "pipe", "fuzz"])
    options.add_argument("--seconds", type=float, default=600, help="of fuzzing, for each format")
    options.add_argument("--format", action="append", choices=DAMAGED, help="default: all")
    options.add_argument("--seed", type=int, default=0)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check = {"kill": kill, "pipe": pipe, "fuzz": fuzz}[given.check]
        print_table(["Check", "Result"], check(Path(folder), given))
