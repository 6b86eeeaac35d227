"""Parquet files, a few pages at a time."""

from typing import BinaryIO

import pyarrow.parquet

from jbels.data.formats import arrow
from jbels.data.formats.memory import rows_per_block
from jbels.data.table import Table

# So much of each column is read at a time.
BUFFER_BYTES = 2**16
DAMAGED = "it is a damaged Parquet file"


def read(file: BinaryIO) -> Table:
    with arrow.naming_failure(DAMAGED):
        # By default Arrow reads whole row groups ahead, and keeps them.
        parquet = pyarrow.parquet.ParquetFile(
            file, pre_buffer=False, buffer_size=BUFFER_BYTES, page_checksum_verification=True
        )
    names = arrow.column_names(parquet.schema_arrow)
    batches = parquet.iter_batches(rows_per_block(len(names)), columns=names, use_threads=False)
    return arrow.table_of(parquet.schema_arrow, batches, DAMAGED)
