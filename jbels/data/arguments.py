"""From the ways in which Python's entry points take a stream to its roles and its encoder."""

from collections.abc import Iterable, Sequence

import numpy as np

from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.formats.memory import as_array, as_column, is_frame
from jbels.data.formats.typed import plain_column
from jbels.data.limits import Limits
from jbels.data.table import Data, Table, distinct

Names = str | int | Sequence[str | int]
# One value or several, as they stand in the data.
Values = str | float | Iterable[str | float]
PIECE = 2**16


def roles_for(
    xs: Data,
    ys: Data,
    target: Names = (),
    task: str | None = None,
    categorical: Names = (),
    ignore: Names = (),
    known: Sequence[str] = (),
    *,
    text: Names = (),
    history: bool = True,
    missing: Values = (),
    not_missing: Values = (),
    **columns: Data,
) -> tuple[Roles, dict[str, Data]]:
    """Return the roles, and the columns that were given apart from `xs`.

    `known` is what a model calls its targets. `columns` are the other roles, as names or arrays.
    """
    if isinstance(ys, str):
        target, ys = ys, None
    side_columns = _targets(xs, ys, _names(target), list(known))
    targets = list(side_columns) or _names(target)
    others: dict[str, Data] = {
        name: _role(name, given, side_columns) for name, given in columns.items()
    }
    # Times that come as an array only set the clock. A column of them is a feature too.
    ignored = _names(ignore) + (
        ["time"] if "time" in side_columns and "time" not in targets else []
    )
    roles = Roles(
        target=targets,
        task=task,
        categorical=_names(categorical),
        text=_names(text),
        history=None if history else False,
        ignore=ignored,
        missing=as_texts(missing),
        not_missing=as_texts(not_missing),
        **others,
    )
    return roles, side_columns


def first_encoder(
    table: Table,
    roles: Roles,
    side_columns: dict[str, Data],
    limits: Limits,
    regresses: bool,
    infer_task: bool = True,
    extended: bool = False,
) -> Encoder:
    encoder = infer_encoder(table, roles, limits, regresses, infer_task, extended)
    if not encoder.regression and roles.target and roles.target[0] in side_columns:
        _know_all_classes(encoder, as_column(side_columns[roles.target[0]]), limits)
        encoder.add_scores(limits)
    return encoder


def as_texts(values: Values) -> list[str]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return [str(value) for value in (values if several else [values]) if value is not None]  # type: ignore[union-attr]


def has_columns(ys: Data) -> bool:
    """Tell whether `ys` has a column for each target. A tuple in a list is one label."""
    if isinstance(ys, list | tuple):
        return len(ys) > 0 and isinstance(ys[0], list | np.ndarray)
    return is_frame(ys) or getattr(ys, "ndim", None) == 2


def _know_all_classes(encoder: Encoder, ys: Data, limits: Limits) -> None:
    """Number the classes of an array in sorted order, wherever each first occurs."""
    values: dict[Data, None] = {}
    for start in range(0, len(ys), PIECE):
        values.update(dict.fromkeys(distinct(plain_column(ys[start : start + PIECE]))[0]))
        encoder.enforce_classes(len(values) - 1, limits)
    encoder.labels = Labels()
    markers = encoder.declared_markers
    encoder.labels.add_sorted([value for value in values if not markers.match(value)])


def _names(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def _targets(xs: Data, ys: Data, target: list[str], known: list[str]) -> dict[str, Data]:
    """Return `ys` as columns, under the names that a model knows them by, if there is one."""
    if ys is None:
        if not target and hasattr(xs, "ndim") and not is_frame(xs):
            raise ValueError("an array of features needs ys, its labels")
        return {}
    if target:
        raise ValueError("give either ys or target, not both")
    if not has_columns(ys):
        return {known[0] if len(known) == 1 else "ys": ys}
    columns = as_array(ys, "ys").T
    if columns.ndim != 2 or len(columns) == 0 or (known and len(known) != len(columns)):
        raise ValueError(f"ys must have shape (rows,) or (rows, n_targets), not {columns.T.shape}")
    names = known or (["ys"] if len(columns) == 1 else [f"ys.{i}" for i in range(len(columns))])
    return dict(zip(names, columns, strict=True))


def _role(name: str, given: Data, side_columns: dict[str, Data]) -> str | None:
    """Return the column for a role. An array becomes a column under the role's name."""
    if given is None or isinstance(given, str | int):
        return None if given is None else str(given)
    side_columns[name] = given
    return name
