"""The events that wait for a label, by key. The newest are in memory, and any others on disk."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, take
from jbels.engine.packing import as_json_lines, from_json_lines, packed, stacked, unpacked
from jbels.engine.spill import PAGE_ROWS, Spill, SpillSnapshot
from jbels.engine.tickets import NO_MEMBER, Ticket

MAX_IN_MEMORY, MAX_BYTES_IN_MEMORY = 100_000, 50_000_000


class WaitingRows:
    """They are in the order in which they came.

    Attributes:
        n_held: How many of them have a `held_label`.
    """

    def __init__(self, spill_path: Path | None = None) -> None:
        self._recent: collections.OrderedDict[str | None, Ticket] = collections.OrderedDict()
        self._spill: Spill | None = None
        self._spill_path, self.n_held = spill_path, 0

    def __len__(self) -> int:
        return len(self._recent) + (self._spill.count if self._spill else 0)

    def add(self, ticket: Ticket) -> None:
        self._recent[ticket.key] = ticket

    def extend(self, pages: Iterable[list[Ticket]]) -> None:
        for page in pages:
            self._recent.update((ticket.key, ticket) for ticket in page)
            self.n_held += sum(ticket.held_label is not None for ticket in page)
            self.spill_over()

    def find(self, key: str | None) -> Ticket | None:
        if (ticket := self._recent.get(key)) or key is None:
            return ticket
        return self._spill.find(key) if self._spill and self._spill.count else None

    @property
    def oldest(self) -> Ticket | None:
        if self._spill and self._spill.count:
            return self._spill.oldest()
        return next(iter(self._recent.values()), None)

    def remove(self, ticket: Ticket) -> None:
        if self._recent.pop(ticket.key, None) is None:
            assert self._spill is not None
            self._spill.remove(ticket.number)
        self.n_held -= ticket.held_label is not None

    def hold(self, ticket: Ticket, label: object) -> None:
        if ticket.key in self._recent:
            self._recent[ticket.key] = ticket._replace(held_label=label)
        else:
            assert self._spill is not None
            self._spill.hold(ticket.number, label)
        self.n_held += ticket.held_label is None

    def held(self) -> list[Ticket]:
        """Return the oldest of the rows that have a `held_label`: some, but perhaps not all."""
        spilled = self._spill.held() if self._spill else []
        return spilled or [row for row in self._recent.values() if row.held_label is not None]

    def spill_over(self) -> None:
        """Move rows to disk if there are too many. All must have been answered and packed."""
        newest = next(reversed(self._recent.values()), None)
        n_bytes = len(newest.row.data) if newest and newest.row else 1
        most = min(MAX_IN_MEMORY, MAX_BYTES_IN_MEMORY // n_bytes + 1)
        if (n_over := len(self._recent) - most) > 0:
            if self._spill is None:
                self._spill = Spill(self._spill_path)
                self._spill.go_back_to(0, 0, 0)
            self._spill.add([*itertools.islice(self._recent.values(), n_over)])
            for _ in range(n_over):
                self._recent.popitem(last=False)

    def close(self) -> None:
        """Give the rows up, so that others may take over the file at `spill_path`."""
        if self._spill:
            self._spill.close()

    def snapshot(self) -> "WaitingSnapshot":
        spilled = self._spill.snapshot() if self._spill and self._spill.count else None
        return WaitingSnapshot(spilled, [*self._recent.values()], self.n_held)


@dataclasses.dataclass(frozen=True)
class WaitingSnapshot:
    """It is quick to take. Any thread may then turn it into arrays."""

    spilled: SpillSnapshot | None = None
    recent: list[Ticket] = dataclasses.field(default_factory=list)
    n_held: int = 0

    def pages(self) -> Iterator[list[Ticket]]:
        yield from self.spilled.pages() if self.spilled else ()
        yield self.recent

    def resumed(self, spill_path: Path | None) -> WaitingRows:
        """Return rows to go on with. They are a copy, but take over a spill at `spill_path`."""
        rows, spilled = WaitingRows(spill_path), self.spilled
        if spilled and spill_path and spilled.spill.path == spill_path:
            spilled.spill.go_back_to(spilled.version, spilled.end, spilled.count)
            rows._spill = spilled.spill
            rows.extend([self.recent])
        else:
            rows.extend(self.pages())
        rows.n_held = self.n_held
        return rows

    def saved(self, beside: Path | None = None) -> "SavedWaiting":
        """A spill in the folder `beside` is put on disk and named, rather than copied."""
        pages, spilled, reference = self.pages(), self.spilled, None
        if spilled and (path := spilled.spill.path) and path.parent == beside:
            spilled.spill.commit()
            pages = iter([self.recent])
            reference = path.name, spilled.version, spilled.end, spilled.count
        parts, details = [], []
        for page in pages:
            rows = unpacked([ticket.row for ticket in page if ticket.row])
            answers = unpacked([ticket.answer for ticket in page if ticket.answer])
            numbers, members = (np.array([ticket[i] for ticket in page], int) for i in (1, 3))
            times = np.array([ticket.time for ticket in page], float)
            keys = as_json_lines([ticket.key for ticket in page]).tobytes()
            parts.append(
                (keys, {"number": numbers, "member": members, "time": times}, rows, answers)
            )
            details += [(t.number, *t[-2:]) for t in page if t.cells or t.held_label is not None]
        all_keys, *columns = zip(*parts, strict=True)
        joined_keys = np.frombuffer(b"\n".join(filter(None, all_keys)), np.uint8)
        tickets, rows, answers = map(stacked, columns)
        return SavedWaiting(
            joined_keys, tickets, rows, answers, as_json_lines(details), self.n_held, reference
        )

    def __reduce__(self) -> tuple:
        return SavedWaiting.restored, (self.saved(), None)


@dataclasses.dataclass(frozen=True)
class SavedWaiting:
    """The form in a checkpoint.

    Attributes:
        tickets: The "number", "member" and "time" of each.
        rows: With `answers`, those of the tickets that have a member.
        details: The number, the cells and the held label of each ticket that has either.
        spill: The file beside the checkpoint that has the older rows, and its `SpillSnapshot`.
    """

    keys: NDArray
    tickets: Columns
    rows: Columns
    answers: Columns
    details: NDArray
    n_held: int = 0
    spill: tuple[str, int, int, int] | None = None

    def restored(self, folder: Path | None) -> WaitingSnapshot:
        if self.spill is None:
            (rows := WaitingRows()).extend(self._pages())
            return rows.snapshot()
        name, *snapshot = self.spill
        if folder is None or not (path := folder / Path(name).name).is_file():
            raise ValueError(
                f"{snapshot[-1]:,} of its waiting rows are in {name}, which is missing"
            )
        spilled = Spill(path).snapshot_at(*snapshot)
        return WaitingSnapshot(spilled, [*itertools.chain(*self._pages())], self.n_held)

    def _pages(self) -> Iterator[list[Ticket]]:
        keys, first = from_json_lines(self.keys), 0
        details = {number: rest for number, *rest in from_json_lines(self.details)}
        for start in range(0, len(keys), PAGE_ROWS):
            page = take(self.tickets, slice(start, start + PAGE_ROWS))
            among = slice(first, first := first + int(np.sum(page["member"] != NO_MEMBER)))
            records = zip(*(packed(take(c, among)) for c in (self.rows, self.answers)), strict=True)
            columns = (page[name].tolist() for name in ("number", "time", "member"))
            yield [
                Ticket(
                    key,
                    number,
                    time,
                    member,
                    *((None, None) if member == NO_MEMBER else next(records)),
                    *details.get(number, ()),
                )
                for key, number, time, member in zip(
                    keys[start : start + PAGE_ROWS], *columns, strict=True
                )
            ]
