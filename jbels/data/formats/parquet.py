"""Parquet files, a few pages at a time."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from jbels.data.formats.memory import (
    flattened,
    is_dictionary,
    plain_column,
    rows_per_block,
    zone_of,
)
from jbels.data.table import Block, Table

# So much of each column is read at a time.
BUFFER_BYTES = 2**16


def read(file: BinaryIO) -> Table:
    def blocks() -> Iterator[Block]:
        start = 0
        try:
            for batch in parquet.iter_batches(
                rows_per_block(len(names)), columns=names, use_threads=False
            ):
                columns = flattened(dict(zip(batch.schema.names, batch.columns, strict=True)))
                plain = {name: plain_column(column) for name, column in columns.items()}
                yield Block(plain, start + np.arange(len(batch)))
                start += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"it is a damaged Parquet file ({error})") from None

    try:
        # By default Arrow reads whole row groups ahead, and keeps them.
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=BUFFER_BYTES)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is a damaged Parquet file ({error})") from None
    # pandas stores its index after the columns, where it would be taken for the target.
    index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
    names.sort(key=lambda name: name not in index)
    kinds = {field.name: "category" for field in parquet.schema_arrow if is_dictionary(field)}
    zones = {field.name: zone for field in parquet.schema_arrow if (zone := zone_of(field))}
    return Table(blocks(), unit="row", textual=False, kinds=kinds, zones=zones)
