"""Single rows of `Columns`, as bytes. They can be kept and dropped one by one, at little cost."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from jbels.core.columns import Columns, count, widened


class Packed:
    """One row. It is filled once and then never changes, so snapshots share it."""

    __slots__ = ("data", "dtype")
    data: bytes
    dtype: np.dtype


def fill(rows: Iterable[Packed], columns: Columns) -> None:
    dtype = _record_type(tuple((name, a.dtype, a.shape[1:]) for name, a in columns.items()))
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
    columns = {}
    for name in parts[0].dtype.names or () if parts else ():
        own = [part[name] for part in parts if name in (part.dtype.names or ())]
        if len(own) < len(parts):
            continue
        if own[0].ndim > 1:
            width = max(column.shape[-1] for column in own)
            own = [widened(column, width) for column in own]
        columns[name] = np.concatenate(own)
    return columns


@functools.cache
def _record_type(fields: tuple) -> np.dtype:
    return np.dtype(list(fields))
