"""Join a table of events with a table of their labels, by id, in memory that does not grow.

The labels and the ids that have been met are kept in a temporary SQLite file.
"""

import dataclasses
import itertools
import json
import sqlite3
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jbels.data.encoding.categories import as_written, key_of
from jbels.data.encoding.numbers import MARKERS
from jbels.data.table import Block, Column, Table, as_text, is_numeric, no_temporary_room

READ_ROWS = 4096
TABLES = """
CREATE TABLE labels (id TEXT PRIMARY KEY, line INTEGER, label TEXT, cells TEXT) WITHOUT ROWID;
CREATE TABLE events (id TEXT PRIMARY KEY, line INTEGER, row INTEGER) WITHOUT ROWID;
"""


class LabelIndex:
    """`id` and `targets` name columns of the labels. `others` maps more of them to new names."""

    def __init__(self, labels: Table, id: str, targets: list[str], others: dict[str, str]) -> None:
        self.labels, self.id, self.targets = labels, id, targets
        self.names = {name: name for name in targets} | others
        self.events_id, self._n_events = id, 0
        self._db = sqlite3.connect("")
        self._db.executescript(TABLES)

    def read(self, skip_bad_rows: bool) -> int:
        """Return how many rows were skipped. Of the repeats of a label, the first counts."""
        skipped = 0
        while (block := self.labels.take(READ_ROWS)) is not None:
            columns = [_cells(_column(block, name, self.labels)) for name in self.names]
            ids = _ids(_column(block, self.id, self.labels))
            for line, id, *cells in zip(block.lines.tolist(), ids, *columns, strict=True):
                if why := block.problems.get(line) or self._add_label(id, line, cells):
                    if not skip_bad_rows:
                        raise ValueError(f"{self.labels.where(line)}: {why} (see --skip-bad-rows)")
                    skipped += 1
        return skipped

    def attach(self, events: Table, id: str) -> Table:
        """Return the events with the labels' columns. The given table must not be used again."""
        self.events_id = id
        blocks = iter(lambda: events.take(READ_ROWS), None)
        joined = events.replayed([])
        joined.blocks = (self._joined(block, events) if len(block) else block for block in blocks)
        joined.notices, joined.live, joined.targets = events.notices, events.live, self.targets
        return joined

    def count_orphans(self, n_events: int) -> int:
        """Return how many labels belong to none of the first so many events."""
        query = "SELECT count(*) FROM labels LEFT JOIN events USING (id) WHERE ifnull(row >= ?, 1)"
        return self._execute(query, [n_events]).fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def _execute(self, query: str, values: Sequence) -> sqlite3.Cursor:
        try:
            return self._db.execute(query, values)
        except sqlite3.OperationalError as error:
            raise no_temporary_room(error) from None

    def _add_label(self, id: str | None, line: int, cells: list) -> str | None:
        """Return what is wrong with the row, if anything. One without a label says nothing."""
        keys = [key_of(cell) for cell in cells[: len(self.targets)]]
        if not any(keys):
            return None
        if id is None:
            return f"column {self.id!r}: the id is missing"
        row = id, line, json.dumps(keys), json.dumps(cells)
        if self._execute("INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?)", row).rowcount:
            return None
        first, label = self._execute("SELECT line, label FROM labels WHERE id = ?", [id]).fetchone()
        if label == row[2]:
            return None
        return f"the label of {id[:40]!r} contradicts that of {_place(self.labels, first)}"

    def _joined(self, block: Block, events: Table) -> Block:
        problems, rows = dict(block.problems), []
        ids = _ids(_column(block, self.events_id, events))
        for index, line, id in zip(itertools.count(self._n_events), block.lines.tolist(), ids):
            if id is None:
                problems.setdefault(line, f"column {self.events_id!r}: the id is missing")
            elif line not in problems:
                row = id, line, index
                if not self._execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?)", row).rowcount:
                    [first] = self._execute("SELECT line FROM events WHERE id = ?", [id]).fetchone()
                    problems[line] = f"the id {id[:40]!r} is that of {_place(events, first)} too"
            found = self._execute("SELECT cells FROM labels WHERE id = ?", [id]).fetchone()
            rows.append(json.loads(found[0]) if found else [None] * len(self.names))
        self._n_events += len(block)
        by_column = zip(self.names.values(), zip(*rows, strict=True), strict=True)
        columns = {name: self._as_column(cells, events) for name, cells in by_column}
        return dataclasses.replace(block, columns=block.columns | columns, problems=problems)

    def _as_column(self, cells: tuple, events: Table) -> Column:
        """Return cells as the events' format would hold them."""
        values = [*cells]
        if self.labels.null_texts is None and events.null_texts is not None:
            values = [None if key_of(cell) in MARKERS else cell for cell in values]
        if self.labels.textual and not events.textual:
            values = [*map(as_written, values)]
        column = np.array(values, object)
        return as_text(column) if events.textual else column


def _place(table: Table, line: int) -> str:
    return table.where(line) if table.files else f"{table.unit} {line}"


def _column(block: Block, name: str, table: Table) -> Column:
    return block.columns[name] if name in block.columns else table.absent(len(block))


def _ids(column: Column) -> list[str | None]:
    return [*map(key_of, _cells(column))]


def _cells(column: Column) -> list:
    return (
        pa.array(column, from_pandas=True) if is_numeric(column) else as_text(column)
    ).to_pylist()
