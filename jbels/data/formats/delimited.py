"""CSV and TSV. Arrow splits regular runs of lines, and Python's `csv` all others.

Every cell stays text, so that no guess at a type can fail later in the file.
"""

import csv
import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jbels.data.formats.header import Row, filled, find_header, noticing_totals
from jbels.data.formats.text import HEAD_LINES, Lines
from jbels.data.limits import Limits
from jbels.data.table import IDLE, Block, Table, block_of_texts, miscount

DELIMITERS = "\t;|, "
# The sniffer is slow, and is shown about this many characters.
SNIFFED_SIZE = 2**14


@dataclasses.dataclass(frozen=True)
class Dialect:
    """`skip` counts the lines before the first row, the header's among them."""

    delimiter: str
    names: list[str]
    skip: int


def read(
    head: str, runs: Iterator[Lines], limits: Limits, delimiter: str | None, named: bool | None
) -> Table:
    if delimiter is not None:
        delimiter = {"\\t": "\t", "tab": "\t", "space": " "}.get(delimiter, delimiter)
        if len(delimiter) != 1 or delimiter in '"\r\n' or not delimiter.isascii():
            raise ValueError(f"the delimiter must be one character or 'tab', not {delimiter!r}")
    limits.enforce_columns(max(map(head.partition("\n")[0].count, delimiter or ",;\t")))
    lines = head.split("\n", HEAD_LINES)[:-1]
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        delimiter, lines[0] = delimiter or declared[1], ""
    delimiter = delimiter or _sniff_delimiter(lines)
    rows = {start + 1: row for start, _, row in _records(lines, delimiter)}
    header = find_header(rows, named, len(lines) + 1)
    limits.enforce_columns(len(header.names))
    blocks = _blocks(runs, Dialect(delimiter, header.names, header.first_line - 1), limits)
    return Table(noticing_totals(blocks, header.notices), null_texts=None, notices=header.notices)


def split_regular(run: Lines, names: Sequence[str], delimiter: str) -> Block | None:
    """Return the rows if each line is one, with a cell for each name and only empty ones more."""
    text, n_lines = run.text, run.text.count("\n")
    odd_quotes = (quoted := '"' in text) and (text.count('"') % 2 or ' "' in text)
    if delimiter == " " or odd_quotes or text.startswith("\ufeff"):
        return None
    extra = 0 if quoted else text.count(delimiter, 0, text.find("\n")) + 1 - len(names)
    places, data = [str(i) for i in range(len(names) + max(extra, 0))], text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=places, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    if len(table) != n_lines or any(not _blank(column).all() for column in columns[len(names) :]):
        return None
    empty = np.ones(n_lines, bool)
    for column in columns:
        if not (empty := empty & _blank(column)).any():
            return Block(dict(zip(names, columns, strict=False)), run.first + np.arange(n_lines))
    return None


def _sniff_delimiter(lines: list[str]) -> str:
    # Importing it takes a fifth of a second, which other sources are spared.
    import clevercsv

    text = "\n".join(lines) + "\n"
    text = text[: text.find("\n", max(SNIFFED_SIZE, 2 * len(lines[0])))][: 16 * SNIFFED_SIZE]
    # Only the delimiter is asked for, so other quotes, escapes and padding are left out.
    text = re.sub(r"[\\'~\0]|(?<![^ \t;|,\n]) +", "", text)
    dialect = clevercsv.Sniffer().sniff(text, delimiters=list(DELIMITERS))
    return (dialect and dialect.delimiter) or ","


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[int, int, Row]]:
    """Yield each record with the index of its first line, and of the line after its last."""
    # The module's limit on a field is global. `Limits.max_line_mb` is the one that counts here.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    for row in reader:
        yield start, reader.line_num, row
        start = reader.line_num


def _blank(column: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0


def _blocks(runs: Iterator[Lines], dialect: Dialect, limits: Limits) -> Iterator[Block]:
    unfinished = Lines(0, "")
    for i, run in enumerate(runs):
        run = run.after(dialect.skip) if i == 0 else run
        if not run.text:
            yield from [IDLE] if i else []
            continue
        if unfinished.text:
            run = Lines(unfinished.first, unfinished.text + run.text)
        block, unfinished = split_regular(run, dialect.names, dialect.delimiter), Lines(0, "")
        if block is None:
            block, unfinished = _split_any(run, dialect)
        yield from [block] if len(block) else []
        limits.enforce_line(len(unfinished.text), unfinished.first)
    while unfinished.text:
        # Only the line that opens the quote is bad. Those that it took in are rows after all.
        yield block_of_texts(dialect.names, ["a quote is never closed"], [unfinished.first])
        block, unfinished = _split_any(unfinished.after(1), dialect)
        yield from [block] if len(block) else []


def _split_any(run: Lines, dialect: Dialect) -> tuple[Block, Lines]:
    """Also return the lines of a last record whose quote is still open."""
    # The split leaves an empty line at the end, which only an open quote takes in.
    lines, width = run.text.split("\n"), len(dialect.names)
    rows: list[list[str] | str] = []
    numbers, unfinished = [], Lines(0, "")
    for start, stop, row in _records(lines, dialect.delimiter):
        if stop == len(lines) and start < stop - 1:
            unfinished = run.after(start)
        elif length := filled(row):
            fits = length <= width <= len(row)
            if fits or not re.match(r"\s*#", row[0]):
                rows.append(row[:width] if fits else _misfit(row, dialect))
                numbers.append(run.first + start)
    return block_of_texts(dialect.names, rows, numbers), unfinished


def _misfit(row: list[str], dialect: Dialect) -> str:
    width = len(dialect.names)
    if len(row) > width:
        return miscount(filled(row), width)
    return f"{miscount(len(row), width)}, and ends before column {dialect.names[len(row)]!r}"
