"""A learner together with what it needs to work in the user's own columns and labels."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.encoder import Encoded, Encoder
from jbels.data.fingerprint import Fingerprint
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Block, Table
from jbels.evaluation import scans
from jbels.evaluation.arrivals import Held
from jbels.evaluation.driver import Driver, Log, join_answers, widened
from jbels.learners.functional import predict


class Model:
    """A state with its encoder and labels, from `Report.model` or `jbels.load_model`.

    It never changes: `jbels.evaluate(model, ...)` goes on learning in a copy.

    >>> import jbels
    >>> table = {"sky": ["sun", "rain"] * 50, "wet": ["no", "yes"] * 50}
    >>> jbels.evaluate(jbels.AOSELM(), table).model.predict({"sky": ["rain"]}).tolist()
    ['yes']
    """

    def __init__(self, encoder: Encoder, driver: Driver, sources: list[Fingerprint]) -> None:
        self._encoder, self._driver, self._sources = encoder, driver, sources

    @functools.cached_property
    def state(self) -> Any:
        """The learner after every row, those of an unfinished chunk and late labels included.

        It may have spare features and classes, which come last.
        """
        return self._driver.finished(Log()).state

    @property
    def config(self) -> Any:
        return plain_config(self._driver.state.config)

    @property
    def labels(self) -> NDArray:
        """The classes, in the order of the state's indices. Empty in regression."""
        return self._encoder.labels.array()

    def predict(self, data: Any) -> NDArray:
        """Predict a frame, an array or a file. Columns are matched by name, or else by place."""
        return decode(self._encoder, self._answer(data, "prediction"))

    def predict_proba(self, data: Any) -> NDArray:
        """Return each row's probabilities, with a column for each of `labels`."""
        if self._encoder.regression:
            raise ValueError("this model is for regression, and has no probabilities")
        return over_known_classes(self._answer(data, "proba"), self._encoder.n_outputs)

    def predict_deviation(self, data: Any) -> NDArray:
        """Return the standard deviation of each prediction (`KalmanBELS` in regression)."""
        return decode(self._encoder, self._answer(data, "deviation"))

    def __repr__(self) -> str:
        name, target = type(self._driver.state.config).__name__, self._encoder.roles.target
        return f"Model({name}, target={', '.join(target)}, rows={self._driver.rows})"

    def _answer(self, data: Any, name: str) -> NDArray:
        with open_table(data, {}, Limits()) as table:
            parts = [answers for _, _, answers in answer(self, table) if answers]
        if name not in parts[0]:
            raise ValueError(f"only KalmanBELS in regression gives a {name}")
        return functools.reduce(join_answers, ({name: part[name]} for part in parts))[name]


def answer(
    model: Model, table: Table, skip_bad_rows: bool = False
) -> Iterator[tuple[Block, Encoded, Held]]:
    """Predict a table block by block, and learn nothing."""
    encoder, state = model._encoder, model.state
    names = encoder.match(table, learning=False)
    while (block := table.take(scans.block_shape(state, 1)[0])) is not None:
        rows = encoder.transform(block.renamed(names), table, skip_bad_rows)
        if n_rows := len(rows.x):
            # Lengths are rounded up to a power of 16, so that few programs are compiled.
            padding = 16 ** -(-(n_rows - 1).bit_length() // 4) - n_rows
            padding = min(padding, scans.block_shape(state, 1)[0] - n_rows)
            x = np.pad(widened(rows.x, state.n_features), ((0, padding), (0, 0)))
            output = vars(jax.device_get(predict(state, scans.for_device(x))))
            yield (
                block,
                rows,
                {k: output[k][:n_rows] for k in scans.ANSWERS if output[k] is not None},
            )
        elif len(rows.kept):
            yield block, rows, {}
        if rows.failure:
            raise ValueError(rows.failure)


def decode(encoder: Encoder, prediction: NDArray) -> NDArray:
    """Return predictions in the user's labels, or with no axis for a lone target."""
    if encoder.regression:
        return prediction[:, 0] if prediction.shape[1] == 1 else prediction
    return (
        encoder.labels.array()[prediction] if encoder.n_outputs else np.full(len(prediction), None)
    )


def over_known_classes(proba: NDArray, n_classes: int) -> NDArray:
    """Drop the spare classes. They have a share only until the first label is learned."""
    known = widened(proba, n_classes)
    if proba[:, n_classes:].any():
        return np.where(
            proba[:, n_classes:].any(axis=1, keepdims=True), 1 / max(n_classes, 1), known
        )
    return known


def plain_config(config: Any) -> Any:
    """Return a state's config with Python's numbers, spelled as briefly as they were given."""
    leaves = {
        k: float(str(np.asarray(v)))
        for k, v in vars(config).items()
        if hasattr(v, "dtype") and v.ndim == 0
    }
    return dataclasses.replace(config, **leaves)
