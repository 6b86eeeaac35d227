"""The rows that a live model knows by id: those that wait for a label, and those that are done."""

import collections
import dataclasses
import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.core.chunk import INTERVAL_SIGMAS
from jbels.core.columns import Columns, count
from jbels.live.packing import Packed, packed, unpacked

# A label in the form that is compared: the key of a class, or the targets.
LabelKey = str | tuple[float, ...]
# The decision for a row that was answered while the model had no policy.
UNDECIDED = -1


class Waiting(NamedTuple):
    """A row without a label.

    Attributes:
        row: What its queue needs to learn it.
        said: The answer that it got, and those of the baselines.
        place: Its number among the model's rows.
        time: That of its time column, or else the wall clock when it came.
    """

    id: str | None
    row: Packed
    said: Packed
    member: int
    place: int
    time: float


class Closed(NamedTuple):
    """A row that has been learned with `label`, or was dropped if that is `None`."""

    id: str
    said: Packed
    label: LabelKey | None
    expired: bool


@dataclasses.dataclass
class Ids:
    """Both tables have their oldest row first.

    Attributes:
        first_answers: What was said of each row of the `Sample`, while there is one.
    """

    waiting: collections.OrderedDict[str | None, Waiting] = dataclasses.field(
        default_factory=collections.OrderedDict
    )
    closed: collections.OrderedDict[str, Closed] = dataclasses.field(
        default_factory=collections.OrderedDict
    )
    first_answers: list[Packed] = dataclasses.field(default_factory=list)

    @property
    def oldest(self) -> Waiting | None:
        return next(iter(self.waiting.values()), None)

    def frozen(self) -> "FrozenIds":
        return FrozenIds([*self.waiting.values()], [*self.closed.values()], [*self.first_answers])


@dataclasses.dataclass(frozen=True)
class FrozenIds:
    """A snapshot, which is quick to take. Any thread may then turn it into arrays."""

    waiting: list[Waiting]
    closed: list[Closed]
    first_answers: list[Packed]

    def thawed(self) -> Ids:
        return Ids(
            collections.OrderedDict((row.id, row) for row in self.waiting),
            collections.OrderedDict((row.id, row) for row in self.closed),
            [*self.first_answers],
        )

    def saved(self) -> "SavedIds":
        waiting, closed = self.waiting, self.closed
        return SavedIds(
            waiting_ids=_as_json_lines([row.id for row in waiting]),
            waiting_times=np.array([row.time for row in waiting]),
            waiting_rows=unpacked([row.row for row in waiting]),
            waiting_answers=unpacked([row.said for row in waiting]),
            closed_ids=_as_json_lines([row.id for row in closed]),
            closed_labels=_as_json_lines([row.label for row in closed]),
            closed_expired=np.array([row.expired for row in closed], bool),
            closed_answers=unpacked([row.said for row in closed]),
            first_answers=unpacked(self.first_answers),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedIds:
    """The form in a checkpoint. Ids and labels are the bytes of JSON lists, one list a line."""

    waiting_ids: NDArray
    waiting_times: NDArray
    waiting_rows: Columns
    waiting_answers: Columns
    closed_ids: NDArray
    closed_labels: NDArray
    closed_expired: NDArray
    closed_answers: Columns
    first_answers: Columns

    def frozen(self) -> FrozenIds:
        said, none = self.waiting_answers, np.zeros(0)
        waiting = zip(
            _from_json_lines(self.waiting_ids),
            packed(self.waiting_rows),
            packed(_completed(said)),
            *(a.tolist() for a in (said.get("member", none), said.get("place", none))),
            self.waiting_times.tolist(),
            strict=True,
        )
        labels = _from_json_lines(self.closed_labels)
        closed = zip(
            _from_json_lines(self.closed_ids),
            packed(_completed(self.closed_answers)),
            [tuple(label) if isinstance(label, list) else label for label in labels],
            self.closed_expired.tolist(),
            strict=True,
        )
        first_answers = packed(_completed(self.first_answers))
        return FrozenIds(
            [*map(Waiting._make, waiting)], [*map(Closed._make, closed)], first_answers
        )


def _completed(said: Columns) -> Columns:
    """Give answers from a file without decisions, bounds or times the columns of later answers."""
    if not said:
        return said
    if "proba" in said:
        return {"decision": np.full(count(said), UNDECIDED, np.int8)} | said
    added = {"time": np.full(count(said), np.nan)}
    if "deviation" in said:
        margin = INTERVAL_SIGMAS * said["deviation"]
        added |= {"lower": said["prediction"] - margin, "upper": said["prediction"] + margin}
    return added | said


def _as_json_lines(values: list) -> NDArray:
    """Short lines let other threads run in between."""
    lines = [json.dumps(values[start : start + 1000]) for start in range(0, len(values), 1000)]
    return np.frombuffer("\n".join(lines).encode(), np.uint8)


def _from_json_lines(data: NDArray) -> list:
    return [value for line in data.tobytes().splitlines() for value in json.loads(line)]
