"""Read the values of a block's columns, and gather what is wrong with its rows."""

from collections.abc import Callable, Set

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding import numbers, words
from jbels.data.encoding.categories import Coded, as_written
from jbels.data.encoding.dates import DAY
from jbels.data.encoding.fields import Field, Values
from jbels.data.encoding.keys import about_rounded, in_form, is_rounded
from jbels.data.table import Block, Column, Table, as_text, distinct

SKIP, KEEP = "--skip-bad-rows", "--missing, --categorical"


class Parser:
    """Keeps the first complaint about each row until `usable_rows`."""

    def __init__(
        self, block: Block, table: Table, decimal: str, markers: Callable[[str], Set[str]]
    ) -> None:
        """`markers` gives the texts that stand for a missing category in a column."""
        self.block, self.table, self.decimal, self.markers = block, table, decimal, markers
        self.problems = {line: f": {why}" for line, why in block.problems.items()}
        self._hints: dict[int, str] = {}

    def column(self, name: str) -> Column:
        columns = self.block.columns
        return columns[name] if name in columns else self.table.absent(len(self.block))

    def read(self, name: str, field: Field) -> NDArray:
        """Read numbers among which there may be no word, as those of a target."""
        values, bad = numbers.read_numbers(self.column(name), self.decimal, field.unit)
        self.complain(name, bad, field.complaint, "--missing")
        return values[:, None]

    def categories(self, name: str, known: Set[str] = frozenset()) -> Coded:
        """A marker is a value after all if the model knows it as one, from another source."""
        markers = {marker for marker in self.markers(name) if marker not in known}
        return Coded.of(self.column(name)).without(markers)

    def read_all(self, known: dict[str, Field], learn: bool = False) -> dict[str, Values]:
        """Read the inputs. If they are to `learn`, times may show their column's zone."""
        return {
            name: self._input(name, field, learn)
            for name, field in known.items()
            if field.kind not in ("empty", "ignored")
            and (name in self.block.columns or not self.table.sparse)
        }

    def weights(self, name: str) -> NDArray:
        weight = self.read(name, Field("number"))[:, 0]
        bad = ~((weight >= 0) & (weight <= MAX_MAGNITUDE))
        self.complain(name, bad, lambda text: f"a weight must be 0 or more, not {text[:40]!r}")
        return weight

    def times(self, name: str, field: Field, required: bool, learn: bool = False) -> NDArray:
        if field.kind == "number":
            times = self.read(name, field)[:, 0]
        else:
            _, times, given = field.times(self.column(name), learn)
            self.complain(name, given & np.isnan(times), field.complaint, "--missing")
            times = times + DAY if field.ends_day else times
        if required:
            self.complain(name, ~np.isfinite(times), "the time is missing")
        return times

    def keys(self, name: str) -> Coded:
        """Return the column that says whose each row is."""
        keys = self.categories(name)
        missing = np.array([key is None for key in keys.keys], bool)[keys.codes]
        self.complain(name, missing, _missing_group)
        values = [*map(as_written, keys.values)] if self.table.textual else keys.values
        return Coded(values, keys.keys, keys.codes)

    def complain(
        self, name: str, bad: NDArray | None, why: str | Callable[[str], str], options: str = ""
    ) -> None:
        """`options` would keep the rows. Skipping is advised only for a lone accident."""
        if bad is not None and bad.any():
            texts = [text or "" for text in as_text(self.column(name)).filter(bad).to_pylist()]
            lone = len(texts) == 1 and not (options and words.is_meant(texts[0], ""))
            hint = " or ".join(filter(None, [options, SKIP * lone]))
            for line, text in zip(self.block.lines[bad].tolist(), texts, strict=True):
                cause = why if isinstance(why, str) else why(text)
                self.problems.setdefault(line, f", column {name!r}: {cause}")
                self._hints.setdefault(line, hint)

    def usable_rows(self, skip_bad_rows: bool) -> tuple[NDArray[np.bool_], str | None]:
        kept = ~np.isin(self.block.lines, list(self.problems))
        if skip_bad_rows or kept.all():
            return kept, None
        line = min(self.problems)
        hint = SKIP if line in self.block.problems else self._hints[line]
        failure = f"{self.table.where(line)}{self.problems[line]}"
        return kept[: kept.argmin()], f"{failure} (see {hint})" if hint else failure

    def _input(self, name: str, field: Field, learn: bool) -> Values:
        if field.kind == "category":
            column = self.categories(name, field.categories.keys())
            return self._in_form(name, column, field.id_form) if field.id_form else column
        if field.kind == "date":
            local, _, given = field.times(self.column(name), learn)
            self.complain(name, given & np.isnan(local), field.complaint, KEEP)
            return field.date_features(local)
        values, bad = numbers.read_numbers(self.column(name), self.decimal, field.unit)
        values = np.where(self.block.lacks(name), 0.0, values) if field.sparse else values
        if bad is None or not bad.any():
            return values[:, None]
        texts, codes = distinct(as_text(self.column(name)).filter(bad))
        read = [
            words.read_word(text, field.words, self.decimal, field.unit, True) for text in texts
        ]
        flagged = np.column_stack([values, np.zeros(len(values))])
        flagged[bad] = np.array([word or (np.nan, np.nan) for word in read], float)[codes]
        self.complain(name, np.isnan(flagged[:, 1]), field.complaint, KEEP)
        return flagged

    def _in_form(self, name: str, ids: Coded, form: str) -> Coded:
        if form != "digits":
            return Coded(ids.values, [key and in_form(key, form) for key in ids.keys], ids.codes)
        rounded = np.array([is_rounded(key or "") for key in ids.keys], bool)
        self.complain(name, rounded[ids.codes], about_rounded)
        return ids


def _missing_group(text: str) -> str:
    advice = f"; if {text[:40]!r} is a key, use --not-missing" if text.strip() else ""
    return f"the key of its group or series is missing{advice}"
