"""What the experiments share: where the public streams are, and how results are printed."""

import argparse
import csv
import itertools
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
STORED = Path(__file__).parent / "results"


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


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def peak_megabytes() -> float:
    return megabytes(resource.getrusage(resource.RUSAGE_SELF))


def with_mean(rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Yield rows of a name and numbers, and then their means."""
    numbers = []
    for row in rows:
        numbers.append(row[1:])
        yield row
    yield ["Mean", *np.mean(numbers, axis=0)]


def keep_to_one_core() -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    yield "| " + " | ".join(header) + " |"
    yield "|---" * len(header) + "|"
    for row in rows:
        yield "| " + " | ".join(map(cell, row)) + " |"


def cell(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def stored_as(name: str, wanted: bool) -> Path | None:
    return STORED / "tables" / f"{name}.csv" if wanted else None


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], store: Path | None = None
) -> None:
    """Print a Markdown table, each row as soon as it is known, and perhaps store it as CSV."""
    shown, kept = itertools.tee(rows)
    for line in itertools.chain(markdown(header, shown), [""]):
        print(line, flush=True)
    if store:
        store.parent.mkdir(exist_ok=True)
        with store.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *(map(cell, a) for a in kept)])
