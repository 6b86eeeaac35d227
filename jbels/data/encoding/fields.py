"""What kind of column each one is, as told from the first rows, and how its values are read."""

import collections
import dataclasses
import itertools
import math
import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding import dates, numbers, timestamps, units, words
from jbels.data.encoding.calendars import Months, Zone
from jbels.data.table import Column, as_text, distinct, is_numeric

# A column is of numbers or dates if at most this share of it is not.
MAX_MISFIT_SHARE = 0.05
# With fewer rows than this, values that are all different may still be categories.
MIN_ROWS = 50
ID_NAME = re.compile(r"(.*[\s_.-])?(id|index|row|key)|Unnamed: 0|(?-i:.*[a-z]I[Dd])", re.IGNORECASE)
# A column that has been read: `Coded` for categories, and else a matrix. Its field tells which.
# Numbers have a second column, with a flag for each word, if there are any.
Values: TypeAlias = Any


@dataclasses.dataclass
class Field:
    """One input column.

    Attributes:
        kind: "number", "date", "category", "ignored", or "empty" until it has held a value.
        unit: What is stripped from a number.
        day_first: It is `None` if the first dates showed no order of day and month.
        clock: Whether a date has features for its time of day.
        calendar: Whether it has them for its weekday and season.
        slot: The first feature of a number or a date, or of a category's hash buckets.
        categories: The feature of each category that has one of its own.
        hash_slot: With `Features.extended`, the feature that holds a category's hash.
        gap_slot: With `Features.extended`, the flag for a missing value, once one has come.
        per_second: For a clock of numbers, how many of its units make a second.
        is_unix_time: Whether that clock's first times were such. Later ones may have any unit.
        sparse: Whether half the first rows or more left its key out. A number is then 0 there.
        words: Which texts a column of numbers takes for its `word_slot`: "words" if its first
            rows had some, "any" if those looked like damaged numbers, or "codes" such as "C536379"
            among whole numbers. With "truth" it reads "yes" and "f" as 1 and 0.
        word_slot: The flag for a word among numbers, once one has come.
        months: The periods of a date that is the clock of a monthly forecast.
        reading: "id" or "text" for categories that are too many for flags, and else empty.
        id_form: What all of its first ids had in common; see `keys.form_of`.
        ends_day: Whether its label times have lost their hours, and so stand for their day's end.
        period: For a clock of codes such as 202452, one of `timestamps.PERIOD_CODES`.
    """

    kind: str
    unit: str = ""
    day_first: bool | None = False
    clock: bool = False
    calendar: bool = False
    slot: int | None = None
    categories: dict[str, int] = dataclasses.field(default_factory=dict)
    hash_slot: int | None = None
    gap_slot: int | None = None
    per_second: float = 1.0
    sparse: bool = False
    words: str = ""
    word_slot: int | None = None
    zone: Zone = dataclasses.field(default_factory=Zone)
    months: Months | None = None
    reading: str = ""
    is_unix_time: bool = False
    id_form: str = ""
    period: str = ""
    ends_day: bool = False

    @property
    def width(self) -> int:
        """The number of features of a number or a date."""
        return self.clock * dates.CLOCK_WIDTH + self.calendar * dates.CALENDAR_WIDTH or 1

    @property
    def has_bare_dates(self) -> bool:
        return self.calendar and not self.clock

    def times(self, column: Column, learn: bool = False) -> tuple[NDArray, NDArray, NDArray]:
        """Do as `locate` does for a column. The third array tells which rows have a value."""
        if self.period:
            cells = as_text(column).to_pylist()
            column = np.array([timestamps.spelled_out(c or "", self.period) for c in cells], object)
        wall, offsets, bad = timestamps.read_times(column, self.day_first)
        given = ~np.isnan(wall) if bad is None else bad | ~np.isnan(wall)
        if self.zone.naive and not self.months and np.isnan(offsets).all():
            return wall, wall, given
        pairs = zip(wall.tolist(), offsets.tolist(), strict=True)
        local, utc = np.reshape([self.locate(*pair, learn)[:2] for pair in pairs], (-1, 2)).T
        return local, utc, given

    def locate(self, wall: float, offset: float, learn: bool) -> tuple[float, float, bool]:
        """Return a time as local and in UTC, each NaN if unknown, and whether it tells the zone."""
        local, utc, zone = self.zone.locate(wall, offset)
        if self.months and local == local and (usual := self.months.usual_time(local)) != local:
            local, utc, _ = zone.locate(usual, math.nan)
        if (tells := zone is not self.zone) and learn:
            self.zone = zone
        return local, utc, tells

    def date_features(self, local: NDArray) -> NDArray:
        parts = [dates.clock_features(local)] if self.clock else []
        return np.hstack(parts + ([dates.calendar_features(local)] if self.calendar else []))

    def complaint(self, text: str) -> str:
        shown = repr(text[:40])
        if self.kind == "number":
            return f"{shown} is not a number"
        if time := timestamps.read_time(text, self.day_first):
            if time[1] == timestamps.UNKNOWN_ZONE:
                return (
                    f"the zone of {shown} is ambiguous or unknown; write an offset, such as -0600"
                )
            return f"{shown} has a zone, but the model's times have none; write it as they were"
        if not timestamps.TWO_WAYS.match(text.strip()):
            return f"{shown} is not a date"
        if self.day_first is None:
            return f"{shown} may have the day or the month first; write it as YYYY-MM-DD"
        order, other = ("day", "month") if self.day_first else ("month", "day")
        return f"{shown} is not a date with the {order} first (see --{other}-first)"


