"""Categories and class labels: when two spellings are the same, and the table of classes."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Container

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.numbers import read_number
from jbels.data.encoding.spellings import Spellings, has_spellings, with_plain_spaces
from jbels.data.table import Column, distinct, is_null

WHOLE = re.compile(r"\+?(-?[0-9]+)(\.0*)?")
INTEGER = r"[-+]?(0|[1-9][0-9]{0,17})"


def key_of(value: object) -> str | None:
    """Return what identifies a category, or `None` for a blank one. 1, "+1" and 1.0 are one."""
    if is_null(value):
        return None
    text = str(value)
    return (_cached_key if len(text) <= MAX_CACHED_LENGTH else _key_of_text)(text)


def _key_of_text(text: str) -> str | None:
    if (text := unicodedata.normalize("NFC", text).strip()) == "":
        return None
    if whole := WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


# Most categories come again in every block.
MAX_CACHED_LENGTH, _cached_key = 64, functools.lru_cache(2**16)(_key_of_text)


def label_order(value: object) -> tuple[bool, float, str]:
    """Sort numbers by their size, and before texts."""
    number = read_number(key := key_of(value) or "", ".", "")
    return (True, 0, key) if number is None or number != number else (False, number, key)


@dataclasses.dataclass(frozen=True)
class Coded:
    """A column as its distinct values, their keys, and each row's index among them.

    The key of a missing value is `None`.
    """

    values: list[object]
    keys: list[str | None]
    codes: NDArray

    @staticmethod
    def of(column: Column) -> "Coded":
        values, codes = distinct(column)
        return Coded(values, [key_of(value) for value in values], codes)

    def __getitem__(self, rows: NDArray) -> "Coded":
        return Coded(self.values, self.keys, self.codes[rows])

    def without(self, markers: Container[str]) -> "Coded":
        return Coded(
            self.values, [None if key in markers else key for key in self.keys], self.codes
        )

    def respelled(self, known: Collection[str], room: float, full: bool = False) -> "Coded":
        """Give each value the known key that it stands for, if there is one.

        Args:
            room: So many keys may be known in all, as new ones are learned in order of appearance.
            full: Whether the keys beyond those are hashed already.
        """
        if not (new := [key for key in self.unknown(known) if has_spellings(key)]):
            return self
        spellings, keys = Spellings(known, full), {}
        for key in self.unknown(known) if len(known) < room else new:
            keys[key] = spelled = spellings.key(key)
            if len(spellings) < room:
                spellings.add(spelled)
            elif room and not spellings.knows(spelled) and not spellings.hashes_others:
                spellings.hashes_others = True
                keys[key] = spellings.key(key)
        return Coded(self.values, [key and keys.get(key, key) for key in self.keys], self.codes)

    def present(self) -> list[object]:
        return [value for value, key in zip(self.values, self.keys, strict=True) if key is not None]

    def count_markers(self) -> dict[str, int]:
        """Return how many rows hold each text that was taken for a missing value."""
        found: dict[str, int] = {}
        for code, key in enumerate(self.keys):
            marker = key_of(self.values[code]) if key is None else None
            if marker and (count := int(np.sum(self.codes == code))):
                found[marker] = found.get(marker, 0) + count
        return found

    def unknown(self, known: Container[str]) -> dict[str, tuple[int, object]]:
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
    """The classes in the order of their indices, in the user's own spelling, and found by key.

    Attributes:
        from_text: They were read from a text file, which does not say what type they have.
    """

    values: list[object] = dataclasses.field(default_factory=list)
    index: dict[str, int] = dataclasses.field(default_factory=dict)
    from_text: bool = False

    def add(self, value: object) -> None:
        if (key := key_of(value)) is not None and key not in self.index:
            vars(self).pop("_spellings", None)
            self.index[key] = len(self.values)
            self.values.append(value.item() if isinstance(value, np.generic) else value)

    def key_for(self, value: object) -> str | None:
        """Return the key of the class that a value stands for, be it a known or a new one."""
        key = key_of(value)
        if key is None or key in self.index or not has_spellings(key):
            return key
        return self._spellings.key(key)

    def find(self, value: object, absent: int = -1) -> int:
        """Return the index of the known class that a value stands for."""
        return self.index.get(self.key_for(value) or "", absent)

    @functools.cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.index)

    def add_sorted(self, values: list[object]) -> None:
        """Add classes in an order that tells nothing of which came first."""
        firsts = {with_plain_spaces(key): key for key in self.index}
        for value in sorted(values, key=label_order):
            if (key := key_of(value)) and firsts.setdefault(with_plain_spaces(key), key) == key:
                self.add(value)

    def indices(self, column: Coded) -> NDArray[np.int32]:
        return np.array([self.index.get(key or "", -1) for key in column.keys], np.int32)[
            column.codes
        ]

    def array(self) -> NDArray:
        if self.from_text and self.values:
            return _of_one_type([*map(str, self.values)])
        if len({type(value) for value in self.values}) == 1 and np.isscalar(self.values[0]):
            return np.array(self.values)
        return np.fromiter(self.values, object, len(self.values))


def _of_one_type(texts: list[str]) -> NDArray:
    """Return numbers if all the texts are different ones. A code such as 007 is none."""
    for kind, pattern in (int, INTEGER), (float, rf"{INTEGER}(\.[0-9]+)?([eE][-+]?[0-9]+)?"):
        if all(re.fullmatch(pattern, text) for text in texts):
            values = np.array([*map(kind, texts)])
            return values if len(np.unique(values)) == len(texts) else np.array(texts)
    return np.array(texts)


def as_written(text: object) -> object:
    """Return a label from a text file, as a whole number if that would be written the same."""
    if not isinstance(text, str):
        return text
    text = unicodedata.normalize("NFC", text).strip()
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
