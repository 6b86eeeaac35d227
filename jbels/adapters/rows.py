"""The encoder's features for rows that come as dicts, one at a time, or as small tables."""

import datetime
from collections.abc import Hashable, Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import LARGEST
from jbels.data.encoding import fields
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import first_rows
from jbels.data.encoding.features import Features, slot_of
from jbels.data.encoding.fields import Field
from jbels.data.encoding.parsing import Parser
from jbels.data.formats.memory import open_data
from jbels.data.limits import Limits
from jbels.data.table import Table, is_null

NUMBERS = float, int, np.floating, np.integer, np.bool_


class RowEncoder:
    """A key's first value tells its kind: a number, a date, or else a category.

    A number that is `None` or NaN is its mean so far. So is one whose key is left out, unless it
    has been left out of most rows: then the rows are taken to be sparse, and it is 0.
    """

    def __init__(self) -> None:
        self.features = Features()
        # For each feature, the rows that have been learned since it first had a value.
        self._ages = np.zeros(0)
        # While every feature is a number, their keys in order.
        self._numbers: list[Hashable] = []

    def row(self, row: Mapping[Hashable, Any], learn: bool) -> NDArray:
        try:
            values = [row[key] for key in self._numbers]
            plain = len(values) == len(row) and bool(sum(map(abs, values)) <= LARGEST)
        except (KeyError, TypeError):
            plain = False
        if not plain or not values:
            # What is this large is never learned, and now fits float32.
            return self._any_row(row, learn).clip(-1e30, 1e30)
        x = np.array(values, float) - self.features.offset
        if learn:
            self._count(x, 1.0)
        return x

    def _count(self, x: NDArray, usable: Any) -> None:
        self.features.total += x
        self.features.count += usable
        self._ages += 1

    def _any_row(self, row: Mapping[Hashable, Any], learn: bool) -> NDArray:
        features = self.features
        x, given = np.zeros(features.width), np.zeros(features.width, bool)
        for key, value in row.items():
            field = features.fields.get(name := str(key))
            if field is None or (field.slot is None and field.kind != "category"):
                if learn and not is_null(value):
                    return self._with_newcomers(row)
            elif field.kind == "category":
                if (slot := slot_of(field, category := key_of(value))) >= 0:
                    x[slot] = 1
                elif learn and category is not None:
                    return self._with_newcomers(row)
            elif field.kind == "number" and isinstance(value, NUMBERS):
                x[field.slot], given[field.slot] = value, True
            else:
                slots = slice(field.slot, (field.slot or 0) + field.width)
                x[slots], given[slots] = _read({name: value}, {name: field})[name][0], True
        x -= features.offset
        gaps = np.isnan(x) | (~given & (2 * features.count > self._ages))
        if gaps.any():
            x[gaps] = features.total[gaps] / np.maximum(features.count[gaps], 1)
        if learn:
            usable = given & ~gaps & (np.abs(x) <= LARGEST)
            self._count(np.where(usable, x, 0), usable)
        return x

    def table(self, data: Any, learn: bool) -> NDArray:
        """Encode a table that always has the same columns, as `evaluate` would."""
        table, features, parts = open_data(data, {}), self.features, []
        first = first_rows(table)
        for name, column in first.columns.items() if learn else ():
            if features.fields.get(name, Field("empty")).kind == "empty":
                field = fields.infer(name, column, table.kinds.get(name), ".", None)[0]
                features.fields[name] = field
        if learn:
            features.make_room(_parsed(first, table, features.fields), False, Limits(), True)
        while (block := table.take(2**16)) is not None:
            values = _parsed(block, table, features.fields)
            if learn:
                features.make_room(values, False, Limits())
            parts.append(features.encode(values, len(block), learn)[0])
        return np.vstack([np.pad(x, ((0, 0), (0, features.width - x.shape[1]))) for x in parts])

    def _with_newcomers(self, row: Mapping[Hashable, Any]) -> NDArray:
        """Make room in an order that does not depend on that of the keys."""
        named = {str(k): v for k, v in row.items() if not is_null(v)}
        names = sorted(named, key=lambda name: (len(name), name))
        known = {name: self.features.fields.get(name) or _field(named[name]) for name in names}
        values = _read(named, known)
        self.features.fields.update(known)
        self.features.make_room(values, False, Limits(), at_once=True)
        self._ages = np.pad(self._ages, (0, self.features.width - len(self._ages)))
        keys = {str(k): k for k in [*self._numbers, *row]}
        plain = all(field.kind == "number" for field in self.features.fields.values())
        self._numbers = [keys[name] for name in self.features.fields] if plain else []
        return self._any_row(row, learn=True)


def _field(value: Any) -> Field:
    if isinstance(value, datetime.date | np.datetime64):
        return Field("date", calendar=True, clock=type(value) is not datetime.date)
    return Field("number" if isinstance(value, Number | np.bool_) else "category")


def _read(row: dict[str, Any], known: dict[str, Field]) -> dict[str, Any]:
    cells = {k: v if isinstance(v, NUMBERS) or is_null(v) else str(v) for k, v in row.items()}
    table = open_data({name: [cell] for name, cell in cells.items()}, {})
    return _parsed(first_rows(table), table, known)


def _parsed(block: Any, table: Table, known: dict[str, Field]) -> dict[str, Any]:
    parser = Parser(block, table, ".")
    values = parser.read_all(known)
    if parser.problems:
        row = min(parser.problems)
        raise ValueError(f"row {row}{parser.problems[row]}")
    return values
