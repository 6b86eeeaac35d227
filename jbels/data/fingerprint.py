"""Recognise rows that have been read before, whatever the file is called or how it is packed."""

import dataclasses
import hashlib
import json
import zlib

import numpy as np
import pyarrow as pa

from jbels.data.table import Block, Column, as_text, is_numeric


@dataclasses.dataclass
class Fingerprint:
    """Checksums of the rows taken from a source. They do not depend on where blocks end.

    Attributes:
        first: The digest of its first row.
        head: That of its first `head_rows` rows.
        sums: A running CRC of each column, over all `rows` so far.
    """

    name: str
    first: str
    head: str
    head_rows: int
    rows: int = 0
    sums: dict[str, int] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(name: str, sample: Block) -> "Fingerprint":
        return Fingerprint(name, digest(sample[:1]), digest(sample), len(sample))

    def add(self, block: Block) -> None:
        _add(self.sums, block)
        self.rows += len(block)

    def begins(self, sample: Block) -> bool:
        """Tell whether these are the first rows of the same source."""
        return digest(sample[: self.head_rows]) == self.head


def digest(block: Block) -> str:
    sums: dict[str, int] = {}
    _add(sums, block)
    return hashlib.sha256(json.dumps(sorted(sums.items())).encode()).hexdigest()


def _add(sums: dict[str, int], block: Block) -> None:
    for name, column in block.columns.items():
        if content := _content(column):
            sums[name] = zlib.crc32(content, sums.get(name, 0))


def _content(column: Column) -> bytes:
    """Zeros and nulls count for nothing, since a block may leave such a column out."""
    if is_numeric(column):
        values = np.asarray(
            column.to_numpy(False) if isinstance(column, pa.Array) else column, "<f8"
        )
        return values[np.abs(values) > 0].tobytes()
    texts = as_text(column).drop_null()
    if len(texts) == 0 or (data := texts.buffers()[2]) is None:
        return b""
    ends = np.frombuffer(texts.buffers()[1], np.int32)
    return data[ends[texts.offset] : ends[texts.offset + len(texts)]].to_pybytes()
