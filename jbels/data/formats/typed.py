"""From the types of Arrow, NumPy and pandas to flat columns of numbers, texts or objects."""

import contextlib
import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbels.core.extras import require
from jbels.data.table import BLOCK_VALUES, Column, Data, as_text, distinct, is_null, is_numeric

PERIOD = "pandas.period"
# Up to here, float64 holds every whole number.
MAX_EXACT = 2**53
# The units of NumPy's times that Arrow lacks, and what stands in for each.
COARSE_UNITS = dict.fromkeys("YMW", "M8[D]") | dict.fromkeys("hm", "M8[s]")


def plain_column(column: Data) -> Column:
    """Return numbers, Arrow strings, or objects. Durations are seconds, periods their starts."""
    if isinstance(column, np.ndarray):
        return _from_numpy(column)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if is_dictionary(column):
        # Arrow cannot take from string views, which Polars writes.
        is_view = pa.types.is_string_view(column.type.value_type)
        column = (as_text(column.dictionary) if is_view else column.dictionary).take(column.indices)
    if pa.types.is_duration(column.type):
        return _seconds(column.to_numpy(zero_copy_only=False))
    if pa.types.is_interval(column.type):
        return _from_intervals(column)
    if pa.types.is_decimal(column.type):
        return _from_decimals(column)
    if getattr(column.type, "extension_name", None) == PERIOD:
        column = _period_starts(column.storage, column.type.freq)
    if pa.types.is_float16(column.type):
        return column.cast(pa.float64())
    return column if is_numeric(column) else as_text(column)


def plain_value(value: Data) -> Data:
    """Do for one object what `plain_column` does for durations and periods."""
    if isinstance(value, np.timedelta64):
        return float(_seconds(value))
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return getattr(value, "start_time", value) if type(value).__name__ == "Period" else value


def with_periods(table: pa.Table | pa.RecordBatch) -> dict[str, Data]:
    """Return the columns. Until pandas has registered its types, only a field marks a period."""
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    if len(columns) < table.num_columns:
        repeated = max(columns, key=table.schema.names.count)
        raise ValueError(f"there are several columns called {repeated!r}")
    for field in table.schema:
        if (field.metadata or {}).get(b"ARROW:extension:name") == PERIOD.encode():
            frequency = json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
            columns[field.name] = _period_starts(columns[field.name].cast(pa.int64()), frequency)
    return columns


def zone_of(column: Data) -> str | None:
    return getattr(getattr(column, "type", None), "tz", None)


def is_dictionary(column: Data) -> bool:
    return hasattr(column, "type") and pa.types.is_dictionary(column.type)


def nested_prefixes(columns: dict[str, Data]) -> tuple[str, ...]:
    return tuple(f"{name}." for name, column in columns.items() if _is_nested(column))


def flattened(columns: dict[str, Data]) -> dict[str, Data]:
    """Give a column to each field of a struct, each key of a map and each index of a list."""
    flat = {}
    for name, column in columns.items():
        if _is_nested(column):
            parts = _parts(name, column.combine_chunks() if hasattr(column, "chunks") else column)
            flat.update(flattened({f"{name}.{key}": part for key, part in parts.items()}))
        else:
            flat[name] = column
    return flat


def _is_nested(column: Data) -> bool:
    return hasattr(column, "type") and pa.types.is_nested(column.type)


def _parts(name: str, column: pa.Array) -> dict[Data, pa.Array]:
    if pa.types.is_struct(column.type):
        return dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    if pa.types.is_map(column.type):
        entry = pa.struct({"key": column.type.key_type, "value": column.type.item_type})
        column = column.cast(pa.list_(entry))
    items, lengths = column.flatten(), pc.list_value_length(column).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(column)), lengths)
    keys = np.arange(len(items)) - (np.cumsum(lengths) - lengths)[rows]
    # This is also how Polars holds a map.
    if pa.types.is_struct(items.type) and [field.name for field in items.type] == ["key", "value"]:
        keys, items = items.flatten()
    names, codes = distinct(plain_column(keys))
    if len(names) * len(column) > 64 * max(BLOCK_VALUES, len(items)):
        raise ValueError(
            f"column {name!r} would make {len(names):,} columns that are nearly empty; remove it"
        )
    index = np.full((len(names), len(column)), -1)
    index[codes, rows] = np.arange(len(items))
    return {key: items.take(pa.array(i, mask=i < 0)) for key, i in zip(names, index, strict=True)}


def _from_numpy(column: np.ndarray) -> Column:
    if column.dtype.kind in "biu" or column.dtype in (np.float32, np.float64):
        return column
    if column.dtype.kind == "m":
        return _seconds(column)
    if column.dtype.kind in "fV":
        return column.astype(float)
    if column.dtype.kind == "M" and (unit := np.datetime_data(column.dtype)[0]) in COARSE_UNITS:
        column = column.astype(COARSE_UNITS[unit])
    if column.dtype != object:
        return as_text(pa.array(column))
    if all(isinstance(value, str) or is_null(value) for value in column):
        return as_text(column)
    return np.fromiter(map(plain_value, column), object, len(column))


def _seconds(durations: Data) -> np.ndarray:
    """Months and years have their mean lengths."""
    if np.datetime_data(durations.dtype)[0] in ("Y", "M"):
        durations = durations.astype("m8[s]")
    return durations / np.timedelta64(1, "s")


def _from_intervals(column: pa.Array) -> np.ndarray:
    """SQL gives the difference of two times in months, days and nanoseconds."""
    parts = [(np.nan,) * 3 if value is None else value for value in column.to_pylist()]
    return np.array(parts, float).reshape(-1, 3) @ [_seconds(np.timedelta64(1, "M")), 86400, 1e-9]


def _from_decimals(column: pa.Array) -> pa.Array:
    """Long ids keep every digit: as integers where they fit, and else as text."""
    if column.type.scale == 0:
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    # Arrow's direct cast does not always give the nearest float.
    values = (texts := as_text(column)).cast(pa.float64())
    return texts if pc.any(pc.greater_equal(pc.abs(values), float(MAX_EXACT))).as_py() else values


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    pandas = require("pandas", "pandas")
    periods = pandas.PeriodIndex.from_ordinals(
        ordinals.fill_null(pandas.NaT.value).to_numpy(), freq=frequency
    )
    return pa.array(periods.start_time)
