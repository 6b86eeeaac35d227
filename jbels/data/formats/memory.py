"""Arrays, sparse matrices and data frames, whose columns have types already."""

from collections.abc import Iterator, Mapping

import narwhals
import numpy as np
import pyarrow as pa

from jbels.core.masks import unmasked
from jbels.data.formats.typed import (
    flattened,
    is_dictionary,
    nested_prefixes,
    plain_column,
    with_periods,
    zone_of,
)
from jbels.data.table import BLOCK_VALUES, Block, Data, Table, left_out_of, merged_names

MAX_BLOCK_ROWS = 2**16


def open_data(data: Data, side_columns: Mapping[str, Data]) -> Table:
    """Open a matrix, a data frame or a list of dicts. `side_columns` are added to it."""
    if is_sparse(data):
        return Table(
            beside(_sparse_blocks(data), side_columns, data.shape[0]), unit="row", textual=False
        )
    nested = nested_prefixes(columns := _columns(data))
    if not (columns := flattened(columns)):
        raise ValueError("xs must have at least one column with values")
    kinds = {name: "category" for name, column in columns.items() if is_dictionary(column)}
    zones = {name: zone for name, column in columns.items() if (zone := zone_of(column))}
    n_rows, size = len(next(iter(columns.values()))), rows_per_block(len(columns))
    ragged = isinstance(data, list | tuple) and isinstance(data[0], Mapping)
    left_out = left_out_of(data, {name for row in data for name in row}) if ragged else {}
    blocks: Iterator[Block] = (
        Block(
            {name: plain_column(column[start : start + size]) for name, column in columns.items()},
            np.arange(start, min(start + size, n_rows)),
            left_out={name: rows[start : start + size] for name, rows in left_out.items()},
        )
        for start in range(0, n_rows, size)
    )
    blocks = beside(blocks, side_columns, n_rows)
    return Table(
        blocks, unit="row", textual=False, ragged=ragged, nested=nested, kinds=kinds, zones=zones
    )


def beside(
    blocks: Iterator[Block], side_columns: Mapping[str, Data], n_rows: int | None = None
) -> Iterator[Block]:
    """Add columns to blocks. Where the rows are not counted yet, that is checked as they come."""
    columns = {name: as_column(values) for name, values in side_columns.items()}

    def check(n_rows: int, so_far: bool = False) -> None:
        for name, column in columns.items():
            if len(column) < n_rows or (len(column) > n_rows and not so_far):
                shape = f"({n_rows},){' or more' if so_far else ''}"
                raise ValueError(
                    f"{name} must have shape {shape} to match xs, not {(len(column),)}"
                )

    def joined() -> Iterator[Block]:
        stop = 0
        for block in blocks:
            start, stop = stop, stop + len(block)
            check(stop, so_far=True)
            for name, column in columns.items():
                if name in block.columns:
                    raise ValueError(f"xs has a column {name!r} already; name it, or give it once")
                block.columns[name] = plain_column(column[start:stop])
            yield block
        check(stop)

    if n_rows is not None:
        check(n_rows)
    return joined()


def is_sparse(data: Data) -> bool:
    return hasattr(data, "tocsr")


def _sparse_blocks(matrix: Data) -> Iterator[Block]:
    _check_matrix(matrix)
    matrix, size = matrix.tocsr(), rows_per_block(matrix.shape[1])
    for start in range(0, matrix.shape[0], size):
        part = matrix[start : start + size].toarray(order="F")
        columns = {str(i): plain_column(column) for i, column in enumerate(part.T)}
        yield Block(columns, start + np.arange(len(part)))


def _check_matrix(matrix: Data) -> None:
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind == "c":
        raise ValueError(f"xs must have shape (rows, features) and be real, not {matrix.shape}")


def as_column(values: Data) -> Data:
    """Return an Arrow or a NumPy array. NumPy and JAX numbers are not copied."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if (series := _as_series(values)) is not None:
        if series.dtype == narwhals.Object and _are_maps(rows := series.to_list()):
            return pa.array(
                [{str(k): v for k, v in r} if isinstance(r, list) else None for r in rows]
            )
        try:
            return series.to_arrow()
        except (pa.ArrowInvalid, TypeError):
            values = series.to_list()
    if isinstance(values, list | tuple):
        # NumPy would make text of the numbers and the NaN in a list that holds some text.
        kinds = {type(value) for value in values}
        if len(kinds) > 1 or not all(issubclass(kind, int | float | np.generic) for kind in kinds):
            return np.fromiter(values, object, len(values))
    array = as_array(values, "a column")
    if array.ndim != 1 or array.dtype.kind == "c":
        raise ValueError(
            f"expected a column of real values, not {array.dtype} of shape {array.shape}"
        )
    return array


def _are_maps(rows: list[Data]) -> bool:
    """pandas holds a map as a list of `(key, value)` tuples."""
    lists = [row for row in rows if isinstance(row, list) and row]
    return bool(lists) and all(type(i) is tuple and len(i) == 2 for row in lists for i in row)


def as_array(values: Data, name: str) -> np.ndarray:
    """What a masked array hides is missing."""
    try:
        return np.asarray(unmasked(values))
    except ValueError as error:
        raise ValueError(
            f"the rows of {name} must all have one length, with a single value in each cell; "
            "features and labels are given apart, as xs and ys, and not in pairs"
        ) from error


def _as_series(values: Data) -> narwhals.Series | None:
    # Asking narwhals costs more than encoding a short column.
    if isinstance(values, np.ndarray):
        return None
    series = narwhals.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, narwhals.Series) else None


def is_frame(data: Data) -> bool:
    frame = narwhals.from_native(data, pass_through=True)
    return isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame)


def _columns(data: Data) -> dict[str, Data]:
    if isinstance(data, pa.RecordBatch | pa.Table):
        data = with_periods(data)
    elif is_frame(data):
        frame = narwhals.from_native(data)
        frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        data = {series.name: series.to_native() for series in frame.iter_columns()}
    elif isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        if not all(isinstance(row, Mapping) for row in data):
            raise ValueError("the first row of xs is a dict, so every row must be one")
        data = {name: [row.get(name) for row in data] for name in merged_names(data)}
    if isinstance(data, Mapping):
        columns = {str(name): as_column(values) for name, values in data.items()}
        if len({len(column) for column in columns.values()}) != 1:
            raise ValueError("xs must have at least one column, and all of one length")
        return columns
    _check_matrix(matrix := as_array(data, "xs"))
    return {str(i): column for i, column in enumerate(matrix.T)}


def rows_per_block(n_columns: int) -> int:
    return min(BLOCK_VALUES // max(n_columns, 1) + 1, MAX_BLOCK_ROWS)
