"""Move a model between the adapters' `Incremental` and a runner that others can use and save."""

import dataclasses
import math
from collections.abc import Hashable, Sequence

import numpy as np

from jbels.core.columns import count, widened
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.fields import Field
from jbels.engine.backends.single import LabelledRow
from jbels.engine.delays import LabelDelay
from jbels.engine.model import Model, runner_of
from jbels.engine.runner import Runner

# What the target is called, unless the user names it.
TARGET = "label"


def from_model(model: Model, regression: bool) -> tuple[Runner, list[LabelledRow]]:
    """Return a copy whose labels are at hand, and the rows of its unfinished chunk."""
    runner = runner_of(model)
    if runner.members is not None:
        raise ValueError("an adapter cannot hold a fleet: take model.member(key), or use Online")
    if runner.lags.count or runner.lags.series:
        raise ValueError("an adapter cannot hold a model with lags: use Online")
    if runner.encoder.regression != regression:
        task, kind = runner.encoder.roles.task, "Classifier" if regression else "Regressor"
        raise ValueError(f"the model is for {task}, and needs a {kind}")
    runner = runner.retimed(LabelDelay(seed=runner.delay.seed))
    rows, runner.queues[0].ready = runner.queues[0].ready, {}
    columns = (rows[name] for name in ("x", "y", "weight")) if count(rows) else ()
    waiting = [*zip(*columns, strict=True)]
    if regression and runner.encoder.n_outputs == 1:
        waiting = [(x, y[0], weight) for x, y, weight in waiting]
    return runner, waiting


def to_model(
    runner: Runner, waiting: Sequence[LabelledRow], labels: Sequence[Hashable], n_rows: int
) -> Model:
    """Take over a snapshot, with the rows of an unfinished chunk, and the classes in order.

    `n_rows` counts all that it has been given.
    """
    encoder, queue, layout = runner.encoder, runner.queues[0], runner.states.layout
    if not encoder.roles.target:
        name = TARGET
        while any(column.startswith(name) for column in encoder.features.fields):
            name = f"_{name}"
        _, n_outputs, regression = runner.states.like.data_shape
        several = regression and n_outputs > 1
        target = [f"{name}{i}" for i in range(n_outputs)] if several else [name]
        task = "regression" if regression else "classification"
        encoder.roles = dataclasses.replace(encoder.roles, target=target, task=task)
        encoder.columns = [*encoder.features.fields, *target]
        encoder.role_fields = {name: Field("number") for name in target if encoder.regression}
    for label in labels[len(encoder.labels.values) :]:
        _add_label(encoder.labels, label)
    if waiting:
        x, y, weight = zip(*waiting, strict=True)
        places = np.arange(n_rows - len(waiting), n_rows)
        queue.ready = {
            "x": np.stack([widened(row, layout.n_features) for row in x]),
            "weight": np.array(weight, float),
            "place": places,
            "y": np.vstack(y).astype(float) if encoder.regression else np.array(y, np.int32),
            "row": places,
        }
    runner.rows = queue.rows = n_rows
    # The labels that an adapter has learned passed the queue by.
    queue.history.least = math.nan
    queue.warm = n_rows > len(waiting)
    return Model(runner)


def _add_label(labels: Labels, label: Hashable) -> None:
    n_before = len(labels.values)
    labels.add(label)
    if len(labels.values) == n_before:
        raise ValueError(
            f"the label {label!r} is blank or written like another, so no model can hold it"
        )
