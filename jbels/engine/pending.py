"""What a snapshot of an engine holds beside its runner."""

import dataclasses
from pathlib import Path

from jbels.data.columns import Columns
from jbels.engine.packing import Packed, packed, unpacked
from jbels.engine.sample import Sample
from jbels.engine.waiting import SavedWaiting, WaitingSnapshot


@dataclasses.dataclass(frozen=True)
class Pending:
    """See the attributes of `Engine`. `first_answers` are those to the events of the `sample`."""

    waiting: WaitingSnapshot = dataclasses.field(default_factory=WaitingSnapshot)
    n_events: int = 0
    sample: Sample | None = None
    first_answers: list[Packed] = dataclasses.field(default_factory=list)

    def saved(self, beside: Path | None = None) -> "SavedPending":
        waiting, answers = self.waiting.saved(beside), unpacked(self.first_answers)
        return SavedPending(waiting, self.n_events, self.sample, answers)


@dataclasses.dataclass(frozen=True)
class SavedPending:
    """The form in a checkpoint."""

    waiting: SavedWaiting
    n_events: int
    sample: Sample | None
    first_answers: Columns

    def restored(self, folder: Path) -> Pending:
        waiting = self.waiting.restored(folder)
        return Pending(waiting, self.n_events, self.sample, packed(self.first_answers))
