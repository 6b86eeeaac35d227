"""What is kept of an event until its label comes."""

import dataclasses
import math
from typing import NamedTuple

from jbels.data.encoding.rows import EncodedRow
from jbels.engine.packing import Packed
from jbels.engine.results import Prediction

# The member of an event whose key a fleet has not admitted.
NO_MEMBER = -1


class Ticket(NamedTuple):
    """It never changes, so snapshots share it.

    Attributes:
        key: What the caller knows the event by.
        number: How many events came before it.
        time: That of its time column, or else the wall clock when it came.
        row: What its member's queue needs to learn it.
        answer: The answer that it got, and those of the baselines.
        cells: In place of those two, the event as it came, if it has `NO_MEMBER`.
        held_label: Its label, if that has come but is not to be learned yet.
    """

    key: str | None
    number: int
    time: float
    member: int
    row: Packed | None
    answer: Packed | None
    cells: dict | None = None
    held_label: object = None


@dataclasses.dataclass(slots=True)
class Request:
    """An event that the runner has not seen. It may have its label already.

    Attributes:
        tick: With `due`, when it and its label came.
        index: Where it is on the shortcut's tape.
        prediction: Its answer, from the next `flush` on, if that is `wanted`.
        is_withheld: Whether that is to be no answer.
    """

    ticket: Ticket
    row: EncodedRow
    weight: float
    wanted: bool
    tick: float = 0
    y: object = None
    due: float = math.inf
    index: int = -1
    prediction: Prediction | None = None
    is_withheld: bool = False
