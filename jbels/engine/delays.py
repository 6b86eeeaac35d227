"""When labels arrive, and whether."""

import dataclasses
import datetime
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_number, check_seed
from jbels.data.columns import Columns
from jbels.data.encoding.dates import DAY, YEAR, is_unix_time, read_duration, units_per_second
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.table import BLOCK_VALUES, Block, Table
from jbels.features.lags import has_label

# A number of rows or of the time column's units, or a duration such as "3d".
Delay = float | str | datetime.timedelta | np.timedelta64
# A clock's steps back are fewer than this share of its steps ahead.
MAX_SETBACK_SHARE = 0.05
# The length of each kind of period in `timestamps.PERIOD_CODES`.
PERIOD_SECONDS = {"week": 7 * DAY, "month": YEAR / 12, "quarter": YEAR / 4}
# If the first rows share no time, so many are read ahead.
MAX_ROWS_FOR_TIES = 2**16


@dataclasses.dataclass(frozen=True)
class LabelDelay:
    """When labels come, and whether.

    Attributes:
        delay: In rows or, `by_clock`, in seconds or the units of the time column.
        labelled: The share of the labels that the learner is shown.
        gates_time: Whether the clock's own features wait behind a `TimeGate`.
        by_id: Whether labels come by id, to a live model. Its clock counts events and labels.
        horizon: How much longer each label is held back, in the units of `delay`.
        tie_slots: Without a time column, the features of a column that is taken for the clock.
            Consecutive rows in which they are equal are all predicted before any is learned.
    """

    delay: float = 0.0
    by_clock: bool = False
    labelled: float = 1.0
    seed: int = 0
    gates_time: bool = False
    by_id: bool = False
    horizon: float = 0.0
    tie_slots: tuple[int, ...] = ()

    @property
    def late(self) -> bool:
        return self.by_clock or self.by_id or bool(self.tie_slots) or self.delay + self.horizon > 1

    def shares_clock_with(self, other: "LabelDelay") -> bool:
        """Tell whether rows that wait under one delay can go on waiting under the other."""
        return (self.late, self.by_clock, self.by_id) == (other.late, other.by_clock, other.by_id)

    def shown(self, y: NDArray, first_row: int) -> NDArray:
        """Hide labels at random, by the seed and each row's number alone."""
        if self.labelled == 1:
            return y
        bits = np.random.PCG64(self.seed)
        bits.advance(first_row)
        hidden = np.random.Generator(bits).random(len(y)) >= self.labelled
        return np.where(hidden[:, None], np.nan, y) if y.ndim == 2 else np.where(hidden, -1, y)

    def due(self, rows: Columns, now: NDArray) -> NDArray:
        """Return the time from which each row's label is known, which is never its own `now`.

        Where labels have times of their own, one that is missing is never due.
        """
        due = np.fmax(rows.get("label_time", now + self.delay), now) + self.horizon
        due = np.maximum(due, np.nextafter(now, np.inf))
        if "label_time" in rows and not self.by_id:
            return np.where(has_label(rows["y"]), due, np.inf)
        return due


def label_delay(encoder: Encoder, delay: Delay, labelled: float, seed: int) -> LabelDelay:
    """Check the user's options against the columns, and return their `LabelDelay`."""
    check_seed(seed)
    check_number("labelled", labelled, 0, 1)
    roles = encoder.roles
    amount, has_unit = read_delay(delay)
    check_number("delay", amount, 0)
    if roles.time is None and (has_unit or roles.label_time):
        raise ValueError("labels that are late by the clock need a time column (--time)")
    if roles.time is None and amount != int(amount):
        raise ValueError(f"delay must be a whole number of rows, not {delay!r}")
    if roles.label_time and amount:
        raise ValueError("give either a delay or a column of label times, not both")
    if roles.time and not has_unit and (period := encoder.role_fields[roles.time].period):
        # Codes such as 202452 look like numbers, so a bare delay counts their periods.
        amount, has_unit = max(amount - 0.1, 0) * PERIOD_SECONDS[period], True
    if roles.time and encoder.role_fields[roles.time].kind == "date" and amount and not has_unit:
        raise ValueError(f"with a column of dates, delay needs a unit, such as {amount:g}h")
    if roles.time and roles.label_time:
        kinds = [encoder.role_fields[name].kind for name in (roles.time, roles.label_time)]
        if kinds[0] != kinds[1]:
            raise ValueError("the time and the label time must both be dates, or both numbers")
    if roles.time and has_unit:
        amount *= encoder.role_fields[roles.time].per_second
    by_clock = roles.time is not None
    gates_time = by_clock and bool(amount or roles.label_time)
    return LabelDelay(float(amount), by_clock, float(labelled), int(seed), gates_time)


def with_inferred_clock(
    delay: LabelDelay, encoder: Encoder, table: Table, names: dict[str, str]
) -> LabelDelay:
    """Without a time column, keep rows of one timestamp from revealing each other's labels.

    The clock is a column of times of day that hardly ever runs back, and whose rows share times.
    Delays and lags still count in rows, and no later caller need give a time.
    """
    if delay.by_clock:
        return delay
    clocks = _rising_times(encoder, table, first_rows(table).renamed(names))
    if clocks and not any(clocks.values()) and not table.live:
        n_rows = min(MAX_ROWS_FOR_TIES, BLOCK_VALUES // len(encoder.columns))
        clocks = _rising_times(encoder, table, table.peek(n_rows).renamed(names))
    if not any(clocks.values()):
        return delay
    name = max(clocks, key=clocks.__getitem__)
    field = encoder.features.fields[name]
    slots = range(field.slot or 0, (field.slot or 0) + field.width)
    notice = (
        f"column {name!r} is taken for the clock: rows that share its time are all predicted "
        "before any of them is learned (see --time)"
    )
    table.notices += [notice] * (notice not in table.notices)
    return dataclasses.replace(delay, tie_slots=tuple(slots))


def _rising_times(encoder: Encoder, table: Table, block: Block) -> dict[str, int]:
    """Return the columns that may be a clock, each with the rows that repeat the time before."""
    parser, group, ties = encoder.parser(block, table), encoder.roles.group, {}
    groups = parser.keys(group).codes if group else np.zeros(len(block))
    sizes = encoder.features.offset + encoder.features.rings.centre
    for name, field in encoder.features.fields.items():
        if field.slot is None or not (field.clock or sizes[field.slot] > 15 * YEAR):
            continue
        times = parser.times(name, field, False)
        if field.clock or is_unix_time(times / units_per_second(times)):
            order = np.flatnonzero(np.isfinite(times))
            order = order[np.argsort(groups[order], kind="stable")]
            steps = np.diff(times[order])[np.diff(groups[order]) == 0]
            if np.sum(steps < 0) < MAX_SETBACK_SHARE * np.sum(steps > 0):
                ties[name] = int(np.sum(steps == 0))
    return ties


def read_delay(delay: Delay, name: str = "delay") -> tuple[float, bool]:
    """Return the amount, and whether it is a duration in seconds."""
    if isinstance(delay, np.timedelta64):
        return float(delay / np.timedelta64(1, "s")), True
    if isinstance(delay, datetime.timedelta):
        return delay.total_seconds(), True
    if isinstance(delay, str) and (seconds := read_duration(delay)) is not None:
        return seconds, True
    if isinstance(delay, Real) or str(delay).replace(".", "", 1).isdecimal():
        return float(delay), False
    raise ValueError(f"{name} must be a number or a duration such as 90s, 12h or 3d, not {delay!r}")
