"""What a folder retains as one table: each event with its answer, and the label that it has now."""

import contextlib
import datetime
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from jbels.data.encoding.roles import SERVED, SERVED_VERSION, Roles
from jbels.live.items import Item, read_cells
from jbels.serve.journal import Damage, Journal, Outcome

TABLES = """
CREATE TABLE events (
    id TEXT, position INTEGER, received REAL, features TEXT, answer TEXT, label TEXT, labelled REAL
);
CREATE INDEX by_id ON events (id);
"""
LATEST = "rowid = (SELECT max(rowid) FROM events WHERE id IS :id AND position <= :position)"
# The journal keeps the columns that a model left out, of which a faulty client can send any number.
MAX_COLUMNS = 10_000


class Exported:
    """The rows wait in a temporary file, until their labels and all of the columns are known.

    Attributes:
        types: That of each column's values, in the order of the columns.
        times: The columns of when the event and its label came, as texts in UTC.
    """

    def __init__(self, folder: Path, roles: Roles) -> None:
        self._roles, self._db = roles, sqlite3.connect("")
        # For the features, the answers and the label: the types that each of their columns has had.
        self._seen: list[dict[str, set[type]]] = [{}, {}, {name: set() for name in roles.target}]
        try:
            self._db.executescript(TABLES)
            with contextlib.closing(Journal(folder)) as journal:
                self._read(journal)
        except sqlite3.Error as error:
            raise OSError(f"cannot write a temporary file: {error}") from None
        query = "SELECT count(*), count(label) FROM events"
        self.n_rows, self.n_labelled = self._db.execute(query).fetchone()
        features, answers, labels = ({k: _common(t) for k, t in s.items()} for s in self._seen)
        own = {"id": str, "received": str, "label_time": str} | answers
        # A user's column keeps its name.
        own = {_unlike(name, features | labels): kind for name, kind in own.items()}
        self.types, self.times = own | features | labels, [*own][1:3]

    def rows(self) -> Iterator[list]:
        features, answers, labels = self._seen
        query = "SELECT id, received, labelled, answer, features, label FROM events ORDER BY rowid"
        for id, received, labelled, *parts in self._db.execute(query):
            row = [id, _as_text(received), labelled and _as_text(labelled)]
            for names, part in zip((answers, features, labels), parts, strict=True):
                row += map(json.loads(part or "{}").get, names)
            pairs = zip(row, self.types.values(), strict=True)
            yield [value if value is None else kind(value) for value, kind in pairs]

    def options(self) -> list[str]:
        """Return those with which a backtest reads the columns as the server did."""
        roles = self._roles
        named = {"target": roles.target, "categorical": roles.categorical, "text": roles.text}
        named |= {"group": [roles.group or ""], "weight": [roles.weight or ""]}
        named |= {"ignore": roles.ignore}
        named |= {"series": [roles.series], "time": [roles.time or ""]} if roles.series else {}
        pairs = [(o, name) for o, names in named.items() for name in names if name in self.types]
        pairs += [("task", roles.task)] if roles.task == "regression" else []
        pairs += [("decimal", ",")] if roles.decimal == "," else []
        pairs += [("missing", marker) for marker in roles.missing]
        pairs += [("not-missing", marker) for marker in roles.not_missing]
        flags = ["--no-history"] * (roles.history is False)
        flags += ["--day-first"] * bool(roles.day_first)
        return [word for option, value in pairs for word in (f"--{option}", value)] + flags

    def close(self) -> None:
        self._db.close()

    def _read(self, journal: Journal) -> None:
        amendments, position, call = journal.timeline().at(2**62), 0, None
        for outcome in journal.outcomes():
            if outcome.position != position:
                # A server that is running may have trimmed it since.
                found = [*journal.read(outcome.position - 1, position := outcome.position)]
                if found and found[0][1] is None:
                    raise Damage(f"request {position:,} in {journal.path} is damaged")
                call = found[0][1] if found else None
            if call and outcome.kind == "event":
                self._add_event(outcome, cast(Item, call.items[outcome.item]))
            elif call and not amendments.is_rolled_back(position):
                # A label that was held has come before it is learned.
                self._set_label(outcome.id, position, outcome.value, call.received, "label IS NULL")
        for c in amendments.corrections.values():
            self._set_label(c.id, c.position, c.label, journal.received(c.position), "TRUE")

    def _add_event(self, outcome: Outcome, item: Item) -> None:
        cells, answer = read_cells(item.features), {SERVED_VERSION: outcome.position}
        for name in self._roles.target:
            cells.pop(name, None)
        given = outcome.value if isinstance(outcome.value, dict) else {}
        for name in "prediction", "deviation", "lower", "upper", "decision":
            answer |= self._by_target(f"served_{name}", given.get(name))
        answer |= {f"served_proba_{k}": p for k, p in given.get("probabilities", {}).items()}
        values = outcome.id, outcome.position, item.received, self._noted(0, cells)
        query = "INSERT INTO events VALUES (?, ?, ?, ?, ?, NULL, NULL)"
        self._db.execute(query, [*values, self._noted(1, answer)])

    def _set_label(
        self, id: str | None, position: int, label: object, time: float | None, condition: str
    ) -> None:
        values = label if isinstance(label, list) else [label]
        text = self._noted(2, dict(zip(self._roles.target, values, strict=True)))
        self._db.execute(
            f"UPDATE events SET label = :label, labelled = :time WHERE {LATEST} AND {condition}",
            {"label": text, "time": time, "id": id, "position": position},
        )

    def _by_target(self, name: str, value: object) -> dict:
        if isinstance(value, list):
            return {f"{name}_{t}": v for t, v in zip(self._roles.target, value, strict=True)}
        return {} if value is None else {name: value}

    def _noted(self, part: int, cells: dict) -> str:
        seen = self._seen[part]
        for name, value in cells.items():
            if value is not None and (name in seen or len(seen) < MAX_COLUMNS):
                is_huge = type(value) is int and abs(value) >= 2**63
                seen.setdefault(name, set()).add(str if is_huge else type(value))
        return json.dumps(cells)


def _common(types: set[type]) -> type:
    return next(iter(types)) if len(types) == 1 else float if types == {int, float} else str


def _unlike(name: str, taken: dict) -> str:
    return _unlike(SERVED + name, taken) if name in taken else name


def _as_text(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")
