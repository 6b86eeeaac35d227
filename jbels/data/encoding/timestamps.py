"""The one parser of dates and times. A text is a date if this module can read it."""

import datetime
import functools
import itertools
import math
import re
import unicodedata
import zoneinfo
from collections.abc import Callable

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jbels.data.encoding.dates import EPOCH
from jbels.data.encoding.numbers import is_missing
from jbels.data.table import Column, as_text, distinct, is_numeric

# Seconds since 1970 by the clock on the wall, and by how many that clock is ahead of UTC.
Timestamp = tuple[float, float]
# The offsets of a time without a zone, and of one whose zone has an ambiguous or unknown name.
NO_ZONE, UNKNOWN_ZONE = math.nan, math.inf
MAX_LENGTH = 100
# Two digits stand for one of the hundred years from this one on, whenever they are read.
FIRST_SHORT_YEAR = 1940

# CST, CDT, IST and AST are left out, since each is in wide use for several zones.
ZONE_HOURS = {
    name: hours
    for hours, names in {
        -10: "HST",
        -9: "AKST",
        -8: "PST AKDT",
        -7: "MST PDT",
        -6: "MDT",
        -5: "EST",
        -4: "EDT",
        0: "WET",
        1: "CET MEZ WEST BST",
        2: "CEST MESZ EET SAST",
        3: "EEST MSK",
        8: "HKT SGT AWST",
        9: "JST KST",
        10: "AEST",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
    }.items()
    for name in names.split()
}
# In English, German, French, Spanish, Italian, Portuguese and Dutch.
MONTH_NAMES = (
    "jan january januar jänner jän janvier janv enero ene gennaio gen janeiro januari",
    "feb february februar février févr febrero febbraio fevereiro fev februari",
    "mar march märz mär mrz mars marzo março maart mrt",
    "apr april avril avr abril abr aprile",
    "may mai mayo maggio mag maio mei",
    "jun june juni juin junio giugno giu junho",
    "jul july juli juillet juil julio luglio lug julho",
    "aug august août agosto ago augustus",
    "sep sept september septembre septiembre settembre set setembro",
    "oct october oktober okt octobre octubre ottobre ott outubro out",
    "nov november novembre noviembre novembro",
    "dec december dezember dez décembre déc diciembre dic dicembre dezembro",
)
_MONTH = f"(?:{'|'.join(' '.join(MONTH_NAMES).split())})\\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR, _MONTH_NUMBER = r"(?:1[6-9]|2[01])\d\d", r"(?:0?[1-9]|1[0-2])"

