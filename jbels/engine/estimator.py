"""An engine for rows that come with their labels, as other libraries' estimators are given them."""

import dataclasses
import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from jbels.core.checks import check_number, check_seed
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.arguments import Values, as_texts
from jbels.data.columns import Columns, join, over_known_classes, scores_of
from jbels.data.encoding.events import Event
from jbels.data.encoding.markers import Markers
from jbels.data.encoding.matching import match_columns
from jbels.data.encoding.roles import Roles
from jbels.data.encoding.rows import plain_row
from jbels.data.formats.memory import open_data
from jbels.data.table import Data, Table, is_null
from jbels.engine import sample
from jbels.engine.backends.programs import BLOCK_ROWS
from jbels.engine.engine import Engine
from jbels.engine.forecasting import ForecastOptions
from jbels.engine.model import Model
from jbels.engine.pending import Pending
from jbels.engine.predicting import Predictor
from jbels.engine.results import Prediction
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of


class Estimator:
    """Its engine starts with the first row. Threads may share it.

    Attributes:
        roles: Those of a model that is taken up, or else what is known before the first row.
        declared: The classes that are known before the first row.
    """

    def __init__(
        self, config: Config | Model | None, seed: int, regression: bool, missing: Values = ()
    ) -> None:
        task = "regression" if regression else "classification"
        self.roles, self.seed = Roles(task=task, missing=as_texts(missing)), seed
        self.declared: list[object] = []
        self._predicted: Event | None = None
        self.lock, self._taken_up = threading.RLock(), isinstance(config, Model)
        self._engine = Engine.of(config) if isinstance(config, Model) else None
        config = config.config if isinstance(config, Model) else config
        self.config: Config = KalmanBELS() if config is None else config
        learner_of(self.config).check(self.config)
        check_seed(seed)
        if regression and not learner_of(self.config).regresses:
            raise ValueError(f"{type(self.config).__name__} only classifies: use KalmanBELS")
        if self._engine:
            roles = self._engine.runner.encoder.roles
            if roles.task != task:
                kind = "Classifier" if regression else "Regressor"
                raise ValueError(f"the model is for {roles.task}, and needs a {kind}")
            roles.check_repeated_by(self.roles, [])
            self.roles = roles

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def classes(self) -> list:
        """In the order of the columns of probabilities."""
        return self._engine.classes if self._engine else self.declared

    @property
    def n_targets(self) -> int:
        return max(len(self.roles.target), 1)

    def model(self) -> Model:
        with self.lock:
            if self._engine is None or self._engine.rows == 0:
                raise ValueError("there is no model until a row has been learned")
            return self._engine.snapshot()

    def is_missing(self, label: object) -> bool:
        return is_null(label) or Markers(self.roles.missing).match(label)

    def declare_classes(self, labels: Iterable[object]) -> list[int]:
        """Add those of some classes that are new, and return the index of each."""
        with self.lock:
            if (engine := self._engine) is None:
                self.declared = [*dict.fromkeys([*self.declared, *(labels := [*labels])])]
                return [*map(self.declared.index, labels)]
            read = [*filter(None, map(engine.reader.label, labels))]
            for label in read:
                engine.make_room_for(label)
            return [engine.runner.encoder.labels.index[str(label.key)] for label in read]

    def learn_one(self, row: Mapping[Hashable, object], y: object, weight: float = 1.0) -> None:
        if not 0 <= weight <= MAX_MAGNITUDE:
            check_number("a weight", weight, 0, MAX_MAGNITUDE)
        with self.lock:
            engine = self._engine or self._start(map(str, row), 1)
            # A row is nearly always learned right after it is predicted, and is then read once.
            predicted, self._predicted = self._predicted, None
            is_same = predicted and not engine.sample and predicted.cells == plain_row(row)
            event = predicted if predicted and is_same else self._read(engine, row)
            if (label := engine.reader.label(y)) and engine.is_new_class(label):
                engine.check_room_for(label)
            if weight != 1:
                event.weight = float(weight)
            engine.label(engine.predict(None, event, wanted=False).ticket, label)
            if engine.notices and not engine.sample:
                _warn(engine)

    def predict_one(self, row: Mapping[Hashable, object]) -> Prediction:
        with self.lock:
            if (engine := self._engine) and engine.n_events:
                self._predicted = self._read(engine, row)
                return engine.peek(self._predicted)
            if self.roles.task == "regression":
                return Prediction(0.0)
            shares = {label: 1 / len(self.classes) for label in self.classes}
            return Prediction(next(iter(shares), None), shares)

    def learn_table(self, data: Data, y: Sequence, weights: Sequence, last: bool = False) -> None:
        """`y` has labels, or a row of targets for each row. After the `last`, no row is left."""
        with self.lock:
            regression, table = self.roles.task == "regression", open_data(data, {})
            n_targets = len(y[0]) if regression else 1
            engine = self._engine or self._start(table.peek(1).columns, n_targets)
            if n_targets != self.n_targets:
                raise ValueError(f"y has {n_targets} targets, but the model has {self.n_targets}")
            if regression and self.roles.missing:
                y = np.where(np.isin(y, Markers(self.roles.missing).numbers), np.nan, y).tolist()
            table = self._with_models_names(engine, table)
            engine.learn_table(table, y, weights)
            if last:
                engine.finish_chunk()
            if len(y) > 1 or not engine.sample:
                _warn(engine)

    def predict_table(self, data: Data) -> Columns:
        """Return "proba" for the `classes`, or else "prediction" and any "deviation"."""
        with self.lock:
            assert self._engine is not None
            runner = self._engine.predictor()
            answers = join(*(part for *_, part in Predictor(runner).batches(open_data(data, {}))))
            if runner.encoder.regression:
                return answers | {"prediction": runner.encoder.with_offset(answers["prediction"])}
            n_classes = len(self.classes)
            proba = over_known_classes(scores_of(answers, n_classes), n_classes).astype(float)
            return {"proba": proba / proba.sum(axis=1, keepdims=True)}

    def _start(self, columns: Iterable[str], n_targets: int) -> Engine:
        name, columns = sample.TARGET, [*columns]
        while any(column.startswith(name) for column in columns):
            name = f"_{name}"
        target = [f"{name}{i}" for i in range(n_targets)] if n_targets > 1 else [name]
        self.roles = dataclasses.replace(self.roles, target=target)
        runner, first_rows = sample.blank(
            self.config, self.roles, self.seed, ForecastOptions(), self.declared
        )
        self._engine = Engine(runner, Pending(sample=first_rows))
        return self._engine

    def _read(self, engine: Engine, row: Mapping[Hashable, object]) -> Event:
        event = engine.read(plain_row(row))
        if self._taken_up:
            engine.reader.check_has_known_column(event)
        return event

    def _with_models_names(self, engine: Engine, table: Table) -> Table:
        if not self._taken_up:
            return table
        names = match_columns(engine.runner.encoder, table, learning=False)
        blocks = iter(lambda: table.take(BLOCK_ROWS), None)
        return table.replayed([block.renamed(names) for block in blocks])


def _warn(engine: Engine) -> None:
    notices, engine.notices = engine.notices, []
    for notice in notices:
        warnings.warn(notice, stacklevel=4)
