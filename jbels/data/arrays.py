"""A stream held in arrays, with labels of any kind or with regression targets."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_CLASSES = 1000
PIECE = 2**16


@dataclasses.dataclass(frozen=True)
class Stream:
    """Features and labels as the user gave them, and the sorted classes (`None` in regression)."""

    xs: NDArray
    ys: NDArray
    labels: NDArray | None

    @property
    def n_rows(self) -> int:
        return len(self.xs)

    @property
    def n_features(self) -> int:
        return self.xs.shape[1]

    @property
    def n_outputs(self) -> int:
        return self.ys[:1].size if self.labels is None else len(self.labels)

    def block(self, start: int, stop: int) -> tuple[NDArray[np.float64], NDArray]:
        """Return rows, with their targets or their class indices (-1 for no label)."""
        x, ys = self.xs[start:stop].astype(float), self.ys[start:stop]
        if self.labels is None:
            return x, ys.astype(float).reshape(len(ys), self.n_outputs)
        y = np.full(len(ys), -1, np.int32)
        known = _has_label(ys)
        y[known] = np.searchsorted(self.labels, ys[known])
        return x, y

    def decode(self, prediction: NDArray) -> NDArray:
        """Return a learner's predictions in the form of `ys`."""
        if self.labels is None:
            return prediction.reshape(len(prediction), *self.ys.shape[1:])
        return self.labels[prediction]


def as_stream(xs: Any, ys: Any, *, regression: bool = False, limit: int | None = None) -> Stream:
    """Check features and labels, and find the classes. NumPy and JAX arrays are not copied."""
    xs, ys = _as_numbers("xs", xs), _as_numbers("ys", ys) if regression else _as_labels(ys)
    if xs.ndim != 2 or xs.shape[1] == 0:
        raise ValueError(f"xs must have shape (rows, features), not {xs.shape}")
    if ys.shape[:1] != (len(xs),) or ys.ndim > 1 + regression or 0 in ys.shape[1:]:
        raise ValueError(f"ys must have shape ({len(xs)},), a label a row, not {ys.shape}")
    if len(xs) == 0:
        raise ValueError("the stream has no rows")
    return Stream(xs[:limit], ys[:limit], None if regression else _classes(ys[:limit]))


def looks_continuous(ys: Any) -> bool:
    """Tell whether labels have two axes or fractions, and so are no classes."""
    ys = np.atleast_1d(ys)
    if ys.dtype == object:
        return any(isinstance(y, float) and y == y and not y.is_integer() for y in ys.flat)
    fractions = ys.dtype.kind == "f" and any((np.floor(y) < y).any() for y in _pieces(ys))
    return fractions or ys.ndim == 2


def _as_numbers(name: str, values: Any) -> NDArray:
    array = np.asarray(values)
    if np.can_cast(array.dtype, np.float64, "same_kind"):
        return array
    if array.dtype.kind not in "OUS":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def _as_labels(values: Any) -> NDArray:
    labels = np.asarray(values)
    # NumPy would turn a NaN in a list of strings into the text "nan".
    if labels.dtype.kind == "U" and not isinstance(values, np.ndarray) and "nan" in labels:
        return np.array(values, object)
    return labels


def _classes(ys: NDArray) -> NDArray:
    labels = ys[:0]
    for piece in _pieces(ys):
        try:
            labels = np.union1d(labels, piece[_has_label(piece)])
        except TypeError as error:
            raise ValueError(f"the labels are of mixed kinds: {error}") from None
        if len(labels) > MOST_CLASSES:
            raise ValueError(
                f"the target has over {MOST_CLASSES:,} different values, too many for classes; "
                "if it is a quantity, set the task to regression"
            )
    if len(labels) == 0:
        raise ValueError("no row has a label")
    return labels


def _has_label(ys: NDArray) -> NDArray[np.bool_]:
    if ys.dtype == object:
        # NaN is unequal to itself, and pandas's NA compares to neither True nor False.
        return np.array(
            [y is not None and isinstance(y == y, bool | np.bool_) and y == y for y in ys], bool
        )
    return ys == ys


def _pieces(ys: NDArray) -> Iterator[NDArray]:
    return (ys[start : start + PIECE] for start in range(0, len(ys), PIECE))
