"""`jbels.Online`."""

import threading
import uuid
from collections.abc import Iterable, Mapping
from time import time as wall_clock
from typing import Any

import numpy as np
import pyarrow as pa

from jbels.answers.decisions import Policy
from jbels.core.masks import unmasked
from jbels.data.arguments import Names, Values, roles_for
from jbels.data.encoding.matching import match_columns
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Data
from jbels.engine.delays import Delay
from jbels.engine.forecasting import LagsGiven
from jbels.engine.model import Model
from jbels.engine.options import AnswerOptions
from jbels.evaluation.report import Report
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.protocol import Config
from jbels.live import starting
from jbels.live.items import BadItem, Item
from jbels.live.service import Result


class Online:
    """A model that scores events as they happen, and takes their labels later by id.

    >>> import jbels
    >>> live = jbels.Online(jbels.AOSELM(n_hidden=10, chunk_size=1))
    >>> live.learn([{"shop": "north"}, {"shop": "south"}] * 4, ["fraud", "ok"] * 4)
    >>> live.predict({"shop": "north"}, id="T1").prediction
    'fraud'
    >>> live.label("T1", "fraud")
    >>> live.report().labelled_rows
    9

    Each method takes one row as a dict, or many as a list of dicts or any table that `evaluate`
    takes. A bad row raises `ValueError` and changes nothing; the others of its list are taken all
    the same. Calls with ids may be repeated. Threads may share one object.

    Args:
        config: A learner's config, by default `KalmanBELS()`; or a `Model` to go on with, in a
            copy. A model keeps its columns' roles. One from `Online.model` also keeps its waiting
            rows, its metrics, and those from `max_waiting` on that are not given again.
        target: What to call the label. A feature of that name is left out. Several names ask for
            regression with as many targets.
        task: `"classification"`, the default, or `"regression"`.
        classes: Labels that are known in advance.
        time: The column with each row's time, by which rows expire.
        group: The column whose keys each get a learner of their own.
        series: The column whose keys are time series, which one model forecasts up to a `horizon`.
            A row is answered from all of its series' labels before it, or with `None` if none is.
        weight: The column with the weight with which each row is learned.
        max_waiting: Without `expire`, the most rows that wait for a label, by default 100,000. One
            more makes the oldest expire. As many ids, or at least 10,000, are remembered after
            their label.
        expire: How long a row waits. A duration such as `"30d"` goes by `time`, or else by the wall
            clock. A number is in the units of `time`, or else in rows.
        default_label: What an expired row is learned and scored with. By default it is dropped.
            Other labels are then held until all earlier rows have one, or have expired.
        new_classes: Go on taking new classes. By default a label that is none of the classes is
            refused, once the model has two and has been trained: elsewhere, or on 1,000 labels.
        new_columns: Go on taking new columns. By default they are left out and counted, from the
            same point on.
        new_keys: Give a key that a fleet lacks a member with its first label. By default that
            takes ten, from the same point on, and the first nine are left out and counted.
        limits: Other bounds than those of `jbels.data.Limits()`.

    The other arguments are those of `evaluate`.
    """

    def __init__(
        self,
        config: Config | Model | None = None,
        *,
        target: Names = (),
        task: str | None = None,
        classes: Iterable[object] = (),
        seed: int = 0,
        window: int = 1000,
        categorical: Names = (),
        text: Names = (),
        history: bool = True,
        ignore: Names = (),
        missing: Values = (),
        time: str | None = None,
        group: str | None = None,
        series: str | None = None,
        weight: str | None = None,
        lags: LagsGiven | None = None,
        horizon: Delay | None = None,
        season: Delay | None = None,
        level: float | None = None,
        positive: object = None,
        threshold: float | None = None,
        budget: float | None = None,
        false_alarm_cost: float | None = None,
        miss_cost: float | None = None,
        max_waiting: int | None = None,
        expire: Delay | None = None,
        default_label: object = None,
        new_classes: bool | None = None,
        new_columns: bool | None = None,
        new_keys: bool | None = None,
        limits: Limits | None = None,
    ) -> None:
        columns: dict[str, Data] = {
            "time": time,
            "group": group,
            "weight": weight,
            "series": series,
        }
        roles, apart = roles_for(
            {},
            None,
            target,
            task,
            categorical,
            ignore,
            text=text,
            history=history,
            missing=missing,
            **columns,
        )
        if apart:
            raise ValueError(f"{min(apart)} must be the name of a column")
        config = KalmanBELS() if config is None else config
        answer_options = AnswerOptions(
            positive, Policy(threshold, budget, false_alarm_cost, miss_cost), level
        )
        self._service = service = starting.start(
            config,
            roles,
            classes=classes,
            seed=seed,
            lags=lags,
            horizon=horizon,
            season=season,
            window=window,
            answer_options=answer_options,
        )
        sizes = ("max_columns", "max_classes", "max_model_mb") if limits else ()
        bounds = {name: getattr(limits, name) for name in sizes}
        rules = {"max_waiting": max_waiting, "default_label": default_label}
        rules |= {"new_classes": new_classes, "new_columns": new_columns, "new_keys": new_keys}
        service.set_rules(service.state.rules.changed(expire, **rules, **bounds))
        self._lock = threading.Lock()

    def predict(self, features: Data, id: Any = None) -> Any:
        """Answer a row, and keep it for its label. A known id gets its first answer again.

        Returns an answer, or a list of them, with the attributes `id`, `prediction`, and either
        `probabilities` and `decision`, or `deviation`, `lower` and `upper`. A row without an id
        gets a random one.
        """
        if _is_row(features):
            id = uuid.uuid4().hex if id is None else id
            return self._apply_one(Item("predict", wall_clock(), id, features))
        rows, now = self._rows(features), wall_clock()
        ids = [uuid.uuid4().hex if each is None else each for each in _one_each("id", id, rows)]
        return self._apply([Item("predict", now, *pair) for pair in zip(ids, rows, strict=True)])

    def label(self, id: Any, label: Any) -> None:
        """Learn the row with this id, and score the answer that it got. A repeat does nothing."""
        if not _is_column(id):
            self._apply_one(Item("label", wall_clock(), id, None, label))
            return
        ids, now = _as_list(id), wall_clock()
        pairs = zip(ids, _one_each("label", label, ids), strict=True)
        self._apply([Item("label", now, each, label=y) for each, y in pairs])

    def learn(self, features: Data, label: Any, id: Any = None) -> None:
        """Predict a row whose label is at hand, score that, and learn it."""
        if _is_row(features):
            self._apply_one(Item("learn", wall_clock(), id, features, label))
            return
        rows, now = self._rows(features), wall_clock()
        triples = zip(_one_each("id", id, rows), rows, _one_each("label", label, rows), strict=True)
        self._apply([Item("learn", now, *triple) for triple in triples])

    def report(self) -> Report:
        """Return the figures so far, with `waiting` and `expired`, and with the `model`."""
        with self._lock:
            self._service.apply([Item("tick", wall_clock())])
            return self._service.report(self._service.model())

    @property
    def model(self) -> Model:
        """A snapshot for `jbels.save` or another `Online`, with the rows that wait for a label."""
        with self._lock:
            return self._service.model()

    def __reduce__(self) -> tuple:
        return Online, (self.model,)

    def __repr__(self) -> str:
        engine = self._service.engine
        name, waiting = type(engine.runner.config).__name__, len(engine.waiting)
        return f"Online({name}, rows={engine.rows}, waiting={waiting})"

    def _apply_one(self, item: Item) -> Result:
        with self._lock:
            result = self._service.apply_one(item)
        if isinstance(result, BadItem):
            raise ValueError(str(result))
        return result

    def _apply(self, items: list[Item]) -> list[Result]:
        with self._lock:
            results = self._service.apply(items)
        if refused := [i for i, result in enumerate(results) if isinstance(result, BadItem)]:
            raise ValueError(
                f"item {refused[0]}: {results[refused[0]]} ({len(refused):,} of the "
                f"{len(items):,} items were refused, and the others taken)"
            )
        return results

    def _rows(self, features: Data) -> list:
        if isinstance(features, list | tuple) and not any(map(_is_column, features)):
            return [*features]
        rows: list = []
        with open_table(features, {}, Limits()) as table:
            with self._lock:
                encoder = self._service.engine.runner.encoder
                names = match_columns(encoder, table, learning=False) if encoder.columns else {}
            for block in iter(lambda: table.take(4096), None):
                if block.problems:
                    line, why = min(block.problems.items())
                    raise ValueError(f"{table.where(line)}: {why}")
                block = block.renamed(names)
                columns = {k: _as_list(c) for k, c in block.columns.items()}
                lacking = {name: block.lacks(name).tolist() for name in columns}
                rows += [
                    {name: cells[i] for name, cells in columns.items() if not lacking[name][i]}
                    for i in range(len(block))
                ]
        return rows


def _is_row(features: Data) -> bool:
    """Any dict is one row, unless all of its values are columns."""
    if type(features) is not dict and not isinstance(features, Mapping):
        return False
    return not (features and all(map(_is_column, features.values())))


def _is_column(value: object) -> bool:
    if type(value) in (str, float) or not hasattr(value, "__len__"):
        return False
    return getattr(value, "ndim", 1) > 0 and not isinstance(value, str | bytes | Mapping)


def _as_list(values: Data) -> list:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if isinstance(values, list | tuple):
        return [*values]
    return np.asarray(unmasked(values)).tolist()


def _one_each(name: str, values: Data, rows: list) -> list:
    if values is None:
        return [None] * len(rows)
    if not _is_column(values) or len(values) != len(rows):
        raise ValueError(f"{name} must be a list with one for each of the {len(rows):,} rows")
    return _as_list(values)
