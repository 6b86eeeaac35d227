"""What kind of column each one is, as told from the first rows, and how its values are read."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding import dates, numbers
from jbels.data.table import Column, as_text, distinct, is_numeric

# A column is of numbers or dates if at most this share of it is not. The rest are then errors.
MAX_MISFIT_SHARE = 0.05
# With fewer rows than this, values that are all different may still be categories.
MIN_ROWS = 50
ID_NAME = re.compile(r"(.*[\s_.-])?(id|index|row|key)|Unnamed: 0|(?-i:.*[a-z]I[Dd])", re.IGNORECASE)
# A column that has been read: `Coded` for categories, and else a matrix. Its field tells which.
Values: TypeAlias = Any


@dataclasses.dataclass
class Field:
    """One input column.

    Attributes:
        kind: "number", "date", "category", "ignored", or "empty" until it has held a value.
        unit: What is stripped from the end of a number.
        clock: Whether a date has features for its time of day.
        calendar: Whether it has them for its weekday and season.
        slot: The first feature of a number or a date, or of a category's hash buckets.
        categories: The feature of each category that has one of its own.
        hash_slot: With `Features.extended`, the feature that holds a category's hash.
        gap_slot: With `Features.extended`, the flag for a missing value, once one has come.
        per_second: For a clock of numbers, how many of its units make a second.
    """

    kind: str
    unit: str = ""
    day_first: bool = False
    clock: bool = False
    calendar: bool = False
    slot: int | None = None
    categories: dict[str, int] = dataclasses.field(default_factory=dict)
    hash_slot: int | None = None
    gap_slot: int | None = None
    per_second: float = 1.0

    @property
    def width(self) -> int:
        """The number of features of a number or a date."""
        return self.clock * dates.CLOCK_WIDTH + self.calendar * dates.CALENDAR_WIDTH or 1

    def read(self, column: Column, decimal: str) -> tuple[NDArray, NDArray | None]:
        """Return the features of numbers or dates, and which rows cannot be read."""
        if self.kind == "number":
            values, bad = numbers.read_numbers(column, decimal, self.unit)
            return values[:, None], bad
        times = dates.read_times(column, self.day_first)
        parts = [dates.clock_features(times.local)] if self.clock else []
        parts += [dates.calendar_features(times.local)] if self.calendar else []
        return np.hstack(parts), times.bad

    def complaint(self, text: str) -> str:
        if self.kind == "number":
            return f"{text[:40]!r} is not a number"
        if not dates.TWO_WAYS.match(text.strip()):
            return f"{text[:40]!r} is not a date"
        order, other = ("day", "month") if self.day_first else ("month", "day")
        return f"{text[:40]!r} is not a date with the {order} first (see --{other}-first)"


def infer(
    name: str, column: Column, declared: str | None, decimal: str, day_first: bool | None
) -> tuple[Field, str | None]:
    """Return the field for a column that begins with these values, and any notice about it."""
    if declared == "category":
        return Field("category"), None
    if (values := _plain_numbers(column, decimal)) is not None and declared != "date":
        values = values[~np.isnan(values)]
        if len(values) == 0 and declared is None:
            return Field("empty"), None
        if ID_NAME.fullmatch(name) and _all_differ(values) and (values == np.round(values)).all():
            return Field("ignored"), f"column {name!r} looks like an id, and is left out"
        return Field("number"), None

    words, codes = distinct(as_text(column))
    present = np.array([word is not None and not numbers.is_missing(word) for word in words], bool)
    texts = [words[code].strip() for code in codes[present[codes]]]
    unit = numbers.common_unit(texts)
    if declared == "date" or _mostly(texts, dates.looks_like_date):
        return _date_field(name, texts, day_first)
    if declared == "number" or _mostly(
        texts, lambda t: numbers.read_number(t, ".", unit) is not None
    ):
        return Field("number", unit=unit), None
    if _all_differ(np.array(texts, object)):
        return Field("ignored"), (
            f"column {name!r} looks like an id or free text, and is left out (see --categorical)"
        )
    return Field("category" if texts else "empty"), None


def first_value(column: Column) -> Column:
    """Return a column cut to its first value, which must tell its kind if it began empty."""
    if is_numeric(column):
        return column
    words, codes = distinct(as_text(column))
    present = np.array([word is not None and not numbers.is_missing(word) for word in words], bool)
    first = int(np.argmax(present[codes])) if len(codes) else 0
    return column[first : first + 1]


def guess_decimal(columns: list[Column]) -> str:
    texts = [as_text(column) for column in columns if _plain_numbers(column, ".") is None]
    return numbers.guess_decimal(word for text in texts for word in distinct(text)[0][:200] if word)


def _plain_numbers(column: Column, decimal: str) -> NDArray | None:
    if is_numeric(column):
        return numbers.read_numbers(column, decimal, "")[0]
    return numbers.read_plain(as_text(column), decimal)


def _mostly(texts: list[str], fits: Callable[[str], bool]) -> bool:
    verdicts = {text: fits(text) for text in set(texts)}
    misfits = sum(not verdicts[text] for text in texts)
    return misfits < len(texts) / 2 and misfits <= max(MAX_MISFIT_SHARE * len(texts), 1)


def _all_differ(values: NDArray) -> bool:
    return len(values) >= MIN_ROWS and len(set(values.tolist())) > 0.9 * len(values)


def _date_field(name: str, texts: list[str], day_first: bool | None) -> tuple[Field, str | None]:
    guess, proven = dates.guess_order(texts)
    field = Field(
        "date",
        day_first=guess if day_first is None else day_first,
        clock=any(":" in text or "T" in text[8:11] for text in texts),
        calendar=not texts or not all(map(dates.TIME.match, texts)),
    )
    if len(texts) >= MIN_ROWS and field.calendar:
        local = dates.read_times(as_text(np.array(texts, object)), field.day_first).local
        field.clock = bool((local % dates.DAY > 0).any())
    if proven or day_first is not None:
        return field, None
    order = "day" if guess else "month"
    return field, f"dates in column {name!r} are read with the {order} first (see --day-first)"
