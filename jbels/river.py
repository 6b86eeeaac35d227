"""jbels's learners as River estimators.

>>> import jbels
>>> model = Classifier(jbels.AOSELM(n_hidden=10, chunk_size=10))
>>> for sky, wet in [("sun", "no"), ("rain", "yes")] * 20:
...     model.learn_one({"sky": sky}, wet)
>>> model.predict_one({"sky": "rain"})
'yes'
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import narwhals
import numpy as np

from jbels.adapters.online import Online
from jbels.core.extras import require

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")

__all__ = ["Classifier", "Regressor"]


class _Adapter:
    _regression: bool

    def __init__(self, config: Any = None, seed: int = 0) -> None:
        self.config, self.seed = config, seed
        self._online = Online(config, seed, self._regression)

    def learn_one(self, x: dict[Hashable, Any], y: Any, w: float = 1.0) -> None:
        self._online.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        rows, labels = _rows(X), narwhals.from_native(y, series_only=True, pass_through=True)
        labels = labels.to_list() if hasattr(labels, "to_list") else list(labels)
        if len(labels) != len(rows):
            raise ValueError(f"X has {len(rows)} rows, but y has {len(labels)}")
        for row, label, weight in zip(rows, labels, np.broadcast_to(w, len(rows)), strict=True):
            self._online.learn_one(row, label, weight)


class Classifier(_Adapter, base.MiniBatchClassifier):
    """A classifier for dicts of numbers, dates and categories, with labels of any hashable kind.

    Args:
        config: A learner's config; by default `jbels.KalmanBELS()`.
        seed: Fixes the random weights.
    """

    _regression = False

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict[Hashable, Any], **_: Any) -> dict[Any, float]:
        return dict(zip(self._online.labels, self._online.predict_one(x)[1], strict=True))

    def predict_one(self, x: dict[Hashable, Any], **_: Any) -> Any:
        return self._label(self._online.predict_one(x)[0])

    def predict_proba_many(self, X: Any) -> Any:
        proba = self._online.predict_many(_rows(X))["proba"]
        return _frame_like(X, dict(zip(self._online.labels, proba.T, strict=True)))

    def predict_many(self, X: Any) -> Any:
        indices = self._online.predict_many(_rows(X))["prediction"]
        return _frame_like(X, {"prediction": [*map(self._label, indices)]})["prediction"]

    def _label(self, index: int) -> Any:
        labels = list(self._online.labels)
        return labels[index] if labels else None


class Regressor(_Adapter, base.MiniBatchRegressor):
    """A regressor for dicts of numbers, dates and categories.

    Args:
        config: A learner's config; by default `jbels.KalmanBELS()`.
        seed: Fixes the random weights.
    """

    _regression = True

    def predict_one(self, x: dict[Hashable, Any]) -> float:
        return float(self._online.predict_one(x)[0])

    def predict_many(self, X: Any) -> Any:
        values = self._online.predict_many(_rows(X))["prediction"][:, 0].astype(float)
        return _frame_like(X, {"prediction": values})["prediction"]


def _rows(frame: Any) -> list[dict[Any, Any]]:
    table = narwhals.from_native(frame, eager_only=True)
    return [dict(zip(table.columns, row, strict=True)) for row in table.iter_rows()]


def _frame_like(frame: Any, columns: dict[Any, Any]) -> Any:
    """Return a frame of the same library, and for pandas with the same index."""
    if hasattr(frame, "index"):
        return type(frame)(columns, index=frame.index)
    named = {str(name): column for name, column in columns.items()}
    return narwhals.from_dict(named, backend=narwhals.get_native_namespace(frame)).to_native()
