"""From the user's lags, horizon and season to a model's `Lags`, checked against the first rows."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from jbels.core.checks import check_count
from jbels.data.encoding.calendars import Months
from jbels.data.encoding.dates import DAY, YEAR
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.roles import Roles, find
from jbels.data.table import Block, Table, distinct
from jbels.engine.delays import Delay, LabelDelay, read_delay
from jbels.features.lags import Lags
from jbels.features.recipe import Recipe
from jbels.features.series import Series

# How many of the latest labels, or a list of steps or durations, which may be a text such as
# "1,24".
LagsGiven = int | str | Iterable[Delay]
MONTH = YEAR / 12
MAX_STEPS = 10**7
# A series may repeat some of its rows. Two series in turn repeat half of their times.
MAX_REPEATED_SHARE = 1 / 3
# The step of many series is told from so many rows of each, but from no more rows than this.
STEPS_SEEN, MAX_ROWS_SEEN = 3, 2**21
MAX_AMOUNTS = 3


@dataclasses.dataclass(frozen=True)
class ForecastOptions:
    """What the user asks for. See the arguments of `jbels.evaluate`."""

    lags: LagsGiven | None = None
    horizon: Delay | None = None
    season: Delay | None = None


def new_lags(
    options: ForecastOptions,
    encoder: Encoder,
    table: Table | None,
    delay: float,
    width: int,
    live: bool = False,
) -> Lags:
    """Return the lags of a new model, whose labels come `delay` late and take `width` features.

    Without a `table` the step is not known yet, and is taken to be a second.
    """
    given = read_lags(options.lags)
    if encoder.roles.series:
        return _panel_lags(options, encoder, table, delay, live)
    if not (given or options.horizon is not None or options.season is not None):
        return Lags(0, width)
    if options.season is not None and not encoder.regression:
        raise ValueError("a season is for regression, where it sets the seasonal naive forecast")
    needs_step = isinstance(given, list) or (options.horizon, options.season) != (
        None,
        None,
    )
    series = Series(step=float(encoder.roles.time is not None))
    if encoder.roles.time and table:
        try:
            series = _timed_series(encoder, table)
        except ValueError:
            if needs_step:
                raise
            return Lags(int(given), width, Series())  # type: ignore[arg-type]
    horizon = _in_steps("horizon", options.horizon, series, encoder)
    lead = max(horizon + math.ceil(delay / (series.step or 1) - 1e-6), 1)
    series = dataclasses.replace(series, horizon=horizon, lead=lead)
    series = dataclasses.replace(series, lags=_listed_lags(given, series, encoder))
    count = len(series.lags) if isinstance(given, list) else given
    season = _in_steps("season", options.season, series, encoder)
    if encoder.regression and not season:
        season = _usual_season(series, encoder) or (
            lead if lead > 1 else max((count, *series.lags))
        )
    if table and isinstance(given, list):
        table.notices += _about_short_lags(series)
    return Lags(count, width, dataclasses.replace(series, season=season))


def _panel_lags(
    options: ForecastOptions, encoder: Encoder, table: Table | None, delay: float, live: bool
) -> Lags:
    """A `live` model gives no forecast until its rows have shown the step."""
    for name, steps in ("horizon", options.horizon), ("season", options.season):
        if steps is not None and not read_delay(steps, name)[1]:
            _in_steps(name, steps, Series(), encoder)
    given = read_lags(options.lags)
    try:
        if table is None:
            raise ValueError
        series = _timed_series(encoder, table)
        horizon = _in_steps("horizon", options.horizon, series, encoder) or 1
        season = _in_steps("season", options.season, series, encoder)
        lags = _listed_lags(given, series, encoder) if isinstance(given, list) else ()
    except ValueError as error:
        if not live:
            raise
        if table is not None:
            table.notices.append(f"nothing is forecast yet: {error}")
        series = Series(step=1.0, horizon=1, season=1)
        recipe = dataclasses.replace(Recipe.of(series, 0, False, 0.0, ()), provisional=True)
        return Lags(0 if isinstance(given, list) else given, 1, series, recipe)
    lead = horizon + math.ceil(delay / series.step - 1e-6)
    season = season or _usual_season(series, encoder) or 1
    series = dataclasses.replace(series, horizon=horizon, lead=lead, lags=lags, season=season)
    latest, field = (
        0 if isinstance(given, list) else given,
        encoder.role_fields[encoder.roles.time or ""],
    )
    amounts = _amounts(encoder, table)
    recipe = Recipe.of(series, latest, _has_dates(encoder), field.zone.offset or 0.0, amounts)
    return Lags(len(lags) or latest, 1, series, recipe)


def _amounts(encoder: Encoder, table: Table) -> tuple[int, ...]:
    """Return the features of the first columns of numbers, such as a price, that are no flags."""
    fields = {k: f for k, f in encoder.features.fields.items() if f.kind == "number"}
    values = encoder.parser(first_rows(table), table).read_all(fields)
    known = {name: a[np.isfinite(a[:, 0]), 0] for name, a in values.items()}
    slots = [fields[name].slot for name, a in known.items() if not np.isin(a, (0, 1)).all()]
    return tuple(slot for slot in slots if slot is not None)[:MAX_AMOUNTS]


def first_steps(table: Table, roles: Roles) -> Block:
    """Return the first rows. Among many series, those are enough to hold a few steps of each."""
    block = first_rows(table)
    name = roles.series and find(roles.series, [*block.columns])
    while name and len(block) < STEPS_SEEN * len(distinct(block.columns[name])[0]):
        more = table.peek(4 * len(block))
        if len(more) >= MAX_ROWS_SEEN or (len(more) == len(block) and table.ended):
            return more
        block = more
    return block


def in_current_zone(lags: Lags, encoder: Encoder) -> Lags:
    """A clock with offsets alone shows its zone only when daylight saving first changes them."""
    if lags.series is None or lags.series.zone == encoder.zone:
        return lags
    return dataclasses.replace(lags, series=dataclasses.replace(lags.series, zone=encoder.zone))


def with_horizon(delay: LabelDelay, lags: Lags) -> LabelDelay:
    """Hold labels back, so that each row is predicted from what was known a horizon earlier."""
    if lags.series is None or not lags.series.horizon or lags.panel:
        return delay
    horizon, step = lags.series.horizon, lags.series.step
    # Months differ in length, and times are rounded, so a label may come a tenth of a step early.
    held = (horizon - 0.1) * step if step else horizon
    return dataclasses.replace(delay, horizon=held, gates_time=delay.by_clock)


def check_same_forecast(options: ForecastOptions, lags: Lags, encoder: Encoder) -> None:
    """Refuse what differs from a model's own. What is left out stays as it is."""
    if lags.panel and lags.panel.provisional:
        return
    series, given = lags.time, read_lags(options.lags)
    count = len(given) if isinstance(given, list) else given
    listed = (
        _listed_lags(given, series, encoder) if isinstance(given, list) or not lags.panel else ()
    )
    if options.lags is not None and (count, listed) != (lags.count, series.lags):
        kept = (
            f"the lags {','.join(map(str, series.lags))}" if series.lags else f"{lags.count} lags"
        )
        raise ValueError(f"the model has {kept}, which cannot change to {options.lags}")
    for name, asked in ("horizon", options.horizon), ("season", options.season):
        if asked is not None and _in_steps(name, asked, series, encoder) != vars(series)[name]:
            kept = f"a {name} of {vars(series)[name]} steps" if vars(series)[name] else f"no {name}"
            raise ValueError(f"the model has {kept}, which cannot change to {asked}")


