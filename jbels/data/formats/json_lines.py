"""JSON Lines, and whole JSON documents. Nested objects and lists become dotted columns."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from jbels.data.formats import grid
from jbels.data.formats.header import Row
from jbels.data.formats.json_tables import holds_rows, rows_of
from jbels.data.formats.text import HEAD_LINES, Lines
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES, IDLE, Block, Table, add_names, left_out_of

Record = dict[str, str | None]
# Values by their lines. An error stands for a line that is no JSON.
Items = Iterable[tuple[int, Any]]
# Numbers stay as they are written, and are read by the same code as those of a CSV file.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def read(head: str, runs: Iterator[Lines], limits: Limits, named: bool | None) -> Table:
    """`named` is whether the first of some arrays is a header, if the user has said."""
    lines = (line.strip() for line in head.split("\n", HEAD_LINES)[:-1])
    first = [*itertools.islice(filter(None, lines), 2)]
    batches: Iterator[Items]
    if whole := _is_document(first):
        items = rows_of(_document(runs, limits))
        batches, arrays = iter([enumerate(items, 1)]), bool(items) and isinstance(items[0], list)
    else:
        batches, arrays = map(_items, runs), bool(first) and first[0].startswith("[")
    if arrays:
        rows = ({number: _cells(item) for number, item in batch} for batch in batches)
        table = grid.read(rows, named, limits, padded=False)
    else:
        table = Table(_object_blocks(batches, limits), ragged=True)
    # Python writes a missing value as NaN.
    table.unit, table.null_texts = "record" if whole else "line", frozenset(["NaN"])
    return table


def _is_document(first_lines: list[str]) -> bool:
    """Tell a text that is one JSON value from one that has a value on each line."""
    values = [*map(_parsed, first_lines)]
    if values and isinstance(values[0], ValueError):
        alone = not isinstance(values[-1], dict)
        return first_lines[0].startswith("[") or (first_lines[0].startswith("{") and alone)
    return len(values) == 1 and holds_rows(values[0])


def _items(run: Lines) -> Items:
    lines = ((number, line.strip().lstrip("\ufeff")) for number, line in run.numbered())
    return ((number, _parsed(line)) for number, line in lines if line)


def _object_blocks(batches: Iterator[Items], limits: Limits) -> Iterator[Block]:
    for batch in batches:
        blocks = _blocks(((number, _flat(item, dict)) for number, item in batch), limits)
        yield next(blocks, IDLE)
        yield from blocks


def _document(runs: Iterator[Lines], limits: Limits) -> Any:
    text = ""
    for run in runs:
        text += run.text
        advice = "write it as JSON Lines, which are streamed, or "
        limits.enforce("max_line_mb", len(text) / 1e6, "the JSON text is over {} MB", advice)
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is neither one JSON value nor one on each line: {error}") from None


def _parsed(line: str) -> Any:
    try:
        return DECODER.decode(line.removesuffix(","))
    except json.JSONDecodeError as error:
        return ValueError(f"it is not JSON: {error.msg} at character {error.colno}")
    except RecursionError:
        return ValueError("it is nested too deeply")


def _cells(item: Any) -> Row | str:
    record = _flat(item, list)
    return record if isinstance(record, str) else [_encodable(v or "") for v in record.values()]


def _flat(item: Any, kind: type[dict | list]) -> Record | str:
    if isinstance(item, ValueError):
        return str(item)
    if not isinstance(item, kind):
        return f"it is not a JSON {'object' if kind is dict else 'array'}"
    record: Record = {}
    pending = [*(item.items() if isinstance(item, dict) else enumerate(item))][::-1]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict | list):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{key}.{name}", part) for name, part in inner][::-1]
        else:
            record[key] = str(value).lower() if isinstance(value, bool) else value
    return record


def _blocks(records: Iterable[tuple[int, Record | str]], limits: Limits) -> Iterator[Block]:
    rows: dict[int, Record | str] = {}
    names: Record = {}
    for number, record in records:
        rows[number] = record
        add_names(names, {} if isinstance(record, str) else record)
        limits.enforce_columns(len(names))
        if len(rows) * len(names) > BLOCK_VALUES:
            yield _block(rows, names)
            rows, names = {}, {}
    if rows:
        yield _block(rows, names)


def _block(rows: dict[int, Record | str], names: Iterable[str]) -> Block:
    good = [{} if isinstance(row, str) else row for row in rows.values()]
    columns = {_encodable(name): _column([row.get(name) for row in good]) for name in names}
    problems = {line: row for line, row in rows.items() if isinstance(row, str)}
    return Block(columns, np.array(list(rows)), problems, left_out_of(good, names))


def _column(texts: list[str | None]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        return pa.array([text and _encodable(text) for text in texts], pa.string())


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
