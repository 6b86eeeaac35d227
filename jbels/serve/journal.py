"""The requests that a server has taken since its last checkpoint, in SQLite."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from jbels.serve.calls import Call

# The format of a server's folder, kept as the database's `user_version`.
VERSION = 1
TABLES = f"""
BEGIN;
CREATE TABLE calls (position INTEGER PRIMARY KEY, kind TEXT, received REAL, nonce TEXT, body BLOB);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Journal:
    """Each change is on disk when its method returns, or else it raises `OSError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._naming_failure("open"), contextlib.ExitStack() as on_failure:
            self._db = db = sqlite3.connect(path, check_same_thread=False)
            on_failure.callback(db.close)
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise ValueError(
                    f"{path.parent} has format version {version}, which is newer than the "
                    f"{VERSION} that this jbels reads; upgrade jbels"
                )
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            if version == 0:
                db.executescript(TABLES)
            on_failure.pop_all()

    def append(self, after: int, calls: Sequence[Call]) -> None:
        """Give calls the positions that follow. They replace any whose write was in doubt."""
        rows = [(i, c.kind, c.received, c.nonce, c.body) for i, c in enumerate(calls, after + 1)]
        with self._naming_failure("write"), self._db as db:
            db.execute("DELETE FROM calls WHERE position > ?", [after])
            db.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?)", rows)

    def read(self, after: int) -> Iterator[list[Call]]:
        """Yield the calls that follow a position, a few hundred at a time."""
        query = "SELECT * FROM calls WHERE position > ? ORDER BY position LIMIT 256"
        with self._naming_failure("read"):
            while rows := self._db.execute(query, [after]).fetchall():
                if rows[-1][0] != after + len(rows):
                    raise ValueError(
                        f"{self.path} does not go on from the checkpoint beside it; to restore "
                        "a backup, serve a new folder with --from"
                    )
                after += len(rows)
                yield [Call(*row[1:]) for row in rows]

    def trim(self, through: int) -> None:
        with self._naming_failure("write"), self._db as db:
            db.execute("DELETE FROM calls WHERE position <= ?", [through])

    @property
    def origin(self) -> str | None:
        """The digest of the checkpoint with which the folder began, or "". `None` until then."""
        with self._naming_failure("read"):
            row = self._db.execute("SELECT value FROM facts WHERE name = 'origin'").fetchone()
        return row and row[0]

    @origin.setter
    def origin(self, digest: str) -> None:
        with self._naming_failure("write"), self._db as db:
            db.execute("REPLACE INTO facts VALUES ('origin', ?)", [digest])

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _naming_failure(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(f"cannot {verb} {self.path}: {error}") from None
