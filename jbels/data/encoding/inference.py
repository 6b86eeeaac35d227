"""Make an encoder from the first rows of a table."""

import dataclasses

import numpy as np

from jbels.data.encoding import fields
from jbels.data.encoding.categories import Coded, Labels, as_written
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.features import Features
from jbels.data.encoding.fields import Field
from jbels.data.encoding.parsing import Parser
from jbels.data.encoding.roles import Roles
from jbels.data.encoding.task import choose_task
from jbels.data.limits import Limits
from jbels.data.table import Block, Column, Table


def infer_encoder(
    table: Table, roles: Roles, limits: Limits, regresses: bool, eager: bool
) -> Encoder:
    """Make an encoder from a table's first rows, which stay unread.

    See `choose_task` for `regresses` and `eager`.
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
    if roles.decimal is None:
        roles = dataclasses.replace(roles, decimal=fields.guess_decimal([*sample.columns.values()]))
    apart = roles.apart
    if not table.sparse and len(names) == 1:
        raise ValueError(
            f"{table.name} has one column; a stream needs features and a target (see --delimiter)"
        )
    roles = dataclasses.replace(roles, task=choose_task(table, sample, roles, regresses, eager))
    encoder = Encoder(roles, names, Features(), Labels(), {})
    inputs = {name: column for name, column in sample.columns.items() if name not in apart}
    known = encoder.features.fields
    known.update({name: encoder.infer(name, column, table) for name, column in inputs.items()})
    if known and all(field.kind == "ignored" for field in known.values()):
        why = "; ".join(table.notices) or "all are ignored"
        raise ValueError(f"{table.name} has no column left to learn from: {why}")

    for name in filter(None, [roles.weight, *(roles.target if encoder.regression else [])]):
        field = fields.infer("", sample.columns[name], "number", roles.decimal or ".", None)[0]
        encoder.extras[name] = field
    for name in filter(None, [roles.time, roles.label_time]):
        encoder.extras[name] = _time_field(name, sample.columns[name], encoder, table)

    values = Parser(sample, table, roles.decimal or ".").read_all(known)
    for name in values.keys() & table.categories.keys():
        values[name] = Coded.of(np.array(table.categories[name], object))
    encoder.features.make_room(values, table.sparse, limits, at_once=True)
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
    if field.kind == "empty" and encoder.roles.time in encoder.extras:
        return dataclasses.replace(encoder.extras[encoder.roles.time])
    if field.kind not in ("date", "number"):
        raise ValueError(f"column {name!r} must hold times, as dates or as numbers")
    return field
