"""Single rows of `Columns`, as bytes. They can be kept and dropped one by one, at little cost."""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, count, widened


class Packed:
    """One row. It is filled once and then never changes, so snapshots share it."""

    __slots__ = ("data", "dtype")
    data: bytes
    dtype: np.dtype

    @staticmethod
    def of(data: bytes, dtype: np.dtype) -> "Packed":
        row = Packed()
        row.data, row.dtype = data, dtype
        return row

    def fields(self) -> np.void:
        return np.frombuffer(self.data, self.dtype)[0]


def fill(rows: Iterable[Packed], columns: Columns) -> None:
    dtype = record_type(tuple((name, a.dtype.str, a.shape[1:]) for name, a in columns.items()))
    records = np.empty(count(columns), dtype)
    for name, column in columns.items():
        records[name] = column
    data, size = records.tobytes(), dtype.itemsize
    for row, start in zip(rows, range(0, len(data), size), strict=True):
        row.data, row.dtype = data[start : start + size], dtype


def packed(columns: Columns) -> list[Packed]:
    rows = [Packed() for _ in range(count(columns))]
    if rows:
        fill(rows, columns)
    return rows


def unpacked(rows: Sequence[Packed]) -> Columns:
    """Rows from before the model grew are padded with 0. A column that some lack is left out."""
    parts = [
        np.frombuffer(b"".join([row.data for row in run]), dtype)
        for dtype, run in itertools.groupby(rows, lambda row: row.dtype)
    ]
    return stacked([{name: part[name] for name in part.dtype.names or ()} for part in parts])


def stacked(parts: Sequence[Columns]) -> Columns:
    """Join runs of rows, as `unpacked` joins single ones."""
    columns, parts = {}, [part for part in parts if part]
    for name in parts[0] if parts else ():
        pieces = [part[name] for part in parts if name in part]
        if len(pieces) < len(parts):
            continue
        if pieces[0].ndim > 1:
            width = max(piece.shape[-1] for piece in pieces)
            pieces = [widened(piece, width) for piece in pieces]
        columns[name] = np.concatenate(pieces)
    return columns


@functools.cache
def record_type(fields: tuple) -> np.dtype:
    return np.dtype(list(fields))


def as_json_lines(values: list) -> NDArray:
    """Return the bytes of JSON lists, one a line. Short lines let other threads run in between."""
    lines = [json.dumps(values[start : start + 1000]) for start in range(0, len(values), 1000)]
    return np.frombuffer("\n".join(lines).encode(), np.uint8)


def from_json_lines(data: NDArray) -> list:
    return [value for line in data.tobytes().splitlines() for value in json.loads(line)]
