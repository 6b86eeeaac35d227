"""Open a file, standard input, a generator or a data set, whatever its format."""

import contextlib
import dataclasses
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jbels.core.checks import check_choice
from jbels.data import named
from jbels.data.formats import arff, delimited, dialect, json_lines, libsvm, memory, text, unpacking
from jbels.data.limits import Limits
from jbels.data.table import Data, Table

FORMATS = ("csv", "parquet", "jsonl", "arff", "libsvm")


@dataclasses.dataclass(frozen=True)
class Stream:
    """A source and how to read it, from `jbels.data.read`. Each use reads it from its start."""

    source: str
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    seed: int = 0

    @contextlib.contextmanager
    def open(self, limits: Limits) -> Iterator[Table]:
        with contextlib.ExitStack() as stack:
            path = Path(self.source)
            if self.source == "-" or (path.exists() and not path.is_dir()):
                table = self._open_file(path, stack, limits)
            elif self.source in named.GENERATED:
                xs, ys = named.generate(self.source, self.seed)
                table = memory.open_data(np.asarray(xs), {"class": np.asarray(ys)})
            elif self.source in named.DATA_SETS:
                table = self._open_file(named.fetch(self.source), stack, limits)
            elif path.is_dir():
                raise ValueError(f"{self.source} is a folder, not a file")
            else:
                raise ValueError(
                    f"there is no file {self.source!r}, and `jbels datasets` lists no such name"
                )
            table.name = self.name
            yield table

    @property
    def name(self) -> str:
        return "standard input" if self.source == "-" else self.source

    def _open_file(self, path: Path, stack: contextlib.ExitStack, limits: Limits) -> Table:
        try:
            file = open(0 if self.source == "-" else path, "rb", 0, closefd=self.source != "-")  # noqa: SIM115
        except OSError as error:
            raise ValueError(f"cannot read {self.name}: {error.strerror}") from None
        stack.enter_context(file)
        status = os.fstat(file.fileno())
        live = not stat.S_ISREG(status.st_mode)
        try:
            table = self._parse(unpacking.unpack(file, stack), live, stack, limits)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
        table.live = live
        if not live:
            table.progress = lambda: file.tell() / status.st_size
        return table

    def _parse(
        self, stream: unpacking.Peeked, live: bool, stack: contextlib.ExitStack, limits: Limits
    ) -> Table:
        if self.format == "parquet" or (
            self.format is None and re.match(b"PAR1[\0-\x1f]", stream.head)
        ):
            with unpacking.naming_damage():
                return memory.read_parquet(stream.seekable_file(stack))
        pieces = unpacking.live_pieces(stream) if live else unpacking.pieces(stream)
        head, runs = text.peek(text.decode(pieces, stream.head, self.encoding, limits), _suffices)
        if not head.strip():
            raise ValueError("it is empty")
        if len(re.findall(r"[\0-\x08\x0e-\x19]", head[:2000])) > 1 + len(head[:2000]) / 30:
            raise ValueError(f"it is not text, nor in a known format ({', '.join(FORMATS)})")
        match self.format or _recognise(head):
            case "arff":
                return arff.read(runs, limits)
            case "jsonl":
                return json_lines.read(head, runs, limits)
            case "libsvm":
                return libsvm.read(runs, limits)
        return delimited.read(head, runs, limits, self.delimiter, self.header)


def read(
    source: str | os.PathLike,
    *,
    format: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
) -> Stream:
    """Return a stream for `jbels.evaluate` or `Model.predict`, which read it block by block.

    >>> read("sales.txt", delimiter=";", header=False).name
    'sales.txt'

    Args:
        source: A path, `"-"` for standard input, or a name that `jbels datasets` lists.
        format: `"csv"`, `"parquet"`, `"jsonl"`, `"arff"` or `"libsvm"`. Like the next three, it
            is told from the content by default.
        header: Whether a CSV file's first row names its columns.
        delimiter: The character between a CSV file's cells.
        encoding: The text encoding.
        seed: Fixes the rows of a generated stream.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    return Stream(os.fspath(source), format, header, delimiter, encoding, seed)


@contextlib.contextmanager
def open_table(data: Data, side_columns: dict[str, Data], limits: Limits) -> Iterator[Table]:
    """Open whatever `evaluate` takes. `side_columns` are columns that are given apart, by name."""
    if not isinstance(data, Stream | str | os.PathLike):
        yield memory.open_data(data, side_columns)
    elif side_columns:
        raise ValueError(
            f"for a file, name the column rather than giving {', '.join(side_columns)}"
        )
    else:
        with (data if isinstance(data, Stream) else read(data)).open(limits) as table:
            yield table


def _recognise(head: str) -> str:
    lines = [line.strip() for line in head.split("\n", text.HEAD_LINES)[:-1] if line.strip()]
    content = [line for line in lines if not line.startswith(("%", "#"))]
    if not content and lines and lines[0].startswith("%"):
        return "arff"
    first = "\n".join(content[:2])
    if re.match(r"@(relation|attribute)\b", first, re.IGNORECASE):
        return "arff"
    objects = sum(line.startswith('{"') and line.endswith("}") for line in content[:20])
    if re.match(r'(\[\s*)?\{\s*("|\}|$)', first) or 2 * objects > max(len(content[:20]), 2):
        return "jsonl"
    pairs = sum(bool(libsvm.LINE.match(line)) for line in content[:20])
    alone = sum(len(line.partition("#")[0].split()) == 1 for line in content[:20])
    return "libsvm" if pairs and 2 * (pairs + alone) > len(content[:20]) else "csv"


def _suffices(head: str) -> bool:
    """Tell whether the first lines of a slow pipe hold a row, and not just a title or a header."""
    lines = [line for line in head.split("\n") if line.strip() and not line.startswith("#")]
    if not lines or _recognise(head) != "csv":
        return bool(lines)
    cells = [re.split(r"[,;\t| ]", line) for line in lines]
    same_width = len(lines) > 1 and all(re.search("[,;\t|]", line) for line in lines[-2:])
    return same_width or 2 * sum(map(dialect.is_value, cells[-1])) >= len(cells[-1])
