"""A learner together with what it needs to work in the user's own columns and labels."""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.categories import Labels, key_of
from jbels.data.encoding.encoder import Encoded, Encoder
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import listed
from jbels.data.fingerprint import Fingerprint
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Block, Table
from jbels.evaluation import scans
from jbels.evaluation.driver import Driver
from jbels.evaluation.engines import Solo
from jbels.evaluation.feeder import Log
from jbels.evaluation.held import Held, in_order, join_answers, places_of, widened
from jbels.evaluation.history import History
from jbels.evaluation.probabilities import over_known_classes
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
    def _finished(self) -> Driver:
        return self._driver.finished(Log())

    @functools.cached_property
    def state(self) -> Any:
        """The learner after every row, those of an unfinished chunk and late labels included.

        It may have spare features and classes, which come last. A fleet's is one batched state,
        with its `members` along the first axis.
        """
        return jax.tree.map(jnp.asarray, self._finished.engine.state)

    @property
    def config(self) -> Any:
        return self._driver.config

    @property
    def members(self) -> NDArray:
        """The keys of a fleet's members, in order of appearance. Empty for a lone learner."""
        return (self._driver.members or Labels()).array()

    def member(self, key: Any) -> "Model":
        """Take one member out of a fleet, as a model that needs no column of groups."""
        driver = self._driver
        if driver.members is None:
            raise ValueError("this model is no fleet: it was made without a column to group by")
        if (index := driver.members.index.get(key_of(key) or "")) is None:
            known = listed([*map(str, driver.members.values)])
            raise ValueError(f"there is no member {key!r}; the members are {known}")
        encoder, feeder = copy.deepcopy((self._encoder, driver.feeders[index]))
        encoder.features.fields[encoder.roles.group or ""] = Field("ignored")
        encoder.roles = dataclasses.replace(encoder.roles, group=None)
        engine = Solo(driver.engine.member(index))
        own = dataclasses.replace(driver, engine=engine, feeders=[feeder], members=None)
        return Model(encoder, own, [])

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
        name, target = type(self.config).__name__, ", ".join(self._encoder.roles.target)
        members = f", members={len(self.members)}" if self._driver.members else ""
        return f"Model({name}, target={target}, rows={self._driver.rows}{members})"

    def _answer(self, data: Any, name: str) -> NDArray:
        with open_table(data, {}, Limits()) as table:
            parts = [answers for _, _, answers in answer(self, table) if answers]
        if name not in parts[0]:
            raise ValueError(f"only KalmanBELS in regression gives a {name}")
        return join_answers(parts)[name]


def answer(
    model: Model, table: Table, skip_bad_rows: bool = False
) -> Iterator[tuple[Block, Encoded, Held]]:
    """Predict a table block by block, and learn nothing."""
    encoder, driver = model._encoder, model._finished
    names = encoder.match(table, learning=False)
    while (block := table.take(driver.batch_rows)) is not None:
        rows = encoder.transform(block.renamed(names), table, skip_bad_rows)
        if len(rows.x):
            members = np.zeros(len(rows.x), int)
            if driver.members and rows.group:
                members = driver.members.indices(rows.group)
            places = places_of(members)
            answers = {i: _predict(model, i, rows.x[own]) for i, own in places.items()}
            yield block, rows, in_order(places, answers)
        elif len(rows.kept):
            yield block, rows, {}
        if rows.failure:
            raise ValueError(rows.failure)


def _predict(model: Model, member: int, x: NDArray) -> Held:
    """Member -1 is one that the fleet has not met. Lags are the latest labels that were learned."""
    driver, encoder = model._finished, model._encoder
    state = driver.newcomer() if member < 0 else driver.engine.member(member)
    history = History() if member < 0 else copy.copy(driver.feeders[member].history)
    none = np.zeros((0, encoder.n_outputs)) if encoder.regression else np.zeros(0, int)
    recent = history.add(none, np.zeros(len(x), int), driver.lags.count)[1]
    return predict_rows(state, driver.lags.before(x, recent))


def predict_rows(state: Any, x: NDArray, lengths: tuple[int, ...] = (1, 256)) -> Held:
    """Rows are cut and padded to one of `lengths`, so that few programs are compiled."""
    most, parts = max(lengths), []
    for rows in np.split(x, range(most, len(x), most)):
        length = min(size for size in lengths if size >= len(rows))
        padded = np.pad(widened(rows, state.n_features), ((0, length - len(rows)), (0, 0)))
        output = vars(jax.device_get(predict(state, scans.for_device(padded))))
        names = [name for name in ("prediction", "proba", "deviation") if output[name] is not None]
        parts.append({name: output[name][: len(rows)] for name in names})
    return join_answers(parts)


def decode(encoder: Encoder, prediction: NDArray) -> NDArray:
    """Return predictions in the user's labels, or with no axis for a lone target."""
    if encoder.regression:
        return prediction[:, 0] if prediction.shape[1] == 1 else prediction
    return (
        encoder.labels.array()[prediction] if encoder.n_outputs else np.full(len(prediction), None)
    )


def plain_config(config: Any) -> Any:
    """Return a state's config with Python's numbers, spelled as briefly as they were given."""
    leaves = {
        k: float(str(np.asarray(v)))
        for k, v in vars(config).items()
        if hasattr(v, "dtype") and v.ndim == 0
    }
    return dataclasses.replace(config, **leaves)
