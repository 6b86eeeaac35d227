"""Time whole commands by the clock, compiling included, with and without cached programs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.common import locate, parser, print_table, stored_as

N_CATEGORIES, N_CLASSES = 500, 100
LEARNERS = {"KalmanBELS": [], "Without trees": ["--set", "trees=false"]}


def arrivals(n_rows: int) -> pd.DataFrame:
    """Each row draws its category and its class from those that have arrived so far."""
    rng, share = np.random.default_rng(0), np.arange(n_rows) / n_rows
    shop, label = (
        rng.integers(2 + (share * (n - 1)).astype(int)) for n in (N_CATEGORIES, N_CLASSES)
    )
    frame = pd.DataFrame({"amount": label + rng.normal(size=n_rows), "shop": shop, "label": label})
    return frame.assign(shop=frame.shop.map("shop {}".format), label=frame.label.map("c{}".format))


def plain(n_rows: int, n_columns: int) -> pd.DataFrame:
    x = np.random.default_rng(n_columns).normal(size=(n_rows, n_columns))
    return pd.DataFrame(x).add_prefix("x").assign(label=x[:, 0] > 0)


def seconds(path: Path, options: list[str], cache: str) -> float:
    command = [sys.executable, "-m", "jbels", "run", str(path), "--json", *options]
    environment, started = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, time.perf_counter()
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def lines(usenet: Path, n_rows: int, folder: Path) -> Iterator[list[str]]:
    def saved(name: str, frame: pd.DataFrame) -> Path:
        frame.to_csv(folder / f"{name}.csv", index=False)
        return folder / f"{name}.csv"

    # The files of a group share a cache, which is empty for the first.
    groups = [
        {"usenet": usenet, "usenet again, cached": usenet},
        {
            "1,000 rows of 10 columns": saved("ten", plain(1000, 10)),
            "Then 1,500 rows of 13 columns, with that cache": saved("more", plain(1500, 13)),
        },
        {f"{n_rows:,} rows with arrivals": saved("arrivals", arrivals(n_rows))},
        {"The same rows in reverse": saved("reversed", arrivals(n_rows)[::-1])},
    ]
    for group in groups:
        caches = [tempfile.mkdtemp(dir=folder) for _ in LEARNERS]
        for name, path in group.items():
            times = (seconds(path, *own) for own in zip(LEARNERS.values(), caches, strict=True))
            yield [name, *map("{:.1f}".format, times)]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=30_000, help="of the stream with arrivals")
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = lines(locate(given.data, "usenet"), given.rows, Path(folder))
        print_table(["Seconds", *LEARNERS], rows, stored_as("compiling", given.store))
