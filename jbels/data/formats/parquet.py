"""Parquet files, a few pages at a time."""

import contextlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from jbels.data.formats.memory import rows_per_block
from jbels.data.formats.typed import (
    flattened,
    is_dictionary,
    nested_prefixes,
    plain_column,
    with_periods,
    zone_of,
)
from jbels.data.table import Block, Table

# So much of each column is read at a time.
BUFFER_BYTES = 2**16


def read(file: BinaryIO) -> Table:
    with _naming_damage():
        # By default Arrow reads whole row groups ahead, and keeps them.
        parquet = pyarrow.parquet.ParquetFile(
            file, pre_buffer=False, buffer_size=BUFFER_BYTES, page_checksum_verification=True
        )
    schema = parquet.schema_arrow
    # pandas stores its index after the columns, where it would be taken for the target.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    names.sort(key=lambda name: name not in index)
    kinds = {field.name: "category" for field in schema if is_dictionary(field)}
    nested = nested_prefixes({field.name: field for field in schema})
    zones = {field.name: zone for field in schema if (zone := zone_of(field))}
    blocks = _blocks(parquet, names)
    return Table(blocks, unit="row", textual=False, nested=nested, kinds=kinds, zones=zones)


def _blocks(parquet: pyarrow.parquet.ParquetFile, names: list[str]) -> Iterator[Block]:
    start, size = 0, rows_per_block(len(names))
    with _naming_damage():
        for batch in parquet.iter_batches(size, columns=names, use_threads=False):
            columns = flattened(with_periods(batch))
            plain = {name: plain_column(column) for name, column in columns.items()}
            yield Block(plain, start + np.arange(len(batch)))
            start += len(batch)


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is a damaged Parquet file ({error})") from None
