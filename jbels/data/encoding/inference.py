"""Make an encoder from the first rows of a table."""

import dataclasses
import shlex

import numpy as np

from jbels.data.encoding import doubts, fields, numbers, units
from jbels.data.encoding.categories import Coded, Labels, as_written
from jbels.data.encoding.dates import is_unix_time, units_per_second
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import Features
from jbels.data.encoding.fields import Field, Values
from jbels.data.encoding.history_slots import MANY_CATEGORIES, amounts_among
from jbels.data.encoding.keys import form_of, reading_of, recurs
from jbels.data.encoding.markers import Markers
from jbels.data.encoding.offsets import offset_of
from jbels.data.encoding.order import runs_backwards
from jbels.data.encoding.parsing import Parser
from jbels.data.encoding.roles import Roles
from jbels.data.encoding.timestamps import looks_like_date
from jbels.data.limits import Limits
from jbels.data.table import Block, Column, Table

# Past so many different numbers in the first rows, or so many with fractions, it is a quantity.
MANY_WHOLE, MANY_FRACTIONS = 100, 20


def infer_encoder(
    table: Table,
    roles: Roles,
    limits: Limits,
    regresses: bool,
    infer_task: bool,
    extended: bool = False,
) -> Encoder:
    """Make an encoder from a table's first rows, which stay unread.

    See `_choose_task` for `regresses` and `infer_task`, and `Features` for `extended`.
    """
    sample = first_rows(table)
    names = list(sample.columns)
    if not names:
        raise ValueError(f"the first rows of {table.name} have no columns")
    limits.enforce_columns(len(names))
    named_target = bool(roles.target or table.targets)
    n_ignored, roles = len(roles.ignore), roles.resolved(names, table.targets)
    if len(roles.ignore) > n_ignored:
        timing = "; each label comes as late as it came to the server" * bool(roles.label_time)
        table.notices.append(f"the answers of a server's export are no features{timing}")
    if table.ragged and not named_target:
        _notice_late_target(roles.target[0], sample, table)
    roles = _with_decimal(roles, sample)
    if not table.sparse and len(names) == 1:
        raise ValueError(
            f"{table.name} has one column; a stream needs features and a target (see --delimiter)"
        )
    if table.sparse and 0 in Markers(roles.missing).numbers:
        raise ValueError(f"0 cannot stand for a missing value in {table.name}, which leaves it out")
    encoder = infer_features(table, roles, limits, extended)
    parser = encoder.parser(sample, table)
    encoder.roles = dataclasses.replace(
        roles, task=_choose_task(parser, roles, regresses, infer_task)
    )
    known = encoder.features.fields
    if known and not roles.series and all(field.kind == "ignored" for field in known.values()):
        why = "; ".join(table.notices) or "all are ignored"
        raise ValueError(f"{table.name} has no column left to learn from: {why}")

    for name in filter(None, [roles.weight, *(roles.target if encoder.regression else [])]):
        field = fields.infer("", parser.column(name), "number", roles.decimal or ".", None)[0]
        table.notices += [doubts.about_durations(name)] * (field.unit == units.DURATION)
        encoder.role_fields[name] = field
    for name in filter(None, [roles.time, roles.label_time]):
        encoder.role_fields[name] = _time_field(name, parser.column(name), encoder, table)
    if roles.time and roles.label_time:
        # A label cannot be known at the midnight before its row.
        field, (times, label_times) = encoder.role_fields[roles.label_time], encoder.times(parser)
        field.ends_day = field.has_bare_dates and bool(np.any(label_times < times))

    encoder.labels.from_text = table.textual
    if encoder.regression:
        for name in roles.target:
            values = parser.read(name, encoder.role_fields[name])[:, 0]
            offset = offset_of(values) if np.isfinite(values).any() else None
            encoder.target_offsets.append(0.0 if roles.series else offset)
            table.notices += doubts.about_numbers(name, values, is_clock=False)
    else:
        declared = _declared(roles.target[0], encoder, table).present()
        seen = [*declared, *parser.categories(roles.target[0]).present()]
        encoder.labels.add_sorted(
            [
                as_written(v) if table.textual and (v not in declared or v == str(v).strip()) else v
                for v in seen
            ]
        )
        encoder.enforce_classes(encoder.n_outputs, limits)
    encoder.add_scores(limits)
    encoder.notice_values(table)
    return encoder


