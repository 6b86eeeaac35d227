"""CSV and TSV. Arrow splits regular runs of lines, and Python's `csv` all others.

Every cell stays text, so that no guess at a type can fail later in the file.
"""

import csv
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jbels.data.encoding.numbers import is_missing
from jbels.data.formats.header import Row, filled, find_header, is_value, noticing_totals
from jbels.data.formats.text import HEAD_LINES, Lines
from jbels.data.limits import Limits
from jbels.data.table import IDLE, Block, Table, block_of_texts, miscount

DELIMITERS = "\t;|, "
# The sniffer is slow, and is shown about this many characters.
SNIFFED_SIZE = 2**14
# So many different lines on end do not have a row's width and its numbers by chance.
MANY_ROWS = 50
STRAY_QUOTE = "a quote is not closed on its line; close it or remove it"


@dataclasses.dataclass(frozen=True)
class Dialect:
    """`skip` counts the lines before the first row, the header's among them.

    `examples` are the first rows, by which other lines can be recognised as rows.
    """

    delimiter: str
    names: list[str]
    skip: int
    examples: list[Row]

    @functools.cached_property
    def _profile(self) -> dict[int, set[str]]:
        return _regular_columns(self.examples)

    def are_rows(self, lines: list[str], closed: bool) -> bool:
        """Tell whether the lines of one record are really rows, joined by a stray quote.

        Both are valid CSV. They are rows if, without quotes, they have a row's width and hold what
        the columns usually hold. The fewer the lines, the more of their cells must fit.
        """
        unquoted = [line.replace('"', "") for line in lines[:HEAD_LINES]]
        rows = [row for _, _, row in _records(unquoted, self.delimiter) if filled(row)]
        n_swallowed, width = len(rows) - 1, len(self.names)
        rows = [row for row in rows if filled(row) <= width <= len(row)]
        numeric = [i for i, kinds in self._profile.items() if kinds == {""}]
        plausible = {tuple(row) for row in rows if not any(_kind(row[i]) for i in numeric)}
        if len(plausible) > max(MANY_ROWS, 0.9 * n_swallowed):
            return True
        if len(rows) < 2:
            return closed and _opens_a_cell(lines[-1], self.delimiter, width)
        ditto = f'{self.delimiter}"{self.delimiter}'
        if len(rows) > n_swallowed and ditto in lines[0] and ditto in lines[-1]:
            return True
        # Where the quote opens in the first row, the line that closes it is the only example.
        last = lines[-1].replace('"', "").split(self.delimiter)
        profile = self._profile or _regular_columns([last] if closed and len(last) == width else [])
        fitting = sum(_kind(row[i]) in kinds for row in rows for i, kinds in profile.items())
        # The cells around the quote make one row that fits in either case.
        return fitting - len(profile) > len(profile) * (n_swallowed / 4 + 1 / 2)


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
    width, skip = len(header.names), header.first_line - 1
    examples = [row[:width] for line, row in rows.items() if line > skip and len(row) >= width]
    blocks = _blocks(runs, Dialect(delimiter, header.names, skip, examples), limits)
    return Table(noticing_totals(blocks, header.notices), null_texts=None, notices=header.notices)


