"""Arrow streams, a batch at a time: from a database or a library, and as IPC in a file or pipe."""

import contextlib
import io
from collections.abc import Iterable, Iterator

import narwhals
import numpy as np
import pyarrow as pa

from jbels.data.formats import pieces, unpacking
from jbels.data.formats.memory import rows_per_block
from jbels.data.formats.typed import (
    flattened,
    is_dictionary,
    nested_prefixes,
    plain_column,
    with_periods,
    zone_of,
)
from jbels.data.table import IDLE, Block, Data, Table

# The first bytes of IPC's two forms. The first is also known as Feather.
FILE, STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"
DAMAGED = "it is damaged Arrow IPC"


def is_stream(data: Data) -> bool:
    """What is whole in memory may offer a stream too, but is opened as it is."""
    if not hasattr(data, "__arrow_c_stream__") or isinstance(data, pa.RecordBatch):
        return False
    native = narwhals.from_native(data, pass_through=True, allow_series=True)
    return not isinstance(native, narwhals.DataFrame | narwhals.Series)


def read_stream(data: Data, stack: contextlib.ExitStack) -> Table:
    with naming_failure("xs is no Arrow stream of rows"):
        reader = stack.enter_context(pa.RecordBatchReader.from_stream(data))
    return table_of(reader.schema, reader, "its Arrow stream failed")


def read_ipc(stream: io.BufferedReader, live: bool, stack: contextlib.ExitStack) -> Table:
    batches: Iterable[pa.RecordBatch | None]
    with naming_failure(DAMAGED):
        if stream.peek().startswith(FILE):
            reader = pa.ipc.open_file(unpacking.seekable(stream, stack))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        elif live:
            reader = pa.ipc.open_stream(io.BufferedReader(pipe := _Pipe(stream), 1))
            batches = pipe.with_pauses(reader)
        else:
            batches = reader = pa.ipc.open_stream(stream)
        return table_of(reader.schema, map(_checked, batches), DAMAGED)


def table_of(schema: pa.Schema, batches: Iterable[pa.RecordBatch | None], failure: str) -> Table:
    """`None` among the batches says that a pipe is idle. `failure` begins an error's message."""
    names = column_names(schema)

    def blocks() -> Iterator[Block]:
        start, size = 0, rows_per_block(len(names))
        with naming_failure(failure):
            for batch in batches:
                if batch is None:
                    yield IDLE
                    continue
                for offset in range(0, len(batch), size):
                    columns = with_periods(part := batch[offset : offset + size])
                    columns = flattened({name: columns[name] for name in names})
                    plain = {name: plain_column(column) for name, column in columns.items()}
                    yield Block(plain, start + np.arange(len(part)))
                    start += len(part)

    return Table(
        blocks(),
        unit="row",
        textual=False,
        nested=nested_prefixes({field.name: field for field in schema}),
        kinds={field.name: "category" for field in schema if is_dictionary(field)},
        zones={field.name: zone for field in schema if (zone := zone_of(field))},
    )


def column_names(schema: pa.Schema) -> list[str]:
    """pandas stores its index after the columns, where it would be taken for the target."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    return sorted(names, key=lambda name: name not in index)


@contextlib.contextmanager
def naming_failure(failure: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{failure} ({error})") from None
    # A damaged length may ask for any amount.
    except (MemoryError, OverflowError):
        raise ValueError(f"{failure}, or has a batch that is too large for memory") from None


def _checked(batch: pa.RecordBatch | None) -> pa.RecordBatch | None:
    """Arrow trusts the offsets in IPC, and would read beyond a buffer."""
    if batch is not None:
        batch.validate(full=True)
    return batch


class _Pipe(io.RawIOBase):
    """The bytes of a pipe, which can also tell that none has come."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._pieces, self._rest = pieces.of_pipe(stream), memoryview(b"")

    def with_pauses(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch | None]:
        for batch in batches:
            yield batch
            while self._is_idle():
                yield None

    def readinto(self, buffer: Data) -> int:
        while self._is_idle():
            pass
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def readable(self) -> bool:
        return True

    def _is_idle(self) -> bool:
        if self._rest or (piece := next(self._pieces, None)) is None:
            return False
        self._rest = memoryview(piece)
        return not piece
