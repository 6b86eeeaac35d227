"""Single rows that the kernel runs at once, ahead of the runner.

Planning a batch costs the runner a hundred times what the kernel takes for a row. So events and
labels are written to a tape, and the kernel runs each new stretch of it as soon as an answer is
wanted. The runner later plans the whole tape as one batch, and is given the recorded outputs.

Single rows are read and written through memory views, which cost far less than NumPy's indexing.
"""

import functools
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels import native
from jbels.data.columns import Columns, group_rows, take
from jbels.engine.backends.native import MAX_OPEN, NativeStates

MAX_ROWS = 4096


class Tape:
    """Each row is either predicted or learned, by one member.

    Attributes:
        outputs: The kernel's for each row, up to the last `run`.
        room: How many more rows may be added.
        seconds: The time that the kernel has taken.
    """

    def __init__(self, states: NativeStates) -> None:
        self._states, layout, self.seconds = states, states.layout, 0.0
        self.room = size = max(min(MAX_ROWS, layout.block_rows), 4)
        n_labels = layout.n_outputs if states.like.data_shape.regression else 1
        shapes = (layout.n_features,), (n_labels,), (), layout.outputs["issued"]
        x, y, weight, issued = (np.zeros((size, *shape), np.float32) for shape in shapes)
        self.outputs: Columns = states.new_outputs(size) | {"issued": issued}
        library: Any = native.library()
        self._bound = library.BoundRows(x, y, weight, np.full(size, -1, np.int32), **self.outputs)
        self._x, self._y, self._weight, self._issued = map(_flat, (x, y, weight, issued))
        self._width, self._n_labels, self._n_issued = x.shape[1], n_labels, issued[0].size
        self._n_outputs, self._best = layout.n_outputs, _flat(self.outputs["prediction"])
        self._proba = _flat(self.outputs.get("proba", y))
        self._members: list[int] = []
        self._kernels: dict[int, Any] = {}
        self._member, self._n_run = -1, 0

    def predict(self, member: int, x: Sequence[float]) -> int:
        """Add a row to predict, and return its index."""
        index = self._next(member)
        _floats(len(x))(self._x, 4 * index * self._width, *x)
        return index

    def learn(self, member: int, earlier: int, y: Sequence[float], weight: float) -> None:
        """Add the label of the row that is predicted at the index `earlier`."""
        if earlier >= self._n_run:
            self.run()
        index, width, size = self._next(member), self._width, self._n_issued
        self._x[index * width : (index + 1) * width] = self._x[
            earlier * width : (earlier + 1) * width
        ]
        self._issued[index * size : (index + 1) * size] = self._issued[
            earlier * size : (earlier + 1) * size
        ]
        self._set_label(index, y, weight)

    def learn_older(
        self, member: int, x: NDArray, issued: NDArray, y: Sequence[float], weight: float
    ) -> None:
        """Add the label of a row from before the tape, which may have had fewer classes."""
        index = self._next(member)
        self._x[index * self._width : index * self._width + len(x)] = _flat(x.astype(np.float32))
        self.outputs["issued"][index, :, : issued.shape[1]] = issued
        self._set_label(index, y, weight)

    def classes_at(self, index: int) -> tuple[int, list[float]]:
        """Return the predicted class of a row that has been run, and the probabilities."""
        start = index * self._n_outputs
        return self._best[index], self._proba[start : start + self._n_outputs].tolist()

    def take_back(self) -> None:
        """Remove the last row, which is a prediction that has been run."""
        self._members.pop()
        self._n_run -= 1
        self.room += 1

    def restore(self) -> int:
        """Undo `take_back`, if nothing has been added since. Returns the row's index."""
        self._n_run += 1
        return self._next(self._member)

    def run(self) -> None:
        if (stop := len(self._members)) > self._n_run:
            started = time.perf_counter()
            self._kernels[self._member].step_range(self._bound, self._n_run, stop)
            self.seconds += time.perf_counter() - started
            self._n_run = stop

    def hand_over(self) -> None:
        """Give the states the outputs, with which they answer the runner's next plans."""
        self.run()
        by_member = group_rows(np.array(self._members, int)) if self._members else {}
        self._states.replay({i: take(self.outputs, rows) for i, rows in by_member.items()})
        for kernel in self._kernels.values() if self._states.size > MAX_OPEN else ():
            kernel.close()

    def _next(self, member: int) -> int:
        if member != self._member:
            self.run()
            self._member, self._kernels[member] = member, self._states.kernel_of(member, True)
            self.room = 1 if len(self._kernels) >= MAX_OPEN else self.room
        self._members.append(member)
        self.room -= 1
        return len(self._members) - 1

    def _set_label(self, index: int, y: Sequence[float], weight: float) -> None:
        self._weight[index] = weight
        for i, value in enumerate(y, index * self._n_labels):
            self._y[i] = value


@functools.lru_cache(64)
def _floats(count: int) -> Callable:
    return struct.Struct(f"{count}f").pack_into


def _flat(values: NDArray) -> Any:
    return values.reshape(-1).data
