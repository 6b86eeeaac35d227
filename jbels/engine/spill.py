"""The oldest of very many waiting rows, in SQLite.

A snapshot must not copy them, so rows are versioned. A row that is taken out, or given a label, is
marked with the current version, and each snapshot begins a new one. A marked row is deleted once no
snapshot can see it.
"""

import contextlib
import dataclasses
import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jbels.engine.packing import Packed, record_type
from jbels.engine.tickets import Ticket

TABLES = """
CREATE TABLE IF NOT EXISTS layouts (id INTEGER PRIMARY KEY, fields TEXT);
CREATE TABLE IF NOT EXISTS tickets (
    number INTEGER PRIMARY KEY, key TEXT, time REAL, member INTEGER, layout INTEGER, row BLOB,
    answer BLOB, cells TEXT, label TEXT, labelled INTEGER, removed INTEGER
);
CREATE INDEX IF NOT EXISTS by_key ON tickets (key);
CREATE INDEX IF NOT EXISTS by_labelled ON tickets (labelled) WHERE labelled IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_removed ON tickets (removed) WHERE removed IS NOT NULL;
"""
SELECT = (
    "SELECT key, number, time, member, layout, row, answer, cells, iif(labelled <= :version, label,"
    " NULL) FROM tickets WHERE (removed IS NULL OR removed > :version) AND "
)
PAGE_ROWS = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class SpillSnapshot:
    """The `count` rows that a spill had in one `version`. Their numbers are below `end`."""

    spill: "Spill"
    version: int
    end: int
    count: int

    def pages(self) -> Iterator[list[Ticket]]:
        """Yield the rows, oldest first. Any thread may do so."""
        start, n_found = 0, 0
        query = f"number >= :start AND number < :end ORDER BY number LIMIT {PAGE_ROWS}"
        while page := self.spill.select(query, version=self.version, start=start, end=self.end):
            start, n_found = page[-1].number + 1, n_found + len(page)
            yield page
        if n_found != self.count:
            raise ValueError(
                f"{self.spill.name} has {n_found:,} of the model's {self.count:,} waiting rows"
            )