def read_lags(lags: LagsGiven | None) -> int | list[Delay]:
    if isinstance(lags, str):
        if lags.strip().isdecimal():
            return int(lags)
        lags = [part.strip() for part in lags.split(",") if part.strip()]
    if isinstance(lags, Iterable):
        return [*lags] or 0
    check_count("lags", lags or 0, least=0)
    return int(lags or 0)


def _listed_lags(given: int | list[Delay], series: Series, encoder: Encoder) -> tuple[int, ...]:
    if isinstance(given, list):
        return tuple(sorted({_in_steps("a lag", lag, series, encoder) for lag in given}))
    return tuple(range(series.lead, series.lead + given)) if series.horizon else ()


def _in_steps(name: str, given: Delay | None, series: Series, encoder: Encoder) -> int:
    if given is None:
        return 0
    steps, is_duration = read_delay(given, name)
    if is_duration:
        if not (encoder.roles.time and series.step):
            raise ValueError(f"{name} of {given} needs a time column (--time); else count in rows")
        field = encoder.role_fields.get(encoder.roles.time)
        steps *= (field.per_second if field else 1) / series.step
    if not 0.9 <= steps <= MAX_STEPS or abs(steps - round(steps)) > (0.1 if is_duration else 0):
        step = f", and a step is {_step_text(series, encoder)}" if series.step else ""
        raise ValueError(f"{name} must be a whole number of steps from 1 on, not {given!r}{step}")
    return round(steps)


