"""A quick way through an encoder, for rows that come as dicts, one at a time.

It gives the features that `Encoder.encode` gives for a block of such rows, without a block's fixed
cost. A key that a row leaves out is a missing value, or 0 in a `sparse` field. A usual row meets no
NumPy call, since one of those costs as much as the rest of the row.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding import dates, numbers, timestamps, words
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import hash_of, slot_of
from jbels.data.encoding.fields import Field
from jbels.data.encoding.keys import about_rounded, in_form, is_rounded
from jbels.data.encoding.spellings import Spellings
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
        ids: With `words`, its hashes for any history; see `HistorySlots`.
        series: Its key, in a model of many series.
    """

    x: list[float]
    filled_in: NDArray | None = None
    n_missing: int = 0
    is_usual: bool = True
    ids: Sequence[int] | None = None
    words: Sequence[int] = ()
    series: object = None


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
        self._unsummed: list[list[float]] = []
        self._lay_out()

    def encode(self, row: Row, learn: bool) -> EncodedRow:
        """If a value cannot be read, this raises `BadValue` and remembers nothing."""
        features, x, usual = self.encoder.features, self._blank.copy(), self._usual
        if self.markers.texts:
            row = {name: self._unless_marked(name, value) for name, value in row.items()}
        n_usual, new, keys = 0, list[str](), dict[str, str | None]()
        for name, value in row.items():
            if bounds := usual.get(name):
                slot, low, high, optional = bounds
                if type(value) is not float:
                    value = self._number_or_word(name, value, x, new)
                x[slot] = value
                n_usual += (low < value < high) - optional
            elif (field := features.fields.get(name)) is None or field.kind == "empty":
                new += [name] * (name not in self._apart)
            elif field.reading:
                keys[name] = key = self._key(name, field, key_of(value))
                n_usual += key is not None
            elif field.kind == "category":
                if (key := key_of(value)) is not None and key not in field.categories:
                    key = self._key(name, field, key)
                    key = key and self._spellings_of(name, field).key(key)
                keys[name] = key
                if (slot := slot_of(field, key)) >= 0:
                    x[slot] = 1.0
                    n_usual += 1
                elif key is not None:
                    new.append(name)
                if field.hash_slot is not None:
                    x[field.hash_slot] = hash_of(name, key) or np.nan
            elif field.slot is not None:
                local, _, tells_zone = self.date(name, field, value, learn)
                if local == local:
                    parts = dates.features_of_one(local, field.clock, field.calendar)
                    x[field.slot : field.slot + len(parts)] = parts
                    n_usual += not tells_zone
            elif field.kind != "ignored" and not (field.sparse and value == 0):
                new.append(name)
        if n_usual < len(self._columns) or new:
            if (encoded := self._completed(row, np.array(x), new, learn)) is None:
                return self.encode(row, learn)
        else:
            for slot, offset in self._offsets:
                x[slot] -= offset
            if learn:
                self.remember(x)
            encoded = EncodedRow(x)
        if self._has_history:
            encoded.ids, encoded.words = features.history.of_row(keys, encoded.x)
        return encoded

    def add_scores(self) -> None:
        """Do `Encoder.add_scores` for a class that is about to be added."""
        self.flush()
        if self.encoder.add_scores(self.limits, n_more=1):
            self._lay_out()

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

    def date(
        self, name: str, field: Field, value: object, learn: bool = False
    ) -> tuple[float, float, bool]:
        """Read one cell of a column of dates, as `Field.locate` does. A missing one is NaN."""
        text = "" if value is None else str(value)
        text = timestamps.spelled_out(text, field.period) if field.period else text
        if time := timestamps.read_time(text, field.day_first):
            located = field.locate(*time, learn)
            if math.isnan(located[0]) == math.isnan(time[0]):
                return located
        raise BadValue(name, field.complaint(text))

    def _number_or_word(self, name: str, value: object, x: list[float], new: list[str]) -> float:
        """Read a cell of an input's numbers. A word sets its flag in `x`, or else is `new`."""
        field = self.encoder.features.fields[name]
        try:
            return self.number(name, field, value)
        except BadValue:
            # Unlike a file, an event can be mended, so its column takes no first word unasked.
            decimal, common = self.encoder.roles.decimal or ".", field.word_slot is not None
            if not (word := words.read_word(str(value), field.words, decimal, field.unit, common)):
                raise
        if word[1] and field.word_slot is None:
            new.append(name)
        elif word[1] and field.word_slot is not None:
            x[field.word_slot] = 1.0
        return word[0]

    def _key(self, name: str, field: Field, key: str | None) -> str | None:
        if key is None or self._is_gap(name, key):
            return None
        if field.id_form == "digits" and is_rounded(key):
            raise BadValue(name, about_rounded(key))
        return in_form(key, field.id_form)

    def _is_gap(self, name: str, key: str | None) -> bool:
        return key is None or (key in numbers.MARKERS and key in self.encoder.taught_markers(name))

    def _spellings_of(self, name: str, field: Field) -> Spellings:
        if name not in self._spellings:
            self._spellings[name] = Spellings(field.categories, field.slot is not None)
        return self._spellings[name]

    def _completed(self, row: Row, raw: NDArray, new: list[str], learn: bool) -> EncodedRow | None:
        """Finish a row with gaps, far values or new ones. Return `None` if those got features."""
        self.flush()
        features, filled_in = self.encoder.features, np.isnan(raw)
        gaps = [
            name
            for name, slot in self._columns.items()
            if (self._is_gap(name, key_of(row.get(name))) if slot is None else filled_in[slot])
        ]
        gaps += [k for k in row if (at := self._usual.get(k)) and at[3] and filled_in[at[0]]]
        flagged = [(name, features.fields[name]) for name in gaps] if features.extended else []
        if learn:
            new = [name for name in new if key_of(row[name]) is not None]
            new += [
                k for k, field in flagged if field.gap_slot is None and features.has_begun(field)
            ]
            if new and self._make_room({name: row.get(name) for name in new}):
                return None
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
        block, before, sparse = first_rows(table), features.fields, features.sparse
        fields = {
            name: before[name]
            if before.get(name, Field("empty")).kind != "empty"
            else self.encoder.infer(name, column, table, sparse)
            for name, column in block.columns.items()
        }
        values = self.encoder.parser(block, table).read_all(fields)
        features.fields = before | fields
        try:
            values = self.encoder.respelled(values, learn=True)
            features.make_room(values, self.limits, before_growth=self._before_growth)
        except ValueError as error:
            features.fields = before
            raise BadValue(None, str(error)) from None
        self._lay_out()
        return features.width > width

    def _lay_out(self) -> None:
        """In a row without cells no flag is set, and all but the sparse numbers are missing."""
        features = self.encoder.features
        blank, offsets = np.zeros(features.width), features.offset.tolist()
        self._offsets = [(slot, offset) for slot, offset in enumerate(offsets) if offset]
        # The columns that a usual row has, each with a feature that is NaN while it is missing.
        self._columns: dict[str, int | None] = {}
        # The slot of each number, the bounds within which it is summed in the plain way, and
        # whether a usual row may leave it out.
        self._usual: dict[str, tuple[int, float, float, bool]] = {}
        self._spellings: dict[str, Spellings] = {}
        self._has_history = bool(features.history)
        centre, reach = features.offset + features.rings.centre, features.rings.reach
        low = np.maximum(centre - 0.99 * reach, features.offset - 0.99 * MAX_MAGNITUDE).tolist()
        high = np.minimum(centre + 0.99 * reach, features.offset + 0.99 * MAX_MAGNITUDE).tolist()
        for name, field in features.fields.items():
            if field.kind == "category" and (field.categories or field.reading):
                self._columns[name] = field.hash_slot
            elif field.kind in ("number", "date") and (slot := field.slot) is not None:
                if field.kind == "number":
                    self._usual[name] = slot, low[slot], high[slot], field.sparse
                if field.kind == "date" or not field.sparse:
                    self._columns[name] = slot
                    blank[slot : slot + field.width] = np.nan
        blank[[*features.hash_slots]] = np.nan
        self._blank: list[float] = blank.tolist()
