"""A learner together with what it needs to work in the user's own columns and labels."""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from jbels.core.pytree import Tree
from jbels.data.encoding.categories import Labels, key_of
from jbels.data.encoding.encoder import Encoded, by_target
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import listed
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Block, Data, Table
from jbels.runtime.columns import Columns, join, over_known_classes
from jbels.runtime.plan import Log
from jbels.runtime.runner import Runner
from jbels.runtime.single import Single


class Model:
    """A state with its encoder and labels, from `Report.model` or `jbels.load_model`.

    It never changes: `jbels.evaluate(model, ...)` goes on learning in a copy.

    >>> import jbels
    >>> table = {"sky": ["sun", "rain"] * 50, "wet": ["no", "yes"] * 50}
    >>> jbels.evaluate(jbels.AOSELM(), table).model.predict({"sky": ["rain"]}).tolist()
    ['yes']
    """

    def __init__(self, runner: Runner, drained: Runner | None = None, live: Any = None) -> None:
        """Take over a runner, its `drained` if that is at hand, and a live model's `LivePart`."""
        self._runner, self._drained, self._live = runner, drained, live

    @functools.cached_property
    def state(self) -> Tree:
        """The learner after every row, those of an unfinished chunk and late labels included.

        It may have spare features and classes, which come last. A fleet's is one batched state,
        with its `members` along the first axis.
        """
        return jax.tree.map(jnp.asarray, self._predictor().states.state)

    @property
    def config(self) -> Tree:
        return self._runner.config

    @property
    def labels(self) -> NDArray:
        """The classes, in the order of the state's indices. Empty in regression."""
        return self._runner.encoder.labels.array()

    @property
    def members(self) -> NDArray:
        """The keys of a fleet's members, in order of appearance. Empty for a lone learner."""
        return (self._runner.members or Labels()).array()

    def member(self, key: object) -> "Model":
        """Take one member out of a fleet, as a model that needs no column of groups."""
        fleet = self._runner
        if fleet.members is None:
            raise ValueError("this model is no fleet: it was made without a column to group by")
        if (index := fleet.members.index.get(key_of(key) or "")) is None:
            known = listed([*map(str, fleet.members.values)])
            raise ValueError(f"there is no member {key!r}; the members are {known}")
        encoder, queue = copy.deepcopy((fleet.encoder, fleet.queues[index]))
        encoder.features.fields[encoder.roles.group or ""] = Field("ignored")
        encoder.roles = dataclasses.replace(encoder.roles, group=None)
        state = Single(fleet.states.member(index))
        parts = encoder, state, fleet.config, fleet.delay, fleet.lags, [queue]
        return Model(Runner(*parts, rows=fleet.rows))

    def predict(self, data: Data) -> NDArray:
        """Predict a frame, an array or a file. Columns are matched by name, or else by place."""
        return self._runner.encoder.decode(self._answer(data, "prediction"))

    def predict_proba(self, data: Data) -> NDArray:
        """Return each row's probabilities, with a column for each of `labels`."""
        if self._runner.encoder.regression:
            raise ValueError("this model is for regression, and has no probabilities")
        return over_known_classes(self._answer(data, "proba"), self._runner.encoder.n_outputs)

    def predict_deviation(self, data: Data) -> NDArray:
        """Return the standard deviation of each prediction (`KalmanBELS` in regression)."""
        return by_target(self._answer(data, "deviation"))

    def __repr__(self) -> str:
        name, target = type(self.config).__name__, ", ".join(self._runner.encoder.roles.target)
        members = f", members={len(self.members)}" if self._runner.members else ""
        return f"Model({name}, target={target}, rows={self._runner.rows}{members})"

    def _predictor(self) -> Runner:
        self._drained = self._drained or self._runner.drained(Log())
        return self._drained

    def _answer(self, data: Data, name: str) -> NDArray:
        if name not in self._runner.states.layout.outputs:
            raise ValueError(f"only KalmanBELS in regression gives a {name}")
        with open_table(data, {}, Limits()) as table:
            return join(*(answers for *_, answers in predict_table(self._predictor(), table)))[name]


def runner_of(model: Model) -> Runner:
    """Return a model's runner, to read. Take its `snapshot` before changing it."""
    return model._runner


def live_part_of(model: Model) -> Any:
    """Return what a model from `Online` holds beside its runner, to read; or else `None`."""
    return model._live


def predict_table(
    runner: Runner, table: Table, skip_bad_rows: bool = False
) -> Iterator[tuple[Block, Encoded, Columns]]:
    """Predict a table block by block, and learn nothing."""
    names = runner.encoder.match(table, learning=False)
    while (block := table.take(runner.batch_rows)) is not None:
        rows = runner.encoder.transform(block.renamed(names), table, skip_bad_rows)
        if len(rows.kept):
            yield block, rows, runner.predict(rows.x, rows.group) if len(rows.x) else {}
        if rows.failure:
            raise ValueError(rows.failure)
