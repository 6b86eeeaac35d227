"""Keep a live model durable: journal first, and a checkpoint now and then in the background."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from jbels.engine.model import Model
from jbels.engine.options import AnswerOptions
from jbels.engine.preparing import Preparer, compile_for
from jbels.live.rules import Rules
from jbels.live.service import Service
from jbels.serve.calls import Call, Refusal
from jbels.serve.folder import CHECKPOINT, Folder
from jbels.serve.rebuild import RETRY_SECONDS, Rebuilder
from jbels.serve.replay import options_entry
from jbels.serve.retention import Retain, Retention
from jbels.serve.snapshots import Snapshot
from jbels.serve.status import Status

# A checkpoint is due after so much work, which a restart would do again; after so much has been
# written to the journal; or so long after the last, if anything has happened.
SAVE_AFTER_WORK_SECONDS, SAVE_AFTER_BYTES, SAVE_AFTER_SECONDS = 0.75, 32_000_000, 60.0
# A large model works at least so many times as long as its last checkpoint took.
WORK_PER_SAVE = 8
# What came of requests is recorded, and the folder is tidied, so often or after so many changes.
TIDY_SECONDS, TIDY_CHANGES = 0.5, 4096
# Where requests come faster than a rebuild can follow, the model pauses for so many times as long
# as it has worked: if the rebuild is behind, and for each share that the journal has in excess.
PAUSE_IF_BEHIND, PAUSE_PER_EXCESS, MAX_PAUSE_SECONDS = 2, 50, 5.0
log = logging.getLogger("jbels")


class Checkpointer:
    """One thread at a time may call its methods.

    Attributes:
        service: The model. A rebuild, or a fault in it, puts another in its place.
        answer_options: Those of the command line, which hold from the `start` on.
        fault: Why the last write to the journal failed, if it did.
        save_fault: The same for the last checkpoint.
        saved_at: The wall clock at the last checkpoint.
    """

    _retention: Retention

    def __init__(
        self,
        folder: Folder,
        service: Service,
        answer_options: AnswerOptions | None = None,
        retain: Sequence[str] = (),
    ) -> None:
        self.answer_options, self._retain = answer_options or AnswerOptions(), retain
        self.folder, self.service, self.preparer = folder, service, Preparer()
        self.fault: str | None = None
        self.save_fault: str | None = None
        self.saved_at, self._tried_at = (folder.path / CHECKPOINT).stat().st_mtime, time.time()
        self._saved_position, self._work_seconds, self._bytes = service.state.position, 0.0, 0
        self._save_seconds = self._work_since_snapshot = 0.0
        self._tidied_at = self._unpaused_seconds = 0.0
        self._untidy_bytes, self._rebuilder = 0, Rebuilder(folder)
        self._saver = ThreadPoolExecutor(1, "jbels-saver")
        self._saving: tuple[int, Future] | None = None

    def start(self, rules: Rules) -> None:
        """Replay the journal under the rules that it was written with, and then take new ones."""
        service, folder = self.service, self.folder
        folder.replay(service)
        retain = (kept := Retain.of(folder.journal)).changed(self._retain)
        self._retention = Retention(folder, retain)
        if retain != kept:
            # On a full disk, this is what makes room.
            with contextlib.suppress(OSError):
                self._tidy_all()
            folder.journal.set_fact("retain", json.dumps(vars(retain)))
        if rules != service.state.rules or self.answer_options != AnswerOptions():
            # Bad ones must not reach the journal.
            self.answer_options.applied_to(service.engine.runner)
            service.set_rules(rules)
            folder.take(service, options_entry(service.state.rules, self.answer_options))
            # The next start reads the options from the checkpoint.
            self._save_now()
        if not folder.recorder.oldest_base():
            with self._noting_failure():
                folder.take_snapshot(service)
        compile_for(service.engine)
        self._tried_at = 0.0

    def take(self, calls: Sequence[Call]) -> list[list[dict]]:
        """Return the answers to calls that are on disk, or raise and keep nothing of them."""
        position, journal = self.service.state.position, self.folder.journal
        try:
            journal.append(position, calls)
        except OSError as error:
            if self.fault is None:
                log.error("%s; requests get 503 until it can be written", error)
            self.fault = str(error)
            raise Refusal(503, f"{error}; nothing of this request was kept") from None
        self.fault, started = None, time.perf_counter()
        try:
            answers = self.folder.recorder.take(self.service, calls)
        except Exception as error:
            # The model may be half changed, and these calls would fail again at each start.
            log.exception("the model failed, and goes back to before the last requests")
            journal.drop_after(position)
            self._rebuilder.stop()
            self._finish_saving(wait=True)
            self.service.engine.waiting.close()
            service = self.folder.load()
            self.folder.replay(service)
            self.service = service
            cause = f"the model failed ({type(error).__name__}); nothing of this request was kept"
            raise Refusal(503, cause) from None
        journal.mark_answered(position + len(calls))
        seconds, n_bytes = time.perf_counter() - started, sum(len(call.body) for call in calls)
        self._work_seconds += seconds
        self._work_since_snapshot += seconds
        self._bytes += n_bytes
        self._untidy_bytes += n_bytes
        self._unpaused_seconds += seconds
        return answers

    def status(self) -> Status:
        state, recorder, retention = self.service.state, self.folder.recorder, self._retention
        snapshots = self.folder.snapshots.statuses()
        return Status(
            version=state.position,
            corrections=state.corrections,
            pending_corrections=recorder.n_pending(state.amended),
            rebuilding=self._rebuilder.base is not None,
            rebuild_fault=self._rebuilder.fault,
            retained_since=next((s.time for s in (recorder.horizon, *snapshots) if s), None),
            retain_seconds=retention.retain.seconds,
            retain_bytes=retention.retain.n_bytes,
            retention_notice=retention.notice,
            snapshots=snapshots,
            rollbacks=[
                {"version": r.position, "to": r.to, "time": r.time}
                for r in recorder.timeline.rollbacks
            ],
        )

    def tick(self) -> None:
        """Let time pass while no request comes, and see whether a full disk has room again."""
        if self.service.expires_by(now := time.time()) or self.fault:
            self.take([Call("tick", now)])

    def stop_work(self) -> None:
        """End all that runs in the background."""
        self.preparer.close()
        self._rebuilder.stop()
        self._saver.shutdown()

    def close(self) -> None:
        """Save, and take a snapshot. Corrections that wait do so until the next start."""
        self.stop_work()
        self._finish_saving(wait=True)
        if self.service.state.position != self._saved_position:
            self._save_now()
        with self._noting_failure():
            self.folder.take_snapshot(self.service)
            self._tidy_all()

    def maintain(self) -> None:
        """Begin or finish any work that is due. Call it once the answers are sent."""
        self.preparer.look_ahead(self.service.engine)
        self._finish_saving(wait=False)
        if self._rebuilder.is_done and self._saving is None:
            self._take_rebuilt()
        state, retention, is_snapshot_due = self.service.state, self._retention, False
        if (
            time.monotonic() - self._tidied_at >= TIDY_SECONDS
            or self.folder.recorder.n_unflushed >= TIDY_CHANGES
            or self._untidy_bytes >= retention.step_bytes
        ):
            self._tidied_at, self._untidy_bytes = time.monotonic(), 0
            with self._noting_failure():
                self.folder.recorder.flush()
                # A snapshot that came later might let the journal be trimmed ahead of the rebuild.
                if self._saving is None and self.folder.recorder.n_pending(state.amended):
                    self._rebuilder.start_if_due(is_urgent=retention.excess > 0)
                retention.tidy(self._saved_position, state.amended, self._rebuilder.base)
                is_snapshot_due = retention.is_due(state.position, self._work_since_snapshot)
        waited = time.time() - self._tried_at
        is_due = state.position != self._saved_position and (
            self._work_seconds >= max(SAVE_AFTER_WORK_SECONDS, WORK_PER_SAVE * self._save_seconds)
            or self._bytes >= SAVE_AFTER_BYTES
            or waited >= SAVE_AFTER_SECONDS
        )
        may_try = self.save_fault is None or waited >= RETRY_SECONDS
        if self._saving is None and (is_due or (may_try and (is_snapshot_due or self.save_fault))):
            self._begin_saving(is_snapshot_due)
        self._give_way()

    def _give_way(self) -> None:
        rebuilder, seconds, self._unpaused_seconds = self._rebuilder, self._unpaused_seconds, 0.0
        factor = PAUSE_IF_BEHIND * rebuilder.is_behind + PAUSE_PER_EXCESS * self._retention.excess
        if factor and not (rebuilder.is_done or rebuilder.fault):
            time.sleep(min(factor * seconds, MAX_PAUSE_SECONDS))

    def _take_rebuilt(self) -> None:
        if service := self._rebuilder.finish():
            old, self.service = self.service, service
            self._saver.submit(old.engine.discard)
            # The checkpoint is the rebuilt one, from some requests ago. Until the next has been
            # written, nothing is trimmed.
            self._saved_position, self._tried_at = -1, 0.0
            # It gets a version of its own.
            with contextlib.suppress(Refusal):
                self.take([Call("tick", time.time())])

    def _begin_saving(self, with_snapshot: bool) -> None:
        self._work_seconds, self._bytes, self._tried_at = 0.0, 0, time.time()
        with self._noting_failure():
            model, snapshot = self.folder.prepare_saving(self.service), None
            if with_snapshot:
                snapshot, self._work_since_snapshot = Snapshot.of(self.service, time.time()), 0.0
                self._retention.note_snapshot()
            saving = self._saver.submit(self._save, model, snapshot)
            self._saving = self.service.state.position, saving

    def _save(self, model: Model, snapshot: Snapshot | None) -> None:
        started = time.thread_time()
        self.folder.save(model)
        self._save_seconds = time.thread_time() - started
        if snapshot:
            self.folder.snapshots.write(snapshot, model)

    def _save_now(self) -> None:
        self.folder.save(self.folder.prepare_saving(self.service))
        self._saved_position, self.saved_at = self.service.state.position, time.time()

    def _finish_saving(self, wait: bool) -> None:
        if self._saving is None or not (wait or self._saving[1].done()):
            return
        (position, saving), self._saving = self._saving, None
        with self._noting_failure():
            saving.result()
            self._saved_position, self.saved_at, self.save_fault = position, time.time(), None

    def _tidy_all(self) -> None:
        while self._retention.tidy(self._saved_position, self.service.state.amended):
            pass

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, MemoryError) as error:
            if self.save_fault != str(error):
                kept = "; the journal keeps everything until a checkpoint is written"
                log.warning("%s%s", error, kept * self.folder.journal.path.exists())
            self.save_fault = str(error)
