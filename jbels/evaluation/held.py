"""Rows and answers on the host, as columns that are cut and joined together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Columns of the same rows: "x", "y", "weight", "row" in their own stream, "place" among the rows of
# all members, and for late labels "due" and "issued".
Held = dict[str, NDArray[Any]]


def take(rows: Held, index: Any) -> Held:
    return {name: column[index] for name, column in rows.items()}


def join(first: Held, second: Held) -> Held:
    if not count(first):
        return second
    return {name: np.concatenate([first[name], second[name]]) for name in second} or first


def count(rows: Held) -> int:
    return len(rows["row"]) if rows else 0


def widened(values: NDArray, width: int) -> NDArray:
    """Pad the last axis with zeros, or cut it."""
    if values.shape[-1] >= width:
        return values[..., :width]
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, width - values.shape[-1])])


def join_answers(parts: list[Held]) -> Held:
    """Join the answers to runs of rows, between which classes may have been added."""
    return {
        name: np.concatenate(
            [widened(p[name], last.shape[1]) if name == "proba" else p[name] for p in parts]
        )
        for name, last in parts[-1].items()
    }


def places_of(members: NDArray) -> dict[int, NDArray]:
    """Return each member's rows."""
    order = np.argsort(members, kind="stable")
    present, starts = np.unique(members[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))


def in_order(places: dict[int, NDArray], answers: dict[int, Held]) -> Held:
    """Put the members' answers back in the order of the rows."""
    joined = join_answers([answers[member] for member in places])
    return take(joined, np.argsort(np.concatenate(list(places.values()))))
