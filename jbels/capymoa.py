"""jbels's learners for CapyMOA's evaluation loops. CapyMOA needs Java."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.data.table import Data
from jbels.learners.protocol import Config
from jbels.runtime.incremental import Incremental

if TYPE_CHECKING:
    from capymoa import base
else:
    base = require("capymoa.base", "capymoa")

__all__ = ["Classifier", "Regressor"]


class _Adapter:
    schema: Data

    def _start(self, config: Config | None, seed: int, regression: bool) -> None:
        self.config, self._online = config, Incremental(config, seed, regression)
        self._nominal: list[int] | None = None

    def __str__(self) -> str:
        return type(self._online.config).__name__

    def _row(self, instance: Data) -> dict[Data, Data]:
        """MOA gives a nominal value as its index, which is written so that it is no number."""
        if self._nominal is None:
            self.schema = self.schema or instance.schema
            header = self.schema.get_moa_header()
            inputs = [i for i in range(header.numAttributes()) if i != header.classIndex()]
            self._nominal = [
                place for place, i in enumerate(inputs) if header.attribute(i).isNominal()
            ]
            for label in [] if self._online.regression else self.schema.get_label_indexes():
                self._online.index(label)
        row = dict(enumerate(np.ravel(instance.x).tolist()))
        return row | {
            place: f"#{row[place]}" if row[place] >= 0 else None for place in self._nominal
        }


class Classifier(_Adapter, base.Classifier):
    """A CapyMOA classifier.

    >>> import jbels
    >>> str(jbels.capymoa.Classifier())
    'KalmanBELS'

    Args:
        schema: The stream's; by default that of the first instance.
        config: A learner's config; by default `jbels.KalmanBELS()`.
        random_seed: Fixes the random weights.
    """

    def __init__(
        self, schema: Data = None, config: Config | None = None, random_seed: int = 0
    ) -> None:
        super().__init__(schema, random_seed)
        self._start(config, random_seed, regression=False)

    def train(self, instance: Data) -> None:
        label = instance.y_index
        self._online.learn_one(self._row(instance), label if label >= 0 else None)

    def predict(self, instance: Data) -> int:
        return int(self._online.predict_one(self._row(instance))[0])

    def predict_proba(self, instance: Data) -> NDArray:
        return np.array(self._online.predict_one(self._row(instance))[1])


class Regressor(_Adapter, base.Regressor):
    """A CapyMOA regressor, with the arguments of `Classifier`.

    >>> import jbels
    >>> str(jbels.capymoa.Regressor(config=jbels.AOSELM()))
    'AOSELM'
    """

    def __init__(
        self, schema: Data = None, config: Config | None = None, random_seed: int = 0
    ) -> None:
        super().__init__(schema, random_seed)
        self._start(config, random_seed, regression=True)

    def train(self, instance: Data) -> None:
        self._online.learn_one(self._row(instance), instance.y_value)

    def predict(self, instance: Data) -> Data:
        return np.float64(self._online.predict_one(self._row(instance))[0])
