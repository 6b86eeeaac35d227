"""A sheet of an Excel workbook. Its cells become text, and are read as those of a CSV file are."""

import contextlib
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from jbels.core.extras import require
from jbels.data.encoding.roles import listed, plain
from jbels.data.formats import grid
from jbels.data.formats.header import filled
from jbels.data.limits import Limits
from jbels.data.table import Table

BATCH_ROWS = 1000
UNSAVED = (
    "cell {} has a formula without a saved result; recalculate and save the workbook in a "
    "spreadsheet program"
)
# By first row and by column, the last row of each merged cell.
Merged = dict[int, dict[int, int]]
# Rows of openpyxl's cells, with their numbers.
Rows = Iterator[tuple[int, tuple]]


def read(
    file: io.BufferedReader,
    sheet: str | None,
    named: bool | None,
    stack: contextlib.ExitStack,
    limits: Limits,
) -> Table:
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise ValueError("it is an office document, but no .xlsx workbook; save it as one")
        # A sheet is streamed, but the workbook's texts are held whole.
        limits.enforce_unpacked(sum(member.file_size for member in archive.infolist()))
        with _naming_damage():
            stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    openpyxl = require("openpyxl", "excel")

    def load(results: bool) -> Any:
        book = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
        stack.callback(book.close)
        return book

    with _naming_damage():
        sheets = {worksheet.title: worksheet for worksheet in load(results=False).worksheets}
    name = _choose(sheet, sheets)
    # openpyxl gives either formulas or their results. Only a formula starts the second reading.
    rows, results = _rows(lambda: sheets[name]), _rows(lambda: load(results=True)[name])
    with _naming_damage():
        merged = _merged_cells(sheets[name])
    others = f"sheet {name!r} was read, of {listed([*sheets])} (see --sheet)"
    try:
        table = grid.read(_batches(rows, results, bool(stale), merged), named, limits, padded=True)
    except ValueError as error:
        raise ValueError(f"{error}; {others}") from None
    if len(table.peek(1).columns) < 2:
        raise ValueError(f"it has no table of features and a target; {others}")
    table.unit, table.null_texts = "row", None
    table.notices += [others] if sheet is None and len(sheets) > 1 else []
    return table


def _choose(sheet: str | None, sheets: dict[str, Any]) -> str:
    """Find a sheet by its name or its index from 0. The default is the first that is shown."""
    if sheet is None:
        found = [name for name in sheets if sheets[name].sheet_state == "visible"]
    else:
        found = [name for name in sheets if name == sheet]
        found += [name for name in sheets if plain(name) == plain(sheet)]
        found += [name for index, name in enumerate(sheets) if str(index) == sheet]
    if not found:
        raise ValueError(f"there is no sheet {sheet or ''!r}; the sheets are {listed([*sheets])}")
    return found[0]


def _rows(open_sheet: Callable[[], Any]) -> Rows:
    sheet = open_sheet()
    # Some programs write a wrong size for the sheet, by which rows would be cut off.
    sheet.reset_dimensions()
    yield from enumerate(sheet.iter_rows(), start=1)


def _batches(rows: Rows, results: Rows, stale: bool, merged: Merged) -> Iterator[grid.RowsByLine]:
    """A `stale` workbook asks to be recalculated. XlsxWriter saves 0 for every formula of one."""
    # By column, the last row and the text of a merged cell that has begun.
    running: dict[int, tuple[int, str]] = {}
    while True:
        batch: grid.RowsByLine = {}
        zeros: grid.RowsByLine = {}
        with _naming_damage():
            for number, cells in rows:
                if formulas := [i for i, cell in enumerate(cells) if cell.data_type == "f"]:
                    cells = next(saved for n, saved in results if n == number)
                    stale = stale and not any(cells[i].value for i in formulas)
                    zeros[number] = UNSAVED.format(cells[formulas[0]].coordinate)
                # A result that is an empty text has the type "str".
                unsaved = [
                    i for i in formulas if (cells[i].value, cells[i].data_type) == (None, "n")
                ]
                row = _unmerged([_text(cell.value) for cell in cells], number, merged, running)
                if unsaved:
                    batch[number] = UNSAVED.format(cells[unsaved[0]].coordinate)
                elif length := filled(row):
                    batch[number] = row[:length]
                if len(batch) == BATCH_ROWS:
                    break
        if not batch:
            return
        yield batch | zeros if stale else batch


def _merged_cells(sheet: Any) -> Merged:
    """A sheet lists them after its rows, where openpyxl's streaming reader does not look."""
    merged: Merged = {}
    to_indices, rest = require("openpyxl.utils", "excel").range_boundaries, b""
    with sheet._get_source() as source:
        while piece := source.read(2**20):
            for cells in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', rest + piece):
                column, first, _, last = to_indices(cells.decode())
                merged.setdefault(first, {})[column - 1] = last
            rest = piece[-64:]
    return merged


def _unmerged(
    row: list[str], number: int, merged: Merged, running: dict[int, tuple[int, str]]
) -> list[str]:
    """Give a cell that is merged downwards to each of its rows."""
    for column, (last, text) in running.items():
        if number <= last and any(row):
            row += [""] * (column + 1 - len(row))
            row[column] = text
    begun = merged.get(number, {})
    running |= {column: (last, row[column]) for column, last in begun.items() if column < len(row)}
    return row


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return "" if value is None else str(value)


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    """openpyxl warns of styles that it would not save again, and may raise anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise ValueError(f"it is a damaged workbook ({error})") from None
