"""Lay columns out as features, which only ever gain new places at the end.

Once the first rows have been seen, a row's features depend on that row and earlier ones alone, so
they are the same however the stream is cut into blocks.
"""

import dataclasses
import zlib

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.categories import Coded
from jbels.data.encoding.fields import Field, Values
from jbels.data.limits import Limits

# A column's first categories get a feature each. All later ones share the buckets.
MAX_CATEGORIES = 300
BUCKETS = 64
# Float32 has about seven digits. A column that spends more than four on its offset is shifted.
OFFSET_OVER_SPREAD = 1e4
LARGE_OFFSET = 1e8
# No time is this large, even in nanoseconds. A column's one value beyond it is an outlier.
MAX_TIME = 2.0**64


def _none() -> NDArray:
    return np.zeros(0)


@dataclasses.dataclass
class Features:
    """The fields, and for each feature its offset and the sum and count behind its mean."""

    fields: dict[str, Field] = dataclasses.field(default_factory=dict)
    offset: NDArray = dataclasses.field(default_factory=_none)
    total: NDArray = dataclasses.field(default_factory=_none)
    count: NDArray = dataclasses.field(default_factory=_none)

    @property
    def width(self) -> int:
        return len(self.offset)

    def make_room(
        self, values: dict[str, Values], sparse: bool, limits: Limits, at_once: bool = False
    ) -> list[tuple[int, int]]:
        """Give places to new columns and categories, and return the rows at which `width` rose.

        They come in order of appearance or, `at_once`, column by column.
        """
        wanted = [
            (0 if at_once else row, "" if at_once else name, i, name, key, row)
            for i, (name, column) in enumerate(values.items())
            for key, row in self._new_keys(self.fields[name], column, sparse)
        ]
        wanted.sort(key=lambda item: item[:3])
        sizes = [self._size(self.fields[name], key) for *_, name, key, _ in wanted]
        limits.enforce("max_columns", self.width + sum(sizes), "the columns make over {} features")
        rises, offsets = [], [*self.offset] if wanted else []
        for (*_, name, key, row), size in zip(wanted, sizes, strict=True):
            field = self.fields[name]
            if key is None:
                field.slot = len(offsets)
            else:
                field.categories[key] = len(offsets)
            first = (
                values[name][row : None if at_once else row + 1] if field.kind == "number" else None
            )
            offsets += [0.0 if first is None or sparse else _offset(first[:, 0])] * size
            rises.append((row, len(offsets)))
        if wanted:
            self.offset = np.array(offsets)
            self.total, self.count = (
                np.pad(a, (0, self.width - len(a))) for a in (self.total, self.count)
            )
        return rises

    def encode(self, values: dict[str, Values], n_rows: int, learn: bool) -> tuple[NDArray, int]:
        """Return the features, and how many values were missing.

        A missing number is its feature's mean so far. A missing category sets no flag.
        """
        x, n_missing = np.zeros((self.width, n_rows)), 0
        dense: list[int] = []
        for name, column in values.items():
            field = self.fields[name]
            if isinstance(column, Coded):
                slots = np.array([slot_of(field, key) for key in column.keys], int)[column.codes]
                x[slots[slots >= 0], np.flatnonzero(slots >= 0)] = 1
                n_missing += int(np.array([key is None for key in column.keys])[column.codes].sum())
                continue
            n_missing += int(np.isnan(column[:, 0]).sum())
            if field.slot is not None:
                x[field.slot : field.slot + field.width] = column.T
                dense += range(field.slot, field.slot + field.width)
        x[dense] = self._imputed(x[dense] - self.offset[dense, None], dense, learn)
        return x.T, n_missing

    def _imputed(self, x: NDArray, slots: list[int], learn: bool) -> NDArray:
        usable = (np.abs(x) <= MAX_MAGNITUDE) & learn
        # A running sum adds in one order only, so that no bit depends on where a block ends.
        totals = np.hstack([self.total[slots, None], np.where(usable, x, 0)]).cumsum(axis=1)
        gaps = np.isnan(x)
        if gaps.any():
            counts = self.count[slots, None] + usable.cumsum(axis=1)
            x[gaps] = totals[:, 1:][gaps] / np.maximum(counts[gaps], 1)
        if learn:
            self.total[slots] = totals[:, -1]
            self.count[slots] += usable.sum(axis=1)
        return x

    def imputed_row(self, x: NDArray, learn: bool) -> NDArray:
        """Do for one row of raw features what `encode` does for a block, in far less time."""
        x = x - self.offset
        usable = np.abs(x) <= MAX_MAGNITUDE
        if learn:
            np.add(self.total, x, out=self.total, where=usable)
            self.count += usable
        if usable.all():
            return x
        # What is this large is never learned, and now fits float32.
        return np.where(np.isnan(x), self.total / np.maximum(self.count, 1), x).clip(-1e30, 1e30)

    @staticmethod
    def _new_keys(field: Field, column: Values, sparse: bool) -> list[tuple[str | None, int]]:
        """Return the keys that need a place, with their rows. `None` stands for `Field.slot`."""
        if field.slot is not None:
            return []
        if isinstance(column, Coded):
            rows = [(key, row) for key, (row, _) in column.unknown(field.categories).items()]
            room = MAX_CATEGORIES - len(field.categories)
            return [*rows[:room], *((None, row) for _, row in rows[room : room + 1])]
        present = column[:, 0] != 0 if sparse else ~np.isnan(column[:, 0])
        return [(None, int(present.argmax()))] if present.any() else []

    @staticmethod
    def _size(field: Field, key: str | None) -> int:
        return 1 if key is not None else BUCKETS if field.kind == "category" else field.width


def slot_of(field: Field, key: str | None) -> int:
    if key is None or (key not in field.categories and field.slot is None):
        return -1
    return field.categories.get(key, (field.slot or 0) + zlib.crc32(key.encode()) % BUCKETS)


def _offset(values: NDArray) -> float:
    """Return what to take from a column such as Unix time, whose steps float32 would round away."""
    values = values[np.isfinite(values)]
    if len(values) == 0 or (len(values) == 1 and abs(values[0]) > MAX_TIME):
        return 0.0
    low, middle, high = np.percentile(values, [1, 50, 99])
    least = OFFSET_OVER_SPREAD * (high - low) if high > low else LARGE_OFFSET
    return float(middle) if abs(middle) > least else 0.0
