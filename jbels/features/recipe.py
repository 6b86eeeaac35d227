"""Describe each of many series on its own scale, so that one learner can serve them all.

A row is described from its series' labels up to a *limit*, which is a slot before its own. The last
of those is its *anchor*. The mean of the window that ends there is its *centre*, and every value
is given as its distance from that centre, over the series' *scale*.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, count, join, take
from jbels.data.encoding.calendars import EARLIEST, LATEST, offsets_at
from jbels.data.encoding.dates import DAY, YEAR
from jbels.features.panel import Panel
from jbels.features.series import N_MULTIPLES, Series

# Labels up to so many slots after a row may be stored before it is described.
SLACK = 32
# The bounds of a window, and the most earlier periods of a season that are averaged.
MIN_WINDOW, MAX_WINDOW, MAX_PERIODS = 24, 1024, 8
# The steps in the longest season that is read: a week of minutes.
MAX_SEASON = 10_080
# The most cells that are read at once.
MAX_CELLS = 2**17
# No feature or target lies further from the centre than so many scales.
MAX_DISTANCE = 20.0
# A series whose size is so many deviations hardly moves.
STEADY = 20.0
# A window of zeros looks so many windows back for events, of which it may have missed so many.
RARE_WINDOWS, MAX_MISSED = 6, 7.0
# The days in 52 weeks.
WEEKS = 364
# Each part of a date, and the step from which on it says nothing.
CALENDAR = {"hour": DAY, "weekday": 7 * DAY, "day of month": 28 * DAY, "time of year": 300 * DAY}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """Which features a row gets from its series. Lengths are in steps.

    Attributes:
        window: How many slots give the centre and the scale.
        short: The length of a short mean, which is a season if that is short.
        seasons: The seasons, shortest first, each with how many of its past periods are read.
        latest: How many of the labels up to the anchor are features.
        lags: The lags that the user has listed.
        calendar: The parts of the date that are features.
        offset: The seconds by which the wall clock is ahead, if its zone has no name.
        amounts: The encoder's features that are set against the series' usual values.
        depth: The slots in a series' ring.
        provisional: Whether the rows so far have not shown the length of a step.
    """

    window: int
    short: int
    seasons: tuple[tuple[int, int], ...]
    latest: int
    lags: tuple[int, ...]
    calendar: tuple[str, ...]
    offset: float
    amounts: tuple[int, ...]
    depth: int
    provisional: bool = False

    @staticmethod
    def of(
        series: Series, latest: int, dated: bool, offset: float, amounts: tuple[int, ...]
    ) -> "Recipe":
        """Choose by the step. Any `latest` labels or listed lags replace the chosen ones."""
        step, season = series.step, series.season
        periods = {season: MAX_PERIODS if season <= 7 else 3}
        window = season * (MAX_PERIODS if season <= 7 else 2 if season <= 31 else 1)
        if dated and step < DAY:
            periods, window = {season: 7, round(7 * DAY / step): 4}, 7 * season
        elif dated and step == DAY:
            periods = {WEEKS: 1} | periods
        elif not dated and season == 1:
            # Plain numbers may count days, months or hours. The learner finds out which.
            periods, window = {7: 8, 12: 4, 24: 3}, 56
        window = min(max(window, MIN_WINDOW), MAX_WINDOW)
        short, chooses = season if 1 < season <= window // 4 else 4, not (latest or series.lags)
        seasons = tuple(p for p in sorted(periods.items()) if chooses and 1 < p[0] <= MAX_SEASON)
        reach = max(*(a * b for a, b in seasons), *series.lags, latest, season, 2 * window)
        return Recipe(
            window=window,
            short=short,
            seasons=seasons,
            latest=2 if chooses else latest,
            lags=series.lags,
            calendar=tuple(name for name, length in CALENDAR.items() if dated and step < length),
            offset=offset,
            amounts=amounts,
            depth=reach + max(short, 14) + 2 * series.lead + SLACK + 2,
        )

    @property
    def value_names(self) -> list[str]:
        """What the first features tell, which are values of the series."""
        names = ["latest"] * self.latest + [f"lag {lag}" for lag in self.lags]
        names += [f"mean of {n}" for n in self._means]
        return names + [f"season of {n}" for n, _ in self.seasons[:1] for _ in range(3)]

    @property
    def names(self) -> list[str]:
        names = self.value_names + [f"season of {n}" for n, _ in self.seasons[1:] for _ in range(3)]
        names += [f"season of {WEEKS}"] * 2 * self._has_holidays
        names += ["usual level", "spread", "spread", "share of zeros"]
        names += ["length of history", "length of history", "steps ahead"]
        names += [f"amount {slot}" for slot in self.amounts]
        return names + [*self.calendar] + ["time of year"] * 2 * ("time of year" in self.calendar)

    @property
    def bytes_per_series(self) -> int:
        return 4 * self.depth * (2 + len(self.amounts))

    @property
    def _means(self) -> list[int]:
        return sorted({self.short, min(2 * self.short, self.window), self.window // 2})

    @property
    def _has_holidays(self) -> bool:
        return (WEEKS, 1) in self.seasons

    def describe(self, panel: Panel, series: Series, rows: Columns) -> Columns:
        """Describe rows that have a "series", a "slot", a "limit" and the encoder's "x".

        No more of a series is read than its "age". Rows that are "dated" have their day of the
        year in the first year too, when it could only recall the noise of the days before.

        Returns their features as "x", their "centre" and "scale", how far "ahead" of the anchor
        they lie, "traits" of their spread, the baselines, and which are "cold" for lack of labels.
        """
        size = max(MAX_CELLS // self.window, 1)
        parts = (take(rows, slice(i, i + size)) for i in range(0, max(count(rows), 1), size))
        return join(*(self._describe(_Past(self, panel, series, part), part) for part in parts))

    def _describe(self, past: "_Past", rows: Columns) -> Columns:
        centred, known, short = past.centred, past.known, self.short
        means = [_mean(centred[:n], known[:n], 0) for n in self._means]
        recent, noise = means[0], _mean_change(centred, known, short)
        slots = [past.anchor[None] - i for i in range(self.latest)]
        slots += [past.multiples(lag, N_MULTIPLES) for lag in self.lags]
        values = [_first(*past.distances(each), recent) for each in slots] + means
        usual, at_phase, unseen = recent, noise, np.zeros_like(noise)
        for i, (length, n_periods) in enumerate(self.seasons):
            same, found = past.distances(then := past.multiples(length, n_periods))
            latest, typical = _first(same, found, usual), _mean(same, found, usual)
            # What the series did between the same two times of its last period.
            before = _mean(*past.distances(then[0] - past.ahead - _counting(short)), np.nan)
            moved = np.where(found[0] & ~np.isnan(before), recent + latest - before, usual)
            # A longer season tells only what it adds, which is nothing until it has come round.
            values += [value - usual * (i > 0) for value in (latest, typical, moved)]
            unseen += ~found.any(axis=0)
            if i == 0 and n_periods > 3:
                usual, at_phase = typical, _mean(np.abs(same - typical), found, noise)

        distinct, index = np.unique(past.slot, return_inverse=True)
        local = self._local_times(past.series, distinct)
        for days in _days_since_last_year(local) if self._has_holidays else ():
            then = past.slot - days[index] + np.array([[0], [-7], [7]])
            odd, found = past.distances(then.astype(np.int32))
            values.append((odd[0] - _mean(odd[1:], found[1:], odd[0])) * found[0])
        zeros, deviation = _mean(past.values == 0, known, 0), past.deviation * past.unit
        features = [value.clip(-MAX_DISTANCE, MAX_DISTANCE) for value in values]
        size = np.hypot(past.centre, past.deviation)
        features += [np.log(np.where(size > 0, size, 1)), deviation, noise, zeros, unseen]
        features += [np.log1p(past.count), np.log(past.ahead.clip(1, past.series.lead))]
        features += past.amounts(rows["x"][:, [*self.amounts]].clip(-1e15, 1e15))
        is_dated = rows["dated"] | (past.series.step * past.slot >= WEEKS * DAY)
        for name, columns in _calendar(local).items() if self.calendar else ():
            shown = is_dated | (CALENDAR[name] <= 7 * DAY)
            features += [column[index] * shown for column in columns if name in self.calendar]

        lately = _mean(np.abs(centred[:short] - recent), known[:short], 0)
        traits = [past.count, deviation, lately, _mean_change(centred, known, 1), noise, at_phase]
        last, seasonal = past.values[0], past.multiples(past.series.season, N_MULTIPLES)
        return {
            "x": np.array(features, np.float32).T,
            "centre": past.centre,
            "scale": past.scale,
            "ahead": past.ahead,
            "traits": np.array([*traits, zeros, np.abs(recent), unseen], np.float32).T,
            "least": np.where(known, past.values, last).min(axis=0)[:, None],
            "no_change": last[:, None],
            "seasonal": _first(*past.read(seasonal), last)[:, None],
            "cold": past.count == 0,
        }

    def _local_times(self, series: Series, slots: NDArray) -> NDArray:
        """Return the wall clock at some slots. One of a month or more is given by its middle."""
        utc = (series.origin + series.step * np.append(0, slots)).clip(EARLIEST, LATEST)
        at = utc if series.step < DAY else utc[:1]
        local = utc + (offsets_at(series.zone, at) if series.zone else self.offset)
        if series.step < 28 * DAY or not self.calendar:
            return local[1:]
        first = np.datetime64(int(local[0]), "s").astype("datetime64[M]")
        months = first + round(12 * series.step / YEAR) * slots
        return months.astype("datetime64[s]").astype(float) + 14 * DAY


class _Past:
    """What some rows may see of their series. Rows are along the last axis."""

    def __init__(self, recipe: Recipe, panel: Panel, series: Series, rows: Columns) -> None:
        self.panel, self.series, self.who = panel, series, rows["series"]
        self.slot = rows["slot"].astype(np.int32)
        self.anchor, has_label = self._anchors(rows["limit"].astype(np.int32), recipe.window)
        # Nothing is read that later labels might have overwritten.
        oldest = np.maximum(self.anchor - rows["age"], self.slot - recipe.depth + SLACK) + 1
        self.oldest = np.where(has_label, oldest, self.slot).astype(np.int32)
        self.ahead, self.window = self.slot - self.anchor, self.anchor - _counting(recipe.window)
        self.values, self.known = self.read(self.window)
        self.count, last = _sum(self.known), self.values[0]
        # Sums about the last value keep their digits in a series that hardly moves.
        self.centre = last + _sum((self.values - last) * self.known) / np.maximum(self.count, 1)
        centred = (self.values - self.centre) * self.known
        self.deviation = np.sqrt(_sum(np.square(centred)) / np.maximum(self.count - 1, 1))
        if len(idle := np.flatnonzero((self.deviation == 0) & (self.centre == 0) & has_label)):
            self.deviation[idle] = self._size_of_rare_events(idle, recipe)
        self.scale = _scale(self.centre, self.deviation, self.count)
        self.unit = 1 / np.where(self.scale > 0, self.scale, np.inf)
        self.centred = centred * self.unit

    def _size_of_rare_events(self, rows: NDArray, recipe: Recipe) -> NDArray:
        """For rows whose window is all 0, return the root mean square of a longer past.

        It is 0 if that past was too busy for such a gap, as with a product that has been dropped.
        """
        slots = self.anchor[rows] - _counting(min(RARE_WINDOWS * recipe.window, recipe.depth))
        cells, known = self.panel.cells(self.who[rows], slots)
        known &= slots >= self.oldest[rows]
        values, n_known = self.panel.values[0].take(cells) * known, _sum(known)
        # The gap since the last event is set against the rate of events before it.
        n_since = _sum(known & ~np.logical_or.accumulate(values != 0, axis=0))
        n_expected = n_since * (_sum(values != 0) - 1) / np.maximum(n_known - n_since, 1)
        return np.sqrt(_sum(np.square(values)) / np.maximum(n_known, 1)) * (n_expected < MAX_MISSED)

    def read(self, slots: NDArray) -> tuple[NDArray, NDArray]:
        """Return the labels at some slots, with 0 where none may be seen, and where one may."""
        cells, known = self.panel.cells(self.who, slots)
        known &= (slots >= self.oldest) & (slots <= self.anchor)
        return self.panel.values[0].take(cells) * known, known

    def distances(self, slots: NDArray) -> tuple[NDArray, NDArray]:
        found, known = self.read(slots)
        return (found - self.centre) * self.unit * known, known

    def multiples(self, lag: int, n: int) -> NDArray:
        """Return the `n` latest slots up to the anchor that lie a multiple of a lag back."""
        nearest = -(-self.ahead // lag) + _counting(n)
        return self.series.back(self.slot, nearest, lag).astype(np.int32)

    def amounts(self, now: NDArray) -> list[NDArray]:
        """Return by what share each of a row's amounts differs from its mean in the window."""
        shares = []
        for ring, amount in zip(self.panel.values[1:], now.T, strict=True):
            earlier = ring.take(self.panel.cells(self.who, self.window)[0])
            change = amount - _mean(earlier, self.known, amount)
            share = change / (_mean(np.abs(earlier), self.known, 1) + 1e-20)
            shares.append(share.clip(-MAX_DISTANCE, MAX_DISTANCE))
        return shares

    def _anchors(self, limit: NDArray, window: int) -> tuple[NDArray, NDArray]:
        """Return the last slot with a label, if that lies within a lead and a window of the row."""
        anchor, found = limit.copy(), self.panel.cells(self.who, limit)[1]
        gaps = np.flatnonzero(~found)
        first = self.slot[gaps] - self.series.lead - window + 1
        earlier = limit[gaps] - _counting((limit[gaps] - first).max(initial=0) + 1)
        known = self.panel.cells(self.who[gaps], earlier)[1] & (earlier >= first)
        anchor[gaps] -= known.argmax(axis=0).astype(np.int32)
        found[gaps] = known.any(axis=0)
        return anchor, found


