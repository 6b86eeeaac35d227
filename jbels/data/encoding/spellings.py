"""Find the known category or class that another spelling stands for, such as "t" for true."""

import functools
import re
from collections.abc import Iterable

import numpy as np

TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0)
TRUTH |= dict.fromkeys(["false", "f", "no", "n", "0"], 0.0)
BOOLEANS = "true", "false"
# Unicode's space separators, such as the no-break space.
SPACE = re.compile("[ \u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")


class Spellings:
    """Known keys by what they mean. A key is respelled only where exactly one of them fits."""

    def __init__(self, known: Iterable[str], hashes_others: bool = False) -> None:
        """With `hashes_others`, an unknown code gets the leading zeros that the known ones have."""
        self._known: dict[str, None] = {}
        self._by_meaning: dict[str, list[str]] = {}
        self.hashes_others, self._padded_width = hashes_others, 0
        self._first: list[str] = []
        for key in known:
            self.add(key)

    def __len__(self) -> int:
        return len(self._known)

    def knows(self, key: str) -> bool:
        return key in self._known

    def add(self, key: str) -> None:
        if key not in self._known:
            self._known[key] = None
            self._first += [key] * (len(self._first) < 2)
            if meaning := _meaning(key):
                self._by_meaning.setdefault(meaning, []).append(key)
            if key.isdigit() and key.startswith("0") and key != "0":
                self._padded_width = self._padded_width or len(key)

    def key(self, key: str) -> str:
        """Return the known key that fits, or else the one that the value is to have."""
        if key in self._known or not (meaning := _meaning(key)):
            return key
        fitting = self._by_meaning.get(meaning, [])
        if " " in meaning:
            return fitting[0] if fitting else meaning if self.hashes_others else key
        if len(fitting) == 1 and self._fits(key, fitting[0]):
            return fitting[0]
        if self.hashes_others and meaning.isdigit() and key.isdigit():
            return meaning.zfill(self._padded_width)
        return key

    def _fits(self, key: str, known: str) -> bool:
        if key[0].isdigit() and known[0].isdigit():
            # A version 1.10 comes after 1.1, while the float 1.1 may have been written as 1.10.
            return "." not in key or len(key) < len(known) or bool(_as_float32(key))
        key, known = key.lower(), known.lower()
        if key not in TRUTH or known not in TRUTH:
            return False
        # Among other letters, "f" may be female and "y" yellow.
        if (key in BOOLEANS or known in BOOLEANS) and {"0", "1"} <= self._by_meaning.keys():
            return True
        truths = {TRUTH.get(first.lower()) for first in self._first}
        two_letters = (key + known).isalpha() and len(key + known) == 2 and key != known
        return None not in truths and (len(truths) == 2 or not two_letters)


def has_spellings(key: str) -> bool:
    return _meaning(key) is not None


def with_plain_spaces(key: str) -> str:
    return key if key.isascii() else SPACE.sub(" ", key)


def _meaning(key: str) -> str | None:
    """Return a truth value, a number or a text with spaces in one spelling, or else `None`."""
    if " " in (spaced := with_plain_spaces(key)):
        return spaced
    return _short_meaning(key) if len(key) <= 40 else None


@functools.lru_cache(2**14)
def _short_meaning(key: str) -> str | None:
    if key.lower() in TRUTH:
        return f"{TRUTH[key.lower()]:.0f}"
    if re.fullmatch(r"[0-9]+", key):
        return key.lstrip("0") or "0"
    if not re.fullmatch(r"[0-9]+\.[0-9]+", key):
        return None
    return _as_float32(key) or key.rstrip("0")


def _as_float32(key: str) -> str | None:
    """Return 0.1 for 0.10000000149011612, which is how Python writes that float32."""
    is_one = len(key) > 14 and float(key) < 1e16 and float(np.float32(key)) == float(key)
    return str(np.float32(key)) if is_one else None
