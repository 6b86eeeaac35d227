"""jbels's learners as River estimators."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import narwhals
import numpy as np

from jbels.core.extras import require
from jbels.data.arguments import Values
from jbels.data.table import Data
from jbels.engine.estimator import Estimator
from jbels.engine.model import Model
from jbels.learners.protocol import Config

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")

__all__ = ["Classifier", "Regressor"]


class _Adapter:
    _regression: bool

    def __init__(
        self, config: Config | Model | None = None, seed: int = 0, *, missing: Values = ()
    ) -> None:
        self.config, self.seed = config, seed
        # River's `clone` takes a tuple for a class and its arguments.
        self.missing = [*missing] if isinstance(missing, tuple) else missing
        self._estimator = Estimator(config, seed, self._regression, missing)
        if self._estimator.n_targets > 1:
            raise ValueError("the model has several targets, and a River regressor takes one")

    @property
    def model(self) -> Model:
        """A snapshot, for `jbels.save`, `evaluate`, `Online` or another adapter."""
        return self._estimator.model()

    def learn_one(self, x: dict[Hashable, Data], y: Data, w: float = 1.0) -> None:
        self._estimator.learn_one(x, y, w)

    def learn_many(self, X: Data, y: Data, w: Data = 1.0) -> None:
        rows, labels = _rows(X), narwhals.from_native(y, series_only=True, pass_through=True)
        labels = labels.to_list() if isinstance(labels, narwhals.Series) else list(labels)
        if len(labels) != len(rows):
            raise ValueError(f"X has {len(rows)} rows, but y has {len(labels)}")
        for row, label, weight in zip(rows, labels, np.broadcast_to(w, len(rows)), strict=True):
            self._estimator.learn_one(row, label, weight)

    def predict_many(self, X: Data) -> Data:
        values = [self._estimator.predict_one(row).prediction for row in _rows(X)]
        return _frame_like(X, {"prediction": values})["prediction"]


class Classifier(_Adapter, base.MiniBatchClassifier):
    """A classifier for dicts of numbers, dates and categories, with labels of any hashable kind.

    >>> import jbels
    >>> model = jbels.river.Classifier(jbels.AOSELM(n_hidden=10, chunk_size=10))
    >>> for sky, wet in [("sun", "no"), ("rain", "yes")] * 20:
    ...     model.learn_one({"sky": sky}, wet)
    >>> model.predict_one({"sky": "rain"})
    'yes'

    Args:
        config: A learner's config; by default `jbels.KalmanBELS()`. Or a `Model` to go on with.
        seed: Fixes the random weights.
        missing: A value, or several, that stand for a missing one, such as -200.
    """

    _regression = False

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict[Hashable, Data], **_: Data) -> dict[Data, float]:
        # River wants a sum that is 1 to more digits than float32 has.
        total = sum((shares := self._estimator.predict_one(x).probabilities or {}).values())
        return {label: share / total for label, share in shares.items()}

    def predict_one(self, x: dict[Hashable, Data], **_: Data) -> Data:
        return self._estimator.predict_one(x).prediction

    def predict_proba_many(self, X: Data) -> Data:
        with self._estimator.lock:
            rows, classes = [*map(self.predict_proba_one, _rows(X))], self._estimator.classes
            return _frame_like(X, {y: [row.get(y, np.nan) for row in rows] for y in classes})


class Regressor(_Adapter, base.MiniBatchRegressor):
    """A regressor for dicts of numbers, dates and categories, with the arguments of `Classifier`.

    >>> import jbels
    >>> jbels.river.Regressor().predict_one({"size": 1.5})
    0.0
    """

    _regression = True

    def predict_one(self, x: dict[Hashable, Data]) -> float:
        return self._estimator.predict_one(x).prediction


def _rows(frame: Data) -> list[dict[Data, Data]]:
    table = narwhals.from_native(frame, eager_only=True)
    return [dict(zip(table.columns, row, strict=True)) for row in table.iter_rows()]


def _frame_like(frame: Data, columns: dict[Data, Data]) -> Data:
    """Return a frame of the same library, and for pandas with the same index."""
    if narwhals.dependencies.is_pandas_like_dataframe(frame):
        return type(frame)(columns, index=frame.index)
    named = {str(name): column for name, column in columns.items()}
    return narwhals.from_dict(named, backend=narwhals.get_native_namespace(frame)).to_native()
