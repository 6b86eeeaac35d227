"""A server's folder: a checkpoint, and the journal of what has happened since."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from jbels.engine.model import Model, pending_of
from jbels.live.items import BadItem, Item
from jbels.live.service import Result, Service
from jbels.serve.calls import Call
from jbels.serve.journal import Journal
from jbels.storage import archive, checkpoint

CHECKPOINT, JOURNAL, LOCK = "checkpoint.npz", "journal.sqlite", "lock"
# The oldest waiting rows, if there are too many for memory.
WAITING = "waiting.sqlite"


class Folder:
    def __init__(self, path: Path, journal: Journal) -> None:
        self.path, self.journal = path, journal
        # While this lives, the rows that the checkpoint has in `WAITING` stay there.
        self._saved: object = None

    @property
    def is_new(self) -> bool:
        return self.journal.origin is None

    def begin(self, service: Service, origin: str) -> None:
        """Make a new folder hold a model."""
        service.state.position = 0
        self.save(service.model())
        self.journal.origin = origin

    def load(self) -> Service:
        """Return the model of the checkpoint, which has yet to `replay` the journal."""
        model = checkpoint.load_model(self.path / CHECKPOINT)
        self._saved = (pending := pending_of(model)) and pending.waiting.spilled
        return Service.of(model, spill_path=self.path / WAITING)

    def replay(self, service: Service) -> None:
        for calls in self.journal.read(after=service.state.position):
            apply(service, calls)

    def save(self, model: Model) -> None:
        """Once this returns, the journal may be trimmed. Any thread may call it."""
        archive.write(self.path / CHECKPOINT, *checkpoint.pack_model(model, beside=self.path))
        if os.name == "posix":
            # The new name must reach the disk before the journal's rows leave it.
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        self._saved = (pending := pending_of(model)) and pending.waiting.spilled


@contextlib.contextmanager
def open_folder(path: Path) -> Iterator[Folder]:
    """Make the folder if need be, and keep other servers out. The lock dies with its process."""
    if path.exists() and not path.is_dir():
        raise ValueError(
            f"{path} is a file; to serve a checkpoint, run jbels serve FOLDER --from {path}"
        )
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"another server is using {path}; stop it first") from None
    journal_path = path / JOURNAL
    with held:
        if (path / CHECKPOINT).exists() and not (
            journal_path.exists() and journal_path.stat().st_size
        ):
            raise ValueError(
                f"{path} has no {JOURNAL}; to go on from its {CHECKPOINT} alone, serve a new "
                f"folder with --from {path / CHECKPOINT}"
            )
        archive.remove_drafts(path / CHECKPOINT)
        with contextlib.closing(Journal(journal_path)) as journal:
            yield Folder(path, journal)


def apply(service: Service, calls: Sequence[Call]) -> list[list[Result]]:
    """Give the model the next calls of the journal together, and return the results of each."""
    results = iter(service.apply([i for call in calls for i in call.items if isinstance(i, Item)]))
    service.state.position += len(calls)
    return [[i if isinstance(i, BadItem) else next(results) for i in call.items] for call in calls]
