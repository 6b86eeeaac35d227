"""The owner of states that the native kernel runs in place, on the host. Nothing is compiled."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jbels import native
from jbels.learners.kalman import kernel
from jbels.learners.protocol import State
from jbels.runtime.columns import Columns, widened
from jbels.runtime.plan import Plan, Span
from jbels.runtime.programs import Layout, for_device
from jbels.runtime.single import LabelledRow
from jbels.runtime.sizing import shapes_of

# The kernel's working memory is about as large as a small state, so it is kept for only so many.
MAX_OPEN = 64


class Native:
    """The counterpart of both `Single` and `Batch`. Members run on threads, each on its own.

    Attributes:
        like: The shapes and types of one member's state.
        batched: Whether `state` has the members along its first axis.
    """

    def __init__(self, states: Iterable[State], batched: bool) -> None:
        self._members, self.batched = [*map(_Member, states)], batched
        self.like: Any = shapes_of(self._members[0].arrays)
        self._outputs = kernel.output_shapes(self.like)
        self.layout = Layout.for_kernel(self.like, {k: v[0] for k, v in self._outputs.items()})

    @property
    def size(self) -> int:
        return len(self._members)

    @property
    def state(self) -> State:
        if not self.batched:
            return self.member(0)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *self._states())

    def member(self, index: int) -> State:
        return jax.tree.map(np.array, self._members[index].state())

    def extend(self, states: State) -> None:
        self._members += map(_Member, unstacked(states))

    def copy(self) -> "Native":
        other = copy.copy(self)
        other._members = [*map(_Member, self._states())]
        return other

    def mapped(self, function: Callable[[State], State]) -> "Native":
        return Native(map(function, self._states()), self.batched)

    def pages(self, members: Iterable[int]) -> list[list[int]]:
        return [list(members)]

    def run(self, work: dict[int, tuple[Plan, Span]], final: bool) -> dict[int, Columns]:
        """Run a span of each member's plan. Every row is a step of its own, so all are final."""

        def run_member(index: int) -> Columns:
            plan, span = work[index]
            return self._step_rows(index, **plan.rows_in_turn(span))

        if len(work) == 1 or (n_threads := native.n_threads()) == 1:
            return {index: run_member(index) for index in work}
        return dict(zip(work, _threads(n_threads).map(run_member, work), strict=True))

    def predict(self, index: int, x: NDArray) -> Columns:
        n_labels = self.layout.n_outputs if self.like.data_shape.regression else 1
        x = np.ascontiguousarray(for_device(widened(x, self.layout.n_features)))
        none = np.zeros((len(x), n_labels), np.float32), np.zeros(len(x), np.float32)
        outputs = self._step_rows(index, x, *none)
        return {name: a for name, a in outputs.items() if name not in ("memory", "drift")}

    def learn_and_predict(self, chunk: Sequence[LabelledRow], x: NDArray) -> list[float]:
        """See `Single.learn_and_predict`."""
        rows = np.zeros((len(chunk) + 1, self.layout.n_features), np.float32)
        y, weight = np.zeros((len(rows), 1), np.float32), np.zeros(len(rows), np.float32)
        with np.errstate(over="ignore"):
            for i, (features, y[i], weight[i]) in enumerate([*chunk, (x, 0, 0)]):  # noqa: B020
                rows[i, : len(features)] = features
        outputs = self._step_rows(0, rows, y, weight)
        rest = outputs["proba" if "proba" in outputs else "deviation"]
        return [outputs["prediction"][-1].item(), *rest[-1].tolist()]

    def seconds_by_part(self) -> list[tuple[str, float]]:
        """Return the time that each part of a lone state has taken since it was last read."""
        return self._members[0].kernel.seconds_by_part()

    def __reduce__(self) -> tuple:
        from jbels.runtime import owners

        return owners.for_fleet if self.batched else owners.for_one, (self.state,)

    def _states(self) -> Iterable[State]:
        return (member.state() for member in self._members)

    def _step_rows(
        self, index: int, x: NDArray, y: NDArray, weight: NDArray, **late: NDArray
    ) -> Columns:
        outputs = {
            name: np.empty((len(x), *shape), dtype)
            for name, (shape, dtype) in self._outputs.items()
            if name != "issued"
        }
        bound = self._members[index].kernel
        bound.step_rows(x, y, weight, **outputs, **late)
        if self.size > MAX_OPEN:
            bound.close()
        return outputs | ({"issued": late["issued"]} if late else {})


class _Member:
    """A copy of a state in NumPy's arrays, which the kernel changes in place."""

    def __init__(self, state: State) -> None:
        self.arrays: Any = jax.tree.map(_writable_copy, state)
        library = native.library()
        assert library is not None
        self.kernel = library.BoundState(kernel.settings(self.arrays), kernel.leaves(self.arrays))

    def state(self) -> State:
        """It stays valid only until the next step."""
        self.kernel.close()
        return self.arrays


def unstacked(states: State) -> Iterable[State]:
    states = jax.device_get(states)
    return (jax.tree.map(operator.itemgetter(i), states) for i in range(len(states.key)))


def _writable_copy(leaf: Any) -> NDArray:
    """A view of one zero stays untouched memory, which costs nothing until a row is stored in it."""
    leaf = np.asarray(leaf)
    if leaf.size and not any(leaf.strides) and not leaf.flat[0]:
        return np.zeros(leaf.shape, leaf.dtype)
    return np.array(leaf, order="C")


@functools.cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="jbels-kernel")
