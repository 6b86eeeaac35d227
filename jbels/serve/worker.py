"""The one thread that uses the model. Requests that come while it is busy go to it together."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from jbels.live.service import Result
from jbels.serve.calls import Call, Refusal
from jbels.serve.checkpointer import Checkpointer

# What may wait for the model. A request beyond either gets 429.
MAX_QUEUED_ITEMS, MAX_QUEUED_BYTES = 20_000, 64_000_000
TICK_SECONDS = 1.0
# A batch costs nearly the same whatever its size. So it waits this long at most for the clients of
# the last one, who would else take turns in two groups for ever.
LINGER_SECONDS = 0.003
T = TypeVar("T")


class Worker:
    """Its methods belong to the event loop.

    Attributes:
        batches: How often the model has been given requests.
    """

    def __init__(self, checkpointer: Checkpointer) -> None:
        self.checkpointer, self.ready, self.stopping = checkpointer, False, False
        self.queued_items = self.queued_bytes = self.batches = 0
        self._queue: list[tuple[Call, asyncio.Future]] = []
        self._wake = asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "jbels-model")

    async def submit(self, call: Call) -> list[Result]:
        if self.stopping:
            raise Refusal(503, "the server is stopping")
        n_items = self.queued_items + max(len(call.items), 1)
        if n_items > MAX_QUEUED_ITEMS or self.queued_bytes + len(call.body) > MAX_QUEUED_BYTES:
            raise Refusal(429, f"{self.queued_items:,} items wait for the model; try again soon")
        self.queued_items, self.queued_bytes = n_items, self.queued_bytes + len(call.body)
        self._queue.append((call, future := asyncio.get_running_loop().create_future()))
        self._wake.set()
        return await future

    async def between_requests(self, function: Callable[[], T]) -> T:
        """Run a function on the model's thread."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, function)

    async def run(self) -> None:
        """Serve until `stop`, then finish what waits and save."""
        self.ready = True
        try:
            while self._queue or not self.stopping:
                if self._queue:
                    await self._linger_for(await self._serve_queue())
                    continue
                self._wake.clear()
                try:
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._wake.wait()
                except TimeoutError:
                    with contextlib.suppress(Refusal):
                        await self.between_requests(self.checkpointer.tick)
            await self.between_requests(self.checkpointer.close)
        finally:
            self.give_up()

    def stop(self) -> None:
        self.stopping = True
        self._wake.set()

    def give_up(self) -> None:
        """Refuse the requests that wait, and all later ones."""
        self.ready, self.stopping = False, True
        for _, future in self._queue:
            if not future.done():
                future.set_exception(Refusal(503, "the server is stopping"))
        self._thread.shutdown(wait=False)

    async def _linger_for(self, n_requests: int) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while len(self._queue) < n_requests:
                    self._wake.clear()
                    await self._wake.wait()

    async def _serve_queue(self) -> int:
        """Return how many requests were under way by the end."""
        calls = [call for call, _ in self._queue]
        outcomes: list
        try:
            outcomes = await self.between_requests(lambda: self.checkpointer.take(calls))
        except Refusal as refusal:
            outcomes = [Refusal(refusal.status, str(refusal)) for _ in calls]
        for (call, future), outcome in zip(self._queue, outcomes, strict=False):
            self.queued_items -= max(len(call.items), 1)
            self.queued_bytes -= len(call.body)
            if future.done():
                continue
            if isinstance(outcome, Refusal):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
        del self._queue[: len(calls)]
        self.batches += 1
        return len(calls) + len(self._queue)
