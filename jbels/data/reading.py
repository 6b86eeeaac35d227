"""Open a file, a folder, standard input, a generator or a data set, whatever its format."""

import contextlib
import dataclasses
import io
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jbels.core.checks import check_choice
from jbels.data import listing, named
from jbels.data.chaining import EmptyFile, Opener, Selection, chained
from jbels.data.formats import (
    arff,
    arrow,
    delimited,
    json_lines,
    libsvm,
    memory,
    parquet,
    pieces,
    recognition,
    records,
    text,
    unpacking,
    workbook,
)
from jbels.data.limits import Limits
from jbels.data.table import Data, Table

FORMATS = ("csv", "parquet", "arrow", "jsonl", "arff", "libsvm", "xlsx")
# The first bytes of an .xls workbook, and of one that has a password.
OLD_OFFICE = b"\xd0\xcf\x11\xe0"


@dataclasses.dataclass(frozen=True)
class Stream:
    """A source and how to read it, from `jbels.data.read`. Each use reads it from its start."""

    source: str
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    seed: int = 0
    sheet: str | None = None
    _code_pages: set[str] = dataclasses.field(default_factory=set, repr=False, compare=False)

    @contextlib.contextmanager
    def open(self, limits: Limits, selection: Selection | None = None) -> Iterator[Table]:
        """Without a `selection`, a folder or a glob gives all its files."""
        with contextlib.ExitStack() as stack:
            path = Path(self.source)
            if selection or listing.is_many(self.source):
                selection = selection or Selection(self.paths())
                table = chained(self.source, selection, self.opener(limits), stack)
            elif self.source == "-" or (path.exists() and not path.is_dir()):
                table = self._open_file(path, stack, limits)
            elif self.source in named.GENERATED:
                xs, ys = named.generate(self.source, self.seed)
                table = memory.open_data(np.asarray(xs), {"class": np.asarray(ys)})
            elif self.source in named.DATA_SETS:
                table = self._open_file(named.fetch(self.source), stack, limits)
            else:
                raise ValueError(
                    f"there is no file {self.source!r}, and `jbels datasets` lists no such name"
                )
            table.name = self.name
            yield table

    @property
    def name(self) -> str:
        return "standard input" if self.source == "-" else self.source

    def paths(self) -> list[str]:
        """Return the files of a folder or a glob."""
        if not (paths := listing.files_of(self.source)):
            raise ValueError(f"there is no data file in {self.source!r}")
        return paths

    def opener(self, limits: Limits) -> Opener:
        """Return what opens one of those."""

        @contextlib.contextmanager
        def open_file(path: str) -> Iterator[Table]:
            if not os.path.isfile(path):
                raise ValueError(f"{path} is not a regular file")
            with contextlib.ExitStack() as stack:
                part = dataclasses.replace(self, source=path)
                table = part._open_file(Path(path), stack, limits, is_part=True)
                table.name = path
                yield table

        return open_file

    def _open_file(
        self, path: Path, stack: contextlib.ExitStack, limits: Limits, is_part: bool = False
    ) -> Table:
        try:
            file = open(0 if self.source == "-" else path, "rb", 0, closefd=self.source != "-")  # noqa: SIM115
        except OSError as error:
            raise ValueError(f"cannot read {self.name}: {error.strerror}") from None
        stack.enter_context(file)
        status = os.fstat(file.fileno())
        live = not stat.S_ISREG(status.st_mode)
        try:
            table = self._parse(unpacking.unpack(file, stack, limits), live, stack, limits)
        except ValueError as error:
            if is_part and isinstance(error, EmptyFile):
                raise
            raise ValueError(f"{self.name}: {error}") from None
        table.live = live
        if not live:
            table.progress = lambda: file.tell() / status.st_size
        return table

    def _parse(
        self, stream: io.BufferedReader, live: bool, stack: contextlib.ExitStack, limits: Limits
    ) -> Table:
        head = stream.peek()
        if head.startswith(unpacking.ZIP):
            return workbook.read(stream, self.sheet, self.header, stack, limits)
        if head.startswith(OLD_OFFICE):
            raise ValueError("it is an .xls workbook, or has a password; save it as plain .xlsx")
        if self.format == "xlsx" or self.sheet is not None:
            raise ValueError("it is no .xlsx workbook, and has no sheets")
        if self.format == "parquet" or (self.format is None and re.match(b"PAR1[\0-\x1f]", head)):
            return parquet.read(unpacking.seekable(stream, stack))
        is_arrow = head.startswith((arrow.FILE, arrow.STREAM))
        if self.format == "arrow" or (self.format is None and is_arrow):
            return arrow.read_ipc(stream, live, stack)
        decoder = text.Decoder(self.encoding, limits, self._code_pages)
        runs = decoder.decode((pieces.of_pipe if live else pieces.of_file)(stream), head)
        table = self._parse_text(*text.peek(runs, recognition.suffices), limits)
        # Both go on adding notices as the rows are read.
        table.notices[:0], decoder.notices = decoder.notices, table.notices
        if table.unit == "line":
            table.unfinished_line = lambda: decoder.unfinished_line
        return table

    def _parse_text(self, head: str, runs: Iterator[text.Lines], limits: Limits) -> Table:
        if not head.strip():
            raise EmptyFile("it is empty")
        if not recognition.is_text(head):
            raise ValueError(f"it is not text, nor in a known format ({', '.join(FORMATS)})")
        match self.format or recognition.recognise(head):
            case "arff":
                return arff.read(runs, limits)
            case "jsonl":
                return json_lines.read(head, runs, limits, self.header)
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
    sheet: str | int | None = None,
) -> Stream:
    """Return a stream for `jbels.evaluate` or `Model.predict`, which read it block by block.

    >>> read("sales.txt", delimiter=";", header=False).name
    'sales.txt'

    Args:
        source: A file; a folder or a glob, whose files are read in the order of their names; `"-"`
            for standard input; or a name that `jbels datasets` lists.
        format: `"csv"`, `"parquet"`, `"arrow"`, `"jsonl"`, `"arff"`, `"libsvm"` or `"xlsx"`. Like
            the next three, it is told from the content by default.
        header: Whether the first row names the columns.
        delimiter: The character between a CSV file's cells.
        encoding: The text encoding.
        seed: Fixes the rows of a generated stream.
        sheet: A workbook's sheet, by name or by index from 0. The default is the first.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    sheet = None if sheet is None else str(sheet)
    return Stream(os.fspath(source), format, header, delimiter, encoding, seed, sheet)


@contextlib.contextmanager
def open_table(data: Data, side_columns: dict[str, Data], limits: Limits) -> Iterator[Table]:
    """Open whatever `evaluate` takes. `side_columns` are columns that are given apart, by name."""
    if arrow.is_stream(data):
        with contextlib.ExitStack() as stack:
            table = arrow.read_stream(data, stack)
            table.blocks = memory.beside(table.blocks, side_columns)
            yield table
    elif not isinstance(data, Stream | str | os.PathLike):
        yield _open_in_memory(data, side_columns, limits)
    elif side_columns:
        raise ValueError(
            f"for a file, name the column rather than giving {', '.join(side_columns)}"
        )
    else:
        with (data if isinstance(data, Stream) else read(data)).open(limits) as table:
            yield table


def _open_in_memory(data: Data, side_columns: dict[str, Data], limits: Limits) -> Table:
    if records.are_records(data):
        return records.read(data, side_columns, limits)
    if memory.is_sparse(data):
        limits.enforce_columns(data.shape[-1])
    return memory.open_data(data, side_columns)
