"""Rows on the host, as columns that are cut and joined together."""

import numpy as np
from numpy.typing import NDArray

# Rows to learn have "x", "y" and "weight", their number in their own stream as "row", and that
# among the rows of all members of a fleet as "place". Late ones also have the time at which their
# label is "due", what was "issued" for them, and their "gated" features as they were. In a time
# series rows have a "slot", and rows whose labels a history waits for have their "ids" and "words".
# Answers have the fields of `jbels.Output`, and the learner's features as "x".
Columns = dict[str, NDArray]
# These may be wider in some runs of rows than in others, and are then padded with 0.
WIDENED = "proba", "x", "ids", "words"


def take(rows: Columns, index: slice | NDArray) -> Columns:
    return {name: column[index] for name, column in rows.items()}


def take_from_both(first: Columns, second: Columns, index: NDArray) -> Columns:
    """Return `take(join(first, second), index)`, and copy no row twice."""
    if not count(first):
        return take(second, index)
    in_first, taken = index < count(first), {}
    for name, column in second.items():
        earlier = (
            first[name].astype(column.dtype, copy=False)
            if name in first
            else np.zeros((count(first), 0), column.dtype)
        )
        if name in WIDENED:
            width = max(earlier.shape[1], column.shape[1])
            earlier, column = widened(earlier, width), widened(column, width)
        taken[name] = np.empty((len(index), *column.shape[1:]), column.dtype)
        np.take(earlier, index, 0, taken[name], "clip")
        taken[name][~in_first] = column[index[~in_first] - count(first)]
    return taken


def count(rows: Columns) -> int:
    return len(next(iter(rows.values()), ()))


def join(*parts: Columns) -> Columns:
    """Join runs of rows, between which features or classes may have been added."""
    filled = [part for part in parts if count(part)] or [parts[-1]]
    if len(filled) == 1:
        return filled[0]
    joined = {}
    for name, last in filled[-1].items():
        pieces = [part[name] for part in filled]
        if name in WIDENED:
            width = max(piece.shape[1] for piece in pieces) if name == "words" else last.shape[1]
            pieces = [widened(piece, width) for piece in pieces]
        joined[name] = np.concatenate(pieces)
    return joined


def widened(values: NDArray, width: int) -> NDArray:
    """Pad the last axis with zeros, or cut it."""
    if values.shape[-1] >= width:
        return values[..., :width]
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, width - values.shape[-1])])


def over_known_classes(proba: NDArray, n_classes: int) -> NDArray:
    """Drop the spare classes. They have a share only until the first label is learned."""
    known, spare = widened(proba, n_classes), proba[:, n_classes:].any(axis=1, keepdims=True)
    return np.where(spare, 1 / max(n_classes, 1), known) if spare.any() else known


def scores_of(answers: Columns, n_classes: int) -> NDArray:
    """Return the quantities or the probabilities. A learner without them is sure of a class."""
    prediction = answers["prediction"]
    if "proba" in answers or prediction.ndim == 2:
        return answers.get("proba", prediction)
    return (prediction[:, None] == np.arange(n_classes)).astype(np.float32)


def group_rows(members: NDArray) -> dict[int, NDArray]:
    """Return each member's rows."""
    order = np.argsort(members, kind="stable")
    present, starts = np.unique(members[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))


def ungroup(groups: dict[int, NDArray], answers: dict[int, Columns]) -> Columns:
    """Put the members' answers back in the order of the rows."""
    joined = join(*(answers[member] for member in groups))
    return take(joined, np.argsort(np.concatenate(list(groups.values()))))
