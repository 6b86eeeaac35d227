"""Which runs or members a process of a `jax.distributed` job owns, and how it tells the others.

Each process computes on its own devices. They meet only in `Share.exchange`, which all of them must
call in the same order.
"""

import contextlib
import dataclasses
import functools
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

T = TypeVar("T")
# Messages travel in frames of these few sizes, since each size is a compiled program. Every
# exchange begins with the same one, so that a process that has failed can join whichever is next.
FIRST_FRAME, SMALL_FRAME, LARGE_FRAME = 2**10, 2**16, 2**20
FAILURE = "a failure"


class JobFailed(OSError):
    """Another process has failed, or is doing something else. All raise in the same exchange."""


class ProcessLost(JobFailed):
    """Another process no longer answers."""


@dataclasses.dataclass(frozen=True)
class Share:
    """Items are dealt out in turn, so item `i` is number `i // count` of process `i % count`."""

    index: int = 0
    count: int = 1

    @staticmethod
    def of_this_process() -> "Share":
        return Share(jax.process_index(), jax.process_count())

    @property
    def leads(self) -> bool:
        return self.index == 0

    @property
    def local(self) -> slice:
        return slice(self.index, None, self.count)

    def size(self, n_items: int) -> int:
        return len(range(n_items)[self.local])

    def exchange(self, topic: str, value: T) -> list[T]:
        """Return each process's value. `topic` says what all of them should be doing."""
        if self.count == 1:
            return [value]
        topics, values = zip(*_messages(topic, value), strict=True)
        if FAILURE in topics:
            raise JobFailed(f"process {(i := topics.index(FAILURE))} failed: {values[i]}")
        if others := [i for i, other in enumerate(topics) if other != topics[0]]:
            raise JobFailed(
                f"every process needs the same data and options, but process 0 is at {topics[0]} "
                f"and process {others[0]} at {topics[others[0]]}"
            )
        return [*values]

    def collect(self, topic: str, items: Sequence[T]) -> list[T]:
        """Return the items of all processes, in the order in which they were dealt."""
        if self.count == 1:
            return [*items]
        parts = self.exchange(topic, items)
        whole: list = [None] * sum(map(len, parts))
        for index, part in enumerate(parts):
            whole[index :: self.count] = part
        return whole

    def collect_rows(self, topic: str, rows: NDArray) -> NDArray:
        """Do the same along an array's first axis."""
        parts = self.exchange(topic, rows)
        whole = np.empty((sum(map(len, parts)), *rows.shape[1:]), rows.dtype)
        for index, part in enumerate(parts):
            whole[index :: self.count] = part
        return whole

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """End a block in all processes at once: an error in one is raised in the others too.

        These blocks must not be nested, or the error would be sent twice.
        """
        try:
            yield
        except JobFailed:
            raise
        except BaseException as error:
            if self.count > 1:
                _messages(FAILURE, str(error) or type(error).__name__)
            raise
        self.exchange("the end", None)


class _Unpickler(pickle.Unpickler):
    """It builds only arrays and the engine's records, so that a message cannot carry code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("dtype", "ndarray"):
            return getattr(np, name)
        found = getattr(sys.modules.get(module), name, None)
        is_record = module.startswith(
            ("jbels.engine.", "jbels.features.")
        ) and dataclasses.is_dataclass(found)
        if is_record or any(found is x.__reduce__()[0] for x in (np.zeros(0), np.float64())):
            return found
        raise pickle.UnpicklingError(f"a message between processes may not hold {module}.{name}")


def _messages(topic: str, value: object) -> list[tuple[str, Any]]:
    # A later protocol would rebuild arrays by a further function, and as read-only.
    body = pickle.dumps((topic, value), protocol=4)
    message = np.frombuffer(len(body).to_bytes(8, "little") + body, np.uint8)
    frames = [_all_gather(message, FIRST_FRAME)]
    ends = [8 + int.from_bytes(frame[:8].tobytes(), "little") for frame in frames[0]]
    size = SMALL_FRAME if max(ends) <= 4 * SMALL_FRAME else LARGE_FRAME
    frames += [_all_gather(message[start:], size) for start in range(FIRST_FRAME, max(ends), size)]
    received = zip(np.hstack(frames), ends, strict=True)
    return [_Unpickler(io.BytesIO(row[8:end].tobytes())).load() for row, end in received]


def _all_gather(message: NDArray, size: int) -> NDArray:
    """Return the first `size` bytes of each process's message, padded with zeros."""
    frame = np.zeros((1, size), np.uint8)
    frame[0, : len(message)] = message[:size]
    sharding, replicate = _all_gather_program()
    frames = jax.make_array_from_callback((jax.process_count(), size), sharding, lambda _: frame)
    try:
        _wait_for_all_once()
        return np.asarray(replicate(frames).addressable_data(0))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ProcessLost(f"another process of the job no longer answers: {error}") from None


@functools.cache
def _all_gather_program() -> tuple[NamedSharding, Callable]:
    """One device of each process takes part, so hosts may differ in their numbers of devices."""
    devices = [jax.local_devices(index)[0] for index in range(jax.process_count())]
    mesh = Mesh(np.array(devices), ("processes",))
    replicate = jax.jit(lambda frames: frames, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("processes")), replicate


@functools.cache
def _wait_for_all_once() -> None:
    """The first exchange connects the processes, and waits only 30 s for one that is late."""
    # `sync_global_devices` is itself such an exchange. This barrier is the coordinator's.
    if jax.distributed.is_initialized():
        with multihost_utils.live_devices(jax.devices()) as alive:
            lost = {device.process_index for device in {*jax.devices()} - {*alive}}
        if lost:
            raise ProcessLost(f"process {min(lost)} of the job no longer answers")
