"""What a live model holds beside its engine."""

import dataclasses
from typing import NamedTuple

from jbels.live.closed import Closed, SavedClosed
from jbels.live.label_waits import LabelWaits
from jbels.live.metrics import LiveMetrics
from jbels.live.newcomers import Newcomers
from jbels.live.rules import OPEN_LABELS, Rules


@dataclasses.dataclass
class LiveState:
    """Its rules, its scores and its counts.

    Attributes:
        open_labels: After so many more labels, its classes and columns are fixed.
        latest_time: The latest that its time column has shown, if rows expire by that.
        position: The last entry of a server's journal that the model has taken in.
        amended: The last entry up to which it has taken in the corrections and rollbacks too.
        corrections: How many corrected labels it has learned.
    """

    rules: Rules
    metrics: LiveMetrics
    notices: list[str] = dataclasses.field(default_factory=list)
    open_labels: int = OPEN_LABELS
    label_waits: LabelWaits = dataclasses.field(default_factory=LabelWaits)
    newcomers: Newcomers = dataclasses.field(default_factory=Newcomers)
    latest_time: float | None = None
    position: int = 0
    amended: int = 0
    corrections: int = 0


class LivePart(NamedTuple):
    """What the `Model` of a live model holds beside the parts of its engine."""

    state: LiveState
    closed: list[Closed]

    def saved(self) -> "SavedLive":
        return SavedLive(self.state, SavedClosed.of(self.closed))


@dataclasses.dataclass(frozen=True)
class SavedLive:
    """The form in a checkpoint."""

    state: LiveState
    closed: SavedClosed

    def restored(self) -> LivePart:
        return LivePart(self.state, self.closed.restored())
