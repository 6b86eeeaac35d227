"""The one thread that uses the model. Requests that come while it is busy go to it together."""

import asyncio
import contextlib
import queue
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from jbels.serve.calls import Call, Refusal
from jbels.serve.checkpointer import Checkpointer
from jbels.serve.journal import MAX_CALLS

# What may wait for the model. A request beyond that gets 429.
MAX_QUEUED_ITEMS = 20_000
TICK_SECONDS = 0.25
# The model counts as stuck once a single job has taken so long.
STUCK_SECONDS = 30.0
# A `Reading` waits so long for the model at most.
READING_SECONDS = 0.2
T = TypeVar("T")
Job = tuple[Call | Callable[[], Any], asyncio.Future]


class Worker:
    """Its public methods belong to the event loop.

    Attributes:
        batches: How often the model has been given requests.
    """

    def __init__(self, checkpointer: Checkpointer) -> None:
        self.checkpointer, self.ready, self.stopping = checkpointer, False, False
        self.queued_items = self.batches = 0
        self._jobs = queue.SimpleQueue[Job | None]()
        self._busy_since: float | None = None

    @property
    def busy_seconds(self) -> float:
        """For how long the model has been at its present job."""
        return 0.0 if (since := self._busy_since) is None else time.monotonic() - since

    @property
    def trouble(self) -> str | None:
        """Why requests are not being answered, if they are not."""
        if self.stopping or not self.ready:
            return "the server is stopping" if self.stopping else "the server is starting"
        if (seconds := self.busy_seconds) > STUCK_SECONDS:
            return f"the model has not answered for {seconds:,.0f} s"
        return self.checkpointer.fault

    async def submit(self, call: Call) -> list[dict]:
        if self.queued_items + (n_items := len(call.items) or 1) > MAX_QUEUED_ITEMS:
            raise Refusal(429, f"{self.queued_items:,} items wait for the model; try again soon")
        self.queued_items += n_items
        try:
            return await self._enqueue(call)
        finally:
            self.queued_items -= n_items

    async def between_requests(self, function: Callable[[], T]) -> T:
        """Run a function on the model's thread."""
        return await self._enqueue(function)

    async def run(self, start: Callable[[], None]) -> None:
        """Call `start`, serve until `stop`, then finish what waits and save."""
        try:
            await asyncio.to_thread(self._work, start, asyncio.get_running_loop())
        finally:
            self.stopping = True
            self.checkpointer.stop_work()
            while not self._jobs.empty():
                if job := self._jobs.get():
                    _resolve([job[1]], [Refusal(503, "the server is stopping")])

    def stop(self) -> None:
        self.stopping = True
        self._jobs.put(None)

    def _enqueue(self, task: Call | Callable[[], Any]) -> asyncio.Future:
        if self.stopping:
            raise Refusal(503, "the server is stopping")
        self._jobs.put((task, future := asyncio.get_running_loop().create_future()))
        return future

    def _work(self, start: Callable[[], None], loop: asyncio.AbstractEventLoop) -> None:
        self._busy_since = time.monotonic()
        start()
        self.ready, jobs = True, list[Job | None]()
        while None not in jobs:
            self._busy_since, jobs = None, []
            with contextlib.suppress(queue.Empty):
                jobs.append(self._jobs.get(timeout=TICK_SECONDS))
            self._busy_since = time.monotonic()
            while len(jobs) < MAX_CALLS and not self._jobs.empty():
                jobs.append(self._jobs.get())
            if not jobs:
                with contextlib.suppress(Refusal):
                    self.checkpointer.tick()
            tasks = {future: task for task, future in filter(None, jobs)}
            if calls := {future: task for future, task in tasks.items() if isinstance(task, Call)}:
                self._take(calls, loop)
            for future, task in tasks.items():
                if not isinstance(task, Call):
                    loop.call_soon_threadsafe(_resolve, [future], [_outcome_of(task)])
            self.checkpointer.maintain()
        self.checkpointer.close()

    def _take(self, calls: dict[asyncio.Future, Call], loop: asyncio.AbstractEventLoop) -> None:
        outcomes: list = [Refusal(503, "the server has failed") for _ in calls]
        try:
            outcomes = self.checkpointer.take([*calls.values()])
        except Refusal as refusal:
            outcomes = [Refusal(refusal.status, str(refusal)) for _ in calls]
        finally:
            self.batches += 1
            loop.call_soon_threadsafe(_resolve, [*calls], outcomes)


class Reading(Generic[T]):
    """What a function reads from the model. While the model is busy, its last result stands in.

    Attributes:
        read_at: The wall clock at that result.
    """

    def __init__(self, worker: Worker, read: Callable[[], T]) -> None:
        self._worker, self._read, self.read_at = worker, read, 0.0
        self._value: T | None = None
        self._reading: asyncio.Task | None = None

    async def latest(self) -> T | None:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._refresh())
        timeout = max(READING_SECONDS - self._worker.busy_seconds, 0)
        await asyncio.wait([self._reading], timeout=timeout)
        return self._value

    async def _refresh(self) -> None:
        with contextlib.suppress(Refusal):
            self._value = await self._worker.between_requests(self._read)
            self.read_at = time.time()


def _outcome_of(function: Callable[[], object]) -> object:
    try:
        return function()
    except Exception as error:
        return error


def _resolve(futures: list[asyncio.Future], outcomes: list) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
