"""A table from rows of cells that have been split already: a sheet, or arrays of JSON."""

import itertools
from collections.abc import Iterator

from jbels.data.formats.header import Header, Row, filled, find_header, noticing_totals
from jbels.data.formats.text import HEAD_LINES
from jbels.data.limits import Limits
from jbels.data.table import IDLE, Block, Table, block_of_texts, miscount

# Rows by their numbers. One that is a string says why it could not be read.
RowsByLine = dict[int, Row | str]


def read(batches: Iterator[RowsByLine], named: bool | None, limits: Limits, padded: bool) -> Table:
    """The first batch holds the header, if any. If `padded`, a short row ends in empty cells."""
    first = next(batches, {})
    head = {n: row for n, row in [*first.items()][:HEAD_LINES] if not isinstance(row, str)}
    limits.enforce_columns(width := max(map(len, head.values()), default=0))
    head = {n: row + [""] * (padded * width - len(row)) for n, row in head.items()}
    header = find_header(head, named, max(head, default=0) + 1)
    blocks = _blocks(itertools.chain([first], batches), header, padded)
    return Table(noticing_totals(blocks, header.notices), notices=header.notices)


def _blocks(batches: Iterator[RowsByLine], header: Header, padded: bool) -> Iterator[Block]:
    width = len(header.names)

    def fitted(row: Row | str) -> Row | str:
        if isinstance(row, str):
            return row
        if filled(row) > width or (len(row) < width and not padded):
            return miscount(len(row), width)
        return row[:width] + [""] * (width - len(row))

    for batch in batches:
        rows = {
            n: fitted(row)
            for n, row in batch.items()
            if isinstance(row, str) or (n >= header.first_line and filled(row))
        }
        yield block_of_texts(header.names, [*rows.values()], [*rows]) if rows else IDLE
