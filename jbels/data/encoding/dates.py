"""Dates and times: reading them, and the features that stand for them."""

import datetime
import itertools
import re
import unicodedata
from typing import NamedTuple

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jbels.data.encoding.numbers import is_missing
from jbels.data.table import Column, as_text, distinct

DAY = 86_400
YEAR = 365.2425 * DAY
EPOCH = datetime.datetime(1970, 1, 1)
HARMONICS = 4
CLOCK_WIDTH, WEEK_WIDTH = 2 * HARMONICS, 7
CALENDAR_WIDTH = WEEK_WIDTH + 2

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
# Day and month are numbers and come before the year, in an order that the text may not tell.
TWO_WAYS = re.compile(
    r"(\d\d?)(?:([/-])(\d\d?)\2(?:\d{4}|\d\d)|\. ?(\d\d?)\. ?(?:\d{4}|\d\d(?= )))(?![\d.])"
)
DATE = re.compile(
    rf"{TWO_WAYS.pattern}|\d{{4}}[-/.]\d\d?[-/.]\d\d?(?!\d)|\d{{8}}T\d{{4}}"
    rf"|([a-z]{{3,9}},? )?({_DAY}[-/. ]+{_MONTH}[-/., ]+|{_MONTH} +{_DAY},? +)\d\d",
    re.IGNORECASE,
)
TIME = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)? ?([ap]m)?$", re.IGNORECASE)
# JavaScript's "GMT+0300 (Moscow Standard Time)" is ahead of UTC. dateutil would follow POSIX, where
# that is behind, so it is given the offset alone.
NAMED_OFFSET = re.compile(r"(?:GMT|UTC)?([-+]\d\d?(?::?\d\d)?)(?: +\(.*\)| +[A-Z]{3,5})?$")
ZONE = r"(Z|[-+]\d\d:?\d\d)$"


class Times(NamedTuple):
    """Seconds since 1970: by the clock on the wall, and in UTC. NaN where missing or `bad`."""

    local: NDArray
    utc: NDArray
    bad: NDArray | None = None


def looks_like_date(text: str) -> bool:
    text = unicodedata.normalize("NFKC", text).strip()
    return bool(len(text) < 100 and (DATE.match(text) or TIME.match(text)))


def read_times(column: Column, day_first: bool) -> Times:
    # Arrow refuses the nine decimals of nanoseconds, and dateutil is far slower.
    texts = pc.replace_substring_regex(as_text(column), r"(:\d\d\.\d{6})\d+", r"\1")
    try:
        zoned = pc.any(pc.match_substring_regex(texts, ZONE)).as_py()
        wall = pc.replace_substring_regex(texts, ZONE, "") if zoned else texts
        local = _seconds(wall.cast(pa.timestamp("us")))
        return Times(local, _seconds(texts.cast(pa.timestamp("us", "UTC"))) if zoned else local)
    except pa.ArrowInvalid:
        words, codes = distinct(texts)
    read = np.array([_read_time(word or "", day_first) for word in words]).reshape(-1, 3)[codes]
    return Times(read[:, 0], read[:, 1], read[:, 2] > 0)


def guess_order(texts: list[str]) -> tuple[bool, bool]:
    """Return whether the day comes before the month, and whether the texts prove it.

    Where they do not, the order that makes the smaller steps in time is taken.
    """
    found = [match for text in texts if (match := TWO_WAYS.match(text))]
    pairs = [(int(match[1]), int(match[3] or match[4])) for match in found]
    days_first, days_second = (sum(pair[i] > 12 for pair in pairs) for i in (0, 1))
    if days_first or days_second or not pairs:
        return days_first > days_second, True
    moves = [sum(abs(a[i] - b[i]) for a, b in itertools.pairwise(pairs)) for i in (0, 1)]
    return (moves[0] > moves[1] if moves[0] != moves[1] else found[0][2] != "/"), False


def clock_features(local: NDArray) -> NDArray:
    """Return the first harmonics of the time of day."""
    angles = 2 * np.pi * (local % DAY / DAY)[:, None] * np.arange(1, HARMONICS + 1)
    return np.hstack([np.sin(angles), np.cos(angles)])


def calendar_features(local: NDArray) -> NDArray:
    """Return the weekday, one-hot from Monday, and the season as a point on a circle."""
    weekday = ((local // DAY + 3) % 7)[:, None]
    angle = 2 * np.pi * (local % YEAR / YEAR)
    flags = np.where(np.isnan(weekday), np.nan, weekday == np.arange(7))
    return np.column_stack([flags, np.sin(angle), np.cos(angle)])


def read_duration(text: str) -> float | None:
    """Return the seconds in a text such as "3d" or "1h30m", or `None` if it is no duration."""
    units = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
    part = r"([0-9]+(?:\.[0-9]+)?) ?(ms|min|[smhdw]) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        return None
    return sum(float(count) * units[unit] for count, unit in re.findall(part, text))


def units_per_second(times: NDArray) -> float:
    """Tell Unix time in milli-, micro- or nanoseconds by its size. Other numbers are seconds."""
    for units in 1e3, 1e6, 1e9:
        if np.mean((times > 15 * YEAR * units) & (times < 130 * YEAR * units)) > 0.5:
            return units
    return 1.0


def _seconds(times: pa.Array) -> NDArray:
    return times.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(False) / 1e6


def _read_time(text: str, day_first: bool) -> tuple[float, float, bool]:
    text = unicodedata.normalize("NFKC", text).strip()
    if is_missing(text) or not looks_like_date(text):
        return np.nan, np.nan, not is_missing(text)
    two_ways = TWO_WAYS.match(text)
    try:
        moment = dateutil.parser.parse(
            NAMED_OFFSET.sub(r"\1", text),
            default=EPOCH,
            dayfirst=day_first and bool(two_ways),
            # Else a name such as CET would count only on a machine in that zone.
            tzinfos=lambda name, offset: offset or 0,
        )
        offset = moment.utcoffset() or datetime.timedelta()
    except (ValueError, ArithmeticError):
        return np.nan, np.nan, True
    # dateutil swaps day and month, without a word, where only that gives a date.
    if two_ways and int(two_ways[1]) != (moment.day if day_first else moment.month):
        return np.nan, np.nan, True
    local = (moment.replace(tzinfo=None) - EPOCH).total_seconds()
    return local, local - offset.total_seconds(), False
