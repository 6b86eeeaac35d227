"""A stream held in arrays, with labels of any kind."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

MOST_CLASSES = 1000
PIECE = 2**16


@dataclasses.dataclass(frozen=True)
class Stream:
    """Features and labels as the user gave them, and the sorted classes."""

    xs: NDArray
    ys: NDArray
    labels: NDArray

    @property
    def n_rows(self) -> int:
        return len(self.xs)

    @property
    def n_features(self) -> int:
        return self.xs.shape[1]

    def block(self, start: int, stop: int) -> tuple[NDArray, NDArray[np.int32]]:
        """Return rows in JAX's default float, and their class indices (-1 for no label)."""
        ys = self.ys[start:stop]
        y = np.full(len(ys), -1, np.int32)
        known = _has_label(ys)
        y[known] = np.searchsorted(self.labels, ys[known])
        with np.errstate(over="ignore"):
            return self.xs[start:stop].astype(jax.dtypes.canonicalize_dtype(float)), y


def as_stream(xs: Any, ys: Any, limit: int | None = None) -> Stream:
    """Check features and labels, and find the classes, without copying either."""
    xs = np.asarray(xs)
    ys = np.asarray(ys)
    if xs.ndim != 2 or xs.shape[1] == 0:
        raise ValueError(f"xs must have shape (rows, features), not {xs.shape}")
    if ys.shape != (len(xs),):
        raise ValueError(f"ys must have shape ({len(xs)},), a label a row, not {ys.shape}")
    if len(xs) == 0:
        raise ValueError("the stream has no rows")
    if not np.can_cast(xs.dtype, np.float64, "same_kind"):
        raise ValueError(f"xs must hold numbers, not {xs.dtype}")
    return Stream(xs[:limit], ys[:limit], _classes(ys[:limit]))


def _classes(ys: NDArray) -> NDArray:
    labels = ys[:0]
    for start in range(0, len(ys), PIECE):
        piece = ys[start : start + PIECE]
        try:
            labels = np.union1d(labels, piece[_has_label(piece)])
        except TypeError as error:
            raise ValueError(f"the labels are of mixed kinds: {error}") from None
        if len(labels) > MOST_CLASSES:
            raise ValueError(
                f"the target has over {MOST_CLASSES:,} different values: "
                "it looks like a quantity for regression, not a class"
            )
    if len(labels) == 0:
        raise ValueError("no row has a label")
    return labels


def _has_label(ys: NDArray) -> NDArray[np.bool_]:
    if ys.dtype == object:
        return np.array([y is not None and y == y for y in ys], bool)
    return ys == ys