def infer(
    name: str,
    column: Column,
    declared: str | None,
    decimal: str,
    day_first: bool | None,
    zone: str = "",
    is_clock: bool = False,
) -> tuple[Field, str | None]:
    """Return the field for a column that begins with these values, and any notice about it.

    `declared` and `zone` are the kind and the time zone that its source gives it.
    """
    if declared == "category":
        return Field("category"), None
    if (values := _plain_numbers(column, decimal)) is not None and declared != "date":
        values = values[~np.isnan(values)]
        if len(values) == 0 and declared is None:
            return Field("empty"), None
        is_id = ID_NAME.fullmatch(name) and not is_clock and _all_differ(values)
        if is_id and (values == np.round(values)).all():
            return Field(
                "ignored"
            ), f"column {name!r} looks like an id, and is left out (see --categorical)"
        if not (declared or is_clock) and _are_long_ids(column, values):
            return Field("category"), f"column {name!r} has numbers so long that they are ids"
        if is_clock and not declared and (period := timestamps.period_of(values)):
            return Field("date", calendar=True, zone=Zone(naive=True), period=period), None
        if declared or not timestamps.are_digit_dates(values, is_clock):
            return Field("number", words=words.accepted_among(values)), None
        declared = "date"

    cells = timestamps.as_date_text(column).to_pylist()
    texts = [text.strip() for text in cells if not numbers.is_missing(text or "")]
    counts = collections.Counter(texts)
    n_others = itertools.accumulate(
        n * (not timestamps.looks_like_date(t)) for t, n in counts.items()
    )
    are_dates = texts and all(_are_misfits(n, len(texts)) for n in n_others)
    if declared == "date" or (are_dates and not units.reach_over_a_day(texts)):
        return _date_field(name, texts, day_first, zone)
    unit = units.common_unit(texts)
    read = {text: numbers.read_number(text, ".", unit) for text in counts}
    others = collections.Counter({text: n for text, n in counts.items() if read[text] is None})
    rare = _are_misfits(others.total(), len(texts))
    if declared == "number" or rare or words.are_few(others, len(counts) - len(others), unit):
        # The column's own name is a header that came again.
        meant = [
            text for text in others if text != name and (not rare or words.is_meant(text, unit))
        ]
        found = np.array([value for value in read.values() if value is not None])
        accepted = words.accepted_among(found)
        if meant and not declared:
            accepted = "words" if all(words.is_meant(text, unit) for text in meant) else "any"
        return Field("number", unit=unit, words=accepted), None
    if _all_differ(np.array(texts, object)) and _count_up(texts):
        return Field("ignored"), f"column {name!r} numbers the rows, and is left out"
    return Field("category" if texts else "empty"), None


