"""The running means that fill gaps, which a few wild values do not spoil.

A value far from its column's first rows is summed apart, in a ring by its distance. A mean takes in
the rings from the inside out, until it covers most values. So it is the plain mean of an ordinary
column, leaves out a rare spike, and follows a column that has moved for good.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE

# The first ring starts at so many times the range of the first rows, from their 5th percentile to
# the 95th. Each ring ends so many times further out than it starts, but for the last.
REACH, RING_RATIO, N_RINGS = 10.0, 100.0, 3
COVERED_SHARE = 0.9


@dataclasses.dataclass
class Rings:
    """For each feature where the rings start, and the sum and the count of the values in each."""

    centre: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    reach: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    total: NDArray = dataclasses.field(default_factory=lambda: np.zeros((N_RINGS, 0)))
    count: NDArray = dataclasses.field(default_factory=lambda: np.zeros((N_RINGS, 0)))

    def widen(self, width: int, first_values: dict[int, NDArray]) -> None:
        """Add features. Those that have no `first_values` get no rings."""
        more = 0, width - len(self.centre)
        self.centre = np.pad(self.centre, more)
        self.reach = np.pad(self.reach, more, constant_values=np.inf)
        self.total, self.count = (np.pad(a, ((0, 0), more)) for a in (self.total, self.count))
        for slot, values in first_values.items():
            if len(values := np.sort(values[np.abs(values) <= MAX_MAGNITUDE])):
                edge = (len(values) + 17) // 20
                low, middle, high = values[[edge, len(values) // 2, -1 - edge]].tolist()
                self.centre[slot] = middle
                self.reach[slot] = REACH * (high - low or max(abs(middle), 1))

    def beyond(self, x: NDArray, slots: list[int] | slice) -> NDArray[np.bool_]:
        """Tell which values lie in a ring. `x` has a row for each slot."""
        return np.abs(x - self.centre[slots, None]) > self.reach[slots, None]

    def add(self, slot: int, values: NDArray, far: NDArray) -> tuple[NDArray, NDArray]:
        """Take in those of a feature's values that are `far`.

        Returns the sums and the counts of its rings after each value.
        """
        starts = self.reach[slot] * RING_RATIO ** np.arange(N_RINGS)
        ring = np.searchsorted(starts, np.abs(values - self.centre[slot])) - 1
        inside = far & (ring == np.arange(N_RINGS)[:, None])
        totals = np.hstack([self.total[:, slot, None], np.where(inside, values, 0)]).cumsum(axis=1)
        counts = self.count[:, slot, None] + inside.cumsum(axis=1)
        self.total[:, slot], self.count[:, slot] = totals[:, -1], counts[:, -1]
        return totals[:, 1:], counts


def robust_mean(
    total: NDArray, count: NDArray, ring_totals: NDArray, ring_counts: NDArray
) -> NDArray:
    """`total` sums the values inside the first ring, and `count` counts those in the rings too."""
    totals = np.vstack([total, ring_totals]).cumsum(axis=0)
    counts = np.vstack([count - ring_counts.sum(axis=0), ring_counts]).cumsum(axis=0)
    enough = np.argmax(counts >= COVERED_SHARE * count, axis=0), np.arange(len(count))
    return totals[enough] / np.maximum(counts[enough], 1)
