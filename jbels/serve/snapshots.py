"""A server's dated snapshots. Each is a whole checkpoint, whose header says what it is."""

import contextlib
import dataclasses
import json
import math
import os
from pathlib import Path

import numpy as np

from jbels.engine.model import Model
from jbels.live.changes import Correction
from jbels.live.service import Service
from jbels.serve.status import SnapshotStatus
from jbels.storage import archive, checkpoint

SNAPSHOTS = "snapshots"
SCORES = "accuracy", "roc_auc", "average_precision", "log_loss", "mae", "rmse"


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """The model of a `version`, as it was served or else as a rebuild has made it again.

    Attributes:
        amended: See `LiveState`. In a rebuilt one it may lie after the version.
        n_events: The number that the next row was to get.
        oldest: That of the first row that waited, or else of the last row.
    """

    version: int
    amended: int
    time: float
    n_events: int
    oldest: int
    rows: int
    labelled_rows: int
    scores: dict[str, float]

    @staticmethod
    def of(service: Service, time: float) -> "Snapshot":
        report, state, engine = service.report(), service.state, service.engine
        scores = {name: getattr(report, name) for name in SCORES}
        curves = {"recent_accuracy": report.window_accuracy, "recent_mae": report.window_mae}
        scores |= {name: curve[-1] for name, curve in curves.items() if len(curve)}
        oldest = engine.waiting.oldest
        return Snapshot(
            state.position,
            state.amended,
            time,
            engine.n_events,
            oldest.number if oldest else engine.n_events - 1,
            int(report.rows),
            int(report.labelled_rows),
            {name: float(score) for name, score in scores.items() if math.isfinite(score)},
        )

    def can_take(self, correction: Correction) -> bool:
        """A late label is learned as soon as its row is the oldest, and not when that expires."""
        is_ahead = correction.number >= self.oldest + correction.is_late
        return is_ahead and self.version < correction.learned

    def may_show(self, correction: Correction) -> bool:
        """Tell whether a correction, if the snapshot was made with it, can have changed it."""
        return correction.number < self.n_events and correction.arrived <= self.version


class Snapshots:
    """The files are all there is to it, so any process may read them, or add one."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / SNAPSHOTS
        self._known: dict[str, tuple[Snapshot, int] | None] = {}

    def all(self) -> list[Snapshot]:
        """Return them oldest first, and those of one version by how far they are amended."""
        names = os.listdir(self.path) if self.path.is_dir() else []
        self._known = {n: self._known.get(n) or self._read(n) for n in names if n.endswith(".npz")}
        found = [known[0] for known in self._known.values() if known]
        return sorted(found, key=lambda snapshot: (snapshot.version, snapshot.amended))

    def dated(self) -> list[Snapshot]:
        """Return one for each version: if it is left, the one that was served."""
        return [*{snapshot.version: snapshot for snapshot in self.all()[::-1]}.values()][::-1]

    def statuses(self) -> list[SnapshotStatus]:
        return [
            SnapshotStatus(
                *(s.version, s.time, s.rows, s.labelled_rows, s.scores, self.n_bytes(s)),
                file=f"{SNAPSHOTS}/{self.file_of(s).name}",
            )
            for s in self.dated()
        ]

    def file_of(self, snapshot: Snapshot) -> Path:
        suffix = f"-amended-{snapshot.amended}" * (snapshot.amended != snapshot.version)
        return self.path / f"{snapshot.version}{suffix}.npz"

    def n_bytes(self, snapshot: Snapshot) -> int:
        return known[1] if (known := self._known.get(self.file_of(snapshot).name)) else 0

    def write(self, snapshot: Snapshot, model: Model) -> None:
        """Any thread may call it."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        header, arrays = checkpoint.pack_model(model)
        archive.write(self.file_of(snapshot), header | {"snapshot": vars(snapshot)}, arrays)
        # Older ones may go once it is there.
        archive.sync_folder(self.path)

    def remove(self, snapshot: Snapshot) -> None:
        self.file_of(snapshot).unlink(missing_ok=True)

    def _read(self, name: str) -> tuple[Snapshot, int] | None:
        """A file that is no snapshot, or has just gone, is passed over."""
        path = self.path / name
        with contextlib.suppress(*archive.DAMAGE), path.open("rb") as file, np.load(file) as stored:
            snapshot = Snapshot(**json.loads(stored["header"].tobytes())["snapshot"])
            return (snapshot, path.stat().st_size) if self.file_of(snapshot) == path else None
        return None
