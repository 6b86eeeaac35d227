"""jbels's learners for CapyMOA's evaluation loops. CapyMOA needs Java."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.data.encoding.categories import as_written, label_order
from jbels.data.table import Data
from jbels.engine.estimator import Estimator
from jbels.engine.model import Model
from jbels.learners.protocol import Config

if TYPE_CHECKING:
    from capymoa import base
else:
    base = require("capymoa.base", "capymoa")

__all__ = ["Classifier", "Regressor"]


class _Adapter:
    """It gives columns, categories and classes by their names, as a file would."""

    schema: Data

    def _start(self, config: Config | Model | None, seed: int, regression: bool) -> None:
        self.config, self._estimator = config, Estimator(config, seed, regression)
        if self._estimator.n_targets > 1:
            raise ValueError("the model has several targets, and a CapyMOA regressor takes one")
        # Each attribute's name, with its values if it is nominal.
        self._attributes: dict[str, list[str]] = {}
        self._classes: list[object] = []

    @property
    def model(self) -> Model:
        """A snapshot, for `jbels.save`, `evaluate`, `Online` or another adapter."""
        return self._estimator.model()

    def __str__(self) -> str:
        return type(self._estimator.config).__name__

    def _row(self, instance: Data) -> dict[Data, Data]:
        """MOA gives a nominal value as its index."""
        if not self._attributes:
            self._read_schema(instance)
        cells = zip(self._attributes.items(), np.ravel(instance.x).tolist(), strict=True)
        return {
            name: cell if not values else values[int(cell)] if cell >= 0 else None
            for (name, values), cell in cells
        }

    def _read_schema(self, instance: Data) -> None:
        self.schema = self.schema or instance.schema
        header = self.schema.get_moa_header()
        for i in range(header.numAttributes()):
            if i != header.classIndex():
                attribute = header.attribute(i)
                values = attribute.getAttributeValues() if attribute.isNominal() else []
                name = str(attribute.name())
                name += f" {i}" * (name in self._attributes)
                self._attributes[name] = [*map(str, values)]
        estimator, nominal = self._estimator, [k for k, v in self._attributes.items() if v]
        estimator.roles = dataclasses.replace(estimator.roles, categorical=nominal)
        if estimator.roles.task == "classification":
            self._classes = [as_written(str(label)) for label in self.schema.get_label_values()]
            estimator.declare_classes(sorted(self._classes, key=label_order))


class Classifier(_Adapter, base.Classifier):
    """A CapyMOA classifier.

    >>> import jbels
    >>> str(jbels.capymoa.Classifier())
    'KalmanBELS'

    Args:
        schema: The stream's; by default that of the first instance.
        config: A learner's config; by default `jbels.KalmanBELS()`. Or a `Model` to go on with.
        random_seed: Fixes the random weights.
    """

    def __init__(
        self, schema: Data = None, config: Config | Model | None = None, random_seed: int = 0
    ) -> None:
        super().__init__(schema, random_seed)
        self._start(config, random_seed, regression=False)

    def train(self, instance: Data) -> None:
        row, index = self._row(instance), instance.y_index
        self._estimator.learn_one(row, self._classes[index] if index >= 0 else None)

    def predict(self, instance: Data) -> int:
        return int(self.predict_proba(instance).argmax())

    def predict_proba(self, instance: Data) -> NDArray:
        with self._estimator.lock:
            shares = self._estimator.predict_one(self._row(instance)).probabilities or {}
            return np.array([*shares.values()])[self._estimator.declare_classes(self._classes)]


class Regressor(_Adapter, base.Regressor):
    """A CapyMOA regressor, with the arguments of `Classifier`.

    >>> import jbels
    >>> str(jbels.capymoa.Regressor(config=jbels.AOSELM()))
    'AOSELM'
    """

    def __init__(
        self, schema: Data = None, config: Config | Model | None = None, random_seed: int = 0
    ) -> None:
        super().__init__(schema, random_seed)
        self._start(config, random_seed, regression=True)

    def train(self, instance: Data) -> None:
        self._estimator.learn_one(self._row(instance), instance.y_value)

    def predict(self, instance: Data) -> Data:
        return np.float64(self._estimator.predict_one(self._row(instance)).prediction)