def first_value(column: Column) -> Column:
    """Return a column cut to its first value, which must tell its kind if it began empty."""
    if is_numeric(column):
        present = ~np.isnan(numbers.read_numbers(column, ".", "")[0])
    else:
        texts, codes = distinct(as_text(column))
        present = np.array([not numbers.is_missing(text or "") for text in texts], bool)[codes]
    first = int(np.argmax(present)) if len(present) else 0
    return column[first : first + 1]


def guess_decimal(columns: list[Column]) -> str:
    marks = _decimal_marks([column for column in columns if _plain_numbers(column, ".") is None])
    return max(marks, key=marks.__getitem__)


def decimal_of(columns: list[Column], usual: str) -> str:
    """Return the other mark only if some numbers show it, and none shows the `usual` one."""
    if usual == "." and guess_decimal(columns) == ".":
        return usual
    marks = _decimal_marks([column for column in columns if not is_numeric(column)])
    return usual if marks[usual] or not marks.total() else ".,".replace(usual, "")


def _decimal_marks(columns: list[Column]) -> collections.Counter[str]:
    cells = (cell for column in columns for cell in distinct(column)[0][:200])
    return numbers.decimal_marks(cell for cell in cells if isinstance(cell, str))


def _plain_numbers(column: Column, decimal: str) -> NDArray | None:
    if is_numeric(column):
        return numbers.read_numbers(column, decimal, "")[0]
    return numbers.read_plain(as_text(column), decimal)


def _are_long_ids(column: Column, values: NDArray) -> bool:
    """Whole numbers that no float can hold are ids, unless they are Unix time or of all sizes."""
    if values.max(initial=0) < 2**53:
        return False
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95], method="lower")
    if median < 2**53 or high / 50 > low or dates.is_unix_time(values / 1e9):
        return False
    return all(text.isdigit() for text in as_text(column).drop_null().to_pylist() if text)


def _are_misfits(count: int, n_values: int) -> bool:
    return count < n_values / 2 and count <= max(MAX_MISFIT_SHARE * n_values, 1)


def _all_differ(values: NDArray) -> bool:
    return len(values) >= MIN_ROWS and len(set(values.tolist())) > 0.9 * len(values)


def _count_up(texts: list[str]) -> bool:
    numbered = [re.fullmatch(r"\D{0,20}([0-9]{1,18})\D{0,5}", text) for text in texts]
    rises = np.diff([int(match[1]) for match in numbered if match]) > 0
    return all(numbered) and bool(rises.mean() > 0.9)


def _date_field(
    name: str, texts: list[str], day_first: bool | None, zone: str
) -> tuple[Field, str | None]:
    guess, proven = timestamps.guess_order(texts)
    field = Field("date", day_first=guess if day_first is None else day_first)
    wall, offsets, _ = timestamps.read_times(np.array(texts, object), field.day_first)
    named = {
        timestamps.zone_name(text) for text, time in zip(texts, wall, strict=True) if time == time
    }
    field.zone = Zone.of(wall, offsets, zone or (named.pop() if len(named) == 1 else ""))
    field.calendar = not texts or not all(map(timestamps.TIME.match, texts))
    field.clock = bool((wall % dates.DAY > 0).any())
    if len(texts) < MIN_ROWS or not field.calendar:
        field.clock |= any(":" in text or "T" in text[8:11] for text in texts)
    if proven or day_first is not None:
        return field, None
    order = "day" if guess else "month"
    return field, f"dates in column {name!r} are read with the {order} first (see --day-first)"
