"""Ids and free text: how they are recognised, and the hashes that stand for them in a row."""

import functools
import hashlib
import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.categories import Coded

# A column with more values than this in its first rows is one of ids. So is one with fewer, down
# to `MIN_IDS`, if the later half of those rows adds new values nearly as fast as the first.
MANY_IDS, MIN_IDS, STILL_GROWING = 100, 24, 1.5
# Free text has so many words on average. In a script without spaces each character starts one.
TEXT_WORDS = 2.5
# A row keeps its first so many different words. Rows are padded to a multiple of `WORD_STEP`.
MAX_WORDS, WORD_STEP, MAX_CHARACTERS = 256, 16, 10_000
LARGEST, SCRAMBLE = 1e15, 0x9E3779B1
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Marks are part of a word, as the vowels of Indian scripts are. An emoji is a word of its own.
WORD = re.compile(
    rf"(?=([{UNSPACED}]{{1,2}}))[{UNSPACED}]"
    rf"|((?:(?![{UNSPACED}])[\w\u0300-\u036f\u0900-\u0dff])+|[\u2600-\u27bf\U0001f300-\U0001faff])"
)
ROUNDED = re.compile(r"[0-9](\.[0-9]+)?[eE]\+[1-9][0-9]")
Hashes = TypeVar("Hashes", int, NDArray)
HAS_UNSPACED = re.compile(f"[{UNSPACED}]")


def reading_of(column: Coded) -> str:
    """Return "id" or "text" for a column that begins so, or "" for plain categories."""
    keys = [key for key in map(column.keys.__getitem__, column.codes.tolist()) if key is not None]
    distinct = dict.fromkeys(keys)
    growing = len(distinct) >= STILL_GROWING * len(set(keys[: len(keys) // 2]))
    if len(distinct) <= MANY_IDS and not (len(distinct) >= MIN_IDS and growing):
        return ""
    sizes = [len(key.split()) + len(HAS_UNSPACED.findall(key)) / 2 for key in distinct]
    return "text" if np.mean(sizes) >= TEXT_WORDS else "id"


def form_of(column: Coded) -> str:
    """Return "digits", "rounded", "lower" or "upper" if all of some ids are so, and else ""."""
    keys = [key for key in column.keys if key is not None]
    if all(map(str.isdigit, keys)):
        return "digits"
    if all(map(is_rounded, keys)):
        return "rounded"
    text = "".join(keys)
    return "lower" if text.islower() else "upper" if text.isupper() else ""


def in_form(key: str, form: str) -> str:
    """Spell an id as its column's first ones were, if it is in the other case throughout."""
    if form == "lower" and key.isupper():
        return key.lower()
    if form == "upper" and key.islower():
        return key.upper()
    return str(float(key)) if form == "rounded" and key.isdecimal() and len(key) > 16 else key


def is_rounded(key: str) -> bool:
    """Tell whether an id has been through a float, or a spreadsheet, and has lost digits."""
    return "+" in key and ROUNDED.fullmatch(key) is not None


def about_rounded(text: str) -> str:
    return f"the id {text[:40]} has lost its last digits; keep ids as text or as whole numbers"


def recurs(column: Coded) -> bool:
    """Tell whether most of a column's values have come before."""
    present = np.array([key is not None for key in column.keys], bool)[column.codes]
    return len(np.unique(column.codes[present])) <= present.sum() / 2


@functools.lru_cache(2**16)
def id_hash(name: str, key: str | None) -> int:
    """Return a positive number of 63 bits. A missing id has one too, and 007 has that of 7."""
    text = f"{name}={(key.lstrip('0') or '0') if key and key.isdigit() else key or ''}"
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1 | 1


def word_hashes(key: str | None) -> tuple[int, ...]:
    """Return a positive number of 31 bits for each different word of a text."""
    return (_cached_words if len(key or "") <= 100 else _words)((key or "")[:MAX_CHARACTERS])


def _words(text: str) -> tuple[int, ...]:
    found = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    hashes = (zlib.crc32((pair or word).encode()) >> 1 | 1 for pair, word in found)
    return tuple(dict.fromkeys(hashes))


_cached_words = functools.lru_cache(2**14)(_words)


def id_term(hashed: Hashes) -> Hashes:
    """Return what stands for an id among a row's words: a negative number of 31 bits."""
    return -(hashed >> 32 | 1)


def crossed_term(hashed: int, index: int, amount: float) -> int:
    """Return the term for an id together with the size of one of its amounts, to about 10%."""
    fraction, exponent = math.frexp(min(max(amount, -LARGEST), LARGEST))
    return _crossed(hashed, index, 32 * exponent + math.floor(16 * fraction))


def crossed_terms(hashed: NDArray, index: int, amounts: NDArray) -> NDArray:
    fraction, exponent = np.frexp(amounts.clip(-LARGEST, LARGEST))
    return _crossed(hashed, index, 32 * exponent + np.floor(16 * fraction).astype(int))


def _crossed(hashed: Hashes, index: int, size: Hashes) -> Hashes:
    return -(((hashed >> 32) + (8 * size + index + 1) * SCRAMBLE) % 2**31 | 1)


def row_words(id_terms: Iterable[int], texts: Iterable[tuple[int, ...]]) -> list[int]:
    return [*id_terms, *dict.fromkeys(itertools.chain(*texts))][:MAX_WORDS]


def padded(rows: Sequence[Sequence[int]]) -> NDArray[np.int32]:
    lengths = np.fromiter(map(len, rows), int, len(rows))
    words = np.zeros((len(rows), -(-lengths.max(initial=1) // WORD_STEP) * WORD_STEP), np.int32)
    words[np.arange(words.shape[1]) < lengths[:, None]] = [*itertools.chain.from_iterable(rows)]
    return words
