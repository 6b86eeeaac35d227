"""From bytes to numbered runs of whole lines, whatever the encoding and the line ends."""

import codecs
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import chardet

from jbels.data.limits import Limits

HEAD_LINES = 200
HEAD_SIZE = 2**23
# UTF-8, and the code pages in which Windows saves text. chardet knows 950 as Big5-HKSCS.
CODE_PAGES = 874, 932, 949, *range(1250, 1259)
ENCODINGS = ["utf-8", "gb18030", "big5hkscs", *(f"cp{page}" for page in CODE_PAGES)]
# A few accented words fit several code pages about equally, and the Western one is the commonest.
PRIOR, EARLIER = {"cp1252": 0.025}, 0.04


class Lines(NamedTuple):
    """Lines that each end with a line feed. No text means that a pipe has nothing for now."""

    first: int
    text: str

    def numbered(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n")[:-1], self.first)

    def after(self, count: int) -> "Lines":
        return Lines(self.first + count, self.text.split("\n", count)[count])


@dataclasses.dataclass
class Decoder:
    """Without an `encoding`, that is guessed from the first lines which are not ASCII.

    Attributes:
        earlier: The code page that was guessed for other files of its folder, if any.
        unfinished_line: The number of the last line, once it is known to have no line end.
    """

    encoding: str | None
    limits: Limits
    earlier: set[str] = dataclasses.field(default_factory=set)
    notices: list[str] = dataclasses.field(default_factory=list)
    unfinished_line: int | None = None

    def decode(self, pieces: Iterator[bytes], head: bytes) -> Iterator[Lines]:
        # This tells the forms of Unicode by their byte-order marks or their zeros, in any text.
        if self.encoding is None and (form := json.detect_encoding(head)) != "utf-8":
            self.encoding = form
        guessing, flawless = self.encoding is None, True
        # Latin-1 keeps every byte, so that lines can be cut before their encoding is known.
        for run in self._runs(pieces, self.encoding or "latin-1"):
            if guessing and not run.text.isascii():
                run = Lines(run.first, self._guessed(run.text.encode("latin-1")))
            if flawless and (index := run.text.find("\ufffd")) >= 0:
                line, flawless = run.first + run.text.count("\n", 0, index), False
                self.notices.append(
                    f"line {line} has a character that could not be read as {self.encoding} "
                    "(see --encoding)"
                )
            yield run

    def _guessed(self, data: bytes) -> str:
        if self.encoding is None:
            self.encoding = _guess_encoding(data, PRIOR | dict.fromkeys(self.earlier, EARLIER))
            if self.encoding != "utf-8":
                if others := self.earlier - {self.encoding}:
                    raise ValueError(
                        f"its text looks like {self.encoding}, but an earlier file's like "
                        f"{others.pop()}; name the right one with --encoding, or save all as UTF-8"
                    )
                self.earlier.add(self.encoding)
                name = re.sub(r"cp(?=125)", "Windows-", self.encoding)
                self.notices.append(
                    f"the text is not UTF-8, and is read as {name} (see --encoding)"
                )
        return data.decode(self.encoding, "replace")

    def _runs(self, pieces: Iterator[bytes], encoding: str) -> Iterator[Lines]:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"there is no text encoding {encoding!r}") from None
        characters = codecs.getincrementaldecoder(encoding)("replace")
        decoder, line, rest = io.IncrementalNewlineDecoder(characters, True), 1, ""
        for piece in pieces:
            text = rest + decoder.decode(piece)
            text = text.lstrip("\ufeff") if line == 1 else text
            end = text.rfind("\n") + 1
            self.limits.enforce_line(text.find("\n") if end else len(text), line)
            text, rest = text[:end], text[end:]
            if text or not piece:
                yield Lines(line, text)
            line += text.count("\n")
        if rest := (rest + decoder.decode(b"", final=True)).rstrip("\x1a"):
            self.unfinished_line = None if rest.endswith("\n") else line
            yield Lines(line, rest.removesuffix("\n") + "\n")


def _guess_encoding(data: bytes, prior: dict[str, float]) -> str:
    """chardet is shown each word that is not ASCII once, since digits and repeats mislead it."""
    words = dict.fromkeys(word for word in re.split(rb"[\0-?]+", data) if not word.isascii())
    guesses = chardet.detect_all(
        b" ".join(words), ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False
    )
    best = max(
        guesses, key=lambda guess: guess["confidence"] + prior.get(guess["encoding"] or "", 0)
    )
    return (best["encoding"] or "utf-8").replace("big5hkscs", "cp950")


def peek(runs: Iterator[Lines], suffices: Callable[[str], bool]) -> tuple[str, Iterator[Lines]]:
    """Return the first lines, and all runs again. An idle pipe ends the wait if they suffice."""
    text, failure = "", None

    def again() -> Iterator[Lines]:
        yield Lines(1, text)
        if failure:
            raise failure
        yield from runs

    try:
        for run in runs:
            text += run.text
            plenty = text.count("\n") >= HEAD_LINES or len(text) >= HEAD_SIZE
            if plenty or (not run.text and suffices(text)):
                break
    except ValueError as error:
        if not text:
            raise
        failure = error
    return text, again()
