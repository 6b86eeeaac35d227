"""Fit another table to a model's encoder, or refuse it before any row is read."""

from collections.abc import Container

import numpy as np

from jbels.data.encoding import fields
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.order import runs_backwards
from jbels.data.encoding.roles import Roles, listed, misspellings, plain
from jbels.data.table import Block, Table

# So many dicts do not all leave out a usual key by chance.
TELLING_ROWS = 20


def match_columns(
    encoder: Encoder,
    table: Table,
    learning: bool,
    roles: Roles | None = None,
    optional: Container[str | None] = (),
) -> dict[str, str]:
    """Return what an encoder calls the columns of another table, or say what it lacks.

    Any `roles` that are given must be those that it has. `optional` columns may lack.
    """
    if roles is not None:
        encoder.roles.check_repeated_by(roles, encoder.columns)
    names = list(first_rows(table).columns)
    inputs = [name for name in encoder.columns if name not in encoder.roles.target]
    used = [name for name, field in encoder.features.fields.items() if field.kind != "ignored"]
    known = {plain(name): name for name in encoder.columns}
    renamed = {
        name: name if name in encoder.columns else known.get(plain(name), name) for name in names
    }
    if len(table.targets) == len(encoder.roles.target) and not {*encoder.roles.target} & {*names}:
        renamed.update(zip(table.targets, encoder.roles.target, strict=True))
    numbered = [name for name in names if name.isdigit()]
    if not table.ragged and numbered and numbered == [str(i) for i in range(len(numbered))]:
        # Columns without names are matched by their position.
        named = {renamed[name] for name in names if not name.isdigit()}
        orders = [[n for n in order if n not in named] for order in (encoder.columns, inputs, used)]
        if order := next((o for o in orders if len(o) == len(numbered)), None):
            renamed.update(zip(numbered, order, strict=True))
        elif named <= {*encoder.roles.apart, *encoder.role_fields}:
            raise ValueError(
                f"{table.name} has {len(numbered)} columns where the model takes {len(inputs)}"
            )
    needed = [*encoder.roles.target, *encoder.role_fields] if learning else []
    needed += filter(None, [encoder.roles.key, encoder.roles.series and encoder.roles.time])
    found = set(renamed.values())
    if not table.ragged or (not table.sparse and found.isdisjoint(used)):
        needed += [name for name in used if not name.startswith(table.nested)]
    elif not table.sparse:
        absent = [name for name in encoder.usual_columns if name not in found]
        telling = not learning and len(first_rows(table)) >= TELLING_ROWS
        needed += (
            absent if telling else misspellings(encoder.unknown(renamed.values()), absent).values()
        )
    needed = [name for name in needed if name not in optional]
    if lacking := [name for name in dict.fromkeys(needed) if name not in found]:
        raise ValueError(
            f"{table.name} lacks the model's column {listed(lacking)}; it has {listed(names)}"
        )
    _note_decimal(encoder, table, first_rows(table).renamed(renamed))
    return {name: new for name, new in renamed.items() if name != new}


def _note_decimal(encoder: Encoder, table: Table, sample: Block) -> None:
    """Another table's numbers may prove that it has another decimal mark."""
    known = encoder.features.fields | encoder.role_fields
    columns = [c for k, c in sample.columns.items() if k in known and known[k].kind == "number"]
    table.decimal = fields.decimal_of(columns, encoder.roles.decimal or ".")


def check_order(encoder: Encoder, table: Table, names: dict[str, str]) -> None:
    """Refuse first rows that run back in time, or whose labels do. `names` are the matched ones."""
    if name := encoder.roles.time:
        parser = encoder.parser(first_rows(table).renamed(names), table)
        groups = parser.keys(encoder.roles.key).codes if encoder.roles.key else None
        if runs_backwards(parser.times(name, encoder.role_fields[name], False), groups):
            raise ValueError(
                f"the rows of {table.name} run backwards in time, so no label would ever "
                f"arrive; sort them by column {name!r}, oldest first"
            )
        if encoder.roles.label_time in parser.block.columns:
            time, label_time = encoder.times(parser)
            if np.sum(label_time < time) > np.sum(label_time >= time):
                raise ValueError(
                    f"most times in column {encoder.roles.label_time!r} lie before their row's "
                    f"{name!r}; it must hold the time at which each label became known"
                )
