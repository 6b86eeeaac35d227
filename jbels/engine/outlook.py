"""The forecast for every series and every step up to the horizon, with no table of future times."""

import dataclasses
import datetime
import math

import numpy as np
import pyarrow as pa
from dateutil.relativedelta import relativedelta
from numpy.typing import NDArray

from jbels.data.columns import Columns, join
from jbels.data.encoding.calendars import offsets_at
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.dates import DAY, EPOCH, YEAR
from jbels.data.encoding.fields import Field
from jbels.data.encoding.matching import match_columns
from jbels.data.encoding.roles import listed
from jbels.data.table import Block, Column, Table, as_text
from jbels.engine.predicting import Predictor, describing_columns
from jbels.engine.queue import Queue
from jbels.engine.runner import Runner
from jbels.features.lags import has_label
from jbels.features.panel import EMPTY
from jbels.features.series import Series


def outlook(runner: Runner, future: Table | None) -> tuple[Columns, list[str]]:
    """Return the table of `Model.forecast`, and notices. The runner is one for a `Predictor`."""
    roles, series = runner.encoder.roles, runner.lags.time
    if not (roles.time and series.step and series.horizon):
        raise ValueError("only a model that was made with --time and --horizon can forecast")
    keys, last = _keys_and_ends(runner)
    given = future and _Future.of(runner, future, keys)
    known = {roles.time, *describing_columns(runner), *(given.block.columns if given else ())}
    fields = runner.encoder.features.fields
    if lacking := [
        k for k, f in fields.items() if f.kind not in ("ignored", "empty") and k not in known
    ]:
        raise ValueError(
            f"the model needs the future values of {listed(lacking)}: give a file of them, with "
            f"the columns {listed([*filter(None, [roles.key, roles.time]), *lacking])}"
        )
    steps = _steps_in_use(runner, int(last[0]))
    n_keys = len(keys.values) if roles.key else 1
    # Rows are predicted in the order of their times, as a stream's are.
    whose, step = np.tile(np.arange(n_keys), len(steps)), steps.repeat(n_keys)
    slots = np.pad(last, (0, max(n_keys - len(last), 0)), "maximum")[whose] + step
    distinct, index = np.unique(slots, return_inverse=True)
    times = times_at(distinct, series, runner.encoder.role_fields[roles.time])
    table = {roles.key: keys.array()[whose]} if roles.key else {}
    table |= {roles.time: times[index]}
    columns: dict[str, Column] = {roles.time: pa.array(times.astype(str)).take(index)}
    columns |= {roles.key: pa.array([*keys.index]).take(whose)} if roles.key else {}
    block, asked = Block(columns, np.arange(len(whose))), np.arange(len(whose))
    if given:
        block, asked = given.joined_to(block, whose, slots)

    predictor, source = Predictor(runner), future or Table(iter(()))
    rows = dataclasses.replace(
        source.replayed([block]), ragged=False, sparse=False, holds_back=False
    )
    batches = [(part.n_missing, _as_columns(a, runner)) for _, part, a in predictor.batches(rows)]
    answers: Columns = {"step": step}
    for name, column in join(*(part for _, part in batches)).items():
        answers[name] = np.full(len(whose), np.nan, column.dtype)
        answers[name][asked] = column
    table |= {f"forecast_{name}" if name in table else name: a for name, a in answers.items()}
    notices = predictor.notices() if runner.lags.panel or runner.members else []
    if n_missing := sum(n for n, _ in batches):
        notices.append(f"{n_missing:,} missing values of {source.name} were filled in")
    if n_lacking := len(whose) - len(asked):
        notices.append(f"{n_lacking:,} rows have no forecast, since {source.name} lacks them")
    order = np.argsort(whose, kind="stable")
    return {name: column[order] for name, column in table.items()}, notices


def last_labels(runner: Runner, keys: NDArray, n_steps: int) -> tuple[NDArray, NDArray]:
    """Return the times of the last steps of a model of many series, and some series' labels."""
    queue, series, encoder = runner.panel_queue, runner.lags.time, runner.encoder
    assert queue and queue.last_slot is not None
    slots = queue.last_slot + np.arange(1 - min(n_steps, runner.lags.recipe.depth), 1)
    whose = np.array([*map(queue.panel.keys.find, keys.tolist())])
    cells, known = queue.panel.cells(whose, slots[:, None].astype(np.int32))
    times = times_at(slots, series, encoder.role_fields[encoder.roles.time or ""])
    return times, np.where(known, queue.panel.values[0].take(cells), np.nan).T


def times_at(slots: NDArray, series: Series, field: Field) -> NDArray:
    """Return numbers, dates or, where the clock has a zone, ISO texts with their offsets."""
    utc = series.origin + series.step * slots
    if field.kind != "date":
        return utc.astype(np.int64) if np.all(utc % 1 == 0) else utc

    def offsets(times: NDArray) -> NDArray:
        named = field.zone.name
        return offsets_at(named, times) if named else np.full(len(times), field.zone.offset or 0)

    # Steps of days keep their time on the wall clock.
    first = series.origin + offsets(np.array([series.origin]))[0]
    local = utc + offsets(utc) if series.step < DAY else first + series.step * slots
    if math.isclose(months := 12 * series.step / YEAR, round(months), rel_tol=1e-6):
        start = EPOCH + datetime.timedelta(seconds=float(first))
        day = 31 if (start + datetime.timedelta(days=1)).day == 1 else None
        moments = [start + relativedelta(months=round(months) * n, day=day) for n in slots.tolist()]
        local = np.array([(moment - EPOCH).total_seconds() for moment in moments])
    unit = "D" if series.step >= DAY and first % DAY == 0 else "ms" if np.any(local % 1) else "s"
    wall = np.round(1e3 * local).astype("datetime64[ms]")
    if field.zone.naive or (unit == "D" and not (field.zone.name or field.zone.offset)):
        return wall.astype(f"datetime64[{unit}]")
    ahead = offsets(utc if series.step < DAY else local - offsets(local)).tolist()
    zones = (datetime.timezone(datetime.timedelta(seconds=seconds)) for seconds in ahead)
    return np.array(
        [t.replace(tzinfo=z).isoformat() for t, z in zip(wall.tolist(), zones, strict=True)]
    )


