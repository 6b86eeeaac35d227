"""The ids whose rows wait no more, by which repeats are told from contradictions."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns
from jbels.data.encoding.events import LabelKey
from jbels.engine.packing import Packed, as_json_lines, from_json_lines, packed, unpacked


class Closed(NamedTuple):
    """A row that has been learned with `label`, or was dropped if that is `None`.

    Attributes:
        answer: That of its `Ticket`.
    """

    id: str
    answer: Packed | None
    label: LabelKey | None
    expired: bool


@dataclasses.dataclass(frozen=True)
class SavedClosed:
    """The form in a checkpoint.

    Attributes:
        answers: Those of the rows that are not listed as `unanswered`.
    """

    ids: NDArray
    labels: NDArray
    expired: NDArray
    answers: Columns
    unanswered: NDArray | None = None

    @staticmethod
    def of(rows: list[Closed]) -> "SavedClosed":
        return SavedClosed(
            as_json_lines([row.id for row in rows]),
            as_json_lines([row.label for row in rows]),
            np.array([row.expired for row in rows], bool),
            unpacked([row.answer for row in rows if row.answer]),
            np.flatnonzero([row.answer is None for row in rows]),
        )

    def restored(self) -> list[Closed]:
        ids, stored = from_json_lines(self.ids), iter(packed(self.answers))
        unanswered = set(() if self.unanswered is None else self.unanswered.tolist())
        answers = [None if i in unanswered else next(stored) for i in range(len(ids))]
        labels = [tuple(y) if isinstance(y, list) else y for y in from_json_lines(self.labels)]
        return [*map(Closed._make, zip(ids, answers, labels, self.expired.tolist(), strict=True))]
