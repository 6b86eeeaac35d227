"""A server's folder: a checkpoint, dated snapshots, and the journal since the oldest of them."""

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from jbels.engine.model import Model, pending_of
from jbels.engine.spill import SpillSnapshot
from jbels.live.service import Service
from jbels.serve.calls import Call
from jbels.serve.journal import JOURNAL, MAX_CALLS, VERSION, Damage, Journal
from jbels.serve.recorder import Recorder
from jbels.serve.replay import apply
from jbels.serve.snapshots import SNAPSHOTS, Snapshot, Snapshots
from jbels.storage import archive, checkpoint

CHECKPOINT, LOCK, TOKEN = "checkpoint.npz", "lock", "token"
# The oldest waiting rows, if there are too many for memory. A `Draft` has a file of its own.
WAITING = "waiting.sqlite"
# More labels than any journal has.
MANY_LABELS = 2**40
log = logging.getLogger("jbels")


class InUse(ValueError):
    """Another process has the folder."""


class Draft:
    """The files of a rebuilt or rolled back model, until it takes the place of the checkpoint.

    Attributes:
        spilled: While this lives, the rows that the file has in `spill` stay there.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.path, self.spill = folder / f"draft-{name}.npz", folder / f"waiting-{name}.sqlite"
        self.spilled: SpillSnapshot | None = None

    def write(self, model: Model) -> None:
        self.spilled = _write(self.path, model)

    def load(self) -> Service:
        self.spilled = _spilled(model := checkpoint.load_model(self.path))
        return Service.of(model, spill_path=self.spill)

    def remove(self) -> None:
        _remove(self.folder, self.path.name, f".{self.path.name}.*", f"{self.spill.name}*")


class Folder:
    """With `accept_loss` it goes on from what is left of a damaged journal, and else it raises.

    Attributes:
        recorder: It is there once the journal has been replayed.
    """

    recorder: Recorder

    def __init__(self, path: Path, accept_loss: bool = False) -> None:
        self.path, self._accept_loss, self._has_loss = path, accept_loss, False
        self.snapshots, self._spill = Snapshots(path), path / WAITING
        # While this lives, the rows that the checkpoint has in `_spill` stay there.
        self._saved: SpillSnapshot | None = None
        try:
            self.journal = Journal(path)
        except Damage as damage:
            self._report_loss(str(damage))
            self._set_journal_aside()

    @property
    def is_new(self) -> bool:
        has_served = self.journal.answered or self.journal.version == 1
        return not has_served and not (self.path / CHECKPOINT).exists()

    def begin(self, service: Service, origin: str) -> None:
        """Make a new folder hold a model."""
        service.state.position = service.state.amended = service.state.corrections = 0
        self.journal.reset(0, origin)
        self.save(service.model())

    def load(self) -> Service:
        """Return the model of the checkpoint, which has yet to `replay` the journal."""
        if not self.journal.version:
            self._report_loss(f"{self.journal.path} is missing or empty")
        with contextlib.suppress(Damage):
            self._finish_rollback()
        try:
            self._saved = _spilled(model := checkpoint.load_model(self.path / CHECKPOINT))
        except ValueError as error:
            if not (snapshots := self.snapshots.all()):
                raise
            raise ValueError(
                f"{error}; restore the folder, or serve its latest snapshot in a new one with "
                f"--from {self.snapshots.file_of(snapshots[-1])}"
            ) from None
        self._spill = (self._saved and self._saved.spill.path) or self.path / WAITING
        self._remove_other_spills()
        _remove(self.path, "draft-*.npz", ".draft-*.tmp", f"{SNAPSHOTS}/.*.tmp")
        return Service.of(model, spill_path=self._spill)

    def replay(self, service: Service) -> None:
        """Apply the journal. One that is damaged or of an older version then gives way to a new."""
        journal, state = self.journal, service.state
        if journal.version == 1:
            # Its requests were answered by a model whose classes, columns and keys were all open.
            state.open_labels += MANY_LABELS
            service.set_rules(state.rules)
            self._apply_journal(service)
            state.open_labels = max(state.open_labels - MANY_LABELS, 0)
            service.set_rules(state.rules)
        elif journal.version:
            if self._accept_loss:
                self._check_retained(state.position)
            self._apply_journal(service)
            if journal.answered is None:
                self._report_loss(f"{self.path} lacks the count of its answered requests")
            elif (n_lost := journal.answered - state.position) > 0:
                self._report_loss(
                    f"{journal.path} lacks the last {n_lost:,} of the requests that were answered, "
                    f"as when {JOURNAL}-wal is damaged or was not copied"
                )
        if journal.version == VERSION and not self._has_loss:
            n_pending = self.recorder.n_pending(state.amended)
            if n_pending and not self.recorder.oldest_base():
                self._report_loss(
                    f"{self.snapshots.path} lacks the snapshots that {n_pending:,} corrections need"
                )
        if self._has_loss or journal.version < VERSION:
            origin = retain = ""
            with contextlib.suppress(Damage):
                origin, retain = journal.origin, journal.fact("retain")
            state.amended = state.position
            self.save(service.model())
            if self._has_loss:
                journal.close()
                self._set_journal_aside()
            self.journal.reset(state.position, origin)
            self.journal.set_fact("retain", retain)
            self.recorder = Recorder(self.journal, self.snapshots)
        self._accept_loss = self._has_loss = False

    def save(self, model: Model) -> None:
        """The `recorder` must have been flushed up to the model. Any thread may call it."""
        self._saved = _write(self.path / CHECKPOINT, model)

    def prepare_saving(self, service: Service) -> Model:
        """Return the model for a checkpoint or a snapshot, once the journal is ready for that."""
        self.recorder.flush()
        if not self.recorder.n_pending(service.state.amended):
            service.state.amended = service.state.position
        return service.model()

    def take_snapshot(self, service: Service) -> None:
        if service.state.position not in [snapshot.version for snapshot in self.snapshots.all()]:
            model = self.prepare_saving(service)
            self.snapshots.write(Snapshot.of(service, time.time()), model)

    def take(self, service: Service, call: Call) -> None:
        """Add an entry that is no request to the journal, and give it to the model."""
        self.journal.append(service.state.position, [call])
        self.recorder.take(service, [call])
        self.journal.mark_answered(service.state.position)

    def adopt(self, draft: Draft) -> None:
        """Make a draft the checkpoint, or raise and change nothing."""
        os.replace(draft.path, self.path / CHECKPOINT)
        self._saved, self._spill = draft.spilled, draft.spill
        with contextlib.suppress(OSError):
            archive.sync_folder(self.path)
            self._remove_other_spills()

    def sizes(self) -> tuple[int, int]:
        """Return the bytes of the checkpoint, and of the waiting rows that are beside it."""
        spills = self._spill, self._spill.with_name(f"{self._spill.name}-wal")
        waiting = sum(path.stat().st_size for path in spills if path.exists())
        return (self.path / CHECKPOINT).stat().st_size, waiting

    def token(self) -> str:
        """Return the folder's token, which is made on first use. Only its owner can read it."""
        (path := self.path / TOKEN).touch(0o600)
        path.chmod(0o600)
        if not (token := path.read_text("utf-8").strip()):
            path.write_text((token := secrets.token_urlsafe(32)) + "\n", "utf-8")
        return token

    def _finish_rollback(self) -> None:
        """Its entry in the journal has decided it, if a kill came before its draft was adopted."""
        rollbacks = self.journal.timeline().rollbacks if self.journal.version == VERSION else []
        if rollbacks and (draft := Draft(self.path, rollbacks[-1].name)).path.exists():
            os.replace(draft.path, self.path / CHECKPOINT)
            archive.sync_folder(self.path)

    def _remove_other_spills(self) -> None:
        for path in self.path.glob("waiting*.sqlite"):
            if path != self._spill:
                _remove(self.path, f"{path.name}*")

    def _check_retained(self, saved: int) -> None:
        """Look for damage before the checkpoint, which only a rebuild would meet."""
        first = min([saved, *(snapshot.version for snapshot in self.snapshots.all())])
        try:
            if sum(call is not None for _, call in self.journal.read(first, saved)) < saved - first:
                raise Damage(f"{self.journal.path} lacks requests from before the checkpoint")
        except Damage as damage:
            self._report_loss(str(damage))

    def _apply_journal(self, service: Service) -> None:
        calls: list[Call] = []
        last = service.state.position
        try:
            if self.journal.version == VERSION:
                self.recorder = Recorder(self.journal, self.snapshots)
            for position, call in self.journal.read(after=last):
                if position > last + 1:
                    self._report_loss(
                        f"{self.journal.path} does not go on from the checkpoint beside it, since "
                        f"it lacks requests {last + 1:,} to {position - 1:,}"
                    )
                last = position
                if call is None:
                    self._report_loss(f"request {position:,} in {self.journal.path} is damaged")
                    continue
                calls.append(call)
                if len(calls) == MAX_CALLS:
                    self._apply(service, calls)
                    calls.clear()
        except Damage as damage:
            self._report_loss(str(damage))
        self._apply(service, calls)
        service.state.position = last

    def _apply(self, service: Service, calls: Sequence[Call]) -> None:
        """What came of the last calls may not have been recorded."""
        n_recorded = len(calls)
        if self.journal.version == VERSION and not self._has_loss:
            n_recorded = max(self.recorder.position - service.state.position, 0)
        apply(service, calls[:n_recorded])
        if calls[n_recorded:]:
            self.recorder.take(service, calls[n_recorded:])

    def _report_loss(self, cause: str) -> None:
        if not self._accept_loss:
            raise ValueError(
                f"{cause}; restore the folder, serve a backup in a new folder with --from, or "
                "start without the lost requests with --accept-loss"
            )
        log.warning("%s; going on without the lost requests", cause)
        self._has_loss = True

    def _set_journal_aside(self) -> None:
        prefix = f"damaged-{time.time():.0f}-"
        for file in [*self.path.glob(f"{JOURNAL}*"), *self.path.glob(SNAPSHOTS)]:
            file.replace(file.with_name(prefix + file.name))
        self.journal = Journal(self.path)


