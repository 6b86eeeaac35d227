"""Words in a column of numbers: "unknown", a bound such as "<8", or a code such as "C536379"."""

import collections
import math
import re

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.numbers import read_number
from jbels.data.encoding.spellings import TRUTH

BOUND = re.compile(r"[<>≤≥]=?(.+)|(.+)\+")
CODE = re.compile(r"[A-Za-z]{1,4}[-_]?[0-9]{3,}[A-Za-z]{0,2}|[0-9]{5,}-?[A-Za-z]{1,2}")
UNKNOWN = frozenset(["unknown", "unk", "missing", "n.a.", "n.d.", "not available", "undefined"])
# However often they come, so many different words leave a column one of numbers, if that has more
# than so many different numbers.
MAX_WORDS, MIN_NUMBERS = 8, 16


def read_word(
    text: str, accepted: str, decimal: str, unit: str, common: bool
) -> tuple[float, bool] | None:
    """Read a text that is no number. Return its value and its flag, or `None` to refuse it.

    Args:
        accepted: See `Field.words`.
        common: Whether to accept a bound, or a word for "unknown", in any column.
    """
    text = text.strip()
    if accepted == "truth" and text.lower() in TRUTH:
        return TRUTH[text.lower()], False
    bound = _bound(text, decimal, unit)
    if (
        accepted == "any"
        or (accepted == "words" and is_meant(text, unit))
        or (accepted == "codes" and CODE.fullmatch(text))
        or (common and (bound is not None or text.lower() in UNKNOWN))
    ):
        return math.nan if bound is None else bound, True
    return None


def accepted_among(numbers: NDArray) -> str:
    """Return the `Field.words` of a column whose first rows hold only these numbers."""
    if len(numbers) and np.isin(numbers, (0, 1)).all():
        return "truth"
    return "codes" if len(numbers) and (numbers == np.abs(np.round(numbers))).all() else ""


def are_few(words: collections.Counter[str], n_numbers: int, unit: str) -> bool:
    """Tell whether words leave a column with so many different numbers one of numbers."""
    return n_numbers > MIN_NUMBERS and sum(_bound(w, ".", unit) is None for w in words) <= MAX_WORDS


def is_meant(text: str, unit: str) -> bool:
    """Tell a word from a damaged number, such as "12x"."""
    has_digit = any(map(str.isdigit, text))
    return not has_digit or bool(CODE.fullmatch(text)) or _bound(text, ".", unit) is not None


def _bound(text: str, decimal: str, unit: str) -> float | None:
    match = BOUND.fullmatch(text)
    return read_number(match[1] or match[2], decimal, unit) if match else None
