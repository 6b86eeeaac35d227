"""A short way through an encoder, for rows that come as dicts, one at a time.

It reads values with the functions that read blocks, but has none of a block's fixed cost.
"""

from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding import numbers
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import slot_of
from jbels.data.encoding.fields import Field
from jbels.data.encoding.parsing import Parser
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
    """

    def __init__(self, encoder: Encoder, limits: Limits) -> None:
        self.encoder, self.limits = encoder, limits
        # For each feature, the rows learned since its first value, and those with its key.
        self._rows_since, self._rows_with = np.zeros((2, 0))
        self._lay_out()

    def encode(self, row: Row, learn: bool) -> NDArray:
        """Return a row's features. If a value cannot be read, this raises and remembers nothing."""
        features, x = self.encoder.features, self._blank.copy()
        slots: list[int] = []
        new = []
        for name, value in row.items():
            field = features.fields.get(name)
            if field is None or field.kind == "empty":
                new.append(name)
            elif field.kind == "category":
                if (slot := slot_of(field, key_of(value))) < 0:
                    new.append(name)
                else:
                    x[slot] = 1
            elif field.slot is not None:
                x[field.slot : field.slot + field.width] = self._read(name, field, value)
                slots += range(field.slot, field.slot + field.width)
        if new and learn and self._make_room({name: row[name] for name in new}):
            return self.encode(row, learn)
        if len(slots) < self._n_numeric:
            x = self._with_absent_keys(x, slots, learn)
        elif learn:
            self._rows_since += 1
            self._rows_with += 1
        return features.imputed_row(x, learn)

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

    def _with_absent_keys(self, x: NDArray, slots: list[int], learn: bool) -> NDArray:
        given = np.zeros(len(x), bool)
        given[slots] = True
        x[
            ~given & np.isnan(x) & (self._rows_with > 0) & (2 * self._rows_with <= self._rows_since)
        ] = 0
        if learn:
            self._rows_with += given
            self._rows_since += self._rows_with > 0
        return x

    def _make_room(self, cells: Row) -> bool:
        """Give features to new columns and categories, and tell whether there were any."""
        features, width = self.encoder.features, self.encoder.features.width
        if not (columns := {name: [v] for name, v in cells.items() if key_of(v) is not None}):
            return False
        table = open_data(columns, {})
        block = first_rows(table)
        for name, column in block.columns.items():
            if features.fields.get(name, Field("empty")).kind == "empty":
                features.fields[name] = self.encoder.infer(name, column, table)
        parser = Parser(block, table, self.encoder.roles.decimal or ".")
        values = parser.read_all({name: features.fields[name] for name in block.columns})
        features.make_room(values, False, self.limits)
        self._lay_out()
        return features.width > width

    def _lay_out(self) -> None:
        """A row without cells has no flag set, and every number missing."""
        features = self.encoder.features
        self._blank = np.zeros(features.width)
        for field in features.fields.values():
            if field.kind != "category" and field.slot is not None:
                self._blank[field.slot : field.slot + field.width] = np.nan
        self._n_numeric = int(np.isnan(self._blank).sum())
        self._rows_since, self._rows_with = (
            np.pad(a, (0, features.width - len(a))) for a in (self._rows_since, self._rows_with)
        )
