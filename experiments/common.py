"""What the experiments share: where the public streams are, and how results are printed."""

import argparse
import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow.csv
from numpy.typing import NDArray

from jbels.cli.settings import keep_compiled_programs

T = TypeVar("T")


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that already has `--data`, and keep compiled programs between runs."""
    keep_compiled_programs()
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("JBELS_DATA", "../shared/data"),
        help="the folder of NAME.csv.gz files (default: $JBELS_DATA, or ../shared/data)",
    )
    return options


def locate(folder: Path, name: str) -> Path:
    path = folder / f"{name}.csv.gz"
    if not path.is_file():
        sys.exit(f"{path} is missing: give its folder with --data (docs/results.md has sources)")
    return path


def load(folder: Path, name: str) -> tuple[NDArray, NDArray]:
    """Return the features and the last column of a numeric stream."""
    columns = [column.to_numpy() for column in pyarrow.csv.read_csv(locate(folder, name)).columns]
    return np.column_stack(columns[:-1]).astype(float), columns[-1]


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function where it has its own peak memory and nothing is compiled yet."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def with_mean(rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Yield rows of a name and numbers, and then their means."""
    numbers = []
    for row in rows:
        numbers.append(row[1:])
        yield row
    yield ["Mean", *np.mean(numbers, axis=0)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
