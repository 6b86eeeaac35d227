"""The calendar that a column of times keeps: its zone, and in a monthly series its months.

All times are seconds since 1970. A *local* one is by the wall clock of the column's own zone.
"""

import dataclasses
import datetime
import functools
import math
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil.relativedelta import relativedelta
from numpy.typing import NDArray

from jbels.data.encoding.dates import DAY, EPOCH
from jbels.data.encoding.timestamps import UNKNOWN_ZONE

# One zone for each common rule of daylight saving. Offsets alone are matched against these.
RULES = [
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "America/Anchorage",
    "America/Halifax",
    "America/St_Johns",
    "America/Mexico_City",
    "America/Sao_Paulo",
    "America/Santiago",
    "Australia/Sydney",
    "Australia/Adelaide",
    "Pacific/Auckland",
    "Asia/Jerusalem",
    "Africa/Cairo",
    "Europe/Moscow",
]
# Python's dates end with the years 1 and 9999.
EARLIEST, LATEST = -6e10, 2.5e11
# The rows of a monthly series may lie so far from one day of the month, as business days do.
MAX_SLACK = 5 * DAY


@dataclasses.dataclass(frozen=True)
class Zone:
    """By default each time keeps the offset that it is written with, as for users worldwide.

    Attributes:
        name: The zone's name in the IANA database, if it is known.
        offset: Until then, the one offset that all first rows had.
        span: The first and the last of those rows, in UTC.
        naive: Whether the first rows had no zone at all.
    """

    name: str = ""
    offset: float | None = None
    span: tuple[float, float] = 0.0, 0.0
    naive: bool = False

    @staticmethod
    def of(wall: NDArray, offsets: NDArray, name: str = "") -> "Zone":
        """Return the zone of a column's first times. `name` is one that its source gives."""
        if name[:1].isalpha():
            return Zone(name)
        zoned = ~np.isnan(offsets)
        if not zoned.any() or UNKNOWN_ZONE in offsets:
            return Zone(naive=not zoned.any() and not np.isnan(wall).all())
        utc, offsets = (wall - offsets)[zoned], offsets[zoned]
        if np.ptp(offsets) == 0:
            return Zone(offset=float(offsets[0]), span=(float(utc.min()), float(utc.max())))
        pairs = [*zip(utc.tolist(), offsets.tolist(), strict=True)]
        fitting = (rule for rule in RULES if all(_offset_at(rule, t) == o for t, o in pairs))
        return Zone(next(fitting, ""))

    def locate(self, wall: float, offset: float) -> tuple[float, float, "Zone"]:
        """Return a time as local and in UTC, each NaN if it cannot be known, and the zone.

        That is another one only if the time shows that this one's clocks have changed.
        """
        if offset != offset:
            if self.name and wall == wall:
                return wall, wall - _seconds_ahead(_moment(wall, _rules(self.name))), self
            return wall, wall - (self.offset or 0), self
        utc = math.nan if offset == UNKNOWN_ZONE else wall - offset
        if not self.name and self.offset is None:
            return (math.nan, math.nan, self) if self.naive and offset else (wall, utc, self)
        if utc != utc:
            return utc, utc, self
        usual = _offset_at(self.name, utc) if self.offset is None else self.offset
        if offset == usual:
            return wall, utc, self
        if not self.name and abs(offset - usual) == 3600:
            for rule in _rules_that_keep(usual, self.span):
                # An offset of 0 is nearly always UTC, unless it changes just when Britain's does.
                if _offset_at(rule, utc) == offset and (
                    usual or _offset_at(rule, utc - 7 * DAY) == 0
                ):
                    return wall, utc, Zone(rule)
        return utc + usual, utc, self


@dataclasses.dataclass(frozen=True)
class Months:
    """The periods of a series by months, quarters or years. Any day of one stands for all of it.

    Attributes:
        origin: The local time of the first row. Late in its month, it ends its period.
        length: The months in a period.
        slack: How far the first rows lay from their periods' usual times.
    """

    origin: float
    length: int
    slack: float = 0.0

    @staticmethod
    def of(local: NDArray, length: int) -> "Months | None":
        """Return `None` unless the times keep to one day of their periods."""
        exact = Months(float(local.min()), length)
        slack = max(abs(exact.usual_time(time) - time) for time in np.unique(local).tolist())
        return dataclasses.replace(exact, slack=slack) if slack < MAX_SLACK else None

    def usual_time(self, local: float) -> float:
        """Return the time at which the first rows would have written this one's period."""
        first, given = _moment(self.origin), _moment(local)
        months = 12 * (given.year - first.year) + given.month - first.month
        periods = -(-months // self.length) if first.day > 20 else months // self.length
        step = relativedelta(months=periods * self.length, day=31 if first.day > 27 else None)
        usual = (first + step - EPOCH).total_seconds()
        return local if abs(usual - local) <= self.slack else usual


def offsets_at(name: str, utc: NDArray) -> NDArray:
    """Return by how many seconds a zone is ahead of UTC at each time."""
    seconds = utc.clip(EARLIEST, LATEST).astype(np.int64)
    local = pc.local_timestamp(pa.array(seconds.ravel(), pa.timestamp("s", name)))
    return local.cast(pa.int64()).to_numpy().reshape(utc.shape) - seconds


# ZoneInfo itself keeps only the last eight zones.
_rules = functools.cache(zoneinfo.ZoneInfo)


def _moment(seconds: float, zone: datetime.tzinfo | None = None) -> datetime.datetime:
    moment = EPOCH + datetime.timedelta(seconds=min(max(seconds, EARLIEST), LATEST))
    return moment.replace(tzinfo=zone)


def _seconds_ahead(moment: datetime.datetime) -> float:
    return (moment.utcoffset() or datetime.timedelta()).total_seconds()


def _offset_at(name: str, utc: float) -> float:
    return _seconds_ahead(_moment(utc, datetime.UTC).astimezone(_rules(name)))


@functools.lru_cache(256)
def _rules_that_keep(offset: float, span: tuple[float, float]) -> list[str]:
    times = [span[0] + (span[1] - span[0]) * i / 50 for i in range(51)]
    return [rule for rule in RULES if all(_offset_at(rule, time) == offset for time in times)]
