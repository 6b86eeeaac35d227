"""Read the values of a block's columns, and gather what is wrong with its rows."""

from collections.abc import Callable, Set

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding import dates
from jbels.data.encoding.categories import Coded, as_written
from jbels.data.encoding.fields import Field, Values
from jbels.data.table import Block, Column, Table, as_text


class Parser:
    """Keeps the first complaint about each row until `usable_rows`."""

    def __init__(self, block: Block, table: Table, decimal: str, markers: Set[str]) -> None:
        """`markers` are the texts that stand for a missing category."""
        self.block, self.table, self.decimal, self.markers = block, table, decimal, markers
        self.problems = {line: f": {why}" for line, why in block.problems.items()}

    def column(self, name: str) -> Column:
        columns = self.block.columns
        return columns[name] if name in columns else self.table.absent(len(self.block))

    def read(self, name: str, field: Field) -> Values:
        if field.kind == "category":
            return self.categories(name, field.categories.keys())
        values, bad = field.read(self.column(name), self.decimal)
        self.complain(name, bad, field.complaint)
        return values

    def categories(self, name: str, known: Set[str] = frozenset()) -> Coded:
        """A marker is a value after all if the model knows it as one, from another source."""
        return Coded.of(self.column(name)).without({m for m in self.markers if m not in known})

    def read_all(self, known: dict[str, Field]) -> dict[str, Values]:
        return {
            name: self.read(name, field)
            for name, field in known.items()
            if field.kind not in ("empty", "ignored")
            and (name in self.block.columns or not self.table.sparse)
        }

    def weights(self, name: str) -> NDArray:
        weight = self.read(name, Field("number"))[:, 0]
        bad = ~((weight >= 0) & (weight <= MAX_MAGNITUDE))
        self.complain(name, bad, lambda text: f"a weight must be 0 or more, not {text[:40]!r}")
        return weight

    def times(self, name: str, field: Field, required: bool) -> NDArray:
        if field.kind == "number":
            times = self.read(name, field)[:, 0]
        else:
            _, times, bad = dates.read_times(self.column(name), field.day_first)
            self.complain(name, bad, field.complaint)
        if required:
            self.complain(name, ~np.isfinite(times), lambda text: "the time is missing")
        return times

    def keys(self, name: str) -> Coded:
        """Return the column that says whose each row is."""
        keys = self.categories(name)
        missing = np.array([key is None for key in keys.keys], bool)[keys.codes]
        self.complain(name, missing, _missing_group)
        values = [*map(as_written, keys.values)] if self.table.textual else keys.values
        return Coded(values, keys.keys, keys.codes)

    def complain(self, name: str, bad: NDArray | None, why: Callable[[str], str]) -> None:
        if bad is not None and bad.any():
            texts = as_text(self.column(name)).filter(bad).to_pylist()
            for line, text in zip(self.block.lines[bad].tolist(), texts, strict=True):
                self.problems.setdefault(line, f", column {name!r}: {why(text or '')}")

    def usable_rows(self, skip_bad_rows: bool) -> tuple[NDArray[np.bool_], str | None]:
        kept = ~np.isin(self.block.lines, list(self.problems))
        if skip_bad_rows or kept.all():
            return kept, None
        line = min(self.problems)
        place = f"{self.table.name}, {self.table.unit} {line}"
        return kept[: kept.argmin()], f"{place}{self.problems[line]} (see --skip-bad-rows)"


def _missing_group(text: str) -> str:
    advice = f"; if {text[:40]!r} is a key, use --not-missing" if text.strip() else ""
    return f"the group is missing{advice}"
