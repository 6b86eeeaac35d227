"""Make an encoder from the first rows of a table."""

import dataclasses
import shlex

import numpy as np

from jbels.data.encoding import fields, numbers
from jbels.data.encoding.categories import Coded, Labels, as_written
from jbels.data.encoding.dates import looks_like_date
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import Features
from jbels.data.encoding.fields import Field
from jbels.data.encoding.parsing import Parser
from jbels.data.encoding.roles import Roles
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
    named_target = bool(roles.target or table.target)
    roles = roles.resolved(names, table.target)
    if table.ragged and not named_target:
        _notice_late_target(roles.target[0], sample, table)
    roles = _with_decimal(roles, sample)
    if not table.sparse and len(names) == 1:
        raise ValueError(
            f"{table.name} has one column; a stream needs features and a target (see --delimiter)"
        )
    roles = dataclasses.replace(
        roles, task=_choose_task(table, sample, roles, regresses, infer_task)
    )
    encoder = infer_features(table, roles, limits, extended)
    known = encoder.features.fields
    if known and all(field.kind == "ignored" for field in known.values()):
        why = "; ".join(table.notices) or "all are ignored"
        raise ValueError(f"{table.name} has no column left to learn from: {why}")

    for name in filter(None, [roles.weight, *(roles.target if encoder.regression else [])]):
        field = fields.infer("", sample.columns[name], "number", roles.decimal or ".", None)[0]
        encoder.role_fields[name] = field
    for name in filter(None, [roles.time, roles.label_time]):
        encoder.role_fields[name] = _time_field(name, sample.columns[name], encoder, table)

    if not encoder.regression:
        seen = [*(declared := table.categories.get(roles.target[0], []))]
        seen += Coded.of(sample.columns[roles.target[0]]).values
        encoder.labels.add_sorted(
            [
                as_written(v) if table.textual and (v not in declared or v == v.strip()) else v
                for v in seen
            ]
        )
        encoder.enforce_classes(encoder.n_outputs, limits)
    encoder.notice_spellings(table)
    return encoder


def infer_features(table: Table, roles: Roles, limits: Limits, extended: bool) -> Encoder:
    """Make an encoder that knows the features of a table's first rows, but no labels."""
    sample = first_rows(table)
    roles = _with_decimal(roles, sample)
    encoder, apart = (
        Encoder(roles, list(sample.columns), Features(extended=extended), Labels(), {}),
        roles.apart,
    )
    inputs = {name: column for name, column in sample.columns.items() if name not in apart}
    known = encoder.features.fields
    known.update({name: encoder.infer(name, column, table) for name, column in inputs.items()})
    values = Parser(sample, table, roles.decimal or ".").read_all(known)
    if extended:
        encoder.features.make_room(values, table.sparse, limits, first_rows=True)
    for name in values.keys() & table.categories.keys():
        values[name] = Coded.of(np.array(table.categories[name], object))
    encoder.features.make_room(values, table.sparse, limits, first_rows=True)
    return encoder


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
    field = fields.infer(
        "", column, table.kinds.get(name), encoder.roles.decimal or ".", encoder.roles.day_first
    )[0]
    if field.kind == "empty" and encoder.roles.time in encoder.role_fields:
        return dataclasses.replace(encoder.role_fields[encoder.roles.time])
    if field.kind not in ("date", "number"):
        raise ValueError(f"column {name!r} must hold times, as dates or as numbers")
    return field


def _choose_task(
    table: Table, sample: Block, roles: Roles, regresses: bool, infer_task: bool
) -> str:
    """Return the task.

    Args:
        regresses: Whether the learner can do regression.
        infer_task: Take a target with fractions for a quantity unasked. Otherwise only a
            source that declares its target to be a number can make it one.
    """
    name = roles.target[0]
    if len(roles.target) > 1 and roles.task == "classification":
        raise ValueError("classification takes one target")
    if roles.task == "regression" or len(roles.target) > 1:
        return "regression"
    declared = table.kinds.get(name)
    if name in roles.categorical or declared == "category":
        return "classification"
    keys = {key for key in Coded.of(sample.columns[name]).keys if key is not None}
    if declared == "date" or (keys and all(map(looks_like_date, keys))):
        raise ValueError(
            f"the target, column {name!r}, holds dates, which cannot be predicted; "
            "name another with --target"
        )
    unit = numbers.common_unit(list(keys))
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
    if roles.task is None and regresses and ((infer_task and fractions) or (declared and many)):
        return "regression"
    if (many and (fractions or not infer_task) and roles.task is None) or (
        mostly_new and not infer_task
    ):
        raise ValueError(
            f"the target, column {name!r}, has {len(keys):,} different numbers in its first "
            f"{len(sample):,} rows; if it is a quantity use --task regression, and if they are "
            f"classes, --categorical {shlex.quote(name)}"
        )
    return "classification"
