"""Results as small CSV files. A run whose line is there already is not made again."""

import csv
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.common import STORED


class Ledger:
    """One file, with a line for each run: first what was run, and then what was measured."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f"{name}.csv"

    def frame(self) -> pd.DataFrame:
        if not self.path.is_file():
            raise FileNotFoundError(f"{self.path} is missing: run its experiment first")
        return pd.read_csv(self.path)

    def find(self, **key: Any) -> dict[str, str] | None:
        if not self.path.is_file():
            return None
        with self.path.open(newline="") as file:
            lines = csv.DictReader(file)
            return next((a for a in lines if all(a[k] == str(v) for k, v in key.items())), None)

    def once(self, measure: Callable[[], dict[str, Any]], **key: Any) -> dict[str, str]:
        """Return the line of this key, after measuring it if there is none."""
        if line := self.find(**key):
            return line
        return self.add(key | measure())

    def add(self, figures: dict[str, Any]) -> dict[str, str]:
        """Append a line in one write, so that a killed run leaves no half of one."""
        line = {k: f"{v:.6g}" if isinstance(v, float) else str(v) for k, v in figures.items()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", newline="") as file:
            writer = csv.DictWriter(file, list(line), lineterminator="\n")
            if file.tell() == 0:
                writer.writeheader()
            writer.writerow(line)
        print(self.path.stem, *(v[:40] for v in line.values()), file=sys.stderr, flush=True)
        return line


def quoted(name: str) -> pd.DataFrame:
    """Return a table of the BELS paper, by stream."""
    return pd.read_csv(STORED / "quoted" / f"{name}.csv", index_col="stream")
