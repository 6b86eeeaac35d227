"""A sample of the latest rows as the learner read them, against which its reasons are told."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import widened

# It holds so many rows, or fewer wide ones. Their mean age is twice their number.
MAX_ROWS, MIN_ROWS, MAX_VALUES = 512, 64, 2**19


@dataclasses.dataclass
class RecentRows:
    """Once it is full, every second row replaces one that a hash of its number picks.

    Attributes:
        members: Whose each row is, in a fleet.
        count: The rows that it has been offered.
    """

    x: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), np.float32))
    members: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    count: int = 0

    def add(self, x: NDArray, members: NDArray | None) -> None:
        if not self.count:
            size = min(max(MAX_VALUES // x.shape[1], MIN_ROWS), MAX_ROWS)
            self.x, self.members = np.zeros((size, 0), np.float32), np.zeros(size, np.int32)
        size, numbers = len(self.x), self.count + np.arange(len(x), dtype=np.uint64)
        slots = np.where(numbers < size, numbers, hashed(numbers) % (2 * size)).astype(int)
        latest = np.full(2 * size, -1)
        np.maximum.at(latest, slots, np.arange(len(x)))
        slots = np.flatnonzero(latest[:size] >= 0)
        self.x = widened(self.x, max(x.shape[1], self.x.shape[1]))
        self.x[slots] = widened(x[latest[slots]], self.x.shape[1]).clip(-1e30, 1e30)
        self.members[slots] = 0 if members is None else members[latest[slots]]
        self.count += len(x)

    def rows(self) -> tuple[NDArray, NDArray]:
        """Return the features and the members, in an order that has nothing to do with time."""
        order = np.random.default_rng(0).permutation(min(self.count, len(self.x)))
        return self.x[order], self.members[order]


def hashed(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32)
