"""Keep a live model durable: journal first, and a checkpoint now and then in the background."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from jbels.engine.model import Model
from jbels.engine.options import AnswerOptions
from jbels.engine.preparing import Preparer, compile_for
from jbels.live.rules import Rules
from jbels.live.service import Result, Service
from jbels.serve.calls import Call, Refusal
from jbels.serve.folder import Folder, apply
from jbels.serve.status import Status

# A checkpoint is due after so much work, which a restart would do again; after so much has been
# written to the journal; or so long after the last, if anything has happened.
SAVE_AFTER_WORK_SECONDS, SAVE_AFTER_BYTES, SAVE_AFTER_SECONDS = 0.75, 32_000_000, 60.0
# A large model works at least so many times as long as its last checkpoint took.
WORK_PER_SAVE = 8
log = logging.getLogger("jbels")


class Checkpointer:
    """One thread at a time may call its methods.

    Attributes:
        answer_options: Those of the command line, which hold from the `start` on.
        fault: Why the last write to the journal failed, if it did.
        save_fault: The same for the last checkpoint.
        saved_at: The wall clock at the last checkpoint.
    """

    def __init__(
        self, folder: Folder, service: Service, answer_options: AnswerOptions | None = None
    ) -> None:
        self.answer_options = answer_options or AnswerOptions()
        self.folder, self.service, self.preparer = folder, service, Preparer()
        self.fault: str | None = None
        self.save_fault: str | None = None
        self.saved_at = self._tried_at = time.time()
        self._saved_position, self._work_seconds, self._bytes = service.state.position, 0.0, 0
        self._save_seconds = 0.0
        self._saver = ThreadPoolExecutor(1, "jbels-saver")
        self._saving: tuple[int, Future] | None = None

    def start(self, rules: Rules) -> None:
        """Replay the journal under the rules that it was written with, and then take new ones."""
        service = self.service
        self.folder.replay(service)
        if rules != service.state.rules or self.answer_options != AnswerOptions():
            service.set_rules(rules)
            service.set_answer_options(self.answer_options)
            self.folder.save(service.model())
        compile_for(service.engine)
        self._tried_at = 0.0

    def take(self, calls: Sequence[Call]) -> list[list[Result]]:
        """Return the results of calls that are on disk, or raise and keep nothing of them."""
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
            results = apply(self.service, calls)
        except Exception as error:
            # The model may be half changed, and these calls would fail again at each start.
            log.exception("the model failed, and goes back to before the last requests")
            journal.drop_after(position)
            self._finish_saving(wait=True)
            self.service.engine.waiting.close()
            service = self.folder.load()
            self.folder.replay(service)
            self.service = service
            cause = f"the model failed ({type(error).__name__}); nothing of this request was kept"
            raise Refusal(503, cause) from None
        journal.mark_answered(position + len(calls))
        self._work_seconds += time.perf_counter() - started
        self._bytes += sum(len(call.body) for call in calls)
        return results

    def status(self) -> Status:
        return Status(self.service.state.position)

    def tick(self) -> None:
        """Let time pass while no request comes, and see whether a full disk has room again."""
        if self.service.expires_by(now := time.time()) or self.fault:
            self.take([Call("tick", now)])

    def close(self) -> None:
        """Save, and leave the journal empty."""
        self.preparer.close()
        self._finish_saving(wait=True)
        self._saver.shutdown()
        if (position := self.service.state.position) != self._saved_position:
            self.folder.save(self.service.model())
        self.folder.journal.trim(position)

    def maintain(self) -> None:
        """Begin a checkpoint or a compile if one is due. Call it once the answers are sent."""
        self.preparer.look_ahead(self.service.engine)
        self._finish_saving(wait=False)
        position = self.service.state.position
        due = (
            self._work_seconds >= max(SAVE_AFTER_WORK_SECONDS, WORK_PER_SAVE * self._save_seconds)
            or self._bytes >= SAVE_AFTER_BYTES
            or time.time() - self._tried_at >= SAVE_AFTER_SECONDS
        )
        if due and self._saving is None and position != self._saved_position:
            self._saving = position, self._saver.submit(self._save, self.service.model())
            self._work_seconds, self._bytes, self._tried_at = 0.0, 0, time.time()

    def _save(self, model: Model) -> None:
        started = time.thread_time()
        self.folder.save(model)
        self._save_seconds = time.thread_time() - started

    def _finish_saving(self, wait: bool) -> None:
        if self._saving is None or not (wait or self._saving[1].done()):
            return
        (position, saving), self._saving = self._saving, None
        try:
            saving.result()
            self._saved_position, self.saved_at, self.save_fault = position, time.time(), None
            self.folder.journal.trim(position)
        except (OSError, ValueError, MemoryError) as error:
            log.warning("%s; the journal keeps everything until a checkpoint is written", error)
            self.save_fault = str(error)
