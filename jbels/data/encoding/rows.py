"""A short way through an encoder, for rows that come as dicts, one at a time.

It reads values with the functions that read blocks, but has none of a block's fixed cost.
"""

from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding import numbers
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import hash_of, slot_of
from jbels.data.encoding.fields import Field
from jbels.data.formats.memory import open_data
from jbels.data.limits import Limits
from jbels.data.table import as_text, is_null

NUMBERS = float, int, np.floating, np.integer, np.bool_
# Cells by the names of their columns: numbers, texts or `None`.
Row = dict[str, object]


def plain_row(row: Mapping[Hashable, object]) -> Row:
    return {
        str(key): value if isinstance(value, NUMBERS) else None if is_null(value) else str(value)
        for key, value in row.items()
    }


class RowEncoder:
    """A number whose key is left out is missing, as in a list of dicts that `evaluate` is given.

    But if its key is left out of most rows, like a word in a bag of words, it is 0.

    Attributes:
        last_raw: The latest row before its missing numbers were filled in.
    """

    def __init__(self, encoder: Encoder, limits: Limits) -> None:
        self.encoder, self.limits = encoder, limits
        # For each feature, the rows learned since its first value, and those with its key.
        self._rows_since, self._rows_with = np.zeros((2, 0))
        self.markers, self.last_raw = encoder.declared_markers, np.zeros(0)
        self._lay_out()

    def encode(self, row: Row, learn: bool) -> NDArray:
        """Return a row's features. If a value cannot be read, this raises and remembers nothing."""
        features, x = self.encoder.features, self._blank.copy()
        if self.markers.texts:
            row = {name: self._unless_marked(name, value) for name, value in row.items()}
        slots: list[int] = []
        new = []
        for name, value in row.items():
            field = features.fields.get(name)
            if field is None or field.kind == "empty":
                new.append(name)
            elif field.kind == "number" and field.slot is not None:
                x[field.slot] = value if type(value) is float else self._read(name, field, value)
                slots.append(field.slot)
            elif field.kind == "category":
                if (slot := slot_of(field, key := key_of(value))) >= 0:
                    x[slot] = 1
                elif key is not None:
                    new.append(name)
                if field.hash_slot is not None:
                    x[field.hash_slot] = hash_of(name, key) or np.nan
            elif field.slot is not None:
                x[field.slot : field.slot + field.width] = self._read(name, field, value)
                slots += range(field.slot, field.slot + field.width)
        incomplete = len(slots) < self._n_numeric
        if incomplete:
            x[np.isnan(x) & self._mostly_absent() & ~self._given(slots)] = 0
        gaps = self._gaps(x) if features.extended else []
        if learn:
            new += [name for name in gaps if self._needs_flag(name, row)]
            if new and self._make_room({name: row.get(name) for name in new}):
                return self.encode(row, learn)
            self._rows_with += self._given(slots) if incomplete else 1
            self._rows_since += self._rows_with > 0
        self.last_raw, x = x, features.imputed_row(x, learn)
        for name in gaps:
            field = features.fields[name]
            if field.gap_slot is not None:
                x[field.gap_slot] = features.has_begun(field)
            if field.hash_slot is not None:
                x[field.hash_slot] = 0
        return x

    def _unless_marked(self, name: str, value: object) -> object:
        field = self.encoder.features.fields.get(name)
        return None if self.markers.match(value, field.unit if field else "") else value

    def _read(self, name: str, field: Field, value: object) -> float | NDArray:
        if field.kind == "number" and isinstance(value, NUMBERS):
            return float(value)
        decimal, text = self.encoder.roles.decimal or ".", "" if value is None else str(value)
        if field.kind == "number":
            if (number := numbers.read_number(text, decimal, field.unit)) is not None:
                return number
        else:
            values, bad = field.read(as_text(np.array([value], object)), decimal)
            if bad is None or not bad[0]:
                return values[0]
        raise ValueError(f"column {name!r}: {field.complaint(text)}")

    def _given(self, slots: list[int]) -> NDArray[np.bool_]:
        return np.bincount(slots, minlength=len(self._blank)) > 0

    def _mostly_absent(self) -> NDArray[np.bool_]:
        return (self._rows_with > 0) & (2 * self._rows_with <= self._rows_since) & self._numeric

    def _gaps(self, x: NDArray) -> list[str]:
        """Return the columns that are missing from a row."""
        missing = np.isnan(x)
        return (
            [self._names[i] for i in np.flatnonzero(missing).tolist() if i in self._names]
            if missing.any()
            else []
        )

    def _needs_flag(self, name: str, row: Row) -> bool:
        """A key that has come once or twice may yet turn out to be left out of most rows."""
        features = self.encoder.features
        field = features.fields[name]
        regular = name in row or field.kind == "category" or self._rows_with[field.slot] > 2
        return field.gap_slot is None and features.has_begun(field) and bool(regular)

    def _make_room(self, cells: Row) -> bool:
        """Give features to new columns and categories, and tell whether there were any."""
        features, width = self.encoder.features, self.encoder.features.width
        columns = {k: [v] for k, v in cells.items() if key_of(v) is not None or k in self._laid_out}
        if not columns:
            return False
        table = open_data(columns, {})
        block = first_rows(table)
        for name, column in block.columns.items():
            if features.fields.get(name, Field("empty")).kind == "empty":
                features.fields[name] = self.encoder.infer(name, column, table)
        parser = self.encoder.parser(block, table)
        values = parser.read_all({name: features.fields[name] for name in block.columns})
        features.make_room(values, False, self.limits)
        self._lay_out()
        return features.width > width

    def _lay_out(self) -> None:
        """In a row without cells no flag is set, and every number and every hash is missing."""
        features = self.encoder.features
        self._numeric, self._names = np.zeros(features.width, bool), {}
        for name, field in features.fields.items():
            if field.hash_slot is not None:
                self._names[field.hash_slot] = name
            elif field.kind != "category" and field.slot is not None:
                self._numeric[field.slot : field.slot + field.width] = True
                self._names[field.slot] = name
        self._blank, self._n_numeric = (
            np.where(self._numeric, np.nan, 0),
            self._numeric.sum().item(),
        )
        self._blank[[*features.hash_slots]] = np.nan
        self._laid_out = set(self._names.values())
        self._rows_since, self._rows_with = (
            np.pad(a, (0, features.width - len(a))) for a in (self._rows_since, self._rows_with)
        )
