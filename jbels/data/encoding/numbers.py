"""Numbers as people and spreadsheets write them."""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jbels.data.encoding import units
from jbels.data.table import Column, as_text, distinct, is_numeric

# What programs write for a missing value, where their format has none. In a column of categories
# only these spellings count, since "Na" and "Nan" may be names.
MARKERS = frozenset(
    ["?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", "\\N"]
)
# These are categories in a column of text, and mean no value in one of numbers.
PLACEHOLDERS = "", "none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#ref!", "#num!"  # noqa: RUF001
# MySQL writes these for a missing date.
ZERO_DATES = "0000-00-00", "0000-00-00 00:00:00"
NO_NUMBER = frozenset([*map(str.lower, MARKERS), *PLACEHOLDERS, *ZERO_DATES])
WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf}
CURRENCY = "$€£¥₹"
PLAIN = re.compile(r"([0-9]++[.,]?+[0-9]*+|[.,][0-9]++)(e[-+]?[0-9]+)?")
GROUPED = re.compile(
    r"([1-9][0-9]{0,2}([., '’])[0-9]{3}(?>(?:\2[0-9]{3})*))(?:(?!\2)[.,]([0-9]*))?"  # noqa: RUF001
)


def is_missing(text: str) -> bool:
    return text.strip().lower() in NO_NUMBER


def is_number(text: str, words: bool = True) -> bool:
    """Tell whether a text is a number; `words` lets "true" and "inf" count."""
    value = read_number(text, ".", "")
    return value is not None and value == value and (words or any(map(str.isdigit, text)))


def read_number(text: str, decimal: str, unit: str) -> float | None:
    """Return NaN for a missing value, and `None` for a text that is no number.

    `decimal` only decides forms such as 1,234 and 1.234, which can be read in two ways.
    """
    if is_missing(text := text.strip()):
        return math.nan
    is_timed = unit == units.DURATION or (not unit and " day" in text and ":" in text)
    if is_timed and (seconds := units.seconds_in(text)) is not None:
        return seconds
    text, factor = units.without_unit(text, unit)
    text = unicodedata.normalize("NFKC", text).strip().lower()
    if text in NO_NUMBER:
        return math.nan
    text, scale = text.replace("−", "-").strip(CURRENCY + " "), factor  # noqa: RUF001
    if text.startswith("(") and text.endswith(")"):
        text, scale = text[1:-1], -factor
    elif text.startswith("-") or text.endswith("-"):
        text, scale = text[1:] if text.startswith("-") else text[:-1], -factor
    text = text.removeprefix("+").strip(CURRENCY + " ")
    if text in WORDS:
        return scale * WORDS[text]
    grouped = GROUPED.fullmatch(text)
    if PLAIN.fullmatch(text) and not (grouped and grouped[2] != decimal):
        return scale * float(text.replace(",", "."))
    return grouped and scale * float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")


def read_numbers(column: Column, decimal: str, unit: str) -> tuple[NDArray, NDArray | None]:
    """Return float64 values with NaN where missing, and which are no numbers, if any may be."""
    if is_numeric(column):
        if isinstance(column, pa.Array):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), None
        return column.astype(float), None
    texts = as_text(column)
    if decimal == "," and isinstance(column, np.ndarray) and column.dtype == object:
        # A program's own floats have no decimal mark.
        is_float = np.array([isinstance(value, float | np.floating) for value in column], bool)
        texts = pc.if_else(is_float, pc.replace_substring(texts, ".", ","), texts)
    if (values := read_plain(texts, decimal)) is not None:
        return values, None
    words, codes = distinct(texts)
    read = [read_number(word or "", decimal, unit) for word in words]
    return np.array(read, float)[codes], np.array([value is None for value in read])[codes]


def read_plain(texts: pa.Array, decimal: str) -> NDArray | None:
    """Return the values if Arrow can read them all, which is fifty times as fast."""
    if decimal == ",":
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    for tidy in False, True:
        if tidy:
            texts = pc.utf8_trim_whitespace(texts)
            gaps = pc.is_in(pc.ascii_lower(texts), pa.array(NO_NUMBER))
            texts = pc.if_else(gaps, pa.scalar(None, pa.string()), texts)
        try:
            return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
    return None


def decimal_marks(texts: Iterable[str]) -> collections.Counter[str]:
    """Count the marks of the numbers which can be read in only one way."""
    votes = collections.Counter({".": 0, ",": 0})
    for text in texts:
        marks = re.findall(r"[.,]", text)
        if marks and is_number(text) and read_number(text, ".", "") == read_number(text, ",", ""):
            only_groups = len(marks) > 1 and len(set(marks)) == 1
            votes[".,".replace(marks[-1], "") if only_groups else marks[-1]] += 1
    return votes
