"""The scores of a live model along its events, in whatever order their labels come."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

MAX_PERIODS = 512


@dataclasses.dataclass
class Course:
    """Sums for each `period` of events. Whenever there are too many, they are joined in pairs.

    Attributes:
        sums: For each period its scored rows, and then the sum of each of `names`.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    period: int = 1
    sums: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 1)))

    def add(self, events: NDArray, scores: dict[str, NDArray], weight: int = 1) -> None:
        """Take the scores of some events, which are numbered from 0."""
        if not len(events):
            return
        if not self.names:
            self.names, self.sums = [*scores], np.zeros((0, 1 + len(scores)))
        while events.max() >= MAX_PERIODS * self.period:
            even = np.pad(self.sums, ((0, len(self.sums) % 2), (0, 0)))
            self.sums, self.period = even[::2] + even[1::2], 2 * self.period
        periods = events // self.period
        if (n_new := periods.max() + 1 - len(self.sums)) > 0:
            self.sums = np.pad(self.sums, ((0, n_new), (0, 0)))
        rows = np.column_stack([np.ones(len(events)), *(scores[name] for name in self.names)])
        np.add.at(self.sums, periods, weight * rows)

    @property
    def rows(self) -> int:
        return int(self.sums[:, 0].sum())

    def curves(self, window: int) -> tuple[NDArray, dict[str, NDArray]]:
        """Return the middle of each period with labels, and the means of the rows around it.

        Those are whole periods, with about `window` rows on both sides together.
        """
        periods = np.flatnonzero(self.sums[:, 0])
        sums = self.sums[periods]
        middles = sums[:, 0].cumsum() - sums[:, 0] / 2
        # A difference of running sums would carry the rounding of one wild error on for good.
        around = (np.abs(middles[:, None] - middles) <= window / 2) @ sums
        means = {name: around[:, i] / around[:, 0] for i, name in enumerate(self.names, 1)}
        return (periods + 0.5) * self.period, means
