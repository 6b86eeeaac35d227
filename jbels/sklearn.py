"""jbels's learners as scikit-learn estimators."""

import dataclasses
import itertools
from typing import Self

import narwhals
import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.core.masks import unmasked
from jbels.data.arguments import Values
from jbels.data.formats.memory import as_column, is_frame, is_sparse
from jbels.data.table import Data
from jbels.engine.estimator import Estimator
from jbels.engine.model import Model
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.protocol import Config

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state, multiclass, validation  # noqa: E402

__all__ = ["Classifier", "Regressor"]


class _Adapter(BaseEstimator):
    def __init__(
        self,
        config: Config | Model | None = None,
        *,
        shuffle: bool | None = None,
        random_state: Data = 0,
        missing: Values = (),
    ) -> None:
        self.config, self.shuffle, self.random_state = config, shuffle, random_state
        self.missing = missing

    def get_params(self, deep: bool = True) -> dict[str, Data]:
        """With `deep`, the config's fields are there too, such as `config__ridge`."""
        config = KalmanBELS() if self.config is None else self.config
        fields = vars(config) if deep and dataclasses.is_dataclass(config) else {}
        return super().get_params(deep=False) | {f"config__{k}": v for k, v in fields.items()}

    def set_params(self, **params: Data) -> Self:
        nested = {name: params.pop(name) for name in list(params) if name.startswith("config__")}
        super().set_params(**params)
        known = self.get_params()
        if unknown := nested.keys() - known.keys():
            raise ValueError(f"there is no parameter {min(unknown)}; there are {', '.join(known)}")
        if changed := {k: v for k, v in nested.items() if v is not known[k]}:
            fields = {k.removeprefix("config__"): v for k, v in changed.items()}
            config: Data = self.config or KalmanBELS()
            self.config = dataclasses.replace(config, **fields)
        return self

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Start again, and learn the rows once, in order unless they are shuffled."""
        if hasattr(self, "online_"):
            del self.online_
        return self._learn(X, y, sample_weight, None, whole=True)

    @property
    def model_(self) -> Model:
        """A snapshot, for `jbels.save`, `evaluate`, `Online` or another adapter."""
        return self._fitted().model()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "online_") or isinstance(self.config, Model)

    def _fitted(self) -> Estimator:
        validation.check_is_fitted(self)
        if not hasattr(self, "online_"):
            online = Estimator(self.config, 0, isinstance(self, RegressorMixin), self.missing)
            self._take_up(online)
            self.online_: Estimator = online
        return self.online_

    def _take_up(self, online: Estimator) -> None:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Data:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _learn(self, X: Data, y: Data, sample_weight: Data, classes: Data, whole: bool) -> Self:
        first, regression = not hasattr(self, "online_"), isinstance(self, RegressorMixin)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        y = unmasked(y) if regression else validation.column_or_1d(unmasked(y), warn=True)
        y = validation.check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        columns = self._columns(X, reset=first)
        validation.check_consistent_length(
            columns if is_sparse(columns) else next(iter(columns.values())), y
        )
        weight = _weights(unmasked(sample_weight), len(y))
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        online = (
            Estimator(self.config, int(seed), regression, self.missing) if first else self.online_
        )
        with online.lock:
            y = self._targets(online, y, classes, first)
            by_class = not regression and np.count_nonzero(y[1:] != y[:-1]) < len(online.classes)
            if whole and (by_class if self.shuffle is None else self.shuffle):
                order = np.random.default_rng(seed).permutation(len(y))
                columns, y, weight = _rows_at(columns, order), y[order], weight[order]
            online.learn_table(columns, y.tolist(), weight.tolist(), last=whole)
        self.online_ = online
        return self

    def _targets(self, online: Estimator, y: NDArray, classes: Data, first: bool) -> NDArray:
        raise NotImplementedError

    def _columns(self, X: Data, reset: bool) -> Data:
        """Return a sparse matrix, or a dict of columns. Text and dates stay as they are."""
        frame = narwhals.from_native(X, eager_only=True) if is_frame(X) else None
        # A model that is taken up matches the columns itself.
        reset |= isinstance(self.config, Model)
        if frame is not None and not all(kind.is_numeric() for kind in frame.schema.dtypes()):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            columns = [as_column(column.to_native()) for column in frame.iter_columns()]
        else:
            matrix = validation.validate_data(
                self, unmasked(X), reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
            if is_sparse(matrix) and not hasattr(self, "feature_names_in_"):
                return matrix
            columns = matrix.toarray().T if is_sparse(matrix) else matrix.T
        names = getattr(self, "feature_names_in_", range(len(columns)))
        return dict(zip(map(str, names), columns, strict=True))

    def _answers(self, X: Data) -> dict[str, NDArray]:
        return self._fitted().predict_table(self._columns(X, reset=False))


def _weights(given: Data, n_rows: int) -> NDArray:
    if given is None or isinstance(given, int | float):
        given = np.full(n_rows, 1.0 if given is None else given)
    weights = validation.check_array(
        given, ensure_2d=False, dtype=float, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape {(n_rows,)}, not {weights.shape}")
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero")
    return weights


def _rows_at(columns: Data, order: NDArray) -> Data:
    return columns[order] if is_sparse(columns) else {k: c.take(order) for k, c in columns.items()}


class Classifier(ClassifierMixin, _Adapter):
    """A classifier that learns each row once, and trusts later rows more if they disagree.

    >>> import jbels
    >>> model = jbels.sklearn.Classifier(jbels.AOSELM(n_hidden=10))
    >>> model.fit([[0.0], [1.0]] * 20, ["no", "yes"] * 20).predict([[1.0]]).tolist()
    ['yes']

    Args:
        config: A learner's config; by default `jbels.KalmanBELS()`. Or a `Model`, which predicts
            at once, and from which `fit` and `partial_fit` start.
        shuffle: Whether `fit` shuffles the rows. By default it does if they are sorted by class.
        random_state: Fixes the random weights, and the shuffle.
        missing: A value, or several, that stand for a missing one, such as -200.
    """

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn more rows. `classes` is optional, since a class may first come at any time."""
        return self._learn(X, y, sample_weight, classes, whole=False)

    def predict(self, X: Data) -> NDArray:
        proba, classes = self._probabilities(X)
        return classes[proba.argmax(axis=1)]

    def predict_proba(self, X: Data) -> NDArray:
        return self._probabilities(X)[0]

    def _probabilities(self, X: Data) -> tuple[NDArray, NDArray]:
        with self._fitted().lock:
            places = self.online_.declare_classes(self.classes_.tolist())
            return self._answers(X)["proba"][:, places], self.classes_

    def _take_up(self, online: Estimator) -> None:
        self.classes_: NDArray = np.sort(online.classes)

    def _targets(self, online: Estimator, y: NDArray, classes: Data, first: bool) -> NDArray:
        declared = [] if classes is None else [classes]
        # These checks cost more than learning a row, and labels that are known have passed them.
        if first or any(label not in online.classes for label in itertools.chain(y, *declared)):
            multiclass.check_classification_targets(y)
            earlier = [np.array([*online.classes])] if first and online.classes else []
            earlier = earlier if first else [self.classes_]
            labels = multiclass.unique_labels(y, *declared, *earlier)
            self.classes_ = labels[[not online.is_missing(label) for label in labels]]
        online.declare_classes(self.classes_.tolist())
        return y