ISO = re.compile(r"\d{4}-(\d\d-\d\d|W\d\d(-\d)?)($|[T ])|\d{8}T\d{4}")
# Such as 202301, 20230131 or 20230131103000. Only its column can tell it from a number.
DIGITS = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?((?:\d\d){1,3})?(?:\.0*)?")
# Day and month are numbers and come before the year, in an order that the text may not tell.
# With dots, a short year needs a time or leading zeros, since 1.2.10 may be a version.
TWO_WAYS = re.compile(
    r"(\d\d?)(?:([/-])(\d\d?)\2(?:\d{4}|\d\d)"
    r"|\. ?(\d\d?)\. ?(?:\d{4}|\d\d(?= )|(?<=\d\d\.\d\d\.)\d\d))(?![\d.])"
)
TIME = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)? ?([ap]m)?$", re.IGNORECASE)
# dateutil makes a date of nearly anything, such as "5-45", so it is given only these shapes.
SHAPES = re.compile(
    rf"{TWO_WAYS.pattern}|{TIME.pattern}|\d{{4}}[-/.]\d\d?[-/.]\d\d?(?!\d)|\d{{8}}T\d{{4}}"
    rf"|([a-z]{{3,9}},? )?({_DAY}[-/. ]+{_MONTH}[-/., ]+|{_MONTH}[- ]+{_DAY},?[- ]+)\d\d"
    rf"|{_YEAR}([-/]{_MONTH_NUMBER}$|[-/ ]{_MONTH}($|[-/ ]\d))"
    rf"|({_MONTH_NUMBER}[-/]|{_MONTH},?[-/ ]?){_YEAR}$",
    re.IGNORECASE,
)
# Spellings that dateutil does not know, and what it is given in their place.
REWRITES: list[tuple[str, str | Callable[[re.Match], str]]] = [
    (r"^\[(.*)\]$", r"\1"),
    # Web logs and SAS: 10/Oct/2000:13:55:36 and 10OCT2000:13:55:36.
    (rf"^(\d\d?)/?({_MONTH})/?(\d{{4}}|\d\d)(:|$| )", r"\1 \2 \3 "),
    # Oracle and DB2: 10-OCT-00 01.55.36.000000 PM and 2000-10-10-13.55.36.
    (r"(?<=\d\d)[ -](\d\d?)\.(\d\d)\.(\d\d)\b", r" \1:\2:\3"),
    # A weekday in any language, and the words between a day, its month and its year.
    (rf"^(?!{_MONTH},)[^\W\d]+\.?, ", ""),
    (rf"^(\d\d?)(?:\.|er| de) ?({_MONTH})(?: de)? ", r"\1 \2 "),
    (r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3 "),
    (r"^(\d{4})[年M](\d\d?)月?$", r"\1-\2"),
    (r"^(Q[1-4])[-/ ](\d{4})$", r"\2\1"),
    (r"^(\d{4})[- ]?Q([1-4])$", lambda match: f"{match[1]}-{3 * int(match[2]) - 2}"),
    (r"(?<=:\d\d )\(?([a-z]{3,4})\)?$", lambda match: match[1].upper()),
    (r" (Coordinated Universal|Greenwich Mean) Time$", " UTC"),
    # Windows keeps a name such as "Eastern Standard Time" in summer too, so it tells no offset.
    (r"(?<=:\d\d)( [ap]m)?(?: [a-z.]+){2,3} time$", r"\1 XXX"),
    (r"(?<=:\d\d)( [ap]m)? (?-i:[A-Z]{3,5})(?=[-+]\d\d:?\d\d$)", r"\1 "),
    # JavaScript's "GMT+0300 (Moscow Standard Time)" is ahead of UTC. dateutil would follow POSIX,
    # where that is behind, so it is given the offset alone.
    (r"(?:GMT|UTC)?([-+]\d\d?(?::?\d\d)?)(?: +\(.*\)| +(?-i:[A-Z]{3,5}))?$", r"\1"),
]
_REWRITES = [(re.compile(pattern, re.IGNORECASE), new) for pattern, new in REWRITES]
PERIOD_CODES: dict[str, tuple[re.Pattern, Callable[[str, str], str]]] = {
    "week": (re.compile(r"(19\d\d|20\d\d)(0[1-9]|[1-4]\d|5[0-3])"), "{}-W{}".format),
    "quarter": (re.compile(r"(19\d\d|20\d\d)([1-4])"), "{}Q{}".format),
    # As a number, October is 2005.1.
    "month": (re.compile(r"(19\d\d|20\d\d)\.(0[1-9]|1[0-2]?)"), "{}-{:0<2}".format),
}
ZONE_NAME = re.compile(
    r"(?<=[\dMZ])(?: ?\[| )((?:[A-Za-z_]+/)+[A-Za-z_-]+|Etc/GMT[-+]\d\d?|UTC(?=\]))\]?$"
)
ISO_OFFSET = r"(Z|[-+]\d\d:?\d\d)$"


class _Vocabulary(dateutil.parser.parserinfo):
    MONTHS = [tuple(names.split()) for names in MONTH_NAMES]  # noqa: RUF012

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        short = year < 100 and not century_specified
        return FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100 if short else year


_PARSER = dateutil.parser.parser(_Vocabulary())


def looks_like_date(text: str) -> bool:
    """Tell whether a text is a date or a time of day, and cannot be a number."""
    if is_missing(text) or DIGITS.fullmatch(text.strip()):
        return False
    return bool(read_time(text, False) or read_time(text, True))


def read_time(text: str, day_first: bool | None) -> Timestamp | None:
    """Return NaN for a missing value, and `None` for a text that is no date.

    Without `day_first`, a date that can be read in two ways is none. With dots, the day is first.
    """
    if ISO.match(text):
        try:
            return _as_timestamp(datetime.datetime.fromisoformat(text))
        except ValueError:
            pass
    if is_missing(text):
        return math.nan, NO_ZONE
    if len(text) >= MAX_LENGTH:
        return None
    if day_first is not None:
        return _read_time(text, day_first)
    one, other = _read_time(text, True), _read_time(text, False)
    is_dotted = (match := TWO_WAYS.search(text[:24])) and match[4]
    return None if one and other and one[0] != other[0] and not is_dotted else one or other


def read_times(column: Column, day_first: bool | None) -> tuple[NDArray, NDArray, NDArray | None]:
    """Do as `read_time` does for a column. The third array tells which rows are no dates."""
    # Arrow refuses the nine decimals of nanoseconds.
    texts = pc.replace_substring_regex(as_date_text(column), r"(:\d\d\.\d{6})\d+", r"\1")
    try:
        if not pc.any(pc.match_substring_regex(texts, ISO_OFFSET)).as_py():
            return _seconds(texts, None), np.full(len(texts), NO_ZONE), None
        wall = _seconds(pc.replace_substring_regex(texts, ISO_OFFSET, ""), None)
        return wall, np.round(wall - _seconds(texts, "UTC")), None
    except pa.ArrowInvalid:
        words, codes = distinct(texts)
    if day_first is None and (order := guess_order([*filter(None, words)]))[1]:
        day_first = order[0]
    read = [read_time(word or "", day_first) for word in words]
    wall, offset = np.array([time or (np.nan, NO_ZONE) for time in read]).reshape(-1, 2)[codes].T
    return wall, offset, np.array([time is None for time in read], bool)[codes]


def as_date_text(column: Column) -> pa.Array:
    """Arrow would write the float 20230131103000.0 with an exponent."""
    if isinstance(column, pa.Array) and is_numeric(column):
        column = np.array(column.to_pylist(), object)
    return as_text(column)


def are_digit_dates(values: NDArray, is_clock: bool) -> bool:
    """Tell whether numbers are dates such as 20230131. Few numbers do by chance, unless short."""
    if not (len(values) and values.min() > 190_000 and values.max() / 10 < values.min() < 1e14):
        return False
    texts = [f"{value:.1f}" for value in np.unique(values)]
    if not all(DIGITS.fullmatch(text) and read_time(text, False) for text in texts):
        return False
    n_digits = len(texts[0]) - 2
    if n_digits in (6, 10):
        # Ten digits may also be Unix time, and so need more than a clock's word.
        return len(texts) > 2 or (is_clock and n_digits == 6)
    return len(values) > 1 or is_clock


def period_of(values: NDArray) -> str:
    """Tell whether a clock's numbers are a year and its week, quarter or month, and which."""
    texts = [f"{value:.10g}" for value in np.unique(values)]
    for period, (pattern, _) in PERIOD_CODES.items():
        found = [match for text in texts if (match := pattern.fullmatch(text))]
        n_years = len({match[1] for match in found})
        if len(found) == len(texts) > 2 * n_years > 2:
            has_all_weeks = period != "week" or max(int(match[2]) for match in found) >= 52
            if has_all_weeks and all(read_time(spelled_out(text, period), None) for text in texts):
                return period
    return ""


def spelled_out(text: str, period: str) -> str:
    """Write a period's code as a date. Any other text stays as it is."""
    pattern, spell = PERIOD_CODES[period]
    match = pattern.fullmatch(text.strip().removesuffix(".0"))
    return spell(*match.groups()) if match else text


def zone_name(text: str) -> str:
    """Return the zone that a text ends in, such as "Europe/Berlin", or else ""."""
    name = match[1] if (match := ZONE_NAME.search(text.strip())) else ""
    return name.title() if name.isupper() and "/" in name else name


def guess_order(texts: list[str]) -> tuple[bool | None, bool]:
    """Return whether the day comes before the month, if that matters, and whether it is proven.

    Where they do not, the order that makes the smaller steps in time is taken.
    """
    found = [match for text in texts if (match := TWO_WAYS.search(text[:24])) and _leads(match)]
    pairs = [(int(match[1]), int(match[3] or match[4])) for match in found]
    if not pairs:
        return None, True
    days_first, days_second = (sum(pair[i] > 12 for pair in pairs) for i in (0, 1))
    if days_first or days_second:
        return days_first > days_second, True
    # A series by months keeps its day. No series by days keeps its month for years.
    is_fixed = [len({pair[i] for pair in pairs}) == 1 for i in (0, 1)]
    if sum(is_fixed) == 1 and len({match[0][-2:] for match in found}) > 1:
        return is_fixed[0], True
    moves = [sum(abs(a[i] - b[i]) for a, b in itertools.pairwise(pairs)) for i in (0, 1)]
    return (moves[0] > moves[1] if moves[0] != moves[1] else found[0][2] != "/"), False


def _leads(match: re.Match) -> bool:
    """A weekday or a bracket may come before a date, but no digit."""
    return not any(map(str.isdigit, match.string[: match.start()]))


def _seconds(texts: pa.Array, zone: str | None) -> NDArray:
    microseconds = texts.cast(pa.timestamp("us", zone)).cast(pa.int64())
    return microseconds.cast(pa.float64(), safe=False).to_numpy(False) / 1e6


def _as_timestamp(moment: datetime.datetime) -> Timestamp:
    offset = moment.utcoffset()
    wall = (moment.replace(tzinfo=None) - EPOCH).total_seconds()
    return wall, NO_ZONE if offset is None else offset.total_seconds()


@functools.lru_cache(4096)
def _read_time(text: str, day_first: bool) -> Timestamp | None:
    text = unicodedata.normalize("NFKC", text).strip()
    try:
        if digits := DIGITS.fullmatch(text):
            year, month, day, time = digits.groups()
            iso = f"{year}{month}{day or '01'}T{time or '00'}"
            return _as_timestamp(datetime.datetime.fromisoformat(iso))
        name, text = zone_name(text), ZONE_NAME.sub("", text)
        for pattern, new in _REWRITES:
            text = pattern.sub(new, text).strip()
        if not SHAPES.match(text):
            return None
        two_ways, written = TWO_WAYS.match(text), list[object]()
        # The zone is only noted, since dateutil would read a name as the machine's own zone.
        moment = _PARSER.parse(
            text,
            default=EPOCH,
            dayfirst=day_first and bool(two_ways),
            tzinfos=lambda *zone: written.extend(zone),
        )
        # dateutil swaps day and month, without a word, where only that gives a date.
        if two_ways and int(two_ways[1]) != (moment.day if day_first else moment.month):
            return None
        wall, offset = _as_timestamp(
            moment.replace(tzinfo=zoneinfo.ZoneInfo(name) if name else None)
        )
    except (ValueError, ArithmeticError, KeyError, OSError):
        return None
    abbreviation, seconds = written
    if isinstance(seconds, int):
        return (wall, float(seconds)) if abs(seconds) < 24 * 3600 else None
    return wall, 3600.0 * ZONE_HOURS.get(
        str(abbreviation), UNKNOWN_ZONE
    ) if abbreviation else offset
