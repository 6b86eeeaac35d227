"""CSV and TSV. Arrow splits regular runs of lines, and Python's `csv` all others.

Every cell stays text, so that no guess at a type can fail later in the file.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jbels.data.formats.dialect import Dialect, filled, records, sniff
from jbels.data.formats.text import Lines
from jbels.data.limits import Limits
from jbels.data.table import IDLE, Block, Table, block_of_texts


def read(
    head: str, runs: Iterator[Lines], limits: Limits, delimiter: str | None, header: bool | None
) -> Table:
    if delimiter is not None:
        delimiter = {"\\t": "\t", "tab": "\t", "space": " "}.get(delimiter, delimiter)
        if len(delimiter) != 1 or delimiter in '"\r\n' or not delimiter.isascii():
            raise ValueError(f"the delimiter must be one character or 'tab', not {delimiter!r}")
    limits.enforce_columns(max(map(head.partition("\n")[0].count, delimiter or ",;\t")))
    dialect = sniff(head, delimiter, header)
    limits.enforce_columns(len(dialect.names))
    return Table(_blocks(runs, dialect, limits), notices=dialect.notices)


def split_regular(run: Lines, names: Sequence[str], delimiter: str) -> Block | None:
    """Return the rows if each line is one, with a cell for each name and only empty ones more."""
    text, n_lines = run.text, run.text.count("\n")
    if delimiter == " " or text.count('"') % 2 or ' "' in text or text.startswith("\ufeff"):
        return None
    extra = text.partition("\n")[0].count(delimiter) + 1 - len(names) if '"' not in text else 0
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


def miscount(found: int, wanted: int) -> str:
    return f"it has {found} values where {wanted} are expected"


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
    for start, stop, row in records(lines, dialect.delimiter):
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
