"""A stream as a time series: its steps, and the labels that lie a given number of steps back.

A *step* is a row or, with a time column, the usual gap between rows. A *slot* is a row's time in
steps. A lag of `k` is the latest label to have arrived that lies `k`, `2k`, `3k` ... slots back.
That one rule serves gaps in time, late labels, lags under the horizon and the seasonal naive
forecast.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.calendars import offsets_at
from jbels.data.encoding.dates import DAY

# So many multiples of a lag are tried from the nearest that may be known, and then as many from the
# last label to have arrived.
N_MULTIPLES = 4
FIRST_MONDAY = 4 * DAY


@dataclasses.dataclass(frozen=True, kw_only=True)
class Series:
    """How a model that forecasts reads time. All but `origin` and `step` are in steps.

    Attributes:
        origin: The time of slot 0.
        step: In seconds or the units of the time column. It is 0 where a step is a row.
        lags: Empty if the lags are simply the latest labels to have arrived.
        horizon: How far ahead rows are predicted, or 0 if that was not asked for.
        lead: The nearest slot back whose label may be used: the horizon plus any delay.
        season: The lag of the seasonal naive forecast, or 0 for none.
        zone: The time zone in whose calendar a lag of whole days is counted, if it is known.
        by_root: Whether the learner's arrays are for the square roots of the targets, as those of a
            model from format 2 may be.
        root_variance: Then, the variance of those roots for a learner that gives no deviation.
    """

    origin: float = 0.0
    step: float = 0.0
    lags: tuple[int, ...] = ()
    horizon: int = 0
    lead: int = 1
    season: int = 0
    zone: str = ""
    by_root: bool = False
    root_variance: float = 0.0

    @property
    def periods(self) -> tuple[int, ...]:
        """The lags that are looked up: those of the inputs, and then any season."""
        return (*self.lags, self.season) if self.season else self.lags

    def slots(self, rows: NDArray, times: NDArray | None) -> NDArray[np.int64]:
        if not self.step or times is None:
            return rows
        steps = (times - self.origin) / self.step + 0.5
        if self.step in (DAY, 7 * DAY):
            # Any time of a day, or of a week from Monday, stands for all of it.
            origin = self._local(np.array([self.origin]))
            if (origin - FIRST_MONDAY) % self.step == 0:
                steps = (self._local(times) - origin) / self.step
        return np.floor(steps).clip(-1e18, 1e18).astype(np.int64)

    def _local(self, times: NDArray) -> NDArray:
        return times + offsets_at(self.zone, np.nan_to_num(times)) if self.zone else times

    def back(self, slots: NDArray, multiples: NDArray, periods: NDArray | int) -> NDArray:
        """Return the slots that lie so many multiples of some periods back.

        A period of whole days leads to the same time on the wall clock, across daylight saving.
        """
        earlier = slots - multiples * periods
        if not (self.zone and 0 < self.step < DAY):
            return earlier
        now, then = (offsets_at(self.zone, self.origin + self.step * a) for a in (slots, earlier))
        shift = np.round((now - then) / self.step).astype(np.int64)
        return earlier + shift * (periods * self.step % DAY == 0)

    def nearest(self, lag: int) -> int:
        """Return how far back a lag reaches when no label is missing."""
        return -(-self.lead // lag) * lag


@dataclasses.dataclass
class Timeline:
    """The latest labels of one series with their slots, in order of arrival."""

    slots: NDArray
    labels: NDArray

    def add(self, slots: NDArray, labels: NDArray, series: Series) -> None:
        self.slots = np.concatenate([self.slots, slots])[-_depth(series) :]
        self.labels = np.concatenate([self.labels, labels])[-_depth(series) :]

    def look_up(
        self, slots: NDArray, arriving: tuple[NDArray, NDArray], n_known: NDArray, series: Series
    ) -> tuple[NDArray, NDArray[np.bool_]]:
        """Return each row's label for each of the `periods`, and whether there is one.

        The rows are at `slots`, and each knows the first so many of the `arriving` slots and
        labels.
        """
        held, n_known = np.append(self.slots, arriving[0]), len(self.slots) + n_known[:, None]
        labels, periods = np.concatenate([self.labels, arriving[1]]), np.array(series.periods)
        found = np.full((len(slots), len(periods)), -1)
        if not len(held):
            return np.zeros((*found.shape, *labels.shape[1:]), labels.dtype), found >= 0
        # One number sorts the labels by slot and then by arrival.
        distinct, ranks = np.unique(held, return_inverse=True)
        keys, slots = np.sort(ranks * len(held) + np.arange(len(held))), slots[:, None]
        for least in series.lead, np.maximum(slots - held[n_known - 1], series.lead):
            for extra in range(N_MULTIPLES):
                wanted = series.back(slots, -(-least // periods) + extra, periods)
                key = np.searchsorted(distinct, wanted) * len(held) + n_known
                arrival = keys[np.searchsorted(keys, key) - 1] % len(held)
                remembered = (arrival < n_known) & (arrival >= n_known - _depth(series))
                found = np.where(
                    (found < 0) & remembered & (held[arrival] == wanted), arrival, found
                )
                if (found >= 0).all():
                    return labels[found], found >= 0
        return labels[found], found >= 0


def _depth(series: Series) -> int:
    return series.lead + (N_MULTIPLES + 1) * max(series.periods, default=1)
