"""The owner of states that the native kernel runs in place, on the host. Nothing is compiled."""

import copy
import operator
import pkgutil
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from jbels import native
from jbels.core.arrays import writable, writable_copy
from jbels.data.columns import Columns, count, take
from jbels.engine.backends.programs import Layout, for_device
from jbels.engine.plan import Plan, Span
from jbels.engine.sizing import shapes_of
from jbels.learners.kalman import kernel
from jbels.learners.protocol import State

# The kernel's working memory is about as large as a small state, so it is kept for only so many.
MAX_OPEN = 64
T = TypeVar("T")
R = TypeVar("R")


class NativeStates:
    """One state, or many. Different members may run on different threads.

    Attributes:
        like: The shapes and types of one member's state.
        batched: Whether `state` has the members along its first axis.
    """

    def __init__(self, states: Iterable[State], batched: bool) -> None:
        self.batched = batched
        self._recorded: dict[int, Columns] = {}
        self._hold([_Member(jax.tree.map(np.asarray, state)) for state in states])

    @property
    def size(self) -> int:
        return len(self._members)

    @property
    def state(self) -> State:
        if not self.batched:
            return self.member(0)
        states = (member.state() for member in self._members)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *states)

    def member(self, index: int) -> State:
        """Its arrays are read-only, since they may be shared with copies."""
        return jax.tree.map(_read_only, self._members[index].shared().state())

    def extend(self, states: State) -> None:
        self._members += map(_Member, unstacked(states))

    def copy(self) -> "NativeStates":
        """It costs nothing until either of the two learns."""
        other = copy.copy(self)
        other._members, other._recorded = [member.shared() for member in self._members], {}
        return other

    def mapped(self, function: Callable[[State], State]) -> "NativeStates":
        """The result takes the place of this owner, and keeps the arrays that `function` keeps."""
        other = copy.copy(self)
        assert not self._recorded
        other._hold([member.changed_by(function) for member in self._members])
        return other

    def pages(self, members: Iterable[int]) -> list[list[int]]:
        return [[member] for member in members]

    def run(self, work: dict[int, tuple[Plan, Span]], final: bool) -> dict[int, Columns]:
        """Run a span of a member's plan. Every row is a step of its own, so all are final."""
        outputs = {}
        for i, (plan, (start, stop)) in work.items():
            if (recorded := self._recorded.pop(i, None)) is None:
                outputs[i] = self._step_rows(i, **plan.rows_in_turn((start, stop)))
                continue
            outputs[i] = take(recorded, slice(stop - start))
            if count(recorded) > stop - start:
                self._recorded[i] = take(recorded, slice(stop - start, None))
        return outputs

    def predict(self, index: int, x: NDArray) -> Columns:
        n_labels = self.layout.n_outputs if self.like.data_shape.regression else 1
        x = np.ascontiguousarray(for_device(x, self.layout.n_features), np.float32)
        none = np.zeros((len(x), n_labels), np.float32), np.zeros(len(x), np.float32)
        outputs = self._step_rows(index, x, *none)
        return {name: a for name, a in outputs.items() if name not in ("memory", "drift")}

    def new_outputs(self, n_rows: int) -> Columns:
        """Return arrays for the kernel to fill, all but "issued"."""
        shapes = ((name, kind) for name, kind in self._outputs.items() if name != "issued")
        return {name: np.empty((n_rows, *shape), dtype) for name, (shape, dtype) in shapes}

    def kernel_of(self, index: int, learns: bool) -> Any:
        """Return a member's `BoundState`. One that `learns` no longer shares its arrays."""
        member = self._members[index]
        if learns and member.is_shared:
            state = jax.tree.map(writable_copy, member.state())
            member = self._members[index] = _Member(state, is_shared=False)
        return member.kernel

    def replay(self, outputs: dict[int, Columns]) -> None:
        """Take the outputs of rows that members have run already, and give them to `run`."""
        assert not self._recorded
        self._recorded = outputs

    def seconds_by_part(self) -> list[tuple[str, float]]:
        """Return the time that each part of a lone state has taken since it was last read."""
        return self._members[0].kernel.seconds_by_part()

    def __reduce__(self) -> tuple:
        # The process that opens a pickle chooses its owner anew.
        name = "for_fleet" if self.batched else "for_one"
        return pkgutil.resolve_name(f"jbels.engine.backends.owners:{name}"), (self.state,)

    def __copy__(self) -> "NativeStates":
        other = object.__new__(NativeStates)
        vars(other).update(vars(self))
        return other

    def _hold(self, members: list["_Member"]) -> None:
        self._members = members
        self.like: Any = shapes_of(members[0].state())
        self._outputs = kernel.output_shapes(self.like)
        self.layout = Layout.for_kernel(self.like, {k: v[0] for k, v in self._outputs.items()})

    def _step_rows(
        self, index: int, x: NDArray, y: NDArray, weight: NDArray, **late: NDArray
    ) -> Columns:
        outputs, bound = self.new_outputs(len(x)), self.kernel_of(index, bool(weight.any()))
        bound.step_rows(x, y, weight, **outputs, **late)
        if self.size > MAX_OPEN:
            bound.close()
        return outputs | ({"issued": late["issued"]} if late else {})


class _Member:
    """A state that the kernel changes in place, unless it `is_shared` with others who read it."""

    def __init__(
        self, state: Any, is_shared: bool = True, changes: Sequence[Callable] = ()
    ) -> None:
        self._state, self.is_shared, self._changes = state, is_shared, changes
        self._kernel: Any = None
        self._lock = threading.RLock()

    @property
    def kernel(self) -> Any:
        """The state's `BoundState`."""
        with self._lock:
            if self._kernel is None:
                self._state = jax.tree.map(writable, self.state())
                self._kernel = kernel.bound(self._state)
            return self._kernel

    def shared(self) -> "_Member":
        self.is_shared = True
        return self

    def changed_by(self, function: Callable[[State], State]) -> "_Member":
        """The change waits until the member is next used, which is then on that one's thread."""
        with self._lock:
            state = self._state if self._changes else self.state()
            return _Member(state, self.is_shared, (*self._changes, function))

    def state(self) -> State:
        with self._lock:
            if self._kernel is not None:
                self._kernel.close()
            for change in self._changes:
                self._state = change(self._state)
            self._changes = ()
            return self._state


def unstacked(states: State) -> Iterable[State]:
    states = jax.device_get(states)
    return (jax.tree.map(operator.itemgetter(i), states) for i in range(len(states.key)))


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over members on all cores. While one thread is in the kernel, another can run Python."""
    if len(items) == 1 or (n_threads := native.n_threads()) == 1:
        return [*map(function, items)]
    with ThreadPoolExecutor(min(n_threads, len(items)), "jbels-kernel") as threads:
        return [*threads.map(function, items)]


def _read_only(values: NDArray) -> NDArray:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view
