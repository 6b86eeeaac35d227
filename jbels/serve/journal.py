"""The requests that a server has taken and retains, and what came of them, in SQLite."""

import contextlib
import json
import mmap
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jbels.live.changes import ChangeKind, Correction
from jbels.serve.calls import Call, Refusal
from jbels.serve.timeline import Rollback, Timeline
from jbels.storage import archive

# The format of a server's folder, kept as the database's `user_version`.
VERSION = 2
JOURNAL = "journal.sqlite"
# SQLite takes a write-ahead log that is damaged or gone for one that ends early. So this file holds
# the last position that was answered. It is written after the journal and never synced: a loss of
# power can leave it behind the journal, but not ahead.
ANSWERED = "answered"
# `calls` is on disk before a request is answered. What came of it follows a moment later, up to the
# fact "recorded", since a replay can tell it again. An index of all ids would have each new one
# rewrite a page of its own, so each block of 65,536 changes has its own stretch of the index.
TABLES = f"""
BEGIN;
DROP TABLE IF EXISTS calls;
CREATE TABLE calls (
    position INTEGER PRIMARY KEY, kind TEXT, received REAL, nonce TEXT, body BLOB, checksum INTEGER
);
CREATE INDEX by_rollback ON calls (position) WHERE kind = 'rollback';
DROP TABLE IF EXISTS voids;
CREATE TABLE voids (position INTEGER PRIMARY KEY, items TEXT);
DROP TABLE IF EXISTS changes;
CREATE TABLE changes (
    serial INTEGER PRIMARY KEY, position INTEGER, item INTEGER, kind TEXT, id TEXT, number INTEGER,
    value TEXT, hash INTEGER
);
CREATE INDEX by_id ON changes (serial >> 16, hash) WHERE hash IS NOT NULL;
DROP TABLE IF EXISTS corrections;
CREATE TABLE corrections (position INTEGER, item INTEGER, rest TEXT, PRIMARY KEY (position, item));
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {VERSION};
"""
CHANGES_OF_ID = """
WITH RECURSIVE blocks (block) AS (
    SELECT min(serial) >> 16 FROM changes
    UNION ALL SELECT block + 1 FROM blocks WHERE block < (SELECT max(serial) >> 16 FROM changes)
)
SELECT position, item, kind, id, number, value FROM changes INDEXED BY by_id
WHERE serial >> 16 IN blocks AND hash = ? AND id = ? ORDER BY serial
"""
# The changes up to a position come first, so they are found without an index.
TRIM_CHANGES = """
DELETE FROM changes WHERE serial < coalesce(
    (SELECT serial FROM changes WHERE position > ? ORDER BY serial LIMIT 1), 1 << 62
)
"""
# The most calls that are written or read at a time.
MAX_CALLS = 128
PAGE_CHANGES, PAGE_BYTES = 4096, 1_000_000


class Damage(ValueError):
    """Requests that were answered are gone, or may be."""


class Outcome(NamedTuple):
    """A `Change` that an `item` of the call at a `position` made.

    Attributes:
        value: The label, or for an event its answer, if it got one.
    """

    position: int
    item: int
    kind: ChangeKind
    id: str | None
    number: int
    value: object