def _timed_series(encoder: Encoder, table: Table) -> Series:
    """The step is the median gap in time between the first rows of each series.

    If it is in months, the encoder is told to read any day of a month as that month.
    """
    name, parser = (
        encoder.roles.time or "",
        encoder.parser(first_steps(table, encoder.roles), table),
    )
    times = parser.times(name, encoder.role_fields[name], False)
    groups = parser.keys(encoder.roles.key).codes if encoder.roles.key else np.zeros(len(times))
    groups, times = groups[np.isfinite(times)], times[np.isfinite(times)]
    order = np.lexsort([times, groups])
    gaps = np.diff(times[order])[np.diff(groups[order]) == 0]
    if encoder.roles.series and not len(gaps):
        raise ValueError(f"no series has two times in column {name!r}, so a step is not known")
    # In a large fleet the first rows may all be of different members.
    gaps = gaps if len(gaps) else np.diff(np.unique(times))
    if not len(gaps):
        raise ValueError(
            f"the first rows have only one time in column {name!r}, so the length of a step is not "
            "known; sort the rows by series and then by time, or leave --time out to count in rows"
        )
    if np.mean(gaps == 0) > MAX_REPEATED_SHARE and encoder.roles.series:
        raise ValueError(
            f"many rows share both their {name!r} and their {encoder.roles.series!r} with others; "
            "sum the rows of each step, or give --series a column that tells them apart"
        )
    if np.mean(gaps == 0) > MAX_REPEATED_SHARE:
        raise ValueError(
            f"many rows share their time in column {name!r} with others, so they are no series; "
            "name the series with --series or --group, give a finer time, or leave --time out "
            "to count in rows"
        )
    gaps = gaps[gaps > 0]
    if encoder.roles.series:
        # Series that leave out most of their steps must not make the step longer.
        gaps = gaps[gaps <= 1.5 * np.quantile(gaps, 0.1, method="lower")]
    step = float(np.quantile(gaps, 0.5, method="lower"))
    months = round(step / MONTH)
    if _has_dates(encoder) and months in (1, 3, 6, 12) and abs(step - months * MONTH) < 3 * DAY:
        step = months * MONTH
        local = encoder.role_fields[name].times(parser.column(name))[0]
        periods = Months.of(local[np.isfinite(local)], months)
        for field in filter(None, [encoder.role_fields[name], encoder.features.fields.get(name)]):
            field.months = periods
    # The gap between two large numbers has lost its last digits.
    return Series(origin=float(times.min()), step=float(f"{step:.10g}"), zone=encoder.zone)


def _usual_season(series: Series, encoder: Encoder) -> int:
    """Return the steps in the shortest of a day, a week and a year that holds several."""
    lengths = (DAY, 7 * DAY, YEAR) if _has_dates(encoder) else ()
    seasons = (round(length / series.step) for length in lengths if length >= 2 * series.step)
    return min(next(seasons, int(bool(lengths))), 100_000)


def _has_dates(encoder: Encoder) -> bool:
    field = encoder.role_fields.get(encoder.roles.time or "")
    return field is not None and field.kind == "date"


def _step_text(series: Series, encoder: Encoder) -> str:
    if not _has_dates(encoder):
        return f"{series.step:g}"
    units = {"d": DAY, "h": 3600, "min": 60, "s": 1}
    unit = next((name for name, length in units.items() if series.step >= length), "s")
    return f"{series.step / units[unit]:.4g}{unit}"


def _about_short_lags(series: Series) -> list[str]:
    if not (short := [lag for lag in series.lags if lag < series.lead]):
        return []
    changes = ", ".join(f"{lag} as {series.nearest(lag)}" for lag in short[:5])
    return [
        f"no label nearer than {series.lead} steps is known when a row is predicted, so a shorter "
        f"lag is read at its first multiple that is: {changes}{', ...' * (len(short) > 5)}"
    ]
