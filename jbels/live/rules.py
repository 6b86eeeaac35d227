"""How long a live model's rows wait, and how far the model may grow."""

import dataclasses
from typing import Any

from jbels.core.checks import check_count, check_number
from jbels.data.encoding.encoder import Encoder
from jbels.data.limits import Limits
from jbels.engine.delays import Delay, read_delay

# However few rows may wait, so many ids are remembered after their label.
MIN_REMEMBERED = 10_000
# A new model's classes and columns are fixed once it has learned so many labels.
OPEN_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """See the arguments of `Online`.

    Attributes:
        expire: In seconds if `expire_in_seconds`. Else in the time column's units, or in rows.
    """

    max_waiting: int = 100_000
    expire: float | None = None
    expire_in_seconds: bool = False
    default_label: object = None
    new_classes: bool = False
    new_columns: bool = False
    new_keys: bool = False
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
        is_new = "default_label" in changes and self.default_label is None
        if is_new and rules.expire is None and "max_waiting" not in changes:
            raise ValueError(
                "a default label is for rows that have waited long enough: say how long that is "
                "with expire, such as 30d"
            )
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