def infer_features(table: Table, roles: Roles, limits: Limits, extended: bool) -> Encoder:
    """Make an encoder that knows the features of a table's first rows, but no labels."""
    sample = first_rows(table)
    roles = _with_decimal(roles, sample)
    encoder, apart = (
        Encoder(roles, list(sample.columns), Features(extended=extended), Labels(), {}),
        roles.apart,
    )
    parser, known = encoder.parser(sample, table), encoder.features.fields
    for name, column in parser.block.columns.items():
        if name not in apart:
            sparse = table.sparse or bool(np.mean(parser.block.lacks(name)) >= 0.5)
            known[name] = encoder.infer(name, column, table, sparse)
    parser = encoder.parser(sample, table)
    values = parser.read_all(known)
    _notice_doubts(values, encoder, parser)
    _find_ids_and_texts(values, encoder, table)
    if extended:
        encoder.features.make_room(values, limits, first_rows=True)
    declared = {
        name: _declared(name, encoder, table) for name in values if name in table.categories
    }
    encoder.features.make_room(values | declared, limits, first_rows=True)
    _add_histories(values, encoder, limits)
    return encoder


def _find_ids_and_texts(values: dict[str, Values], encoder: Encoder, table: Table) -> None:
    roles, known, history = encoder.roles, encoder.features.fields, encoder.features.history
    for name, column in sorted(values.items()):
        field = known[name]
        if field.kind != "category" or field.reading or not (reading := reading_of(column)):
            continue
        if reading == "text" and name not in roles.categorical and name not in table.categories:
            field.reading = "text"
        elif roles.history is not False:
            field.reading, field.id_form = "id", form_of(column)
        elif not recurs(column) and name not in roles.categorical:
            known[name] = Field("ignored")
            table.notices.append(f"column {name!r} holds ids, and is left out without history")
            del values[name]
    if roles.series:
        # Labels of series of different sizes have no mean worth knowing; the hashes serve alone.
        return
    history.read(
        ids=sorted(name for name, field in known.items() if field.reading == "id"),
        texts=sorted(name for name, field in known.items() if field.reading == "text"),
    )


def _add_histories(values: dict[str, Values], encoder: Encoder, limits: Limits) -> None:
    """The columns with the most values come first. Those with few need a clock to get one."""
    features, roles = encoder.features, encoder.roles
    features.history.enabled = roles.history is not False and not roles.series
    numbers = {
        name: values[name][:, 0]
        for name, field in features.fields.items()
        if field.kind == "number" and field.slot is not None and name != roles.time
        if not (field.sparse or features.offset[field.slot])
    }
    amounts = tuple(features.fields[name].slot or 0 for name in amounts_among(numbers))
    coded = {name: column for name, column in values.items() if isinstance(column, Coded)}
    sizes = {
        name: len({*column.keys} - {None})
        for name, column in coded.items()
        if features.fields[name].reading != "text" or recurs(column)
    }
    ids = features.history.ids
    wanted = [k for k, n in sizes.items() if k in ids or n > (1 if roles.time else MANY_CATEGORIES)]
    # A column that has not repeated a value may well be the rows' own id.
    is_unique = {name: sizes[name] == len(coded[name].codes) for name in wanted}
    chosen = sorted(wanted, key=lambda k: (k not in ids, is_unique[k], -sizes[k], k))
    chosen = chosen[: features.history.room]
    for name in chosen:
        features.add_history((name,), amounts if name in ids else (), limits)
    if len(pair := tuple(name for name in chosen if name in ids)[:2]) == 2:
        features.add_history(pair, (), limits)


def _declared(name: str, encoder: Encoder, table: Table) -> Coded:
    """Return the values that a source declares for a column."""
    values = np.array(table.categories.get(name, []), object)
    block = Block({name: values}, np.arange(len(values)))
    return encoder.parser(block, table).categories(name)


def _notice_doubts(values: dict[str, Values], encoder: Encoder, parser: Parser) -> None:
    roles, notices = encoder.roles, parser.table.notices
    for name, column in values.items():
        field = encoder.features.fields[name]
        if field.kind == "number":
            notices += [doubts.about_durations(name)] * (field.unit == units.DURATION)
            notices += doubts.about_numbers(name, column[:, 0], is_clock=name == roles.time)
            if name != roles.time and roles.history is not False and not roles.series:
                notices += doubts.about_ids(name, column[:, 0], timed=roles.time is not None)
        elif (
            field.calendar
            and not (roles.time or roles.group)
            and runs_backwards(field.times(parser.column(name))[1])
        ):
            notices.append(f"the rows are learned newest first: column {name!r} runs backwards")