class Regressor(RegressorMixin, _Adapter):
    """A regressor for one target or several, with the arguments of `Classifier`.

    >>> import jbels
    >>> model = jbels.sklearn.Regressor(jbels.AOSELM(n_hidden=10))
    >>> model.fit([[0.0], [1.0]] * 20, [3.0, 5.0] * 20).predict([[1.0]]).round().tolist()
    [5.0]
    """

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn more rows."""
        return self._learn(X, y, sample_weight, None, whole=False)

    def predict(self, X: Data, return_std: bool = False) -> Data:
        """Return the predictions and, on request, KalmanBELS's deviation for each."""
        answers = self._answers(X)
        if return_std and "deviation" not in answers:
            raise ValueError("only KalmanBELS gives a deviation")
        names = ["prediction", "deviation"] if return_std else ["prediction"]
        parts = [answers[name].astype(float).reshape(-1, *self._target_shape) for name in names]
        return tuple(parts) if return_std else parts[0]

    def __sklearn_tags__(self) -> Data:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _take_up(self, online: Estimator) -> None:
        self._target_shape: tuple[int, ...] = (online.n_targets,) if online.n_targets > 1 else ()

    def _targets(self, online: Estimator, y: NDArray, classes: Data, first: bool) -> NDArray:
        targets = validation.check_array(y, ensure_2d=False, dtype=float).reshape(len(y), -1)
        if first:
            self._target_shape = y.shape[1:]
        elif targets.shape[1] != online.n_targets:
            raise ValueError(f"y has {targets.shape[1]} targets, but had {online.n_targets} before")
        return targets
