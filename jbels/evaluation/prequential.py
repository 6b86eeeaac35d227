"""`evaluate`: test-then-train evaluation of whatever the user has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.formats.memory import as_column, is_frame, plain_column
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Table, distinct
from jbels.evaluation.arrivals import timing_for
from jbels.evaluation.model import Model, decode, over_known_classes
from jbels.evaluation.report import Report
from jbels.evaluation.run import Run, new_model
from jbels.learners.registry import learner_of

Names = str | int | Sequence[str | int]
PIECE = 2**16


def evaluate(
    config: Any,
    xs: Any,
    ys: Any = None,
    *,
    target: Names = (),
    task: str | None = None,
    seed: int = 0,
    window: int = 1000,
    warmup: int = 0,
    categorical: Names = (),
    ignore: Names = (),
    weight: Any = None,
    delay: Any = 0,
    labelled: float = 1.0,
    time: Any = None,
    label_time: Any = None,
    positive: Any = None,
    probabilities: bool = False,
    skip_bad_rows: bool = False,
    limits: Limits | None = None,
) -> Report:
    """Predict each chunk of a stream, then learn from it, and report how that went.

    >>> import jbels
    >>> xs = np.random.default_rng(0).normal(size=(500, 2))
    >>> report = jbels.evaluate(jbels.BLS(), xs, np.where(xs[:, 0] > 0, "up", "down"))
    >>> report.labels.tolist(), report.accuracy > 0.8
    (['down', 'up'], True)

    Args:
        config: A learner's config, or a `Model` to go on learning with.
        xs: An array of shape `(rows, n_features)`, a pandas, Polars or Arrow table, a dict of
            columns, a list of dicts, a path, or a stream from `jbels.data.read`.
        ys: Labels of any kind, where -1 is a class like any other; or regression targets, of
            shape `(rows,)` or `(rows, n_targets)`. `None` or NaN in them means no label.
        target: Without `ys`, the column or columns to predict. The default is the last.
        task: `"classification"` or `"regression"`. By default it is regression if the learner
            can do that, and the target has fractions or several columns.
        seed: Fixes the learner's random weights, and which labels are hidden.
        window: The length of the sliding window, in labelled rows.
        warmup: How many first rows to leave out of `accuracy_after_warmup`.
        categorical: Columns whose numbers are codes for categories.
        ignore: Columns to leave out.
        weight: A column or an array of the weights with which rows are learned.
        delay: A label arrives just before the row that is this many later. With `time`, it is
            a duration such as `"3d"`, or a number in the time column's units.
        labelled: The share of the labels that the learner is shown. All of them are scored.
        time: A column or an array of times. Rows of one time are all predicted before any of
            them is learned.
        label_time: A column or an array of the times at which the labels arrive.
        positive: The class for ROC-AUC and average precision. The default is the second of two.
        probabilities: Keep each row's probabilities, as `Report.proba`.
        skip_bad_rows: Pass over rows that cannot be read, rather than raise.
        limits: Other bounds than those of `jbels.data.Limits()`.
    """
    limits = limits or Limits()
    given = config._encoder.roles if isinstance(config, Model) else Roles()
    if isinstance(ys, str):
        target, ys = ys, None
    extras = _targets(xs, ys, _names(target), given.target)
    roles = Roles(
        target=list(extras) or _names(target),
        task=task,
        categorical=_names(categorical),
        ignore=_names(ignore),
        weight=_role("weight", weight, extras),
        time=_role("time", time, extras),
        label_time=_role("label_time", label_time, extras),
    )
    if time is not None and roles.time in extras:
        roles.ignore.append("time")
    with open_table(xs, extras, limits) as table:
        if isinstance(config, Model):
            model, names = config, config._encoder.match(table, learning=True, roles=roles)
            timing = timing_for(model._encoder, delay, labelled, seed)
        else:
            encoder, names = _encoder(config, table, roles, extras, limits), {}
            timing = timing_for(encoder, delay, labelled, seed)
            model = new_model(config, encoder, table, timing, limits)
        run = Run.begin(model, table, timing, window, warmup, positive)
        kept: dict[str, list[NDArray]] = {"prediction": [], "deviation": [], "proba": []}
        for _, _, answers in run.batches(table, names, limits, skip_bad_rows=skip_bad_rows):
            for name in kept.keys() & answers.keys() - ({"proba"} if not probabilities else set()):
                kept[name].append(_compact(answers[name]))
    if run.encoder.n_outputs == 0 or run.rows == 0:
        raise ValueError(f"no row of {table.name} has a label")
    report = run.report(notices=table.notices, **_columns(run.encoder, kept))
    if isinstance(ys, np.ndarray) and not run.encoder.regression and model is not config:
        return dataclasses.replace(
            report, predictions=report.predictions.astype(ys.dtype, copy=False)
        )
    shaped = {"predictions": report.predictions.reshape(run.rows, -1)} if np.ndim(ys) == 2 else {}
    return dataclasses.replace(report, **shaped)  # type: ignore[arg-type]


def _encoder(
    config: Any, table: Table, roles: Roles, extras: dict[str, Any], limits: Limits
) -> Encoder:
    learner = learner_of(config)
    learner.check(config)
    encoder = infer_encoder(table, roles, limits, learner.regresses, eager=True)
    if not encoder.regression and roles.target and roles.target[0] in extras:
        know_all_classes(encoder, as_column(extras[roles.target[0]]), limits)
    return encoder


def know_all_classes(encoder: Encoder, ys: Any, limits: Limits) -> None:
    """Number the classes of an array in sorted order, wherever each first occurs."""
    values: dict[Any, None] = {}
    for start in range(0, len(ys), PIECE):
        values.update(dict.fromkeys(distinct(plain_column(ys[start : start + PIECE]))[0]))
        encoder.enforce_classes(len(values) - 1, limits)
    encoder.labels = Labels()
    encoder.labels.add_sorted(list(values))


def _names(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def _targets(xs: Any, ys: Any, target: list[str], known: list[str]) -> dict[str, Any]:
    """Return `ys` as columns, under the names that a model knows them by, if there is one."""
    if ys is None:
        if not target and hasattr(xs, "ndim") and not is_frame(xs):
            raise ValueError("an array of features needs ys, its labels")
        return {}
    if target:
        raise ValueError("give either ys or target, not both")
    if not is_frame(ys) and not (hasattr(ys, "ndim") and ys.ndim == 2) and not _nested(ys):
        return {known[0] if len(known) == 1 else "ys": ys}
    columns = np.asarray(ys).T
    if columns.ndim != 2 or len(columns) == 0 or (known and len(known) != len(columns)):
        raise ValueError(f"ys must have shape (rows,) or (rows, n_targets), not {columns.T.shape}")
    names = known or (["ys"] if len(columns) == 1 else [f"ys.{i}" for i in range(len(columns))])
    return dict(zip(names, columns, strict=True))


def _nested(ys: Any) -> bool:
    return isinstance(ys, list) and len(ys) > 0 and isinstance(ys[0], list | np.ndarray)


def _role(name: str, given: Any, extras: dict[str, Any]) -> str | None:
    """Return the column for a role. An array becomes a column under the role's name."""
    if given is None or isinstance(given, str | int):
        return None if given is None else str(given)
    extras[name] = given
    return name


def _compact(values: NDArray) -> NDArray:
    return values.astype(np.min_scalar_type(values.max())) if values.dtype.kind == "i" else values


def _columns(encoder: Encoder, kept: dict[str, list[NDArray]]) -> dict[str, NDArray]:
    columns = {"predictions": decode(encoder, np.concatenate(kept["prediction"]))}
    if kept["deviation"]:
        columns["deviations"] = decode(encoder, np.concatenate(kept["deviation"]))
    if kept["proba"]:
        parts = [over_known_classes(part, encoder.n_outputs) for part in kept["proba"]]
        columns["proba"] = np.concatenate(parts)
    return columns
