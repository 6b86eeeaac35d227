"""A quick way through an encoder, for rows that come as dicts, one at a time.

It gives the features that `Encoder.encode` gives for a block of such rows, without a block's fixed
cost. A key that a row leaves out is a missing value. A usual row meets no NumPy call, since one of
those costs as much as the rest of the row.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding import dates, numbers
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import hash_of, slot_of
from jbels.data.encoding.fields import Field
from jbels.data.formats.memory import open_data
from jbels.data.formats.typed import plain_value
from jbels.data.limits import Limits
from jbels.data.table import is_null

NUMBERS = float, int, np.floating, np.integer, np.bool_
MAX_UNSUMMED = 256
# Cells by the names of their columns: numbers, texts or `None`.
Row = dict[str, object]
# Is told the width that the features are about to have, and whether a column of hashes is among
# the new ones. It may refuse them by raising `ValueError`.
BeforeGrowth = Callable[[int, bool], None]


class BadValue(ValueError):
    """A row that cannot be read, because of one `column` or else as a whole."""

    def __init__(self, column: str | None, cause: str) -> None:
        super().__init__(column, cause)
        self.column, self.cause = column, cause

    def __str__(self) -> str:
        return self.cause if self.column is None else f"column {self.column!r}: {self.cause}"


@dataclasses.dataclass(slots=True)
class EncodedRow:
    """One row's features.

    Attributes:
        filled_in: The entries of `x` that stand for a missing number, if there are any.
        is_usual: Whether it has no gap, no far value and nothing new.
    """

    x: list[float]
    filled_in: NDArray | None = None
    n_missing: int = 0
    is_usual: bool = True


def plain_row(row: Mapping[Hashable, object]) -> Row:
    """Return a copy of a row with names as keys, in which every other value is a text."""
    return {
        key if type(key) is str else str(key): value if type(value) is float else _plain(value)
        for key, value in row.items()
    }


def _plain(value: object) -> object:
    value = plain_value(value)
    return value if isinstance(value, NUMBERS) else None if is_null(value) else str(value)


class RowEncoder:
    """Before anything else uses the encoder, `flush` it. If that adds features, make a new one."""

    def __init__(self, encoder: Encoder, limits: Limits, before_growth: BeforeGrowth) -> None:
        self.encoder, self.limits, self._before_growth = encoder, limits, before_growth
        self.markers, self._apart = encoder.declared_markers, encoder.roles.apart
        self._dates: dict[tuple[str, str], tuple[float, list[float]]] = {}
        self._unsummed: list[list[float]] = []
        self._lay_out()

    def encode(self, row: Row, learn: bool) -> EncodedRow:
        """If a value cannot be read, this raises `BadValue` and remembers nothing."""
        features, x, usual = self.encoder.features, self._blank.copy(), self._usual
        if self.markers.texts:
            row = {name: self._unless_marked(name, value) for name, value in row.items()}
        n_usual, new = 0, []
        for name, value in row.items():
            if bounds := usual.get(name):
                slot, low, high = bounds
                if type(value) is not float:
                    value = self.number(name, features.fields[name], value)
                x[slot] = value
                n_usual += low < value < high
            elif (field := features.fields.get(name)) is None or field.kind == "empty":
                new += [name] * (name not in self._apart)
            elif field.kind == "category":
                if (slot := slot_of(field, key := key_of(value))) >= 0:
                    x[slot] = 1.0
                    n_usual += 1
                elif key is not None:
                    new.append(name)
                if field.hash_slot is not None:
                    x[field.hash_slot] = hash_of(name, key) or np.nan
            elif field.slot is not None:
                time, x[field.slot : field.slot + field.width] = self.date(name, field, value)
                n_usual += time == time
            elif field.kind != "ignored":
                new.append(name)
        if n_usual < len(self._columns) or new:
            return self._completed(row, np.array(x), new, learn)
        for slot, offset in self._offsets:
            x[slot] -= offset
        if learn:
            self.remember(x)
        return EncodedRow(x)

    def remember(self, x: list[float]) -> None:
        """Add a usual row to the means that fill gaps, as `encode` does if it is to learn."""
        self._unsummed.append(x)
        if len(self._unsummed) >= MAX_UNSUMMED:
            self.flush()

    def flush(self) -> None:
        if rows := self._unsummed:
            features, self._unsummed = self.encoder.features, []
            # A running sum adds in one order only, so that no bit depends on when this is done.
            features.total = np.array([features.total, *rows]).cumsum(axis=0)[-1].copy()
            features.count += len(rows)

    def number(self, name: str, field: Field, value: object) -> float:
        """Read one cell of a column of numbers. A missing one is NaN."""
        if isinstance(value, NUMBERS):
            return float(value)
        decimal, text = self.encoder.roles.decimal or ".", "" if value is None else str(value)
        if (number := numbers.read_number(text, decimal, field.unit)) is None:
            raise BadValue(name, field.complaint(text))
        return number

    def date(self, name: str, field: Field, value: object) -> tuple[float, list[float]]:
        """Read one cell of a column of dates, as seconds since 1970 and as features."""
        text = "" if value is None else str(value)
        if (name, text) not in self._dates:
            self._dates = {} if len(self._dates) > 4096 else self._dates
            self._dates |= _read_dates(name, field, [text])
        if (name, text) not in self._dates:
            raise BadValue(name, field.complaint(text))
        return self._dates[name, text]

    def read_dates(self, rows: Iterable[Row]) -> None:
        """Read the dates of the coming rows together, which costs little more than one."""
        rows, encoder, self._dates = [*rows], self.encoder, {}
        for name, field in (encoder.role_fields | encoder.features.fields).items():
            if field.kind == "date" and name not in self._apart:
                texts = {text for row in rows if isinstance(text := row.get(name), str)}
                self._dates |= _read_dates(name, field, [*texts]) if texts else {}

    def _completed(self, row: Row, raw: NDArray, new: list[str], learn: bool) -> EncodedRow:
        """Finish a row that has gaps, far values, or values without a feature."""
        self.flush()
        features, filled_in = self.encoder.features, np.isnan(raw)
        gaps = [
            name
            for name, slot in self._columns.items()
            if (key_of(row.get(name)) is None if slot is None else filled_in[slot])
        ]
        flagged = [(name, features.fields[name]) for name in gaps] if features.extended else []
        if learn:
            new = [name for name in new if key_of(row[name]) is not None]
            new += [
                k for k, field in flagged if field.gap_slot is None and features.has_begun(field)
            ]
            if new and self._make_room({name: row.get(name) for name in new}):
                return self.encode(row, learn)
        x = features.imputed_row(raw, learn)
        for _, field in flagged:
            if field.gap_slot is not None:
                x[field.gap_slot] = features.has_begun(field)
            if field.hash_slot is not None:
                x[field.hash_slot] = filled_in[field.hash_slot] = 0
        return EncodedRow(x.tolist(), filled_in if gaps else None, len(gaps), is_usual=False)

    def _unless_marked(self, name: str, value: object) -> object:
        field = self.encoder.features.fields.get(name)
        return None if self.markers.match(value, field.unit if field else "") else value

    def _make_room(self, cells: Row) -> bool:
        """Give features to new columns, categories and gaps, and tell whether there were any."""
        features, width = self.encoder.features, self.encoder.features.width
        table = open_data({name: [value] for name, value in cells.items()}, {})
        block, before = first_rows(table), features.fields
        fields = {
            name: before[name]
            if before.get(name, Field("empty")).kind != "empty"
            else self.encoder.infer(name, column, table)
            for name, column in block.columns.items()
        }
        values = self.encoder.parser(block, table).read_all(fields)
        features.fields = before | fields
        try:
            features.make_room(values, False, self.limits, before_growth=self._before_growth)
        except ValueError as error:
            features.fields = before
            raise BadValue(None, str(error)) from None
        self._lay_out()
        return features.width > width

    def _lay_out(self) -> None:
        """In a row without cells no flag is set, and every number and every hash is missing."""
        features = self.encoder.features
        blank, offsets = np.zeros(features.width), features.offset.tolist()
        self._offsets = [(slot, offset) for slot, offset in enumerate(offsets) if offset]
        # The columns that have features, each with one that is NaN while the column is missing.
        self._columns: dict[str, int | None] = {}
        # The slot of each number, and the bounds within which it is summed in the plain way.
        self._usual: dict[str, tuple[int, float, float]] = {}
        centre, reach = features.offset, np.full(features.width, MAX_MAGNITUDE)
        if features.rings:
            centre, reach = centre + features.rings.centre, features.rings.reach
        low = np.maximum(centre - 0.99 * reach, features.offset - 0.99 * MAX_MAGNITUDE).tolist()
        high = np.minimum(centre + 0.99 * reach, features.offset + 0.99 * MAX_MAGNITUDE).tolist()
        for name, field in features.fields.items():
            if field.kind == "category" and field.categories:
                self._columns[name] = field.hash_slot
            elif field.kind in ("number", "date") and (slot := field.slot) is not None:
                self._columns[name] = slot
                blank[slot : slot + field.width] = np.nan
                if field.kind == "number":
                    self._usual[name] = slot, low[slot], high[slot]
        blank[[*features.hash_slots]] = np.nan
        self._blank: list[float] = blank.tolist()


def _read_dates(
    name: str, field: Field, texts: list[str]
) -> dict[tuple[str, str], tuple[float, list[float]]]:
    """Return the time and the features of each text that can be read."""
    local, utc, bad = dates.read_times(pa.array(texts, pa.string()), field.day_first)
    parts = [dates.clock_features(local)] if field.clock else []
    parts += [dates.calendar_features(local)] if field.calendar else []
    rows = zip(texts, utc.tolist(), np.hstack(parts).tolist(), strict=True)
    return {
        (name, text): (time, features)
        for i, (text, time, features) in enumerate(rows)
        if bad is None or not bad[i]
    }
