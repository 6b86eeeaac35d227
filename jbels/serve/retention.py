"""Keep a folder within `--retain`: when a snapshot is due, which ones go, and how far to trim.

The journal is kept from the oldest snapshot on. Snapshots get at most half of the room, so a large
model has few, at even steps. A small one has up to 24, and more of them are recent.
"""

import dataclasses
import itertools
import json
import re
import time
from collections.abc import Sequence

from jbels.data.encoding.dates import DAY, read_duration
from jbels.serve.folder import Folder
from jbels.serve.journal import MAX_CALLS, Journal
from jbels.serve.snapshots import Snapshot

UNITS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
MIN_BYTES = 10**6
MIN_SNAPSHOTS, MANY_SNAPSHOTS, MAX_SNAPSHOTS = 2, 8, 24
# Where there is room for many, one is also due after so long, or after so much work. That keeps
# short the rebuild for a recent label.
SNAPSHOT_AFTER_SECONDS, SNAPSHOT_AFTER_WORK_SECONDS = 300.0, 20.0
# Trimming begins at this share of the journal's room, since a rebuild may hold it up.
FULL_SHARE = 0.75
MAX_LOG_BYTES = 4_000_000
# Requests wait while the journal is trimmed, so it loses about this much at a time, and on top of
# that twice what it has gained.
TRIM_BYTES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Retain:
    """Whichever is reached first ends what is kept."""

    seconds: float = 7 * DAY
    n_bytes: int = 2 * 10**9

    @staticmethod
    def of(journal: Journal) -> "Retain":
        return Retain(**json.loads(journal.fact("retain") or "{}"))

    def changed(self, given: Sequence[str]) -> "Retain":
        """Take texts such as "7d", "2GB" or "7d,2GB"."""
        changes: dict = {}
        for text in (part.strip() for each in given for part in each.split(",")):
            if size := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([kmgt]b)", text.lower()):
                changes["n_bytes"] = int(float(size[1]) * UNITS[size[2]])
            elif seconds := read_duration(text):
                changes["seconds"] = seconds
            else:
                raise ValueError(
                    f"--retain takes a time or a size, such as 7d or 2GB, not {text!r}"
                )
        if changes.get("n_bytes", MIN_BYTES) < MIN_BYTES:
            raise ValueError("--retain must be 1MB or more")
        return dataclasses.replace(self, **changes)


