"""Categories and class labels: when two spellings are the same, and the table of classes."""

import dataclasses
import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.numbers import read_number
from jbels.data.table import Column, distinct, is_null

# Unlike in a column of numbers, case counts here, and "None" and "-" are values.
MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>"])
WHOLE = re.compile(r"\+?(-?[0-9]+)(\.0*)?")


def key_of(value: object) -> str | None:
    """Return what identifies a category, or `None` for a missing one. 1, "+1" and 1.0 are one."""
    if is_null(value) or (text := unicodedata.normalize("NFC", str(value)).strip()) in MISSING:
        return None
    if whole := WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def label_order(value: object) -> tuple[bool, float, str]:
    """Sort numbers by their size, and before texts."""
    number = read_number(key := key_of(value) or "", ".", "")
    return (True, 0, key) if number is None or number != number else (False, number, key)


@dataclasses.dataclass(frozen=True)
class Coded:
    """A column as its distinct values, their keys, and each row's place among them."""

    values: list[object]
    keys: list[str | None]
    codes: NDArray

    @staticmethod
    def of(column: Column) -> "Coded":
        values, codes = distinct(column)
        return Coded(values, [key_of(value) for value in values], codes)

    def __getitem__(self, rows: NDArray) -> "Coded":
        return Coded(self.values, self.keys, self.codes[rows])

    def unknown(self, known: dict[str, int]) -> dict[str, tuple[int, object]]:
        """Return the other keys in order of appearance, each with its first row and its value."""
        found: dict[str, tuple[int, object]] = {}
        if any(key is not None and key not in known for key in self.keys):
            codes, rows = np.unique(self.codes, return_index=True)
            for row, code in sorted(zip(rows.tolist(), codes.tolist(), strict=True)):
                if (key := self.keys[code]) is not None and key not in known:
                    found.setdefault(key, (row, self.values[code]))
        return found


@dataclasses.dataclass
class Labels:
    """The classes in the order of their indices, in the user's own spelling, and found by key."""

    values: list[object] = dataclasses.field(default_factory=list)
    index: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, value: object) -> None:
        if (key := key_of(value)) is not None and key not in self.index:
            self.index[key] = len(self.values)
            self.values.append(value.item() if isinstance(value, np.generic) else value)

    def add_sorted(self, values: list[object]) -> None:
        """Add classes in an order that tells nothing of which came first."""
        for value in sorted(values, key=label_order):
            self.add(value)

    def indices(self, column: Coded) -> NDArray[np.int32]:
        return np.array([self.index.get(key or "", -1) for key in column.keys], np.int32)[
            column.codes
        ]

    def array(self) -> NDArray:
        if len({type(value) for value in self.values}) == 1 and np.isscalar(self.values[0]):
            return np.array(self.values)
        return np.fromiter(self.values, object, len(self.values))


def as_written(text: object) -> object:
    """Return a label from a text file, as a whole number if that would be written the same."""
    if not isinstance(text, str):
        return text
    text = unicodedata.normalize("NFC", text).strip()
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