def split_regular(run: Lines, names: Sequence[str], delimiter: str) -> Block | None:
    """Return the rows if each line is one, with a cell for each name and only empty ones more."""
    text, n_lines = run.text, run.text.count("\n")
    if delimiter == " " or ((quoted := '"' in text) and ' "' in text) or text.startswith("\ufeff"):
        return None
    extra = 0 if quoted else text.count(delimiter, 0, text.find("\n")) + 1 - len(names)
    indices, data = [str(i) for i in range(len(names) + max(extra, 0))], text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=indices, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(indices, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    # A quote that is still open takes in the last line end.
    if len(table) != n_lines or "\n" in columns[-1][-1].as_py():
        return None
    if any(not _blank(column).all() for column in columns[len(names) :]):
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
    delimiter = (dialect and dialect.delimiter) or ","
    if delimiter == " " and " " not in lines[0].strip():
        # A header without a space cannot name columns that spaces part.
        marks = (m for m in DELIMITERS if {line.count(m) for line in lines} == {lines[0].count(m)})
        return next((mark for mark in marks if mark in lines[0]), delimiter)
    return delimiter


def _records(lines: list[str], delimiter: str, skip: int = 0) -> Iterator[tuple[int, int, Row]]:
    """Yield each record with the index of its first line, and of the line after its last."""
    # The module's limit on a field is global. `Limits.max_line_mb` is the one that counts here.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    rest = (lines[i] for i in range(skip, len(lines)))
    if delimiter == " ":
        rest = (line.replace("\t", " ").strip() for line in rest)
    reader = csv.reader((f"{line}\n" for line in rest), delimiter=delimiter, skipinitialspace=True)
    start = skip
    for row in reader:
        yield start, skip + reader.line_num, row
        start = skip + reader.line_num


def _opens_a_cell(line: str, delimiter: str, width: int) -> bool:
    """Tell whether the quote that would close a record begins a cell of a row of its own."""
    before, _, after = line.partition('"')
    is_opening = before[-1:] in ("", delimiter) and after[:1].isalnum()
    return is_opening and len(next(_records([line], delimiter))[2]) >= width - 1


def _blank(column: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0


def _kind(cell: str) -> str:
    """Numbers, dates and missing values are of one kind, and each text is a kind by itself."""
    return "" if is_missing(cell) or is_value(cell) else cell.strip()


def _regular_columns(rows: list[Row]) -> dict[int, set[str]]:
    """Return the kinds of cell in each column that holds numbers, dates or recurring texts."""
    columns = ({_kind(c) for c in cells if "\n" not in c} for cells in zip(*rows, strict=True))
    return {i: kinds for i, kinds in enumerate(columns) if 0 < 2 * len(kinds) <= len(rows) + 1}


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
            block, unfinished = _split_any(run, dialect, is_last=False)
        yield from [block] if len(block) else []
        subject = f"the quote in line {unfinished.first} is not closed within {{}} MB"
        limits.enforce("max_line_mb", len(unfinished.text) / 1e6, subject)
    if unfinished.text:
        yield _split_any(unfinished, dialect, is_last=True)[0]


def _split_any(run: Lines, dialect: Dialect, is_last: bool) -> tuple[Block, Lines]:
    """Also return the lines of a last record whose quote is still open."""
    # The split leaves an empty line at the end, which only an open quote takes in.
    lines, width = run.text.split("\n"), len(dialect.names)
    rows: dict[int, Row | str] = {}
    unfinished, records = Lines(0, ""), _records(lines, dialect.delimiter)
    while record := next(records, None):
        start, stop, row = record
        fits, closed = filled(row) <= width <= len(row), stop < len(lines)
        if start == stop - 1:
            stray = False
        elif closed:
            stray = not fits or dialect.are_rows(lines[start:stop], closed)
        else:
            stray = is_last or (
                stop - start > HEAD_LINES and dialect.are_rows(lines[start:], closed)
            )
        if stray:
            # Only the line that opens the quote is bad. Those that it took in are read again.
            rows[run.first + start] = STRAY_QUOTE
            records = _records(lines, dialect.delimiter, start + 1)
        elif not closed:
            unfinished = run.after(start)
        elif filled(row) and (fits or not re.match(r"\s*#", row[0])):
            rows[run.first + start] = row[:width] if fits else _misfit(row, dialect)
    return block_of_texts(dialect.names, [*rows.values()], [*rows]), unfinished


def _misfit(row: list[str], dialect: Dialect) -> str:
    width = len(dialect.names)
    if len(row) > width:
        return miscount(filled(row), width)
    return f"{miscount(len(row), width)}, and ends before column {dialect.names[len(row)]!r}"