def _with_decimal(roles: Roles, sample: Block) -> Roles:
    decimal = roles.decimal or fields.guess_decimal([*sample.columns.values()])
    return dataclasses.replace(roles, decimal=decimal)


def _notice_late_target(name: str, sample: Block, table: Table) -> None:
    """Where keys come and go, the last column is the last to appear, and may be a feature."""
    if Coded.of(sample.columns[name][:1]).keys == [None]:
        table.notices.append(
            f"the target is column {name!r}, the last to appear, which the first row lacks "
            "(see --target)"
        )


def _time_field(name: str, column: Column, encoder: Encoder, table: Table) -> Field:
    roles, decimal = encoder.roles, encoder.roles.decimal or "."
    declared, zone = table.kinds.get(name), table.zones.get(name, "")
    day_first = encoder.day_first(name, table)
    field, notice = fields.infer(name, column, declared, decimal, day_first, zone, is_clock=True)
    table.notices += [notice] if notice and notice not in table.notices else []
    if clock := encoder.role_fields.get(roles.time or ""):
        if field.kind == "empty":
            return dataclasses.replace(clock)
        # Label times without a zone are in the clock's. If that has none, they may have none.
        if field.zone.naive or clock.zone.naive:
            field.zone = clock.zone
    if field.kind not in ("date", "number"):
        raise ValueError(f"column {name!r} must hold times, as dates or as numbers")
    if field.kind == "number":
        times = numbers.read_numbers(column, decimal, field.unit)[0]
        field.per_second = clock.per_second if clock else units_per_second(times)
        field.is_unix_time = clock.is_unix_time if clock else is_unix_time(times / field.per_second)
    return field


def _choose_task(parser: Parser, roles: Roles, regresses: bool, infer_task: bool) -> str:
    """Return the task.

    Args:
        regresses: Whether the learner can do regression.
        infer_task: Take a target with fractions for a quantity unasked. Otherwise only a
            source that declares its target to be a number can make it one.
    """
    name, table, sample = roles.target[0], parser.table, parser.block
    if len(roles.target) > 1 and roles.task == "classification":
        raise ValueError("classification takes one target")
    if roles.task == "regression" or len(roles.target) > 1:
        return "regression"
    declared = table.kinds.get(name)
    if name in roles.categorical or declared == "category":
        return "classification"
    # Among numbers and dates, a marker is a missing value in any format.
    keys = {key for key in parser.categories(name).keys if key is not None} - numbers.MARKERS
    if declared == "date" or (keys and all(map(looks_like_date, keys))):
        raise ValueError(
            f"the target, column {name!r}, holds dates, which cannot be predicted; "
            "name another with --target"
        )
    unit = units.common_unit(list(keys))
    values = np.array([numbers.read_number(key, roles.decimal or ".", unit) for key in keys], float)
    mostly_new = len(keys) > max(MANY_WHOLE, len(sample) / 2)
    if np.isnan(values).sum() > len(keys) / 20:
        if mostly_new and len(keys) > 0.9 * len(sample):
            raise ValueError(
                f"the target, column {name!r}, looks like an id or free text; "
                "name another with --target"
            )
        return "classification"

    fractions = bool((np.floor(values) < values).any())
    many = len(keys) > (MANY_FRACTIONS if fractions or declared else MANY_WHOLE)
    quantity = (fractions or many) if declared else (fractions and infer_task)
    if roles.task is None and regresses and quantity:
        return "regression"
    if (many and (fractions or not infer_task) and roles.task is None) or (
        mostly_new and not infer_task
    ):
        raise ValueError(
            f"the target, column {name!r}, has {len(keys):,} different numbers in its first "
            f"{len(sample):,} rows; if it is a quantity use --task regression, and if they are "
            f"classes, --categorical {shlex.quote(name)}"
        )
    if roles.task is None and (declared or fractions):
        why = "is declared as a number" if declared else "has fractions"
        table.notices.append(
            f"the target, column {name!r}, {why}, but its {len(keys)} values are taken for classes "
            "(see --task)"
        )
    return "classification"
