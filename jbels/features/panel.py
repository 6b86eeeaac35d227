"""The recent labels of many series, in bounded memory."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import widened
from jbels.data.encoding.categories import Coded, Labels

EMPTY = np.iinfo(np.int32).min


@dataclasses.dataclass
class Panel:
    """The latest labels of every series, in a ring for each whose cells know their slot.

    Attributes:
        values: The label, and then each of `Recipe.amounts`, each by series and cell.
        last_x: The encoder's features in each series' last row, or NaN before it.
        varies: The features that have changed within some series.
        n_repeated: The labels that took the place of another of the same series and slot.
    """

    keys: Labels = dataclasses.field(default_factory=Labels)
    slots: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), np.int32))
    values: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 0, 0), np.float32))
    last_x: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), np.float32))
    varies: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    n_repeated: int = 0

    def make_room(self, depth: int, n_amounts: int) -> None:
        """Have a ring for each key. The last ring stays empty, and serves for an unknown one."""
        if (n_had := len(self.slots)) > len(self.keys.values):
            return
        size = len(self.keys.values) * 9 // 8 + 1
        slots = np.full((size, depth), EMPTY, np.int32)
        values = np.zeros((1 + n_amounts, size, depth), np.float32)
        last_x = np.full((size, len(self.varies)), np.nan, np.float32)
        if n_had:
            slots[:n_had], values[:, :n_had], last_x[:n_had] = self.slots, self.values, self.last_x
        self.slots, self.values, self.last_x = slots, values, last_x

    def indices(self, keys: Coded) -> NDArray:
        """Return the series of each row, or -1 for an unknown one."""
        return self.keys.indices(keys.respelled(self.keys.index, 0)).astype(int)

    def store(self, series: NDArray, slots: NDArray, values: NDArray) -> None:
        """Take labels, with their amounts. One that is older than its cell's is left out."""
        cells = series * self.slots.shape[1] + slots % self.slots.shape[1]
        held = self.slots.take(cells)
        self.n_repeated += len(cells) - len(np.unique(cells[held != slots]))
        newer = slots >= held
        self.slots.put(cells[newer], slots[newer])
        for ring, column in zip(self.values, values[newer].T, strict=True):
            ring.put(cells[newer], column)

    def cells(self, series: NDArray, slots: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
        """Return where some slots of each row's series lie, and whether they have a label.

        Rows are along the last axis, here and in all that is read, which makes sums quick.
        """
        depth = np.int32(self.slots.shape[1])
        # NumPy divides by a constant several times as fast as it takes a remainder.
        cells = (slots - slots // depth * depth) + series % len(self.slots) * int(depth)
        return cells, self.slots.take(cells) == slots

    def note_columns(self, series: NDArray, x: NDArray) -> None:
        """Take rows' features, with NaN for a missing number, and note those that change."""
        if n_new := x.shape[1] - len(self.varies):
            self.varies = widened(self.varies, x.shape[1])
            self.last_x = np.pad(self.last_x, ((0, 0), (0, n_new)), constant_values=np.nan)
        for i, column in enumerate(x.T):
            given = np.isfinite(column)
            whose, column, last = series[given], column[given], self.last_x[:, i]
            before = last[whose]
            last[whose] = column
            self.varies[i] |= np.any((last[whose] != column) | (np.abs(before - column) > 0))
