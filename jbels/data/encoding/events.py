"""Read what one event holds beside its features, and read its label."""

import dataclasses
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.dates import in_unit
from jbels.data.encoding.encoder import Encoded, Encoder
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import about_misspelling, listed, misspellings, plain
from jbels.data.encoding.rows import BadValue, Row, RowEncoder
from jbels.data.limits import Limits
from jbels.data.table import Block, Table, is_null

# A label in the form that is compared: the key of a class, or the targets.
LabelKey = str | tuple[float, ...]


@dataclasses.dataclass(slots=True)
class Event:
    """A row whose roles have been read.

    Attributes:
        cells: They are under the names that the model has for their columns.
        time: That of the time column, or `None` if the model or the row has none.
        unknown: The columns that the model lacks, which were left out of `cells`.
    """

    cells: Row
    weight: float
    time: float | None
    group: object
    unknown: Sequence[str]


class Label(NamedTuple):
    """`value` is in the user's spelling, and can be read again."""

    value: object
    key: LabelKey


class EventReader(RowEncoder):
    """Its methods remember nothing, and raise `BadValue` for what they cannot read."""

    # Spellings of the model's classes that have been read.
    known_labels: dict[object, Label]

    def event(self, given: Row, new_columns: bool) -> Event:
        """A target among the cells is never encoded, so it cannot leak."""
        roles, cells = self.encoder.roles, given
        unknown: Sequence[str] = ()
        if not self._names.issuperset(given):
            cells = {
                name if name in self._names else self._by_plain_name.get(plain(name), name): value
                for name, value in given.items()
            }
            if not new_columns:
                unknown = [name for name in cells if name not in self._names]
                absent = (name for name in self._usual_columns if name not in cells)
                for misspelled, name in misspellings(unknown, absent).items():
                    raise BadValue(name, about_misspelling(misspelled))
                cells = {name: value for name, value in cells.items() if name in self._names}
        group = roles.key and cells.get(roles.key)
        if roles.key and (key_of(group) is None or self._is_marker(group)):
            raise BadValue(roles.key, f"the {'series' if roles.series else 'group'} is missing")
        if roles.time and self.encoder.role_fields[roles.time].is_unix_time:
            cells = self._in_clocks_unit(roles.time, cells)
        weight = self._weight(roles.weight, cells) if roles.weight else 1.0
        time = self._time(roles.time, cells) if roles.time else None
        return Event(cells, weight, time, group, unknown)

    def check_has_known_column(self, event: Event) -> None:
        fields = self.encoder.features.fields
        if fields and not self.encoder.roles.series and fields.keys().isdisjoint(event.cells):
            raise BadValue(None, f"the row has none of the model's columns, {listed([*fields])}")

    def label(self, given: object) -> Label | None:
        """Return `None` for a label that is missing."""
        if type(given) in (str, int) and (known := self.known_labels.get(given)):
            return known
        if self.encoder.regression:
            targets = self._quantities(given)
            return None if any(map(math.isnan, targets)) else Label(targets, targets)
        key = None if self._is_marker(given) else self.encoder.labels.key_for(given)
        label = None if key is None else Label(given, key)
        if label and type(given) in (str, int) and key in self.encoder.labels.index:
            self.known_labels = {} if len(self.known_labels) > 4096 else self.known_labels
            self.known_labels[given] = label
        return label

    def class_indices(self, labels: Sequence) -> NDArray[np.int32]:
        """Return the index of each label, whose class must be known, or -1 for a missing one."""
        index, read = self.encoder.labels.index, {y: self.label(y) for y in set(labels)}
        indices = {y: index[str(label.key)] for y, label in read.items() if label}
        return np.array([indices.get(y, -1) for y in labels], np.int32)

    def _quantities(self, given: object) -> tuple[float, ...]:
        encoder, names = self.encoder, self.encoder.roles.target
        if isinstance(given, Mapping) and len(names) > 1:
            given = [given.get(name) for name in names]
        several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0
        values: list = [*given] if several else [given]  # type: ignore[misc]
        if len(values) != len(names):
            raise BadValue(None, f"it must have a number for each of {listed(names)}")
        return tuple(
            self._number(name, encoder.role_fields.get(name) or Field("number"), value)
            for name, value in zip(names, values, strict=True)
        )

    def _weight(self, name: str, cells: Row) -> float:
        if cells.get(name) is None:
            return 1.0
        weight = self._number(name, Field("number"), cells[name])
        if not 0 <= weight <= MAX_MAGNITUDE:
            raise BadValue(name, f"a weight must be 0 or more, not {reprlib.repr(weight)}")
        return weight

    def _in_clocks_unit(self, name: str, cells: Row) -> Row:
        field = self.encoder.role_fields[name]
        time = self._number(name, field, cells.get(name))
        if 1e8 < time / field.per_second < 1e10 or time != time:
            return cells
        return cells | {name: in_unit(np.array(time), field.per_second).item()}

    def _time(self, name: str, cells: Row) -> float | None:
        field, value = self.encoder.role_fields[name], cells.get(name)
        if field.kind == "number":
            time = self._number(name, field, value)
        else:
            local, time, _ = self.date(name, field, value)
            if time != time and local == local:
                raise BadValue(name, field.complaint(str(value)))
        return time if math.isfinite(time) else None

    def _number(self, name: str, field: Field, value: object) -> float:
        if not isinstance(value, np.ndarray) and (is_null(value) or self._is_marker(value)):
            return math.nan
        return self.number(name, field, value)

    def _is_marker(self, value: object) -> bool:
        return bool(self.markers.texts) and self.markers.match(value)

    def _lay_out(self) -> None:
        super()._lay_out()
        encoder = self.encoder
        self.known_labels = {}
        self._names = {*encoder.columns, *encoder.features.fields, *filter(None, self._apart)}
        self._usual_columns = encoder.usual_columns
        self._by_plain_name = {plain(name): name for name in encoder.columns}


def encode_features(encoder: Encoder, block: Block, table: Table, limits: Limits) -> Encoded:
    """Encode rows whose labels and weights come apart. If any cannot be read, none is taken."""
    if failure := encoder.transform(block, table).failure:
        raise ValueError(failure.partition(" (see --")[0])
    time = encoder.roles.time if encoder.roles.time in block.columns else None
    roles = dataclasses.replace(
        encoder.roles, target=[], task=None, weight=None, time=time, label_time=None
    )
    return dataclasses.replace(encoder, roles=roles).encode(block, table, limits)
