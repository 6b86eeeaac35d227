"""A server's folder: a checkpoint, and the journal of what has happened since."""

import contextlib
import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from jbels.engine.model import Model, pending_of
from jbels.live.items import BadItem, Item
from jbels.live.service import Result, Service
from jbels.serve.calls import Call
from jbels.serve.journal import JOURNAL, MAX_CALLS, VERSION, Damage, Journal
from jbels.storage import archive, checkpoint

CHECKPOINT, LOCK, TOKEN = "checkpoint.npz", "lock", "token"
# The oldest waiting rows, if there are too many for memory.
WAITING = "waiting.sqlite"
# More labels than any journal has.
MANY_LABELS = 2**40
log = logging.getLogger("jbels")


class Folder:
    """With `accept_loss` it goes on from what is left of a damaged journal, and else it raises."""

    def __init__(self, path: Path, accept_loss: bool = False) -> None:
        self.path, self._accept_loss, self._has_loss = path, accept_loss, False
        # While this lives, the rows that the checkpoint has in `WAITING` stay there.
        self._saved: object = None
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
        service.state.position = 0
        self.journal.reset(0, origin)
        self.save(service.model())

    def load(self) -> Service:
        """Return the model of the checkpoint, which has yet to `replay` the journal."""
        if not self.journal.version:
            self._report_loss(f"{self.journal.path} is missing or empty")
        model = checkpoint.load_model(self.path / CHECKPOINT)
        self._saved = (pending := pending_of(model)) and pending.waiting.spilled
        return Service.of(model, spill_path=self.path / WAITING)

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
            self._apply_journal(service)
            if journal.answered is None:
                self._report_loss(f"{self.path} lacks the count of its answered requests")
            elif (n_lost := journal.answered - state.position) > 0:
                self._report_loss(
                    f"{journal.path} lacks the last {n_lost:,} of the requests that were answered, "
                    f"as when {JOURNAL}-wal is damaged or was not copied"
                )
        if self._has_loss or journal.version < VERSION:
            origin = ""
            with contextlib.suppress(Damage):
                origin = journal.origin
            self.save(service.model())
            if self._has_loss:
                journal.close()
                self._set_journal_aside()
            self.journal.reset(state.position, origin)
        self._accept_loss = self._has_loss = False

    def save(self, model: Model) -> None:
        """Once this returns, the journal may be trimmed. Any thread may call it."""
        archive.write(self.path / CHECKPOINT, *checkpoint.pack_model(model, beside=self.path))
        # The new name must reach the disk before the journal's rows leave it.
        archive.sync_folder(self.path)
        self._saved = (pending := pending_of(model)) and pending.waiting.spilled

    def token(self) -> str:
        """Return the folder's token, which is made on first use. Only its owner can read it."""
        (path := self.path / TOKEN).touch(0o600)
        path.chmod(0o600)
        if not (token := path.read_text("utf-8").strip()):
            path.write_text((token := secrets.token_urlsafe(32)) + "\n", "utf-8")
        return token

    def _apply_journal(self, service: Service) -> None:
        calls: list[Call] = []
        last = service.state.position
        try:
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
                    apply(service, calls)
                    calls.clear()
        except Damage as damage:
            self._report_loss(str(damage))
        apply(service, calls)
        service.state.position = last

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
        for file in [*self.path.glob(f"{JOURNAL}*")]:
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
        raise ValueError(f"another server is using {path}; stop it first") from None
    with held:
        archive.remove_drafts(path / CHECKPOINT)
        folder = Folder(path, accept_loss)
        try:
            yield folder
        finally:
            folder.journal.close()


def apply(service: Service, calls: Sequence[Call]) -> list[list[Result]]:
    """Give the model the next calls of the journal together, and return the results of each."""
    results = iter(service.apply([i for call in calls for i in call.items if isinstance(i, Item)]))
    service.state.position += len(calls)
    return [[i if isinstance(i, BadItem) else next(results) for i in call.items] for call in calls]
