"""The requests that a server has taken since its last checkpoint, in SQLite."""

import contextlib
import mmap
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from jbels.serve.calls import Call, Refusal
from jbels.storage import archive

# The format of a server's folder, kept as the database's `user_version`.
VERSION = 2
JOURNAL = "journal.sqlite"
# SQLite takes a write-ahead log that is damaged or gone for one that ends early. So this file holds
# the last position that was answered. It is written after the journal and never synced: a loss of
# power can leave it behind the journal, but not ahead.
ANSWERED = "answered"
TABLES = f"""
BEGIN;
DROP TABLE IF EXISTS calls;
CREATE TABLE calls (
    position INTEGER PRIMARY KEY, kind TEXT, received REAL, nonce TEXT, body BLOB, checksum INTEGER
);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {VERSION};
"""
# The most calls that are written or read at a time.
MAX_CALLS = 128


class Damage(ValueError):
    """Requests that were answered are gone, or may be."""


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
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._map_answered()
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
            db.execute("REPLACE INTO facts VALUES ('origin', ?)", [origin])
        with self._naming_failure("write"):
            self._db.execute("PRAGMA wal_checkpoint")
        self.version = VERSION

    def append(self, after: int, calls: Sequence[Call]) -> None:
        """Give calls the positions that follow. They replace any whose write was in doubt."""
        values: list = []
        for position, call in enumerate(calls, after + 1):
            row = position, call.kind, call.received, call.nonce, call.body
            values += *row, _checksum(*row)
        if self._in_doubt:
            self.drop_after(after)
        self._in_doubt = True
        # One statement is one transaction, and gives up the interpreter's lock only once.
        rows = ",".join(["(?,?,?,?,?,?)"] * len(calls))
        with self._naming_failure("write"):
            self._db.execute(f"INSERT INTO calls VALUES {rows}", values)
        self._in_doubt = False

    def mark_answered(self, position: int) -> None:
        assert self._answered is not None
        self._answered[:], self.answered = position.to_bytes(8, "little"), position

    def drop_after(self, position: int) -> None:
        with self._naming_failure("write"):
            self._db.execute("DELETE FROM calls WHERE position > ?", [position])

    def trim(self, through: int) -> None:
        with self._naming_failure("write"):
            self._db.execute("DELETE FROM calls WHERE position <= ?", [through])

    def read(self, after: int) -> Iterator[tuple[int, Call | None]]:
        """Yield the positions that follow one, each with its call, or `None` if that is damaged."""
        # A damaged text must not end the reading.
        self._db.text_factory = lambda text: text.decode(errors="replace")
        query = "SELECT * FROM calls WHERE position > ? ORDER BY position"
        with self._naming_failure("read"):
            for row in self._db.execute(query, [after]):
                try:
                    call = Call(*row[1:5])
                    is_whole = self.version == 1 or row[5] == _checksum(*row[:5])
                except (Refusal, KeyError, TypeError, ValueError):
                    is_whole = False
                yield row[0], call if is_whole else None

    @property
    def origin(self) -> str:
        """The digest of the checkpoint with which the folder began, or ""."""
        query = "SELECT value FROM facts WHERE name = 'origin'"
        with self._naming_failure("read"):
            return (self.version and (self._db.execute(query).fetchone() or [""])[0]) or ""

    def close(self) -> None:
        self._db.close()
        if self._answered:
            self._answered.close()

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


def _checksum(position: int, kind: str, received: float, nonce: str, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(f"{position} {kind} {received:f} {nonce}".encode()))
