"""A sheet of an Excel workbook. Its cells become text, and are read as those of a CSV file are."""

import contextlib
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from jbels.core.extras import require
from jbels.data.encoding.roles import listed, plain
from jbels.data.formats import grid
from jbels.data.formats.header import filled
from jbels.data.limits import Limits
from jbels.data.table import Table

BATCH_ROWS = 1000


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
    openpyxl = require("openpyxl", "excel")
    with _naming_damage():
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        stack.callback(book.close)
        sheets = {own.title: own for own in book.worksheets}
    name = _choose(sheet, sheets)
    others = f"sheet {name!r} was read, of {listed([*sheets])} (see --sheet)"
    try:
        table = grid.read(_batches(sheets[name]), named, limits, padded=True)
    except ValueError as error:
        raise ValueError(f"{error}; {others}") from None
    if len(table.peek(1).columns) < 2:
        raise ValueError(f"it has no table of features and a target; {others}")
    table.unit, table.null_texts = "row", None
    table.notices += [others] if sheet is None and len(sheets) > 1 else []
    return table


def _choose(sheet: str | None, sheets: dict[str, Any]) -> str:
    """Find a sheet by its name or its place from 0. The default is the first that is shown."""
    if sheet is None:
        found = [name for name, own in sheets.items() if own.sheet_state == "visible"]
    else:
        found = [name for name in sheets if name == sheet]
        found += [name for name in sheets if plain(name) == plain(sheet)]
        found += [name for place, name in enumerate(sheets) if str(place) == sheet]
    if not found:
        raise ValueError(f"there is no sheet {sheet or ''!r}; the sheets are {listed([*sheets])}")
    return found[0]


def _batches(sheet: Any) -> Iterator[grid.RowsByLine]:
    # Some programs write a wrong size for the sheet, by which rows would be cut off.
    sheet.reset_dimensions()
    rows = enumerate(sheet.iter_rows(values_only=True), start=1)
    while batch := _next_batch(rows):
        yield batch


def _next_batch(rows: Iterator[tuple[int, tuple]]) -> grid.RowsByLine:
    batch: grid.RowsByLine = {}
    with _naming_damage():
        for number, values in rows:
            if length := filled(row := [*map(_text, values)]):
                batch[number] = row[:length]
            if len(batch) == BATCH_ROWS:
                break
    return batch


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
