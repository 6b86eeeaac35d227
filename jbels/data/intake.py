"""Tell the files that a model has yet to learn from those that it has learned.

A file is known by its path, or else by its rows, so it may be moved, renamed or compressed.
"""

import collections
import contextlib
import os
import sys

from jbels.data import listing
from jbels.data.chaining import EmptyFile, Opener, Selection
from jbels.data.encoding.encoder import SAMPLE_ROWS
from jbels.data.fingerprint import TELLING_ROWS, Fingerprint, digest, stamp_of
from jbels.data.formats.memory import rows_per_block
from jbels.data.table import IDLE, Block

ADVICE = (
    "A model cannot unlearn rows. To learn the corrected ones, run all files again with "
    "--overwrite in place of --resume, or resume a checkpoint from before them; to go on without, "
    "move this file away"
)


class ChangedFile(ValueError):
    """A file holds some rows that a model has learned, but not just those."""


def new_files(paths: list[str], sources: list[Fingerprint], open_file: Opener) -> Selection:
    """Return what is left to learn of some files. `sources` get the present names of theirs.

    The file that was learned last may have grown, and then comes first.
    """
    intake = _Intake([f for s in sources for f in s.files or [s] if f.rows], open_file)
    for path in paths:
        intake.consider(path)
    return intake.selection


class _Intake:
    def __init__(self, known: list[Fingerprint], open_file: Opener) -> None:
        self.open_file, self.selection, self.new = open_file, Selection([]), set[str]()
        self.last = known[-1] if known else None
        self.last_name = self.last.name if self.last else ""
        self.by_stem = {listing.stem(file.name): file for file in known}
        self.by_first_row = collections.defaultdict[str, list[Fingerprint]](list)
        for file in known:
            self.by_first_row[file.first].append(file)

    def consider(self, path: str) -> None:
        namesake, stamp = self.by_stem.get(listing.stem(path)), stamp_of(path)
        # A run may have stopped within its last file.
        if namesake and namesake is not self.last and namesake.stamp == stamp:
            return
        sample = self._sample(path)
        head = Fingerprint.of(os.path.abspath(path), sample[:TELLING_ROWS], stamp)
        alike = [f for f in self.by_first_row[digest(sample[:1])][::-1] if f.begins(sample)]
        for known in [namesake] if namesake else alike:
            if self._is_known(path, head, known, known is namesake):
                return
        if namesake:
            raise ChangedFile(
                f"{path} has changed since its {namesake.rows:,} rows were learned. {ADVICE}. "
                "Rows that are new need a file with a new name"
            )
        if twins := [file for file in alike if file.head_rows >= TELLING_ROWS]:
            advice = ADVICE if twins[0].name not in self.new else "Keep only one of the two"
            raise ChangedFile(
                f"{path} begins with the rows of {twins[0].name}, but is not the same, so some "
                f"rows would be learned twice. {advice}"
            )
        self._add(path, head, len(sample) > 0)

    def _add(self, path: str, head: Fingerprint, has_rows: bool) -> None:
        self.selection.paths.append(path)
        if has_rows:
            self.new.add(head.name)
            self.by_first_row[head.first].append(head)
            if self.last and listing.order(path)[0] < listing.order(self.last_name)[0]:
                late = f"{path} is learned after {self.last_name}, since it came later"
                self.selection.notices.append(late)

    def _is_known(self, path: str, head: Fingerprint, known: Fingerprint, by_name: bool) -> bool:
        if not known.rows:
            # It is new as well, and only its first rows have been read.
            self._read(known.name, known, sys.maxsize)
        again = Fingerprint(head.name, head.first, head.head, head.head_rows, stamp=head.stamp)
        has_more = self._read(path, again, known.rows)
        if not again.has_rows_of(known):
            return False
        is_itself = by_name or not os.path.exists(known.name)
        if has_more:
            if known is not self.last or not is_itself:
                return False
            if not by_name and known.head_rows < TELLING_ROWS:
                return False
            self.selection.paths.insert(0, path)
            self.selection.begun = known
        elif not by_name and not (is_itself and _same_name(path, known.name)):
            self.selection.notices.append(f"{path} has the rows of {known.name}, and is left out")
        if is_itself:
            vars(known).update(vars(again))
        return True

    def _sample(self, path: str) -> Block:
        """What is wrong with a new file is told when its turn comes."""
        with contextlib.suppress(ValueError), self.open_file(path) as table:
            return table.peek(SAMPLE_ROWS)
        return IDLE

    def _read(self, path: str, fingerprint: Fingerprint, n_rows: int) -> bool:
        """Add up to so many rows of a file, and tell whether it has more."""
        with contextlib.suppress(EmptyFile), self.open_file(path) as table:
            size = rows_per_block(len(table.peek(1).columns))
            while block := table.take(min(n_rows - fingerprint.rows, size)):
                fingerprint.add(block)
            return len(table.peek(1)) > 0
        return False


def _same_name(path: str, other: str) -> bool:
    return os.path.basename(listing.stem(path)) == os.path.basename(listing.stem(other))
