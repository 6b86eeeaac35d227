"""LIBSVM and SVMlight. A column is named by its index as written, so no base need be guessed."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from jbels.data.formats.text import Lines
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES, IDLE, Block, Column, Table

TARGET = "label"
LINE = re.compile(
    r"^([^\s,;:#]*|\d+(,\d+)+)(?>([ \t]+(qid|\d+):[-+\d.e]+)+)[ \t]*(#.*)?$", re.MULTILINE | re.I
)
Row = tuple[str, dict[int, float]]


def read(runs: Iterator[Lines], limits: Limits) -> Table:
    return Table(_blocks(runs, limits), ragged=True, sparse=True, null_texts=None, targets=[TARGET])


def _blocks(runs: Iterator[Lines], limits: Limits) -> Iterator[Block]:
    seen: set[int] = set()
    for run in runs:
        rows: dict[int, Row | str] = {}
        for number, line in run.numbered():
            if tokens := line.partition("#")[0].split():
                rows[number] = row = _row(tokens)
                seen.update(() if isinstance(row, str) else row[1])
                limits.enforce_columns(len(seen))
            if len(rows) * len(seen) > BLOCK_VALUES:
                yield _block(rows)
                rows = {}
        if rows or not run.text:
            yield _block(rows) if rows else IDLE


def _row(tokens: list[str]) -> Row | str:
    label, values = "" if ":" in tokens[0] else tokens.pop(0), {}
    if re.fullmatch(r"\d+(,\d+)+", label):
        return f"its labels {label[:40]!r} are multi-label LIBSVM, and jbels takes one label a row"
    for token in tokens:
        index, _, value = token.partition(":")
        try:
            if index != "qid":
                values[int(index)] = float(value)
        except ValueError:
            return f"{token[:40]!r} is not INDEX:NUMBER"
    return label, values


def _block(rows: dict[int, Row | str]) -> Block:
    good = [("", {}) if isinstance(row, str) else row for row in rows.values()]
    indices = sorted({index for _, values in good for index in values})
    column_of = {index: i for i, index in enumerate(indices)}
    matrix = np.zeros((len(indices), len(good)))
    for i, (_, values) in enumerate(good):
        matrix[[column_of[index] for index in values], i] = list(values.values())
    columns: dict[str, Column] = dict(zip(map(str, indices), matrix, strict=True))
    columns[TARGET] = pa.array([label for label, _ in good], pa.string())
    problems = {line: row for line, row in rows.items() if isinstance(row, str)}
    return Block(columns, np.array(list(rows)), problems)