class Spill:
    """Without a `path` it is a temporary file, which has no name and goes with its process.

    A failure of the disk raises `OSError`.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.name = path, str(path or "the temporary file of waiting rows")
        self.version = self.end = self.count = self._start = 0
        self._lock, self._snapshots = threading.RLock(), weakref.WeakSet[SpillSnapshot]()
        self._oldest: Ticket | None = None
        self._visible = 0, 0
        with self._using():
            self._db = db = sqlite3.connect(path or "", check_same_thread=False)
            weakref.finalize(self, db.close)
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;" + TABLES)
            db.execute("PRAGMA fullfsync = ON")
            stored = db.execute("SELECT fields FROM layouts ORDER BY id").fetchall()
        self._layouts = [tuple(map(_as_dtype, json.loads(fields))) for (fields,) in stored]

    def go_back_to(self, version: int, end: int, count: int) -> None:
        """Undo all that came after a snapshot that a checkpoint names."""
        with self._using():
            self._db.execute("DELETE FROM tickets WHERE number >= ?", [end])
            self._db.execute("UPDATE tickets SET removed = NULL WHERE removed > ?", [version])
            self._db.execute("UPDATE tickets SET labelled = NULL WHERE labelled > ?", [version])
            [(n_found,)] = self._db.execute(
                "SELECT (SELECT count(*) FROM tickets) - "
                "(SELECT count(*) FROM tickets WHERE removed IS NOT NULL)"
            )
            if n_found != count:
                self._db.rollback()
                raise ValueError(
                    f"{self.name} has {n_found:,} of the model's {count:,} waiting rows"
                )
            self._db.commit()
        self.version, self.end, self.count = version + 1, end, count
        self._start, self._oldest = 0, None

    def add(self, tickets: Sequence[Ticket]) -> None:
        """Take rows that are younger than all that it has."""
        with self._using():
            query = "REPLACE INTO tickets VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
            self._db.executemany(query, [*map(self._as_stored, tickets)])
        self.end, self.count = tickets[-1].number + 1, self.count + len(tickets)

    def find(self, key: str) -> Ticket | None:
        found = self.select("key = :key AND number < :end", key=key, end=self.end)
        return found[0] if found else None

    def oldest(self) -> Ticket:
        if self._oldest is None:
            query = "number >= :start ORDER BY number LIMIT 1"
            self._oldest = self.select(query, start=self._start)[0]
            self._start = self._oldest.number
        return self._oldest

    def held(self) -> list[Ticket]:
        """Return a page of the rows that have a label."""
        return self.select(f"labelled IS NOT NULL ORDER BY number LIMIT {PAGE_ROWS}")

    def hold(self, number: int, label: object) -> None:
        self._change(
            number, "UPDATE tickets SET label = ?, labelled = ?", json.dumps(label), self.version
        )

    def remove(self, number: int) -> None:
        if number < self._visible[1]:
            self._change(number, "UPDATE tickets SET removed = ?", self.version)
        else:
            self._change(number, "DELETE FROM tickets")
        self.count -= 1

    def snapshot(self) -> SpillSnapshot:
        """Also delete the rows that only snapshots which have gone could see."""
        others = [*self._snapshots]
        visible = (
            min((other.version for other in others), default=self.version),
            max((other.end for other in others), default=0),
        )
        if visible != self._visible:
            with self._using():
                self._db.execute(
                    "DELETE FROM tickets INDEXED BY by_removed "
                    "WHERE removed IS NOT NULL AND (removed <= ? OR number >= ?)",
                    visible,
                )
        self.version += 1
        return self.snapshot_at(self.version - 1, self.end, self.count, visible[0])

    def snapshot_at(self, version: int, end: int, count: int, oldest: int = 0) -> SpillSnapshot:
        """Keep the rows of a version for as long as the result lives."""
        self._snapshots.add(snapshot := SpillSnapshot(self, version, end, count))
        self._visible = oldest, end
        return snapshot

    def commit(self) -> None:
        """Put every change on disk."""
        with self._using():
            self._db.commit()

    def close(self) -> None:
        """Undo what came after the last `commit`, and let go of the file."""
        with self._using():
            self._db.close()

    def select(self, condition: str, **values: object) -> list[Ticket]:
        with self._using():
            found = self._db.execute(SELECT + condition, {"version": self.version} | values)
            return [*map(self._as_ticket, found)]

    def _change(self, number: int, statement: str, *values: object) -> None:
        with self._using():
            self._db.execute(f"{statement} WHERE number = ?", [*values, number])
        if number == self._start:
            self._oldest = None

    def _as_stored(self, ticket: Ticket) -> tuple:
        key, number, time, member, row, answer, cells, label = ticket
        held = (None, None) if label is None else (json.dumps(label), self.version)
        if row is None or answer is None:
            return number, key, time, member, None, None, None, json.dumps(cells), *held
        layout = row.dtype, answer.dtype
        if not self._layouts or layout != self._layouts[-1]:
            fields = json.dumps([dtype.descr for dtype in layout])
            self._db.execute("REPLACE INTO layouts VALUES (?, ?)", [len(self._layouts), fields])
            self._layouts.append(layout)
        return number, key, time, member, len(self._layouts) - 1, row.data, answer.data, None, *held

    def _as_ticket(self, stored: tuple) -> Ticket:
        *first, layout, row, answer, cells, label = stored
        if layout is not None:
            row, answer = map(Packed.of, (row, answer), self._layouts[layout])
        return Ticket._make([*first, row, answer, *(t and json.loads(t) for t in (cells, label))])

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise OSError(f"cannot use {self.name}: {error}") from None


def _as_dtype(fields: list) -> np.dtype:
    return record_type(tuple((name, kind, tuple(*shape)) for name, kind, *shape in fields))
