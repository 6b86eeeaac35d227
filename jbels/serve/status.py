"""What a server tells of its versions and corrections, in `/report` and on its page."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SnapshotStatus:
    """A snapshot as its users see it.

    Attributes:
        time: When it was taken, in seconds since 1970.
        scores: Those of `/report` that were defined then, and "recent_accuracy" or "recent_mae".
    """

    version: int
    time: float
    rows: int
    labelled_rows: int
    scores: dict[str, float]
    bytes: int
    file: str


@dataclasses.dataclass(frozen=True)
class Status:
    """Times are in seconds since 1970.

    Attributes:
        version: The number of the last entry of the journal that the model has taken.
        corrections: The corrected labels that the model has learned.
        pending_corrections: Those that wait for a rebuild.
        rebuild_fault: Why the last rebuild failed, if it did.
        retained_since: The time from which labels can be corrected.
        retention_notice: What to tell if the folder cannot stay within `retain_bytes`.
        snapshots: Oldest first.
        rollbacks: The "version" that each began, the version that it went back "to", and its
            "time". Oldest first.
    """

    version: int
    corrections: int = 0
    pending_corrections: int = 0
    rebuilding: bool = False
    rebuild_fault: str | None = None
    retained_since: float | None = None
    retain_seconds: float = 7 * 86_400
    retain_bytes: int = 2 * 10**9
    retention_notice: str | None = None
    snapshots: list[SnapshotStatus] = dataclasses.field(default_factory=list)
    rollbacks: list[dict[str, float]] = dataclasses.field(default_factory=list)
