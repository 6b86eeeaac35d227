"""Make a model again from a snapshot and the journal, with the labels that have been corrected.

A thread would share the interpreter's lock with every request, so a process of a lower priority
does the replay. It runs this module, and leaves the model in a file.
"""

import contextlib
import gc
import logging
import math
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax

from jbels.engine.preparing import compile_for
from jbels.live.service import Service
from jbels.serve.folder import Draft, Folder
from jbels.serve.journal import Journal
from jbels.serve.replay import replay
from jbels.serve.snapshots import Snapshot, Snapshots
from jbels.serve.timeline import Amendments, Timeline
from jbels.storage.checkpoint import load_model

# Corrections that come within so long share a rebuild. One that has failed is tried again later.
GATHER_SECONDS, RETRY_SECONDS = 0.5, 10.0
# A replay has caught up with the server once a round of it takes no longer than this.
CAUGHT_UP_SECONDS = 0.1
NICENESS = 5
log = logging.getLogger("jbels")


def resumed(draft: Draft, base: Snapshot, timeline: Timeline, amended: int) -> Service:
    """Return the model of a snapshot, to be replayed with the amendments up to a position."""
    model = load_model(Snapshots(draft.folder).file_of(base))
    service, corrections = (
        Service.of(model, spill_path=draft.spill),
        timeline.at(amended).corrections,
    )
    service.state.corrections += len(corrections) - len(timeline.at(base.amended).corrections)
    service.state.amended = amended
    service.set_corrections(corrections.values())
    return service


def rebuild(draft: Draft, base_file: str, amended: int) -> None:
    """Write a corrected model, and correct the snapshots that it passes on its way."""
    snapshots = Snapshots(draft.folder)
    with contextlib.closing(Journal(draft.folder)) as journal:
        timeline = journal.timeline()
        amendments = timeline.at(amended)
        [base] = (s for s in snapshots.all() if snapshots.file_of(s).name == base_file)
        service = resumed(draft, base, timeline, amended)

        def advance(through: int) -> None:
            for served in snapshots.dated():
                if service.state.position < served.version <= through:
                    replay(service, journal, served.version, amendments)
                    snapshots.write(new := Snapshot.of(service, served.time), service.model())
                    for old in snapshots.all():
                        if old.version == new.version and served.amended < old.amended < amended:
                            snapshots.remove(old)
            replay(service, journal, through, amendments)

        # If the server is the faster, the rest is left to it.
        all(_rounds(journal, advance))
        draft.write(service.model())
        service.engine.waiting.close()


def _rounds(journal: Journal, advance: Callable[[int], None]) -> Iterator[bool]:
    """Follow the journal until a round is short. After each other, tell whether it has gained."""
    seconds = math.inf
    while True:
        before, started = seconds, time.monotonic()
        advance(journal.recorded)
        if (seconds := time.monotonic() - started) <= CAUGHT_UP_SECONDS:
            return
        yield seconds <= 0.8 * before


class Rebuilder:
    """Runs one rebuild at a time for a server. Its methods belong to the model's thread.

    Attributes:
        base: The snapshot from which the rebuild at hand began, if there is one.
        is_behind: Whether it will catch up only if the server slows down.
        fault: Why the last one failed, if it did.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self._threads = folder, ThreadPoolExecutor(1, "jbels-rebuilder")
        self.base: Snapshot | None = None
        self.fault: str | None = None
        self._job: tuple[Draft, Future[Service]] | None = None
        self._process: subprocess.Popen | None = None
        self._due_at: float | None = None
        self._started_at = self._rested_at = 0.0
        self._is_stopping = self.is_behind = False

    @property
    def is_done(self) -> bool:
        return self._job is not None and self._job[1].done()

    def start_if_due(self, is_urgent: bool) -> None:
        """Call it while corrections wait, and the journal has all of them."""
        if self._job:
            return
        now, recorder = time.monotonic(), self.folder.recorder
        self._due_at = self._due_at or max(now + GATHER_SECONDS, self._rested_at)
        if now < self._due_at and (self.fault or not is_urgent):
            return
        self._due_at, self._started_at = None, now
        newest_first = self.folder.snapshots.all()[::-1]
        self.base = next(recorder.timeline.fitting(newest_first, recorder.amendments), None)
        if self.base is None:
            self._fail(f"the snapshots in {self.folder.path} that it needs are gone or damaged")
            return
        draft, name = Draft(self.folder.path, secrets.token_hex(4)), self.folder.snapshots.file_of
        job = self._threads.submit(self._run, draft, name(self.base).name, recorder.position)
        self._job = draft, job

    def finish(self) -> Service | None:
        """Make the rebuilt model the folder's, and return it. No checkpoint may be under way."""
        assert self._job is not None
        (draft, job), self._job, self.base, self.is_behind = self._job, None, None, False
        try:
            service, recorder = job.result(), self.folder.recorder
            recorder.flush()
            replay(service, self.folder.journal, recorder.position, recorder.amendments)
            self.folder.adopt(draft)
        except Exception as error:
            draft.remove()
            self._fail(str(error) or type(error).__name__)
            return None
        # A steady flow of corrections keeps it busy for half of the time at most.
        self.fault, self._rested_at = None, 2 * time.monotonic() - self._started_at
        return service

    def stop(self) -> None:
        """Give up the rebuild at hand. Its corrections go on waiting."""
        if self._job:
            (draft, job), self._job, self.base, self._is_stopping = self._job, None, None, True
            if process := self._process:
                process.kill()
            job.exception()
            draft.remove()
            self._is_stopping = self.is_behind = False

    def _fail(self, cause: str) -> None:
        fault = f"the model cannot be rebuilt: {cause}"
        if fault != self.fault:
            log.error("%s; its corrections are kept, and it is tried again", fault)
        self.fault, self._rested_at = fault, time.monotonic() + RETRY_SECONDS

    def _run(self, draft: Draft, base_file: str, amended: int) -> Service:
        self._in_process(draft, base_file, amended)
        service, unamended = draft.load(), Amendments({}, [])
        compile_for(service.engine)
        with contextlib.closing(Journal(draft.folder)) as journal:
            for has_gained in _rounds(journal, lambda to: replay(service, journal, to, unamended)):
                if self._is_stopping:
                    break
                self.is_behind |= not has_gained
        return service

    def _in_process(self, draft: Draft, base_file: str, amended: int) -> None:
        arguments = draft.folder.absolute(), draft.name, base_file, amended
        settings = {"PYTHONPATH": os.pathsep.join(sys.path)}
        # The server has taken most of a GPU's memory, and has compiled what the model needs.
        settings["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if compiled := jax.config.values["jax_compilation_cache_dir"]:
            settings["JAX_COMPILATION_CACHE_DIR"] = compiled
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | settings,
            # Ctrl-C is for the server alone.
            process_group=0,
        ) as process:
            self._process = process
            if self._is_stopping:
                process.kill()
            if sys.platform != "win32":
                os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + NICENESS)
            assert process.stderr is not None
            lines = process.stderr.read().decode(errors="replace").splitlines()
            if status := process.wait():
                raise OSError(
                    lines[-1] if lines and status > 0 else f"it ended with status {status}"
                )


def _end_with_the_server() -> None:
    """The server holds the other end of standard input, and never writes to it."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    gc.freeze()
    try:
        rebuild(Draft(Path(sys.argv[1]), sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