@contextlib.contextmanager
def open_folder(path: Path, accept_loss: bool = False) -> Iterator[Folder]:
    """Make the folder if need be, and keep other servers out. The lock dies with its process."""
    if path.exists() and not path.is_dir():
        raise ValueError(
            f"{path} is a file; to serve a checkpoint, run jbels serve FOLDER --from {path}"
        )
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise InUse(f"another server is using {path}; stop it first") from None
    with held:
        archive.remove_drafts(path / CHECKPOINT)
        folder = Folder(path, accept_loss)
        try:
            yield folder
        finally:
            folder.journal.close()


def check_is_folder(path: Path) -> None:
    """For commands that must not begin one."""
    if not ((path / JOURNAL).is_file() and (path / CHECKPOINT).is_file()):
        raise ValueError(f"{path} is not the folder of a server")


def _spilled(model: Model) -> SpillSnapshot | None:
    return pending.waiting.spilled if (pending := pending_of(model)) else None


def _write(path: Path, model: Model) -> SpillSnapshot | None:
    archive.write(path, *checkpoint.pack_model(model, beside=path.parent))
    # The new name must reach the disk before the journal counts on it.
    archive.sync_folder(path.parent)
    return _spilled(model)


def _remove(folder: Path, *patterns: str) -> None:
    """Windows keeps a file that is open. The next start removes it."""
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        with contextlib.suppress(OSError):
            path.unlink()
