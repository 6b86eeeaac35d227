"""The owners of states, which run the feeders' jobs: `Solo` for one, and `Batch` for many."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbels.core.compiling import quick_options
from jbels.evaluation import devices
from jbels.evaluation.feeder import Log
from jbels.evaluation.held import Held
from jbels.evaluation.scans import BLOCK_ROWS, Job, Layout, Work, layout_of
from jbels.learners.growth import grow

T = TypeVar("T")


class Engine:
    """States in pages of one size, so that one compiled program serves any number of members.

    Attributes:
        like: The shapes and types of one member's state.
    """

    def __init__(self, pages: list[Any], like: Any, page_size: int, most_rows: int) -> None:
        self.pages, self.like = pages, _shapes(like)
        self.page_size, self.most_rows = page_size, most_rows
        self._compiled: set[Callable] = set()

    @functools.cached_property
    def layout(self) -> Layout:
        return layout_of(self.like, self.most_rows)

    def run(self, works: dict[int, Work[T]], log: Log) -> dict[int, T]:
        """Take each member's work to its end, a page at a time, and return the results."""
        results: dict[int, T] = {}
        by_page: dict[int, dict[int, Any]] = {}
        for member in works:
            by_page.setdefault(member // self.page_size, {})[member] = None
        for page, outputs in sorted(by_page.items()):
            while outputs:
                rounds: dict[bool, dict[int, Job]] = {True: {}, False: {}}
                for member, output in outputs.items():
                    try:
                        job = works[member].send(output)
                        rounds[job.keeps_state][member] = job
                    except StopIteration as stop:
                        results[member] = stop.value
                outputs = {}
                for jobs in filter(None, rounds.values()):
                    outputs |= self._run_jobs(page, jobs, log)
        return results

    def _run_jobs(self, page: int, jobs: dict[int, Job], log: Log) -> dict[int, Held]:
        program, arguments, keeps_state = next(iter(jobs.values()))
        if program not in self._compiled:
            # No rows are run, so that compiling is not counted as learning.
            with _timing(log, "compile_seconds"):
                nothing = {0: jax.tree.map(np.zeros_like, arguments)}
                self.pages[page] = self._call(program, self._copy(self.pages[page]), nothing)[0]
            self._compiled.add(program)
        with _timing(log, "seconds"):
            states = self.pages[page] if keeps_state else self._copy(self.pages[page])
            given = {member % self.page_size: job.arguments for member, job in jobs.items()}
            states, outputs = self._call(program, states, given)
            if keeps_state:
                self.pages[page] = states
        return dict(zip(jobs, outputs, strict=True))

    def _call(self, program: Callable, states: Any, given: dict[int, tuple]) -> tuple[Any, list]:
        raise NotImplementedError

    def _copy(self, states: Any) -> Any:
        return _copied(states)


class Solo(Engine):
    """One state on the default device. It takes over the buffers.

    Attributes:
        hasty: Compile in half the time, to run at half the speed and round a little differently.
    """

    def __init__(self, state: Any, hasty: bool = False) -> None:
        super().__init__([state], state, 1, BLOCK_ROWS)
        self.hasty = hasty

    @property
    def state(self) -> Any:
        return self.pages[0]

    def member(self, index: int) -> Any:
        return self.state

    def copy(self) -> "Solo":
        return Solo(_copied(self.state), self.hasty)

    def grown(self, **sizes: int) -> "Solo":
        return Solo(grow(self.state, **sizes), self.hasty)

    def __reduce__(self) -> tuple:
        return Solo, (self.state,)

    def _call(self, program: Callable, states: Any, given: dict[int, tuple]) -> tuple[Any, list]:
        states, output = _donating(program, self.hasty)(states, *given[0])
        return states, [jax.device_get(output)]


class Batch(Engine):
    """Many states, spread over all devices. `states` has them along its first axis."""

    def __init__(self, states: Any, page_size: int, most_rows: int) -> None:
        super().__init__([], _shapes(states, skip=1), page_size, most_rows)
        self.size = 0
        self.extend(states)

    @property
    def state(self) -> Any:
        """All members as one batched state, on the host."""
        pages = map(devices.gather, self.pages)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: self.size], *pages)

    def member(self, index: int) -> Any:
        page, place = divmod(index, self.page_size)
        return jax.tree.map(lambda leaf: jnp.array(leaf[place]), devices.gather(self.pages[page]))

    def extend(self, states: Any) -> None:
        """Add members. The spare places of the last page repeat its last one."""
        states, used = jax.device_get(states), self.size % self.page_size
        self.size += len(states.key)
        if used:
            last = devices.gather(self.pages.pop())
            states = jax.tree.map(lambda old, new: np.concatenate([old[:used], new]), last, states)
        for start in range(0, len(states.key), self.page_size):
            places = np.minimum(start + np.arange(self.page_size), len(states.key) - 1)
            self.pages.append(devices.spread(_at(states, places)))

    def copy(self) -> "Batch":
        batch = object.__new__(Batch)
        vars(batch).update(vars(self), pages=[self._copy(page) for page in self.pages])
        return batch

    def grown(self, **sizes: int) -> "Batch":
        states = jax.vmap(lambda state: grow(state, **sizes))(self.state)
        return Batch(states, self.page_size, self.most_rows)

    def __reduce__(self) -> tuple:
        return fleet_of, (self.state,)

    def _call(self, program: Callable, states: Any, given: dict[int, tuple]) -> tuple[Any, list]:
        def padded(*leaves: Any) -> Any:
            whole = np.zeros((self.page_size, *leaves[0].shape), leaves[0].dtype)
            whole[list(given)] = leaves
            return whole

        arguments = devices.spread(jax.tree.map(padded, *given.values()))
        states, output = devices.for_each_member(program)(states, *arguments)
        output = devices.gather(output)
        return states, [_at(output, place) for place in given]

    def _copy(self, states: Any) -> Any:
        return devices.copied(states)


def fleet_of(states: Any) -> Batch:
    """Return a batch whose members each get a few of the rows, in pages that suit the machine."""
    room, most = (2**22, 16) if devices.on_cpu() else (2**30, 1024)
    per_device = min(max(room // devices.size_in_bytes(_shapes(states, skip=1)), 1), most)
    return Batch(states, per_device * jax.device_count(), most_rows=256)


def stacked(states: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *states)


def _at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _shapes(state: Any, skip: int = 0) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[skip:], leaf.dtype), state)


@jax.jit
def _copied(state: Any) -> Any:
    return jax.tree.map(jnp.copy, state)


@functools.cache
def _donating(program: Callable, hasty: bool) -> Callable:
    return jax.jit(program, donate_argnums=0, compiler_options=quick_options() if hasty else None)


@contextlib.contextmanager
def _timing(log: Log, name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    setattr(log, name, getattr(log, name) + time.perf_counter() - started)
