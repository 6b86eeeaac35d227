"""Notice at once a column whose values are suddenly all missing, or all new categories."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

# A run of such rows is an outage from this length, and from so many times the longest before it.
MIN_RUN, OVER_LONGEST = 25, 4


@dataclasses.dataclass
class Outages:
    """Each column's runs of consecutive rows without a familiar value.

    Attributes:
        runs: The length of the run that has not ended yet.
        longest: That of the longest run that has.
        familiar: The features of the categories that have occurred.
    """

    runs: dict[str, int] = dataclasses.field(default_factory=dict)
    longest: dict[str, int] = dataclasses.field(default_factory=dict)
    familiar: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))

    def add(self, name: str, is_odd: NDArray) -> list[tuple[int, int]]:
        """Take a column's next rows. Return each where a run becomes an outage, and its length."""
        ends = np.append(np.flatnonzero(~is_odd), len(is_odd))
        starts = np.append(-self.runs.pop(name, 0), ends[:-1] + 1)
        lengths = ends - starts
        longest = np.maximum.accumulate(np.append(self.longest.get(name, 0), lengths[:-1]))
        limits = np.maximum(OVER_LONGEST * longest, MIN_RUN)
        self.longest[name] = int(longest[-1])
        if lengths[-1]:
            self.runs[name] = int(lengths[-1])
        rows = starts + limits - 1
        found = (rows >= 0) & (rows < ends)
        return [*zip(rows[found].tolist(), limits[found].tolist(), strict=True)]

    def is_unreported(self, name: str) -> bool:
        """Tell whether a column is in a run that may still become an outage."""
        return 0 < self.runs.get(name, 0) < max(OVER_LONGEST * self.longest.get(name, 0), MIN_RUN)
