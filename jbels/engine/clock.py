"""A stream's clock, which rows that are out of order do not stop, and when its labels arrive."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# The clock is set back once so many rows in a row lie behind it, by so many times their own span.
WINDOW, LEAD_OVER_SPAN = 20, 3.0


@dataclasses.dataclass
class Disorder:
    """What the clocks of a run have met.

    Attributes:
        setbacks: How often a clock was set back.
        first_setback: The row at which that first happened, and the clock's time.
        longest_stall: The most rows that lay behind a clock while it stood still.
    """

    setbacks: int = 0
    first_setback: tuple[int, float] | None = None
    longest_stall: int = 0


class Ticks(NamedTuple):
    """The clock at each of some rows, and the rows at which it was set back."""

    times: NDArray
    setbacks: list[int]


@dataclasses.dataclass
class Clock:
    """It shows the latest time so far, unless the rows that follow show that to be a mistake.

    Attributes:
        recent: The times of the last rows.
        stall: The rows that lay behind it since it last moved.
        tie_start: With `tie_features`, the first row of the latest timestamp, and its features.
    """

    now: float = -math.inf
    recent: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    stall: int = 0
    tie_start: int = 0
    tie_features: NDArray | None = None

    def first_of_ties(self, rows: NDArray, features: NDArray) -> NDArray:
        """Take the next rows' timestamps, as features. Return the first row that shares each."""
        is_new = np.append(True, (features[1:] != features[:-1]).any(axis=1))
        is_new[0] = self.tie_features is None or not np.array_equal(self.tie_features, features[0])
        starts = np.maximum.accumulate(np.where(is_new, rows, self.tie_start))
        self.tie_start, self.tie_features = int(starts[-1]), features[-1].copy()
        return starts

    def advance(self, times: NDArray, rows: NDArray, disorder: Disorder) -> Ticks:
        """Take the times of at least one row."""
        known = np.append(self.recent, times)
        shown, setbacks = np.maximum.accumulate(np.append(self.now, times))[1:], []
        if (behind := times < shown).any():
            padded = np.append(np.full(WINDOW - 1 - len(self.recent), np.nan), known)
            windows = sliding_window_view(padded, WINDOW)
            latest, span = windows.max(axis=1), np.ptp(windows, axis=1)
            limit = np.where(span > 0, latest + LEAD_OVER_SPAN * span, np.inf)
            while (wrong := shown > limit).any():
                setbacks.append(row := int(wrong.argmax()))
                disorder.setbacks += 1
                first = int(rows[row]), float(shown[row])
                disorder.first_setback = min(disorder.first_setback or first, first)
                shown[row:] = np.maximum.accumulate(np.append(latest[row], times[row + 1 :]))
            behind = times < shown
        stalls = np.bincount(np.cumsum(shown != np.append(self.now, shown[:-1])), behind)
        stalls[0] += self.stall
        disorder.longest_stall = max(disorder.longest_stall, int(stalls.max()))
        self.now, self.recent, self.stall = (
            float(shown[-1]),
            known[1 - WINDOW :].copy(),
            int(stalls[-1]),
        )
        return Ticks(shown, setbacks)


def arrivals(due: NDArray, ticks: Ticks) -> tuple[NDArray, NDArray]:
    """Return the order in which labels arrive, and how many have come before each row.

    `due` has the times of the labels that wait, and then of one for each row.
    """
    order, n_rows = np.argsort(due, kind="stable"), len(ticks.times)
    if not ticks.setbacks:
        return order, np.searchsorted(due[order], ticks.times, side="right")
    before_row = np.full(len(due), n_rows)
    for start, stop in zip([0, *ticks.setbacks], [*ticks.setbacks, n_rows], strict=True):
        issued = len(due) - n_rows + stop
        waiting = np.flatnonzero(before_row[:issued] == n_rows)
        row = start + np.searchsorted(ticks.times[start:stop], due[waiting])
        before_row[waiting] = np.where(row < stop, row, n_rows)
    order = order[np.argsort(before_row[order], kind="stable")]
    return order, np.searchsorted(before_row[order], np.arange(n_rows), side="right")
