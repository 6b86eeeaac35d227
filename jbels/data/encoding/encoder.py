"""The streaming encoder: from blocks of a table to features, targets, weights and times."""

import dataclasses
import functools
import math
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns
from jbels.data.encoding import dates, doubts, fields, numbers
from jbels.data.encoding.categories import Coded, Labels, as_written
from jbels.data.encoding.doubts import MarkedCells
from jbels.data.encoding.features import MAX_CATEGORIES, Features
from jbels.data.encoding.fields import Field, Values
from jbels.data.encoding.markers import Markers
from jbels.data.encoding.offsets import offset_of
from jbels.data.encoding.parsing import Parser
from jbels.data.encoding.roles import Roles, about_misspelling, misspellings
from jbels.data.limits import Limits
from jbels.data.table import Block, Column, Table

# The kinds of the columns are told from this many first rows.
SAMPLE_ROWS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoded:
    """The rows of a block that could be read.

    Attributes:
        kept: For each row that was used up, whether it is here or was skipped.
        failure: Why the rows after those could not be used.
        filled_in: The entries of `x` that stand for a missing number, if there are any.
        event_time: In a live model, whose `time` counts events and labels, that of the time column.
        y: Class indices with -1 for no label, or targets less their offsets, with NaN.
        sizes: The rows from which on there are more features or classes, and how many of each.
        group: The keys of a fleet's members, or of series.
        marked: The categories and labels that were taken for missing values on a guess.
        keys: Any "ids" and "words", from which the features of history are yet to be filled in.
    """

    kept: NDArray[np.bool_]
    failure: str | None
    x: NDArray
    n_missing: int
    filled_in: NDArray | None = None
    y: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    weight: NDArray | None = None
    time: NDArray | None = None
    label_time: NDArray | None = None
    event_time: NDArray | None = None
    group: Coded | None = None
    sizes: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)
    marked: MarkedCells = dataclasses.field(default_factory=dict)
    keys: Columns = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Encoder:
    """What is known of a stream's columns.

    Attributes:
        roles: With the target, the task and the decimal mark filled in.
        columns: The source's columns when it began, in order.
        labels: The classes; empty in regression.
        role_fields: How to read the columns of regression targets, weights and times.
        target_offsets: What is taken from each regression target, as from a feature. It is `None`
            for a target that has had no value yet.
    """

    roles: Roles
    columns: list[str]
    features: Features
    labels: Labels
    role_fields: dict[str, Field]
    target_offsets: list[float | None] = dataclasses.field(default_factory=list)

    @property
    def regression(self) -> bool:
        return self.roles.task == "regression"

    @property
    def n_outputs(self) -> int:
        return len(self.roles.target) if self.regression else len(self.labels.values)

    @property
    def has_labels(self) -> bool:
        """Whether any row so far has had one."""
        return self.n_outputs > 0 and {*self.target_offsets} != {None}

    @property
    def target_offset(self) -> NDArray:
        return np.array([offset or 0.0 for offset in self.target_offsets] or [0.0])

    @property
    def usual_columns(self) -> list[str]:
        """The inputs whose keys most first rows had."""
        inputs = ((name, self.features.fields.get(name)) for name in self.columns)
        return [k for k, f in inputs if f and not f.sparse and f.kind not in ("empty", "ignored")]

    @property
    def zone(self) -> str:
        """The name of the clock's time zone, if it is known."""
        clocks = (
            known.get(self.roles.time or "") for known in (self.features.fields, self.role_fields)
        )
        return next((field.zone.name for field in clocks if field and field.zone.name), "")

    @property
    def declared_markers(self) -> Markers:
        return Markers(self.roles.missing, self.roles.decimal or ".")

    def day_first(self, name: str, table: Table) -> bool | None:
        is_open = self.roles.day_first is None and name == self.roles.time
        return table.day_first if is_open else self.roles.day_first

    def category_markers(self, table: Table, name: str) -> frozenset[str]:
        """Return the texts that stand for a missing category, beside those the user declared."""
        markers = numbers.MARKERS if table.null_texts is None else table.null_texts
        return markers.difference(self.roles.not_missing) | self.taught_markers(name)

    def taught_markers(self, name: str) -> frozenset[str]:
        """Return the texts that may have been a column's gaps in the file that taught the model."""
        field = self.features.fields.get(name)
        if not (self.labels.from_text and field and field.gap_slot is not None):
            return frozenset()
        return frozenset(
            numbers.MARKERS.difference(self.roles.not_missing) - field.categories.keys()
        )

    def parser(self, block: Block, table: Table) -> Parser:
        decimal = table.decimal or self.roles.decimal or "."
        if self.roles.missing:
            units = {k: f.unit for k, f in (self.features.fields | self.role_fields).items()}
            block = Markers(self.roles.missing, decimal).blanked(block, units)
        for name, field in self.role_fields.items():
            if field.is_unix_time and name in block.columns:
                times, bad = numbers.read_numbers(block.columns[name], decimal, field.unit)
                converted = dates.in_unit(times, field.per_second)
                if converted is not times and (bad is None or not bad.any()):
                    block = dataclasses.replace(block, columns=block.columns | {name: converted})
        return Parser(block, table, decimal, functools.partial(self.category_markers, table))

    def encode(
        self, block: Block, table: Table, limits: Limits, skip_bad_rows: bool = False
    ) -> Encoded:
        """Encode rows to learn from. Past a limit, this raises and remembers nothing of them."""
        if table.ragged or table.nested:
            self.features.fields |= {name: Field("empty") for name in self.unknown(block.columns)}
        parser, sparse = self.parser(block, table), table.sparse or self.features.sparse
        for name, field in self.features.fields.items():
            if field.kind == "empty" and name in block.columns:
                first = fields.first_value(parser.column(name))
                self.features.fields[name] = self.infer(name, first, table, sparse)
        values = parser.read_all(self.features.fields, learn=True)
        targets = [self._target(parser, name) for name in self.roles.target]
        weight = self.roles.weight and parser.weights(self.roles.weight)
        time, label_time = self.times(parser, learn=True)
        if self._has_label_dates:
            label_time = np.where(label_time <= time, label_time + dates.DAY, label_time)
        group = parser.keys(self.roles.key) if self.roles.key else None
        kept, failure = parser.usable_rows(skip_bad_rows)
        rows = np.flatnonzero(kept)
        if len(rows) < len(block):
            values = {name: column[rows] for name, column in values.items()}
        values = self.respelled(values, learn=True)

        classes = None
        if targets and not self.regression:
            classes = targets[0][rows].respelled(self.labels.index, math.inf)
        labels = classes.unknown(self.labels.index) if classes else {}
        self.enforce_classes(len(self.labels.values) + len(labels), limits)
        sizes = [(0, self.features.width, self.n_outputs)]
        outputs = [0] * self.n_outputs + [row for row, _ in labels.values()]
        n_histories = len(self.features.history.histories)
        rises = self.features.make_room(values, limits, outputs=outputs)
        sizes += [(row, n, 0) for row, n in rises]
        for row, label in labels.values():
            self.labels.add(as_written(label) if table.textual else label)
            sizes.append((row, 0, self.n_outputs))
        if len(sizes) > 1:
            self.notice_values(table)
        x, n_missing, filled_in = self.features.encode(values, len(rows), learn=True)
        keys = self.features.history.of_rows(values, x)
        for i, history in [*enumerate(self.features.history.histories)][n_histories:]:
            keys["ids"][: next(row for row, width in rises if width > history.slot), i] = 0
        return Encoded(
            kept=kept,
            failure=failure,
            x=x,
            n_missing=n_missing,
            filled_in=filled_in,
            y=self.labels.indices(classes) if classes else self._quantities(targets, rows),
            weight=_at(weight, rows),
            time=_at(time, rows),
            label_time=_at(label_time, rows),
            group=group and group[rows],
            sizes=sorted(sizes),
            keys=keys,
            marked=_marked(values | dict.fromkeys(self.roles.target[:1], classes), table),
        )

    def transform(self, block: Block, table: Table, skip_bad_rows: bool = False) -> Encoded:
        """Encode rows to predict, and remember nothing."""
        parser = self.parser(block, table)
        values = parser.read_all(self.features.fields)
        if table.ragged:
            self._refuse_misspelled_keys(parser)
        group = parser.keys(self.roles.key) if self.roles.key else None
        time, required = self.roles.time, bool(self.roles.series)
        has_time = time and (required or (self.features.history and time in block.columns))
        times = time and has_time and parser.times(time, self.role_fields[time], required)
        kept, failure = parser.usable_rows(skip_bad_rows)
        rows = np.flatnonzero(kept)
        values = self.respelled({name: column[rows] for name, column in values.items()}, False)
        x, n_missing, filled_in = self.features.encode(values, len(rows), learn=False)
        return Encoded(
            kept=kept,
            failure=failure,
            x=x,
            n_missing=n_missing,
            filled_in=filled_in,
            time=_at(times, rows),
            group=group and group[rows],
            keys=self.features.history.of_rows(values, x),
        )

    def add_scores(self, limits: Limits, n_more: int = 0) -> bool:
        """Give each sparse model a feature for each output. Tell whether any was lacking."""
        outputs = [0] * max(self.n_outputs + n_more, 1 if self.regression else 2)
        return bool(self.features.make_room({}, limits, outputs=outputs))

    def respelled(self, values: dict[str, Values], learn: bool) -> dict[str, Values]:
        """Give categories the keys by which their columns know them."""
        room = MAX_CATEGORIES if learn else 0
        return values | {
            name: values[name].respelled(field.categories, room, field.slot is not None)
            for name, field in self.features.fields.items()
            if field.kind == "category" and not field.reading and name in values
        }

    def with_offset(self, quantities: NDArray) -> NDArray:
        """Return predicted quantities in the user's units, in float64 if they have an offset."""
        return quantities + self.target_offset if any(self.target_offsets) else quantities

    def decode(self, prediction: NDArray) -> NDArray:
        """Return predictions in the user's labels or units."""
        if self.regression:
            return by_target(self.with_offset(prediction))
        return self.labels.array()[prediction] if self.n_outputs else np.full(len(prediction), None)

    def notice_values(self, table: Table) -> None:
        """Say where there are words among numbers, and categories that nearly agree.

        Values such as "Oslo" and "OSLO." stay apart, since "a" and "A" may be two things.
        """
        flagged = [k for k, field in self.features.fields.items() if field.word_slot is not None]
        table.notices += [n for n in map(doubts.about_words, flagged) if n not in table.notices]
        columns = {name: field.categories for name, field in self.features.fields.items()}
        for name, keys in (columns | dict.fromkeys(self.roles.target, self.labels.index)).items():
            firsts: dict[str, str] = {}
            for key in keys:
                folded = unicodedata.normalize("NFKC", key).casefold().rstrip(".")
                if (first := firsts.setdefault(folded, key)) != key:
                    notice = f"in column {name!r}, {first!r} and {key!r} count as different values"
                    table.notices += [notice] * (notice not in table.notices)
                    break

    def enforce_classes(self, count: int, limits: Limits) -> None:
        advice = "if it is a quantity use --task regression, or "
        limits.enforce("max_classes", count, "the target has over {} classes", advice)

    @property
    def _has_label_dates(self) -> bool:
        """Whether labels have only dates, beside times of day."""
        if not (self.roles.time and self.roles.label_time):
            return False
        clock, labels = (self.role_fields[k] for k in (self.roles.time, self.roles.label_time))
        return clock.clock and labels.has_bare_dates

    def times(self, parser: Parser, learn: bool = False) -> list[Values]:
        """Return any times and label times."""
        names = self.roles.time, self.roles.label_time
        return [
            name and parser.times(name, self.role_fields[name], name == names[0], learn)
            for name in names
        ]

    def unknown(self, names: Iterable[str]) -> list[str]:
        apart = self.roles.apart
        return [name for name in names if name not in self.features.fields and name not in apart]

    def _refuse_misspelled_keys(self, parser: Parser) -> None:
        unknown = self.unknown(parser.block.columns)
        gappy = [name for name in self.usual_columns if unknown and parser.block.lacks(name).any()]
        for given, name in misspellings(unknown, gappy).items():
            misspelled = parser.block.lacks(name) & ~parser.block.lacks(given)
            parser.complain(name, misspelled, about_misspelling(given))

    def _target(self, parser: Parser, name: str) -> Values:
        if self.regression:
            return parser.read(name, self.role_fields[name])
        return parser.categories(name, self.labels.index.keys())

    def _quantities(self, targets: list[NDArray], rows: NDArray) -> NDArray:
        if not targets:
            return rows[:0]
        y = np.hstack(targets)[rows]
        for i, offset in enumerate(self.target_offsets):
            if offset is None and len(values := y[np.isfinite(y[:, i]), i]):
                self.target_offsets[i] = offset_of(values[:1])
        return y - self.target_offset

    def infer(self, name: str, column: Column, table: Table, sparse: bool) -> Field:
        if name in self.roles.ignore:
            return Field("ignored")
        if name in self.roles.text:
            return Field("category", reading="text")
        declared = "category" if name in self.roles.categorical else table.kinds.get(name)
        decimal, day_first = self.roles.decimal or ".", self.day_first(name, table)
        zone, is_clock = table.zones.get(name, ""), name == self.roles.time
        field, notice = fields.infer(name, column, declared, decimal, day_first, zone, is_clock)
        field.sparse = sparse and not is_clock
        if notice and notice not in table.notices:
            table.notices.append(notice)
        return field


def first_rows(table: Table) -> Block:
    sample = table.peek(SAMPLE_ROWS)
    if len(sample) == 0:
        raise ValueError(f"{table.name} has no rows")
    if len(sample.problems) == len(sample):
        line, why = min(sample.problems.items())
        raise ValueError(f"{table.where(line)}: {why}")
    return sample


def by_target(values: NDArray) -> NDArray:
    """Drop the axis of the targets, if there is only one."""
    return values[:, 0] if values.shape[1] == 1 else values


def _marked(columns: dict[str, Values], table: Table) -> MarkedCells:
    cells: MarkedCells = {}
    for name, column in columns.items() if table.null_texts is None else ():
        for marker, count in column.count_markers().items() if isinstance(column, Coded) else ():
            cells.setdefault(marker, {})[name] = count
    return cells


def _at(values: object, rows: NDArray) -> NDArray | None:
    return values[rows] if isinstance(values, np.ndarray) else None
