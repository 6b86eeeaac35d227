"""From bytes to numbered runs of whole lines, whatever the encoding and the line ends."""

import codecs
import io
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jbels.data.limits import Limits

HEAD_LINES = 200
HEAD_SIZE = 2**23


class Lines(NamedTuple):
    """Lines that each end with a line feed. No text means that a pipe has nothing for now."""

    first: int
    text: str

    def numbered(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n")[:-1], self.first)

    def after(self, count: int) -> "Lines":
        return Lines(self.first + count, self.text.split("\n", count)[count])


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# The first byte that is not UTF-8 may come after millions of lines, so each is judged alone.
codecs.register_error("jbels-cp1252", _as_windows_text)


def decode(
    pieces: Iterator[bytes], head: bytes, encoding: str | None, limits: Limits
) -> Iterator[Lines]:
    encoding = encoding or _guess_encoding(head)
    errors = "jbels-cp1252" if encoding == "utf-8" else "replace"
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding {encoding!r}") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    line, rest = 1, ""
    for piece in pieces:
        text = rest + decoder.decode(piece)
        text = text.lstrip("\ufeff") if line == 1 else text
        end = text.rfind("\n") + 1
        limits.enforce_line(text.find("\n") if end else len(text), line)
        text, rest = text[:end], text[end:]
        if text or not piece:
            yield Lines(line, text)
        line += text.count("\n")
    if rest := (rest + decoder.decode(b"", final=True)).removesuffix("\n").rstrip("\x1a"):
        yield Lines(line, rest + "\n")


def _guess_encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, high_bytes in ("utf-16-le", head[1::2]), ("utf-16-be", head[::2]):
        if high_bytes.count(0) > len(head) / 4 and head.count(0) < 0.6 * len(head):
            return encoding
    return "utf-8"


def peek(runs: Iterator[Lines], suffices: Callable[[str], bool]) -> tuple[str, Iterator[Lines]]:
    """Return the first lines, and all runs again. An idle pipe ends the wait if they suffice."""
    text, failure = "", []
    try:
        for run in runs:
            text += run.text
            plenty = text.count("\n") >= HEAD_LINES or len(text) >= HEAD_SIZE
            if plenty or (not run.text and suffices(text)):
                break
    except ValueError as error:
        if not text:
            raise
        failure.append(error)
    return text, itertools.chain([Lines(1, text)], _raising(failure), runs)


def _raising(errors: list[ValueError]) -> Iterator[Lines]:
    for error in errors:
        raise error
    yield from ()