class Journal:
    """Each change is on disk when its method returns, or else it raises `OSError`.

    Attributes:
        version: That of the folder, or 0 if the journal has no tables.
        answered: The last position that was answered, or `None` if the folder does not tell.
    """

    def __init__(self, folder: Path) -> None:
        self.path, self._in_doubt = folder / JOURNAL, False
        self.answered: int | None = None
        self._answered: mmap.mmap | None = None
        with self._naming_failure("open"), contextlib.ExitStack() as on_failure:
            self._db = db = sqlite3.connect(
                self.path, check_same_thread=False, isolation_level=None
            )
            on_failure.callback(db.close)
            [(self.version,)] = db.execute("PRAGMA user_version")
            if self.version > VERSION:
                raise ValueError(
                    f"{folder} has format version {self.version}, which is newer than the "
                    f"{VERSION} that this jbels reads; upgrade jbels"
                )
            # On macOS, only `fullfsync` empties the drive's cache.
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
            )
            # A damaged text must not end a reading.
            db.text_factory = lambda text: text.decode(errors="replace")
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._map_answered()
            self._file = self.path.stat()
            on_failure.pop_all()

    def reset(self, position: int, origin: str) -> None:
        """Begin an empty journal of the present version, for a checkpoint at a position."""
        if self._answered:
            self._answered.close()
        with archive.replacing(self.path.with_name(ANSWERED)) as file:
            file.write(position.to_bytes(8, "little"))
        archive.sync_folder(self.path.parent)
        self._map_answered()
        with self._naming_failure("write"), self._db as db:
            db.executescript(TABLES)
            facts = [("origin", origin), ("recorded", position)]
            db.executemany("REPLACE INTO facts VALUES (?, ?)", facts)
        with self._naming_failure("write"):
            # So the file shrinks when it is trimmed.
            db.executescript("PRAGMA auto_vacuum = FULL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        self.version = VERSION

    def append(self, after: int, calls: Sequence[Call]) -> None:
        """Give calls the positions that follow. They replace any whose write was in doubt."""
        rows = [(i, c.kind, c.received, c.nonce, c.body) for i, c in enumerate(calls, after + 1)]
        assert len(rows) <= MAX_CALLS
        if self._in_doubt:
            self.drop_after(after)
        self._in_doubt = True
        # So few rows are one statement, which is one transaction.
        with self._naming_failure("write"):
            self._insert("calls", [(*row, _checksum(*row)) for row in rows])
        self._check_in_place()
        self._in_doubt = False

    def _check_in_place(self) -> None:
        """SQLite goes on writing to a file that has been deleted, where nothing is kept."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(self.path.stat(), self._file):
                return
        raise OSError(f"{self.path} has been removed or replaced")

    def mark_answered(self, position: int) -> None:
        assert self._answered is not None
        self._answered[:], self.answered = position.to_bytes(8, "little"), position

    def drop_after(self, position: int) -> None:
        with self._naming_failure("write"):
            self._db.execute("DELETE FROM calls WHERE position > ?", [position])

    def record(
        self,
        through: int,
        outcomes: Sequence[Outcome],
        voids: dict[int, list[int]],
        corrections: Sequence[Correction],
    ) -> None:
        """Add all that came of the calls up to a position."""
        dumps, crc32 = json.JSONEncoder(separators=(",", ":")).encode, zlib.crc32
        changes = [(*o[:5], dumps(o.value), o.id and crc32(o.id.encode())) for o in outcomes]
        with self._transaction() as db:
            self._insert("changes (position, item, kind, id, number, value, hash)", changes)
            self._insert("voids", [(position, dumps(v)) for position, v in voids.items()])
            self._insert("corrections", [(*c[:2], dumps(c[2:])) for c in corrections])
            db.execute("REPLACE INTO facts VALUES ('recorded', ?)", [through])

    def trim(self, through: int, amended: int) -> None:
        """Forget the calls up to a position, and of their corrections those up to `amended`."""
        with self._transaction() as db:
            db.execute("DELETE FROM calls WHERE position <= ?", [through])
            db.execute("DELETE FROM voids WHERE position <= ?", [through])
            db.execute("DELETE FROM corrections WHERE position <= ?", [min(through, amended)])
            db.execute(TRIM_CHANGES, [through])

    def limit_log(self, n_bytes: int) -> None:
        """Keep the write-ahead log near a size."""
        self._select(f"PRAGMA wal_autocheckpoint = {max(n_bytes // 4096, 1)}")
        self._select(f"PRAGMA journal_size_limit = {n_bytes}")

    def read(self, after: int, through: int = 2**62) -> Iterator[tuple[int, Call | None]]:
        """Yield the positions that follow one, each with its call, or `None` if that is damaged."""
        voids = "voids" if self.version > 1 else "(SELECT 0 AS position, NULL AS items)"
        query = (
            f"SELECT calls.*, items FROM calls LEFT JOIN {voids} USING (position) "
            f"WHERE position > ? AND position <= ? ORDER BY position LIMIT {MAX_CALLS}"
        )
        while page := self._page(query, after, through):
            for row in page:
                try:
                    call = Call(*row[1:5])
                    call.void = json.loads(row[-1]) if row[-1] else []
                    is_whole = self.version == 1 or row[5] == _checksum(*row[:5])
                except (Refusal, KeyError, TypeError, ValueError):
                    is_whole = False
                yield (after := row[0]), call if is_whole else None

    def outcomes(self) -> Iterator[Outcome]:
        query = (
            "SELECT position, item, kind, id, number, value, serial FROM changes "
            f"WHERE serial > ? ORDER BY serial LIMIT {PAGE_CHANGES}"
        )
        last = 0
        while page := self._select(query, last):
            yield from map(_as_outcome, page)
            last = page[-1][-1]

    def outcomes_of(self, id: str) -> list[Outcome]:
        return [*map(_as_outcome, self._select(CHANGES_OF_ID, zlib.crc32(id.encode()), id))]

    def timeline(self) -> Timeline:
        stored = self._select("SELECT * FROM corrections ORDER BY position, item")
        query = "SELECT position, received, body FROM calls WHERE kind = 'rollback' ORDER BY 1"
        return Timeline(
            [Correction(position, item, *json.loads(rest)) for position, item, rest in stored],
            [Rollback(*first, **json.loads(body)) for *first, body in self._select(query)],
        )

    def position_at(self, time: float) -> int | None:
        """Return the last position that was received by a time, if one is retained."""
        query = "SELECT position FROM calls WHERE received <= ? ORDER BY position DESC LIMIT 1"
        return found[0][0] if (found := self._select(query, time)) else None

    def received(self, position: int) -> float | None:
        found = self._select("SELECT received FROM calls WHERE position = ?", position)
        return found[0][0] if found else None

    @property
    def span(self) -> range:
        """The positions of its calls."""
        query = "SELECT (SELECT min(position) FROM calls), (SELECT max(position) FROM calls)"
        [(first, last)] = self._select(query)
        return range(first, last + 1) if first else range(0)

    @property
    def n_bytes(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return self._select(query)[0][0]

    @property
    def recorded(self) -> int:
        return int(self.fact("recorded") or 0)

    @property
    def origin(self) -> str:
        """The digest of the checkpoint with which the folder began, or ""."""
        return self.fact("origin")

    def fact(self, name: str) -> str:
        found = self.version and self._select("SELECT value FROM facts WHERE name = ?", name)
        return found[0][0] if found else ""

    def set_fact(self, name: str, value: str) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO facts VALUES (?, ?)", [name, value])

    def close(self) -> None:
        self._db.close()
        if self._answered:
            self._answered.close()

    def _select(self, query: str, *values: object) -> list:
        with self._naming_failure("read"):
            return self._db.execute(query, values).fetchall()

    def _page(self, query: str, *values: object) -> list:
        """While a query lasts, the log cannot be emptied. Damage is met by the next page."""
        page, n_bytes = [], 0
        try:
            with self._naming_failure("read"), contextlib.closing(self._db.cursor()) as cursor:
                for row in cursor.execute(query, values):
                    page.append(row)
                    if (n_bytes := n_bytes + sys.getsizeof(row[4])) > PAGE_BYTES:
                        break
        except Damage:
            if not page:
                raise
        return page

    def _insert(self, table: str, rows: Sequence[tuple]) -> None:
        """Each statement gives up the interpreter's lock, so one takes many rows."""
        for start in range(0, len(rows), MAX_CALLS):
            part = rows[start : start + MAX_CALLS]
            marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            self._db.execute(f"INSERT INTO {table} VALUES {marks}", [v for r in part for v in r])

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._naming_failure("write"), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _map_answered(self) -> None:
        with self.path.with_name(ANSWERED).open("r+b") as file:
            self._answered = mmap.mmap(file.fileno(), 0)
        self.answered = int.from_bytes(self._answered[:], "little")

    @contextlib.contextmanager
    def _naming_failure(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            # Its subclasses are for a disk that is full or locked, and the like.
            if type(error) is sqlite3.DatabaseError and verb != "write":
                raise Damage(f"{self.path} is damaged: {error}") from None
            raise OSError(f"cannot {verb} {self.path}: {error}") from None


def _as_outcome(row: Sequence) -> Outcome:
    return Outcome._make([*row[:5], json.loads(row[5])])


def _checksum(position: int, kind: str, received: float, nonce: str, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(f"{position} {kind} {received:f} {nonce}".encode()))
