"""The streaming encoder: from blocks of a table to features, targets, weights and times."""

import dataclasses
import unicodedata

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding import fields
from jbels.data.encoding.categories import Coded, Labels, as_written
from jbels.data.encoding.features import Features
from jbels.data.encoding.fields import Field, Values
from jbels.data.encoding.parsing import Parser
from jbels.data.encoding.roles import Roles, listed, plain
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
        y: Class indices with -1 for no label, or targets with NaN.
        sizes: The rows from which on there are more features or classes, and how many of each.
    """

    kept: NDArray[np.bool_]
    failure: str | None
    x: NDArray
    n_missing: int
    y: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    weight: NDArray | None = None
    time: NDArray | None = None
    label_time: NDArray | None = None
    group: Coded | None = None
    sizes: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Encoder:
    """What is known of a stream's columns.

    Attributes:
        roles: With the target, the task and the decimal mark filled in.
        columns: The source's columns when it began, in order.
        labels: The classes; empty in regression.
        role_fields: How to read the columns of regression targets, weights and times.
    """

    roles: Roles
    columns: list[str]
    features: Features
    labels: Labels
    role_fields: dict[str, Field]

    @property
    def regression(self) -> bool:
        return self.roles.task == "regression"

    @property
    def n_outputs(self) -> int:
        return len(self.roles.target) if self.regression else len(self.labels.values)

    def encode(
        self, block: Block, table: Table, limits: Limits, skip_bad_rows: bool = False
    ) -> Encoded:
        """Encode rows to learn from. Past a limit, this raises and remembers nothing of them."""
        if table.ragged:
            self._notice_columns(block, table)
        for name, field in self.features.fields.items():
            if field.kind == "empty" and name in block.columns:
                self.features.fields[name] = self.infer(
                    name, fields.first_value(block.columns[name]), table
                )
        parser = Parser(block, table, self.roles.decimal or ".")
        values = parser.read_all(self.features.fields)
        targets = [self._target(parser, name) for name in self.roles.target]
        weight = self.roles.weight and parser.weights(self.roles.weight)
        time, label_time = (
            name and parser.times(name, self.role_fields[name], required)
            for name, required in ((self.roles.time, True), (self.roles.label_time, False))
        )
        group = parser.keys(self.roles.group) if self.roles.group else None
        kept, failure = parser.usable_rows(skip_bad_rows)
        rows = np.flatnonzero(kept)
        if len(rows) < len(block):
            values = {name: column[rows] for name, column in values.items()}

        classes = targets[0][rows] if targets and not self.regression else None
        labels = classes.unknown(self.labels.index) if classes else {}
        self.enforce_classes(len(self.labels.values) + len(labels), limits)
        sizes = [(0, self.features.width, self.n_outputs)]
        sizes += [(row, n, 0) for row, n in self.features.make_room(values, table.sparse, limits)]
        for row, label in labels.values():
            self.labels.add(as_written(label) if table.textual else label)
            sizes.append((row, 0, self.n_outputs))
        if len(sizes) > 1:
            self.notice_spellings(table)
        x, n_missing = self.features.encode(values, len(rows), learn=True)
        return Encoded(
            kept=kept,
            failure=failure,
            x=x,
            n_missing=n_missing,
            y=self.labels.indices(classes)
            if classes
            else np.hstack(targets)[rows]
            if targets
            else rows[:0],
            weight=_at(weight, rows),
            time=_at(time, rows),
            label_time=_at(label_time, rows),
            group=group and group[rows],
            sizes=sorted(sizes),
        )

    def transform(self, block: Block, table: Table, skip_bad_rows: bool = False) -> Encoded:
        """Encode rows to predict, and remember nothing."""
        parser = Parser(block, table, self.roles.decimal or ".")
        values = parser.read_all(self.features.fields)
        group = parser.keys(self.roles.group) if self.roles.group else None
        kept, failure = parser.usable_rows(skip_bad_rows)
        rows = np.flatnonzero(kept)
        values = {name: column[rows] for name, column in values.items()}
        x, n_missing = self.features.encode(values, len(rows), learn=False)
        group = group and group[rows]
        return Encoded(kept=kept, failure=failure, x=x, n_missing=n_missing, group=group)

    def decode(self, prediction: NDArray) -> NDArray:
        """Return predictions in the user's labels, or with no axis for a lone target."""
        if self.regression:
            return prediction[:, 0] if prediction.shape[1] == 1 else prediction
        return self.labels.array()[prediction] if self.n_outputs else np.full(len(prediction), None)

    def notice_spellings(self, table: Table) -> None:
        """Values such as "Oslo" and "OSLO." stay apart, since "a" and "A" may be two things."""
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

    def match(self, table: Table, learning: bool, roles: Roles | None = None) -> dict[str, str]:
        """Return what this encoder calls the columns of another table, or say what it lacks.

        Any `roles` that are given must be those that it has.
        """
        if roles is not None:
            self.roles.check_repeated_by(roles, self.columns)
        names = list(first_rows(table).columns)
        inputs = [name for name in self.columns if name not in self.roles.target]
        used = [name for name, field in self.features.fields.items() if field.kind != "ignored"]
        own = {plain(name): name for name in self.columns}
        renamed = {
            name: name if name in self.columns else own.get(plain(name), name) for name in names
        }
        numbered = [name for name in names if name.isdigit()]
        if not table.ragged and numbered and numbered == [str(i) for i in range(len(numbered))]:
            # Columns without names are matched by their place.
            named = {renamed[name] for name in names if not name.isdigit()}
            orders = [
                [n for n in order if n not in named] for order in (self.columns, inputs, used)
            ]
            if order := next((o for o in orders if len(o) == len(numbered)), None):
                renamed.update(zip(numbered, order, strict=True))
            elif named <= {*self.roles.apart, *self.role_fields}:
                raise ValueError(
                    f"{table.name} has {len(numbered)} columns where the model takes {len(inputs)}"
                )
        needed = [*self.roles.target, *self.role_fields] if learning else []
        needed += [self.roles.group] if self.roles.group else []
        found = set(renamed.values())
        if not table.ragged or (not table.sparse and found.isdisjoint(used)):
            needed += used
        if lacking := [name for name in dict.fromkeys(needed) if name not in found]:
            raise ValueError(
                f"{table.name} lacks the model's column {listed(lacking)}; it has {listed(names)}"
            )
        return {name: new for name, new in renamed.items() if name != new}

    def _target(self, parser: Parser, name: str) -> Values:
        return parser.read(name, self.role_fields[name] if self.regression else Field("category"))

    def _notice_columns(self, block: Block, table: Table) -> None:
        for name in block.columns:
            if name not in self.features.fields and name not in self.roles.apart:
                self.features.fields[name] = Field("empty")

    def infer(self, name: str, column: Column, table: Table) -> Field:
        if name in self.roles.ignore:
            return Field("ignored")
        declared = "category" if name in self.roles.categorical else table.kinds.get(name)
        decimal, day_first = self.roles.decimal or ".", self.roles.day_first
        field, notice = fields.infer(name, column, declared, decimal, day_first)
        if notice and notice not in table.notices:
            table.notices.append(notice)
        return field


def first_rows(table: Table) -> Block:
    sample = table.peek(SAMPLE_ROWS)
    if len(sample) == 0:
        raise ValueError(f"{table.name} has no rows")
    if len(sample.problems) == len(sample):
        line, why = min(sample.problems.items())
        raise ValueError(f"{table.name}, {table.unit} {line}: {why}")
    return sample


def _at(values: object, rows: NDArray) -> NDArray | None:
    return values[rows] if isinstance(values, np.ndarray) else None
