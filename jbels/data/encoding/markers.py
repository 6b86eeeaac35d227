"""The values that a user has declared to stand for a missing one, such as -200."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbels.data.encoding import numbers
from jbels.data.encoding.categories import key_of
from jbels.data.table import Block, Column, as_text, distinct, is_numeric


@dataclasses.dataclass(frozen=True)
class Markers:
    """A marker that is a number matches it in every spelling. Others match as categories do."""

    texts: list[str]
    decimal: str = "."

    def match(self, value: object, unit: str = "") -> bool:
        if isinstance(value, bool | np.bool_) or (key := key_of(value)) is None:
            return False
        decimal = self.decimal if isinstance(value, str) else "."
        return key in self._keys or (
            any(map(str.isdigit, key)) and numbers.read_number(key, decimal, unit) in self.numbers
        )

    def blanked(self, block: Block, units: Mapping[str, str] = {}) -> Block:
        """Return a block with nulls in place of the markers."""
        if not self.texts:
            return block
        columns = {k: self.blanked_column(c, units.get(k, "")) for k, c in block.columns.items()}
        return dataclasses.replace(block, columns=columns)

    def blanked_column(self, column: Column, unit: str = "") -> Column:
        if is_numeric(column):
            values = column.to_numpy(False) if isinstance(column, pa.Array) else column
            if values.dtype.kind in "bO":
                return column
            # A float32 column holds a marker such as -999.9 rounded.
            with np.errstate(over="ignore"):
                precision = values.dtype if values.dtype.kind == "f" else float
                marked = np.isin(values, np.array(self.numbers, precision))
        elif isinstance(column, pa.Array) and (
            (plain := numbers.read_plain(as_text(column), self.decimal)) is not None
        ):
            marked = np.isin(plain, self.numbers) | self._spelled(as_text(column))
        else:
            words, codes = distinct(column)
            marked = np.array([self.match(word, unit) for word in words], bool)[codes]
        if not marked.any():
            return column
        if isinstance(column, np.ndarray) and column.dtype == object:
            return np.where(marked, np.array(None), column)
        column = pa.array(column) if isinstance(column, np.ndarray) else column
        return pc.if_else(marked, pa.scalar(None, column.type), column)

    @functools.cached_property
    def numbers(self) -> list[float]:
        return [
            n for t in self.texts if (n := numbers.read_number(t, ".", "")) is not None and n == n
        ]

    @functools.cached_property
    def _keys(self) -> set[str | None]:
        return set(map(key_of, self.texts))

    def _spelled(self, texts: pa.Array) -> np.ndarray:
        return pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(self.texts)).to_numpy(False)