def _scale(centre: NDArray, deviation: NDArray, count: NDArray) -> NDArray:
    """Return the size of a positive series, on which effects multiply, or else its deviation.

    That is also for one that hardly moves for its size, such as a temperature in kelvins. A few
    labels may lie close by chance, so their deviation is taken to be larger.
    """
    size, doubt = np.hypot(centre, deviation), 1 / (count + 1)
    spread = np.where(deviation > 0, np.minimum(deviation * (1 + 30 * doubt**2), size), size)
    steadiness = np.minimum(size / (STEADY * spread * (1 + 1000 * doubt**3) + 1e-30), 1e4)
    return spread + (centre > 0) * (size - spread) / (1 + np.square(np.square(steadiness)))


def _calendar(local: NDArray) -> dict[str, list[NDArray]]:
    days, angle = (local // DAY).astype("datetime64[D]"), 2 * np.pi * (local % YEAR / YEAR)
    months = days.astype("datetime64[M]")
    in_month = 1 + (days - months).astype(float)
    # A date keeps its number in a leap year.
    in_year = months.astype(int) % 12 * 31 + in_month
    parts = [local % DAY / 3600], [(local // DAY + 3) % 7], [in_month]
    return dict(zip(CALENDAR, [*parts, [in_year, np.sin(angle), np.cos(angle)]], strict=True))


def _days_since_last_year(local: NDArray) -> list[NDArray]:
    """A holiday keeps its date, or is a month's so manyth Monday or Thursday."""
    days = (local // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    start, end = ((months - n).astype("datetime64[D]") for n in (12, 11))
    in_month = (days - months).astype(int)
    same_weekday = start + in_month // 7 * 7 + (days - start).astype(int) % 7
    same_weekday -= 7 * (same_weekday >= end)
    return [(days - then).astype(int) for then in (start + in_month, same_weekday)]


def _counting(n: int) -> NDArray:
    return np.arange(n, dtype=np.int32)[:, None]


def _sum(values: NDArray) -> NDArray:
    """Add along the first axis in one order, so that no bit depends on the number of rows."""
    if values.shape[1] == 1:
        return values.cumsum(axis=0, dtype=np.float32)[-1]
    return np.ascontiguousarray(values).sum(axis=0, dtype=np.float32)


def _mean(values: NDArray, known: NDArray, default: NDArray | float) -> NDArray:
    n_known = _sum(known)
    return np.where(n_known > 0, _sum(values * known) / np.maximum(n_known, 1), default)


def _first(values: NDArray, known: NDArray, default: NDArray) -> NDArray:
    for row, found in zip(values[::-1], known[::-1], strict=True):
        default = np.where(found, row, default)
    return default


def _mean_change(values: NDArray, known: NDArray, lag: int) -> NDArray:
    """Without two labels that lie so far apart, it goes by the mean distance from the centre."""
    changes, both = np.abs(values[lag:] - values[:-lag]), known[lag:] & known[:-lag]
    if both.any(axis=0).all():
        return _mean(changes, both, 0)
    return _mean(changes, both, 1.4 * _mean(np.abs(values), known, 0))