@dataclasses.dataclass
class _Future:
    """A table of what is known in advance. Without a column of keys, a row holds for all series."""

    block: Block
    whose: NDArray | None
    slots: NDArray

    @staticmethod
    def of(runner: Runner, table: Table, keys: Labels) -> "_Future":
        """Series that the model has not met are added to `keys`."""
        encoder, roles = runner.encoder, runner.encoder.roles
        optional = [*encoder.features.fields, *filter(None, [roles.key])]
        names = match_columns(encoder, table, learning=False, optional=optional)
        block, time = table.whole().renamed(names), roles.time or ""
        parser, whose = encoder.parser(block, table), None
        times = parser.times(time, encoder.role_fields[time], required=True)
        if roles.key in block.columns:
            coded = parser.keys(roles.key or "").respelled(keys.index, np.inf)
            for _, value in coded.unknown(keys.index).values():
                keys.add(value)
            whose = keys.indices(coded)
        if failure := parser.usable_rows(skip_bad_rows=False)[1]:
            raise ValueError(failure.partition(" (see --")[0])
        return _Future(block, whose, runner.lags.time.slots(times, times))

    def joined_to(self, grid: Block, whose: NDArray, slots: NDArray) -> tuple[Block, NDArray]:
        """Return the grid's rows that it has, with its columns, and which those are."""
        mine, wanted = self.slots, slots
        if self.whose is not None:
            mine, wanted = mine + self.whose * np.int64(2**32), wanted + whose * 2**32
        order = np.argsort(mine, kind="stable")
        first, end = (np.searchsorted(mine[order], wanted, side) for side in ("left", "right"))
        if np.any(repeated := end - first > 1):
            lines = self.block.lines[order[first[repeated.argmax()] :][:2]]
            raise ValueError(
                f"rows {lines[0]} and {lines[1]} of the future are of one series and time"
            )
        if not len(asked := np.flatnonzero(end > first)):
            times = as_text(next(iter(grid.columns.values())))
            raise ValueError(f"the future has no row from {times[0]} to {times[-1]}")
        rows = order[first[asked]]
        columns = {name: column.take(rows) for name, column in self.block.columns.items()}
        columns |= {name: column.take(asked) for name, column in grid.columns.items()}
        return Block(columns, self.block.lines[rows]), asked


def _keys_and_ends(runner: Runner) -> tuple[Labels, NDArray]:
    """Return a copy of the keys, and the last slot with a label: of each member, or of all."""
    if queue := runner.panel_queue:
        if runner.lags.recipe.provisional:
            raise ValueError("the model's rows have not shown the length of a step yet")
        keys, ends = queue.panel.keys, [queue.last_slot]
    else:
        keys, ends = runner.members or Labels(), runner.of_each_queue(_last_slot)
    if not (known := [end for end in ends if end is not None]):
        raise ValueError("the model has learned no label yet")
    keys = Labels([*keys.values], dict(keys.index), keys.from_text)
    return keys, np.array([max(known) if end is None else end for end in ends])


def _last_slot(queue: Queue) -> int | None:
    slots = [*queue.timeline.slots] if queue.timeline else []
    slots += (
        [*queue.waiting["slot"][has_label(queue.waiting["y"])]] if "slot" in queue.waiting else []
    )
    return int(max(slots)) if slots else None


def _steps_in_use(runner: Runner, last: int) -> NDArray:
    """Leave out the times of the week at which no series ever has a label, such as weekends."""
    series, queue = runner.lags.time, runner.panel_queue
    steps, week = 1 + np.arange(series.lead), round(7 * DAY / series.step)
    if not (queue and "weekday" in runner.lags.recipe.calendar and series.step * week == 7 * DAY):
        return steps
    seen = np.unique(queue.panel.slots)
    seen = seen[(seen > EMPTY) & (seen <= last)]
    if last - seen[0] < 2 * week:
        return steps
    field = runner.encoder.role_fields[runner.encoder.roles.time or ""]

    def time_of_week(slots: NDArray) -> NDArray:
        utc, zone = series.origin + series.step * slots, field.zone.name
        ahead = offsets_at(zone, utc) if zone and series.step < DAY else 0
        return (slots * series.step + ahead) % (7 * DAY)

    if not (in_use := np.isin(time_of_week(last + steps), time_of_week(seen))).any():
        raise ValueError(
            "the steps within the horizon are at times of the week when no series has had a label, "
            "such as a weekend; make the model with a longer --horizon"
        )
    return steps[in_use]


def _as_columns(answers: Columns, runner: Runner) -> Columns:
    targets, found = runner.encoder.roles.target, {}
    if not runner.encoder.regression:
        raise ValueError("a forecast is for regression; predict classes with a table of their rows")
    named: Columns = {k: answers[k] for k in ("prediction", "lower", "upper") if k in answers}
    named |= {f"quantile_{p:g}": answers["quantiles"][:, i] for i, p in enumerate(runner.quantiles)}
    for name, values in named.items():
        for target, column in zip(targets, runner.encoder.with_offset(values).T, strict=True):
            found[name if len(targets) == 1 else f"{name}_{target}"] = column
    return found
