"""Where late labels and the rows between them go in the steps of a scan.

A row's level is the number of chunks that have been learned when it is asked. Places count through
the rows of the steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Schedule(NamedTuple):
    """The places of the rows asked and of those taught, for steps of `size` rows.

    Attributes:
        in_turns: Whether a step asks and teaches a row in turn. Else it asks all its rows first.
    """

    asked_at: NDArray
    taught_at: NDArray
    size: int
    in_turns: bool

    @property
    def end(self) -> int:
        return int(max(self.asked_at.max(initial=-1), self.taught_at.max(initial=-1))) + 1


def by_chunks(levels: NDArray, n_taught: int, size: int) -> Schedule:
    """Each level takes as many steps as its rows need, and the last of them learns a chunk."""
    per_level = np.bincount(levels, minlength=-(-n_taught // size) + 1)
    ends = np.cumsum(np.maximum(-(-per_level // size), 1))
    asked_at = np.append(0, ends)[levels] * size + _rank(levels)
    return Schedule(asked_at, _in_last_steps(n_taught, ends, size), size, in_turns=False)


def can_take_turns(levels: NDArray, size: int) -> bool:
    """Rows can share a level only at the start of a step, as they do before the first label."""
    return not np.any(levels[_rank(levels) > 0] % size)


def by_turns(levels: NDArray, n_taught: int, size: int) -> Schedule:
    """A step takes `size` chunks of one row, each just after the last row of its level.

    A lesson's place in its step depends on its number alone, so the same rows always give the
    same bits. Further rows of a step's first level go in steps before it that teach nothing.
    """
    step, turn = np.divmod(levels, size)
    is_last = np.diff(levels, append=n_taught + 1) > 0
    n_before = -(-np.bincount(step[~is_last], minlength=n_taught // size + 1) // size)
    ends = np.cumsum(n_before + 1)
    before = np.append(0, ends)[step] * size + _rank(levels)
    asked_at = np.where(is_last, (ends[step] - 1) * size + turn, before)
    return Schedule(asked_at, _in_last_steps(n_taught, ends, size), size, in_turns=True)


def _rank(levels: NDArray) -> NDArray:
    """Number the rows within each level."""
    return np.arange(len(levels)) - np.searchsorted(levels, levels)


def _in_last_steps(n_taught: int, ends: NDArray, size: int) -> NDArray:
    group, rank = np.divmod(np.arange(n_taught), size)
    return (ends[group] - 1) * size + rank
