"""Recognise rows that have been read before, whatever the file is called or how it is packed."""

import copy
import dataclasses
import hashlib
import json
import os
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jbels.data.table import Block, Column, as_text, is_numeric

# Two files do not begin with so many same rows by chance.
TELLING_ROWS = 20
SPREAD = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass
class Fingerprint:
    """Checksums of the rows taken from a source. They do not depend on where blocks end.

    Attributes:
        first: The digest of its first row.
        head: That of its first `head_rows` rows.
        sums: A running CRC of each column, over all `rows` so far. Of a file that another has
            followed, only their total is kept.
        places: A checksum of which rows the values are in, which `sums` cannot tell. Older
            checkpoints lack it.
        files: Of a folder or a glob, the fingerprint of each file, named by its whole path.
        stamp: Of such a file, its `stamp_of` from before it was read.
    """

    name: str
    first: str
    head: str
    head_rows: int
    rows: int = 0
    sums: dict[str, int] = dataclasses.field(default_factory=dict)
    places: int | None = 0
    files: list["Fingerprint"] = dataclasses.field(default_factory=list)
    stamp: str = ""

    @staticmethod
    def of(name: str, sample: Block, stamp: str = "") -> "Fingerprint":
        return Fingerprint(name, digest(sample[:1]), digest(sample), len(sample), stamp=stamp)

    def add(self, block: Block) -> None:
        for file, rows in block.origins:
            if not self.files or self.files[-1].name != file.name:
                for done in self.files[-1:]:
                    done.sums = {"": _total(done.sums)}
                self.files.append(copy.deepcopy(file))
            self.files[-1].add(rows)
        places = _add(self.sums, block, self.rows)
        self.places = None if self.places is None else (self.places + places) % 2**63
        self.rows += len(block)

    def begins(self, sample: Block) -> bool:
        """Tell whether these are the first rows of the same source."""
        return digest(sample[: self.head_rows]) == self.head

    def has_rows_of(self, known: "Fingerprint") -> bool:
        same_values = self.rows == known.rows and _total(self.sums) == _total(known.sums)
        return same_values and known.places in (None, self.places)

    def __deepcopy__(self, memo: dict) -> "Fingerprint":
        """Every snapshot of a model copies this, and learning changes only the last file."""
        files = self.files[:-1] + copy.deepcopy(self.files[-1:])
        return dataclasses.replace(self, sums=dict(self.sums), files=files)


def stamp_of(path: str) -> str:
    """Return what changes whenever a file is written to, even if its date is then set back."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest(block: Block) -> str:
    sums: dict[str, int] = {}
    _add(sums, block)
    return hashlib.sha256(json.dumps(sorted(sums.items())).encode()).hexdigest()


def _total(sums: dict[str, int]) -> int:
    """The total of `{"": total}` is that total again."""
    return sum(crc * _weight(name) for name, crc in sums.items()) % 2**63


def _weight(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) | 1


def _add(sums: dict[str, int], block: Block, start: int = 0) -> int:
    """Return the sum of the values' lengths, each weighed by its column and a hash of its row."""
    rows = (np.arange(len(block), dtype=np.uint64) + np.uint64(start + 1)) * SPREAD
    rows, places = rows ^ (rows >> np.uint64(29)), 0
    for name, column in block.columns.items():
        content, lengths = _content(column)
        if content:
            sums[name] = zlib.crc32(content, sums.get(name, 0))
            places += int(rows @ lengths.astype(np.uint64)) * _weight(name)
    return places


def _content(column: Column) -> tuple[bytes, NDArray]:
    """Zeros and nulls count for nothing, since a block may leave such a column out."""
    if is_numeric(column):
        values = np.asarray(
            column.to_numpy(False) if isinstance(column, pa.Array) else column, "<f8"
        )
        return values[counted := np.abs(values) > 0].tobytes(), counted
    texts = as_text(column)
    texts = pc.fill_null(texts, "") if texts.null_count else texts
    if len(texts) == 0 or (data := texts.buffers()[2]) is None:
        return b"", np.zeros(0)
    ends = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset :][: len(texts) + 1]
    return data[ends[0] : ends[-1]].to_pybytes(), np.diff(ends)
