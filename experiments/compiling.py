"""Time whole commands by the clock, from their start, with the native kernel and without it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.common import locate, megabytes, parser, print_table, stored_as

N_CATEGORIES, N_CLASSES = 500, 100


def arrivals(n_rows: int) -> pd.DataFrame:
    """Each row draws its category and its class from those that have arrived so far."""
    rng, share = np.random.default_rng(0), np.arange(n_rows) / n_rows
    shop, label = (
        rng.integers(2 + (share * (n - 1)).astype(int)) for n in (N_CATEGORIES, N_CLASSES)
    )
    frame = pd.DataFrame({"amount": label + rng.normal(size=n_rows), "shop": shop, "label": label})
    return frame.assign(shop=frame.shop.map("shop {}".format), label=frame.label.map("c{}".format))


def cost(path: Path, kernel: str, folder: Path) -> list[str]:
    """Return the seconds and the peak megabytes of a process that finds no compiled programs."""
    settings = {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=folder), "JBELS_KERNEL": kernel}
    command, started = [sys.executable, "-m", "jbels", "run", str(path)], time.perf_counter()
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"jbels run {path} failed")
    return [f"{time.perf_counter() - started:.1f}", f"{megabytes(usage):,.0f}"]


def lines(usenet: Path, n_rows: int, folder: Path) -> Iterator[list[str]]:
    arrivals(n_rows).to_csv(folder / "arrivals.csv", index=False)
    arrivals(n_rows)[::-1].to_csv(folder / "reversed.csv", index=False)
    files = {"usenet": usenet, f"{n_rows:,} rows with arrivals": folder / "arrivals.csv"}
    for name, path in (files | {"The same rows in reverse": folder / "reversed.csv"}).items():
        yield [name, *cost(path, "1", folder), *cost(path, "0", folder)]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=30_000, help="of the stream with arrivals")
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = lines(locate(given.data, "usenet"), given.rows, Path(folder))
        print_table(
            ["File", "Seconds", "Peak MB", "In JAX alone: seconds", "Peak MB"],
            rows,
            stored_as("compiling", given.store),
        )
