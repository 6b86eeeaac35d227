"""Read one event or one label for a live model, or say what is wrong with it."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding import dates
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import listed, plain
from jbels.data.encoding.rows import Row, RowEncoder
from jbels.data.limits import Limits
from jbels.live.ids import LabelKey
from jbels.live.items import MAX_NAME, BadItem, read_cell, shown


class Event(NamedTuple):
    """A row whose roles have been read. `cells` has every input column, and no others."""

    cells: Row
    weight: float
    time: float | None
    group: object


class Label(NamedTuple):
    """`value` is in the user's spelling, and can be read again."""

    value: object
    key: LabelKey


class Reader(RowEncoder):
    """A key that a row leaves out is a missing value, as in a list of dicts for `evaluate`."""

    def __init__(self, encoder: Encoder, limits: Limits) -> None:
        super().__init__(encoder, limits)
        self._dates: dict[tuple[str, object], tuple[float, NDArray]] = {}
        self._apart = encoder.roles.apart

    def read_dates(self, rows: Iterable[Row]) -> None:
        """Read the dates of the coming rows together, which costs little more than one."""
        rows, encoder, self._dates = [*rows], self.encoder, {}
        for name, field in (encoder.role_fields | encoder.features.fields).items():
            if field.kind == "date" and name not in self._apart:
                texts = {text for row in rows if isinstance(text := row.get(name), str)}
                self._dates |= _read_dates(name, field, [*texts]) if texts else {}

    def event(self, given: Row, needs_known_column: bool) -> Event:
        """Remembers nothing. A target among the cells is left out, so that it cannot leak."""
        roles, fields = self.encoder.roles, self.encoder.features.fields
        if given.keys() - fields.keys() - self._apart:
            own = {plain(name): name for name in [*self.encoder.columns, *fields]}
            given = {k if k in fields else own.get(plain(k), k): v for k, v in given.items()}
        cells = dict.fromkeys(fields) | given
        for name in self._apart:
            cells.pop(name, None)  # type: ignore[arg-type]
        if needs_known_column and fields and given.keys().isdisjoint(fields):
            raise BadItem("features", f"they have none of the model's columns, {listed([*fields])}")
        if not cells:
            raise BadItem("features", "they have no column to learn from")
        group = given.get(roles.group or "")
        if roles.group and (key_of(group) is None or self.markers.match(group)):
            raise BadItem(f"features.{roles.group}", "the group is missing")
        return Event(cells, self._weight(given), self._time(given), group)

    def needs_layout(self, cells: Row) -> bool:
        """Tell whether a row has a value in a column that has had none."""
        fields = self.encoder.features.fields
        return any(
            cells[name] is not None and (name not in fields or fields[name].kind != "ignored")
            for name in cells.keys() - self._laid_out
            if name not in fields or not fields[name].categories
        )

    def label(self, given: object) -> Label:
        encoder = self.encoder
        if encoder.regression:
            return Label(targets := self._quantities(given), targets)
        value = read_cell("label", given, MAX_NAME)
        if (key := key_of(value)) is None or (self.markers.texts and self.markers.match(value)):
            raise BadItem("label", "it is missing")
        if isinstance(value, float) and value % 1 and key not in encoder.labels.index:
            raise BadItem(
                "label",
                f"{value} has a fraction, and is no known class; a quantity needs a model whose "
                "task is regression, and a new class can be given as a text",
            )
        return Label(value, key)

    def _quantities(self, given: object) -> tuple[float, ...]:
        encoder, names = self.encoder, self.encoder.roles.target
        if isinstance(given, Mapping) and len(names) > 1:
            given = [given.get(name) for name in names]
        several = isinstance(given, list | tuple) or np.ndim(given) > 0  # type: ignore[arg-type]
        values: list = [*given] if several else [given]  # type: ignore[misc]
        if len(values) != len(names):
            raise BadItem("label", f"it must have a number for each of {listed(names)}")
        targets = []
        for name, value, offset in zip(names, values, encoder.target_offsets, strict=True):
            cell = read_cell("label", value, MAX_NAME)
            target = self._number("label", encoder.role_fields.get(name, Field("number")), cell)
            if math.isnan(target):
                raise BadItem("label", "it is missing")
            if abs(target - (offset or 0)) > MAX_MAGNITUDE:
                raise BadItem("label", f"{shown(cell)} is too large to learn")
            targets.append(target)
        return tuple(targets)

    def _weight(self, given: Row) -> float:
        name = self.encoder.roles.weight
        if name is None or given.get(name) is None:
            return 1.0
        weight = self._number(f"features.{name}", Field("number"), given[name])
        if not 0 <= weight <= MAX_MAGNITUDE:
            raise BadItem(f"features.{name}", f"a weight must be 0 or more, not {shown(weight)}")
        return weight

    def _time(self, given: Row) -> float | None:
        if (name := self.encoder.roles.time) is None:
            return None
        field, value = self.encoder.role_fields[name], given.get(name)
        if field.kind == "number":
            time = self._number(f"features.{name}", field, value)
        else:
            time = self._date(name, field, value)[0]
        if not math.isfinite(time):
            raise BadItem(f"features.{name}", "the time is missing")
        return time

    def _read(self, name: str, field: Field, value: object) -> float | NDArray:
        if field.kind == "date":
            return self._date(name, field, value)[1]
        if type(value) is float:
            return value
        try:
            return super()._read(name, field, value)
        except ValueError:
            raise BadItem(f"features.{name}", field.complaint(str(value))) from None

    def _number(self, where: str, field: Field, value: object) -> float:
        try:
            return float(super()._read(where, field, None if self._is_marker(value) else value))
        except ValueError:
            raise BadItem(where, field.complaint(str(value))) from None

    def _is_marker(self, value: object) -> bool:
        return bool(self.markers.texts) and self.markers.match(value)

    def _date(self, name: str, field: Field, value: object) -> tuple[float, NDArray]:
        text = "" if value is None else str(value)
        known = self._dates if (name, text) in self._dates else _read_dates(name, field, [text])
        if (name, text) not in known:
            raise BadItem(f"features.{name}", field.complaint(text))
        return known[name, text]


def _read_dates(
    name: str, field: Field, texts: list[str]
) -> dict[tuple[str, object], tuple[float, NDArray]]:
    """Return the time and the features of each text that can be read."""
    local, utc, bad = dates.read_times(pa.array(texts, pa.string()), field.day_first)
    parts = [dates.clock_features(local)] if field.clock else []
    parts += [dates.calendar_features(local)] if field.calendar else []
    rows = zip(texts, utc.tolist(), np.hstack(parts), strict=True)
    return {
        (name, text): (time, features)
        for i, (text, time, features) in enumerate(rows)
        if bad is None or not bad[i]
    }
