"""JSON Lines, and a JSON array of objects. Nested objects and lists become dotted columns."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from jbels.data.formats.text import Lines
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES, IDLE, Block, Table

Record = dict[str, str | None]
# Numbers stay as they are written, and are read by the same code as those of a CSV file.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def read(head: str, runs: Iterator[Lines], limits: Limits) -> Table:
    if head.lstrip().startswith("["):
        return Table(_blocks(_array(runs, limits), limits), unit="record", ragged=True)
    return Table(_lines(runs, limits), ragged=True)


def _lines(runs: Iterator[Lines], limits: Limits) -> Iterator[Block]:
    for run in runs:
        lines = ((number, line.strip().lstrip("\ufeff")) for number, line in run.numbered())
        records = ((number, _record(line)) for number, line in lines if line)
        yield from _blocks(records, limits) if run.text else [IDLE]


def _array(runs: Iterator[Lines], limits: Limits) -> Iterator[tuple[int, Record | str]]:
    text = ""
    for run in runs:
        text += run.text
        advice = "write it as JSON Lines, which are streamed, or "
        limits.enforce("max_line_mb", len(text) / 1e6, "the JSON array is over {} MB", advice)
    try:
        items = DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is no JSON array of objects: {error}") from None
    yield from enumerate(map(_flat, items), start=1)


def _record(line: str) -> Record | str:
    try:
        return _flat(DECODER.decode(line.removesuffix(",")))
    except json.JSONDecodeError as error:
        return f"it is not JSON: {error.msg} at character {error.colno}"
    except RecursionError:
        return "it is nested too deeply"


def _flat(item: Any) -> Record | str:
    if not isinstance(item, dict):
        return "it is not a JSON object"
    record: Record = {}
    pending = list(item.items())[::-1]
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
        names.update({} if isinstance(record, str) else record)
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
    return Block(columns, np.array(list(rows)), problems)


def _column(texts: list[str | None]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        return pa.array([text and _encodable(text) for text in texts], pa.string())


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
