"""What a live model holds beside its runner and its ids."""

import copy
import dataclasses
from typing import Any

from jbels.core.checks import check_count, check_number
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.engine.delays import Delay, read_delay
from jbels.evaluation.accumulators import SlidingMean
from jbels.evaluation.progress import Progress
from jbels.live.ids import SavedIds

# However few rows may wait, so many ids are remembered after their label.
MIN_REMEMBERED = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """How long rows wait, and how large the model may grow.

    Attributes:
        expire: In seconds if `expire_in_seconds`. Else in the time column's units, or in rows.
    """

    max_waiting: int = 100_000
    expire: float | None = None
    expire_in_seconds: bool = False
    default_label: object = None
    max_columns: int = Limits.max_columns
    max_classes: int = Limits.max_classes
    max_model_mb: int = Limits.max_model_mb

    @property
    def limits(self) -> Limits:
        return Limits(
            max_columns=self.max_columns,
            max_classes=self.max_classes,
            max_model_mb=self.max_model_mb,
        )

    @property
    def max_closed(self) -> int:
        return max(self.max_waiting, MIN_REMEMBERED)

    def changed(self, expire: Delay | None = None, **others: Any) -> "Rules":
        """Return the rules with those of the arguments that are not `None`."""
        changes = {name: value for name, value in others.items() if value is not None}
        if expire is not None:
            changes["expire"], changes["expire_in_seconds"] = read_delay(expire, "expire")
            check_number("expire", changes["expire"], 1e-9)
        rules = dataclasses.replace(self, **changes)
        for name in "max_waiting", "max_columns", "max_classes", "max_model_mb":
            check_count(name, getattr(rules, name))
        return rules

    def lifetime(self, encoder: Encoder) -> float | None:
        """Return how long a row waits: by its time column, or else in seconds or in rows."""
        field = encoder.role_fields.get(encoder.roles.time or "")
        if self.expire is None or field is None:
            return self.expire
        if field.kind == "date" and not self.expire_in_seconds:
            raise ValueError(
                f"with a column of dates, expire needs a unit, such as {self.expire:g}h"
            )
        return self.expire * (field.per_second if self.expire_in_seconds else 1)


@dataclasses.dataclass
class Sample:
    """What is kept of a new model's first rows, until they have told the kinds of its columns.

    Attributes:
        roles: As the user gave them.
        classes: Those that the user named in advance.
        steps: What has happened, in order: `("event", id, cells, received)`, and
            `("close", id, label, expired)`.
        told_at: The number of rows from which the kinds were last told.
        lags: As the user listed them, if they did.
    """

    roles: Roles
    classes: list[object]
    steps: list[tuple] = dataclasses.field(default_factory=list)
    told_at: int = 0
    lags: list[float | str] | None = None


@dataclasses.dataclass
class Ledger:
    """Its rules, its scores and its counts.

    Attributes:
        baselines: The sliding windows of the baselines, beside that in `progress.metrics`.
        ticks: The events and labels so far, which is the time on the clocks of the queues.
        rows_read: The number of the latest row that has been scored, from 1.
        position: The last entry of a server's journal that the model has taken in.
    """

    rules: Rules
    progress: Progress
    sample: Sample | None = None
    baselines: dict[str, SlidingMean] = dataclasses.field(default_factory=dict)
    notices: list[str] = dataclasses.field(default_factory=list)
    ticks: int = 0
    expired: int = 0
    rows_read: int = 0
    position: int = 0

    def copy(self) -> "Ledger":
        ledger = copy.deepcopy(dataclasses.replace(self, sample=None))
        if self.sample:
            ledger.sample = dataclasses.replace(self.sample, steps=[*self.sample.steps])
        return ledger


@dataclasses.dataclass(frozen=True)
class SavedLive:
    """The part of a checkpoint that only a live model has."""

    ledger: Ledger
    ids: SavedIds
