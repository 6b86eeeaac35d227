"""What a live model is asked, what it answers, and why it may refuse."""

import dataclasses
import datetime
import decimal
import reprlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jbels.data.encoding.rows import Row
from jbels.data.table import is_null

# The most characters in an id, a label or a column's name, and in a cell.
MAX_NAME, MAX_TEXT = 256, 10_000
ItemKind = Literal["predict", "label", "learn", "tick"]


@dataclasses.dataclass(slots=True)
class Item:
    """One event, one label or both, as the caller gave them. A "tick" only lets time pass.

    Attributes:
        received: The wall clock, in seconds since 1970.
        replace: Whether the label is to correct an earlier one, which a server sees to.
        explain: How many reasons a server is to give for its answer.
        was_taken: Whether it was taken once before, so that its class is not refused now.
        is_rolled_back: Whether it is an event that a rollback has kept. No row expires for it.
        has_counted: Is set once its event or label is taken, and so not for a repeat.
    """

    kind: ItemKind
    received: float
    id: object = None
    features: object = None
    label: object = None
    replace: bool = False
    explain: int = 0
    was_taken: bool = False
    is_rolled_back: bool = False
    has_counted: bool = False


@dataclasses.dataclass(frozen=True)
class Answer:
    """What `Online.predict` says of a row.

    Attributes:
        id: The row's id, which is made up if none was given.
        prediction: A label, or in regression a number, or a list of them for several targets. It
            is `None` while no class is known, and for a key of a fleet that has had no label.
        probabilities: That of each class known so far. `None` in regression.
        deviation: The prediction's standard deviation, from KalmanBELS in regression.
        lower: With `upper`, the bounds of its interval.
        decision: Whether the row is flagged, if the model has a threshold, costs or a budget.
    """

    id: Any
    prediction: Any
    probabilities: dict[Any, float] | None = None
    deviation: Any = None
    lower: Any = None
    upper: Any = None
    decision: bool | None = None


class BadItem(ValueError):
    """An item that was refused, and has changed nothing."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field, self.cause = field, cause

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}"


class UnknownId(BadItem):
    """A label for which no row waits."""


class Contradiction(BadItem):
    """A label that differs from the one with which its row was learned."""


class Defaulted(Contradiction):
    """A label that differs from the default, with which its row was learned when it expired."""


def shown(value: object) -> str:
    """Return a value for a message, cut short, in characters that any output can encode."""
    return reprlib.repr(value)


def read_id(value: object) -> str:
    """Return what identifies a row. 7 and "7" are one id."""
    if type(value) is str and 0 < len(value) <= MAX_NAME and value.isascii():
        return value
    if (type(value) is int or isinstance(value, np.integer)) and abs(int(value)) < 1e100:
        return str(value)
    if value is None:
        raise BadItem("id", "it is missing")
    if not isinstance(value, str) or not value:
        raise BadItem("id", f"it must be a text or a whole number, not {shown(value)}")
    return _checked_text("id", value, MAX_NAME)


def read_cells(features: object) -> Row:
    """Return a copy of a row that holds only Python's numbers, texts and `None`."""
    if features is None:
        raise BadItem("features", "they are missing")
    if type(features) is not dict and not isinstance(features, Mapping):
        raise BadItem("features", f"they must map column names to values, not be {shown(features)}")
    cells: Row = {}
    for key, value in features.items():
        is_plain = type(key) is str and len(key) <= MAX_NAME and key.isascii()
        name = key if is_plain else _checked_text("features", str(key), MAX_NAME)
        if type(value) is float and -1e300 <= value <= 1e300:
            cells[name] = value
        else:
            cells[name] = read_cell(f"features.{name}", value, MAX_TEXT)
    return cells


def read_label(given: object) -> object:
    """Return a label that holds only Python's numbers and texts. Targets may be several."""
    if type(given) is int and abs(given) < 1e100:
        return given
    if isinstance(given, Mapping):
        return {name: read_cell("label", value, MAX_NAME) for name, value in given.items()}
    if isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0:
        return [read_cell("label", value, MAX_NAME) for value in given]  # type: ignore[attr-defined]
    return read_cell("label", given, MAX_NAME)


def read_cell(field: str, value: object, max_length: int) -> str | float | None:
    if isinstance(value, str):
        return _checked_text(field, str(value), max_length)
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, decimal.Decimal):
        value = float(value)
    if isinstance(value, int | float):
        if abs(value) > 1e300:
            raise BadItem(field, "the number is too large")
        return value if value == value else None
    if not isinstance(value, np.ndarray) and is_null(value):
        return None
    if isinstance(value, datetime.date | datetime.time | np.datetime64):
        return str(value)
    raise BadItem(field, f"it must be a number, a text or a date, not {shown(value)}")


def _checked_text(field: str, text: str, max_length: int) -> str:
    if len(text) > max_length:
        raise BadItem(field, f"{shown(text)} is longer than {max_length:,} characters")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise BadItem(field, f"{shown(text)} is not valid Unicode") from None
    return text
