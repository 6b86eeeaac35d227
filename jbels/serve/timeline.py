"""How corrections and rollbacks amend a journal, and from which snapshots it can be replayed.

The model of any version is what a replay up to it makes, under the `Amendments` up to it.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jbels.live.changes import Correction
from jbels.serve.snapshots import Snapshot

# A correction's position and item.
Key = tuple[int, int]


class Rollback(NamedTuple):
    """The entry at a `position`, which takes back the labels and corrections after another, `to`.

    Attributes:
        name: That of the files of the model which it made.
        dropped: The earlier corrections that it takes back too, since no snapshot fits.
        kept: The later ones that it leaves, for the same reason.
    """

    position: int
    time: float
    to: int
    name: str
    dropped: list[list[int]]
    kept: list[list[int]]


@dataclasses.dataclass
class Amendments:
    """Both are in the order of their positions.

    Attributes:
        rolled_back: The positions of whose calls only the events count.
    """

    corrections: dict[Key, Correction]
    rolled_back: list[range]

    def is_rolled_back(self, position: int) -> bool:
        return any(position in stretch for stretch in self.rolled_back)

    def rolled_back_by(self, last: int) -> list[range]:
        return [range(r.start, min(r.stop, last + 1)) for r in self.rolled_back if r.start <= last]


class Misfit(NamedTuple):
    """The corrections that a snapshot is too late to take, and those that it should not have."""

    lacking: list[Key]
    surplus: list[Key]


@dataclasses.dataclass
class Timeline:
    """All that a journal retains of both, in the order of their positions."""

    corrections: list[Correction]
    rollbacks: list[Rollback]

    def at(self, position: int) -> Amendments:
        """Return the amendments that held after the entry at a position."""
        rollback = next((r for r in reversed(self.rollbacks) if r.position <= position), None)
        if rollback is None:
            return Amendments({c[:2]: c for c in self.corrections if c.position <= position}, [])
        before = self.at(rollback.to)
        keys = before.corrections.keys() - {*map(tuple, rollback.dropped)}
        keys |= {(at, item) for at, item in rollback.kept}
        later = range(rollback.position, position + 1)
        return Amendments(
            {c[:2]: c for c in self.corrections if c.position in later or c[:2] in keys},
            [*before.rolled_back, range(rollback.to + 1, rollback.position + 1)],
        )

    def misfit(self, snapshot: Snapshot, wanted: Amendments) -> Misfit | None:
        """Return `None` if it has learned labels that are rolled back, or the other way round."""
        own = self.at(snapshot.amended)
        if own.rolled_back_by(snapshot.version) != wanted.rolled_back_by(snapshot.version):
            return None
        lacking = (c for key, c in wanted.corrections.items() if key not in own.corrections)
        surplus = (c for key, c in own.corrections.items() if key not in wanted.corrections)
        return Misfit(
            [c[:2] for c in lacking if not snapshot.can_take(c)],
            [c[:2] for c in surplus if snapshot.may_show(c)],
        )

    def fitting(self, snapshots: Iterable[Snapshot], wanted: Amendments) -> Iterator[Snapshot]:
        """Yield the snapshots from which a replay gives the model with these amendments."""
        return (s for s in snapshots if self.misfit(s, wanted) == ([], []))