class Retention:
    """It belongs to the model's thread.

    Attributes:
        notice: What to tell if the model is too large for `retain`.
        step_bytes: The journal may gain about so much between two calls of `tidy`.
        excess: The share by which the journal is too full, if pending corrections keep it so.
    """

    def __init__(self, folder: Folder, retain: Retain) -> None:
        self.folder, self.retain, self.step_bytes = folder, retain, retain.n_bytes // 100
        self.notice: str | None = None
        self._log_bytes = min(retain.n_bytes // 50, MAX_LOG_BYTES)
        journal, dated = folder.journal, folder.snapshots.dated()
        journal.limit_log(self._log_bytes)
        self._size, span = journal.n_bytes, journal.span
        # What the journal has gained since the last snapshot. At first that is a guess.
        n_later = span.stop - 1 - dated[-1].version if dated and span else 0
        self._gained = self._size * n_later / max(len(span), 1)
        self._is_stuck, self.excess = False, 0.0
        self._share_room()

    def is_due(self, version: int, work_seconds: float) -> bool:
        """Tell whether to take a snapshot, after so much work since the last."""
        if not (dated := self.folder.snapshots.dated()):
            return True
        n, age = self._n_snapshots, time.time() - dated[-1].time
        is_recent_wanted = n >= MANY_SNAPSHOTS and (
            age >= SNAPSHOT_AFTER_SECONDS or work_seconds >= SNAPSHOT_AFTER_WORK_SECONDS
        )
        is_step_over = age >= self.retain.seconds / n or self._gained >= self._journal_bytes / n
        return dated[-1].version != version and (is_step_over or is_recent_wanted or self._is_stuck)

    def note_snapshot(self) -> None:
        self._gained, self._is_stuck = 0, False

    def tidy(self, saved: int, amended: int, in_use: Snapshot | None = None) -> bool:
        """Remove what is to go, or a part of it. Returns whether the journal has more to lose.

        Args:
            saved: The position of the checkpoint.
            amended: How far the model is amended.
            in_use: A snapshot that a rebuild is reading.
        """
        folder, size = self.folder, self.folder.journal.n_bytes
        gained, self._size = max(size - self._size, 0), size
        self._gained += gained
        self._share_room()
        if not (dated := folder.snapshots.dated()):
            return False
        self._thin(dated, in_use)
        self.excess = 0.0
        self._trim(saved, amended, TRIM_BYTES + 2 * gained)
        # Until the journal is trimmed, its size does not tell whether another is to go.
        if not (span := folder.journal.span) or span.start > dated[0].version:
            self._drop_oldest(amended)
        span = folder.journal.span
        return bool(span) and span.start <= min(folder.snapshots.all()[0].version, saved)

    def _share_room(self) -> None:
        folder, n_bytes = self.folder, self.retain.n_bytes
        saved, waiting = folder.sizes()
        size = max([saved, 1, *map(folder.snapshots.n_bytes, folder.snapshots.all()[-1:])])
        # A checkpoint, its draft and a rebuilt one can be there at once.
        fixed = 3 * saved + 2 * waiting + 2 * self._log_bytes
        # A corrected snapshot is kept beside the one that was served.
        n = min(max((n_bytes - fixed) // (4 * size), MIN_SNAPSHOTS), MAX_SNAPSHOTS)
        room = max(n_bytes - fixed - (2 * n + 1) * size, n_bytes // 4)
        self._n_snapshots, self._journal_bytes = n, FULL_SHARE * room
        self._n_files, self.notice = (n_bytes - fixed - room) // size - 1, None
        if (needed := (fixed + (n + 2) * size) * 4 / 3) > n_bytes:
            self.notice = (
                f"the folder may outgrow --retain {n_bytes / 1e6:,.0f}MB, since this model needs "
                f"{needed / 1e6 + 0.5:,.0f}MB"
            )

    def _drop_oldest(self, amended: int) -> None:
        """While corrections wait for which no later one will do, it stays, but takes no more."""
        recorder, snapshots = self.folder.recorder, self.folder.snapshots
        dated, recorder.horizon, self._is_stuck = snapshots.dated(), None, False
        is_old = len(dated) > 1 and dated[1].time < time.time() - self.retain.seconds
        if not (is_old or self._size > self._journal_bytes):
            return
        if recorder.oldest_base(after=dated[0].version):
            self._remove(dated[0].version)
        else:
            recorder.horizon = dated[1] if len(dated) > 1 else None
            is_held = recorder.n_pending(amended) > 0
            self._is_stuck = len(dated) == 1 or not is_held
            self.excess = is_held * max(self._size / self._journal_bytes - 1, 0)

    def _thin(self, dated: list[Snapshot], in_use: Snapshot | None) -> None:
        snapshots, n_versions = self.folder.snapshots, self._n_snapshots + 1
        if len(dated) <= n_versions and len(snapshots.all()) <= max(self._n_files, len(dated)):
            return
        recorder = self.folder.recorder
        successor = recorder.horizon and recorder.oldest_base(after=dated[0].version)
        needed = [s for s in (recorder.oldest_base(), successor, in_use) if s]
        while len(dated) > n_versions and (spare := self._most_spare(dated, needed)):
            self._remove(spare.version)
            dated.remove(spare)
        every = snapshots.all()
        doubles = [a for a, b in itertools.pairwise(every) if a.version == b.version]
        n_over = max(len(every) - self._n_files, 0)
        for snapshot in [s for s in doubles if s not in needed][:n_over]:
            snapshots.remove(snapshot)

    def _most_spare(self, dated: list[Snapshot], needed: list[Snapshot]) -> Snapshot | None:
        """Return the one that leaves the smallest gap for its age, in requests and in time."""
        first, last = dated[0], dated[-1]
        ages = [
            (last.version - s.version) / (last.version - first.version)
            + (last.time - s.time) / max(last.time - first.time, 1)
            for s in dated
        ]
        kept = {snapshot.version for snapshot in needed}
        inner = [i for i in range(1, len(dated) - 1) if dated[i].version not in kept]
        gaps = {i: (ages[i - 1] - ages[i + 1]) / (ages[i] + 0.25) ** 0.75 for i in inner}
        return dated[min(gaps, key=gaps.__getitem__)] if gaps else None

    def _remove(self, version: int) -> None:
        for snapshot in self.folder.snapshots.all():
            if snapshot.version == version:
                self.folder.snapshots.remove(snapshot)

    def _trim(self, saved: int, amended: int, n_bytes: float) -> None:
        """Take about so much from before the oldest snapshot."""
        journal, every = self.folder.journal, self.folder.snapshots.all()
        last, span = min(every[0].version, saved), journal.span
        if not span or span.start > last:
            return
        amended = min(amended, *(snapshot.amended for snapshot in every))
        through, goal, n_calls = span.start - 1, self._size - n_bytes, 1
        while through < last and self._size > goal:
            journal.trim(through := min(through + n_calls, last), amended)
            # Calls differ a thousandfold in size, so the next step goes by the last.
            before, self._size = self._size, journal.n_bytes
            is_small = before - self._size < min(TRIM_BYTES, self.step_bytes) / 2
            n_calls = min(8 * n_calls, 8 * MAX_CALLS) if is_small else n_calls
        if through == last:
            self.folder.recorder.read_timeline()
