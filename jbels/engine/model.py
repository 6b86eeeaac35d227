"""A learner together with what it needs to work in the user's own columns and labels."""

import contextlib
import copy
import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.answers.bounds import Quantiles, check_level, read_quantiles
from jbels.answers.recent import MIN_ROWS, RecentRows
from jbels.core.checks import check_count
from jbels.core.pytree import Tree
from jbels.data.columns import Columns, join, over_known_classes
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import by_target
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import listed
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Data
from jbels.engine import reasons, sizing, spreading
from jbels.engine.backends import owners
from jbels.engine.options import AnswerOptions
from jbels.engine.outlook import outlook
from jbels.engine.pending import Pending
from jbels.engine.plan import Log
from jbels.engine.predicting import AnsweredBlock, Predictor
from jbels.engine.runner import Runner


class Model:
    """A state with its encoder and labels, from `Report.model` or `jbels.load_model`.

    It never changes: `jbels.evaluate(model, ...)` goes on learning in a copy.

    >>> import jbels
    >>> table = {"sky": ["sun", "rain"] * 50, "wet": ["no", "yes"] * 50}
    >>> jbels.evaluate(jbels.AOSELM(), table).model.predict({"sky": ["rain"]}).tolist()
    ['yes']
    """

    def __init__(
        self,
        runner: Runner,
        drained: Runner | None = None,
        pending: Pending | None = None,
        live: Any = None,
    ) -> None:
        """Take over a runner, and perhaps its `drained`, an engine's rows and a `LivePart`."""
        self._runner, self._drained, self._pending, self._live = runner, drained, pending, live

    @functools.cached_property
    def state(self) -> Tree:
        """The learner after every row, those of an unfinished chunk and late labels included.

        It may have spare features and classes, which come last. A fleet's is one batched state,
        with its `members` along the first axis.
        """
        runner = self._predictor()
        state = spreading.whole_state(runner)
        if runner.members is None:
            n_features = runner.lags.n_features + runner.encoder.features.width
            state = sizing.cropped(state, runner.config, max(n_features, 1))
        return jax.tree.map(jnp.asarray, state)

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

    @property
    def series(self) -> NDArray:
        """The keys of a model of many series, in order of appearance. Empty for any other."""
        queue = self._runner.panel_queue
        return (queue.panel.keys if queue else Labels()).array()

    def member(self, key: object) -> "Model":
        """Take one member out of a fleet, as a model that needs no column of groups."""
        fleet = self._runner
        if fleet.members is None:
            raise ValueError("this model is no fleet: it was made without a column to group by")
        if (index := fleet.members.find(key)) < 0:
            known = listed([*map(str, fleet.members.values)])
            raise ValueError(f"there is no member {key!r}; the members are {known}")
        state, queue = spreading.member_of(fleet, index)
        encoder, queue = copy.deepcopy((fleet.encoder, queue))
        encoder.features.fields[encoder.roles.group or ""] = Field("ignored")
        encoder.roles = dataclasses.replace(encoder.roles, group=None)
        parts = encoder, owners.for_one(state), fleet.config, fleet.delay, fleet.lags, [queue]
        x, members = fleet.recent.rows()
        recent = RecentRows()
        # A member of a large fleet has few of the recent rows, and makes do with the others'.
        if len(x := x[members == index] if np.sum(members == index) >= MIN_ROWS else x):
            recent.add(x, None)
        names = "rows", "positive", "level", "alerts", "weight_scale", "maturity"
        kept = copy.deepcopy({name: vars(fleet)[name] for name in names})
        return Model(Runner(*parts, recent=recent, **kept))

    def predict(self, data: Data) -> NDArray:
        """Predict a frame, an array or a file. Columns are matched by name, or else by position.

        A model with lags or a horizon takes the rows for the next of its stream, in order, and
        gives what its backtest would give for them if they had no labels.

        A model of many series answers each row from all of its series' labels before it.

        A fleet gives NaN or `None`, with a warning, for a key of which it has learned no label.
        """
        encoder, answers = self._runner.encoder, self._answer(data, "prediction")
        predictions, unanswered = encoder.decode(answers["prediction"]), answers["unanswered"]
        if unanswered.any() and not encoder.regression:
            predictions = predictions.astype(object)
            predictions[unanswered] = None
        return predictions

    def predict_proba(self, data: Data) -> NDArray:
        """Return each row's probabilities, with a column for each of `labels`."""
        if self._runner.encoder.regression:
            raise ValueError("this model is for regression, and has no probabilities")
        answers = self._answer(data, "proba")
        proba = over_known_classes(answers["proba"], self._runner.encoder.n_outputs)
        return np.where(answers["unanswered"][:, None], np.nan, proba)

    def predict_deviation(self, data: Data) -> NDArray:
        """Return the standard deviation of each prediction (`KalmanBELS` in regression)."""
        return by_target(self._answer(data, "deviation")["deviation"])

    def predict_interval(self, data: Data, level: float | None = None) -> tuple[NDArray, NDArray]:
        """Return each prediction's lower and upper bound (`KalmanBELS` in regression).

        `level` is the share of the targets to cover, from 0.5 to 0.99; by default the model's own.
        """
        self._check_gives("deviation")
        level = self._runner.level if level is None else level
        check_level(level, self._runner.outputs)
        answers = join(*(answers for *_, answers in self._batches(data, level)))
        decode = self._runner.encoder.decode
        return decode(answers["lower"]), decode(answers["upper"])

    def forecast(
        self, future: Data = None, *, level: float | None = None, quantiles: Quantiles = ()
    ) -> dict[str, NDArray]:
        """Forecast every series, for every step from its last label up to the horizon.

        >>> import jbels
        >>> day, shop = np.divmod(np.arange(200), 2)
        >>> sales = {"day": day, "shop": shop, "sold": 10.0 + 90 * shop}
        >>> report = jbels.evaluate(jbels.KalmanBELS(), sales, time="day", series="shop", horizon=2)
        >>> table = report.model.forecast()
        >>> table["day"].tolist(), table["prediction"].round().tolist()
        ([100, 101, 100, 101], [10.0, 10.0, 100.0, 100.0])

        Args:
            future: A table of the columns that are known in advance, by series and time. Only a
                model that has such columns needs it.
            level: The share of the targets that the bounds cover; by default the model's own.
            quantiles: Probabilities from 0.005 to 0.995.

        Returns:
            Columns, as `pandas.DataFrame` takes them: those of the series and the time, `step`,
            `prediction`, `lower`, `upper`, and one such as `quantile_0.95` for each quantile. They
            are NaN, with a warning, for a series that has no recent label.
        """
        runner = self._runner if self._runner.forecasts else self._predictor()
        runner = AnswerOptions(level=level, quantiles=read_quantiles(quantiles)).applied_to(runner)
        with contextlib.ExitStack() as stack:
            rows = None if future is None else stack.enter_context(open_table(future, {}, Limits()))
            table, notices = outlook(runner, rows)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return table

    def decide(self, data: Data) -> NDArray:
        """Return whether each row is flagged, by the model's threshold, costs or budget.

        A budget flags its share of these rows, those with the highest scores.
        """
        if self._runner.alerts is None:
            raise ValueError("this model was given no threshold, costs or budget to decide by")
        return self._answer(data, "decision")["decision"]

    @functools.cached_property
    def importances(self) -> dict[str, float]:
        """Each column's share in the model's answers to its recent rows, the largest first."""
        return reasons.importances(self._predictor())

    def explain(self, data: Data, n: int = 5) -> list[dict[str, float]]:
        """Return each row's `n` leading columns, with their signed contributions.

        A contribution is how much higher the answer is than it would be with that column's usual
        values. The answer is the quantity, or else the probability of the positive class. Among
        more than two classes, of which none was named positive, it is that of the predicted one.
        """
        check_count("n", n)
        return [row for *_, part in self._batches(data, n_reasons=n) for row in part["reasons"]]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds every member, so that it opens in any number of processes."""
        if self._runner.share.count == 1:
            return vars(self)
        return vars(Model(spreading.whole(self._runner)))

    def __repr__(self) -> str:
        name, target = type(self.config).__name__, ", ".join(self._runner.encoder.roles.target)
        members = f", members={len(self.members)}" if self._runner.members else ""
        return f"Model({name}, target={target}, rows={self._runner.rows}{members})"

    def _predictor(self) -> Runner:
        self._drained = self._drained or self._runner.drained(Log())
        return self._drained

    def _check_gives(self, name: str) -> None:
        if name not in (*self._runner.outputs, "decision"):
            raise ValueError(f"only KalmanBELS in regression gives a {name}")

    def _answer(self, data: Data, name: str) -> Columns:
        """Return one output, and which rows are "unanswered"."""
        self._check_gives(name)
        parts = (
            {name: part[name], "unanswered": part.get("unanswered", np.zeros(len(rows.x), bool))}
            for _, rows, part in self._batches(data)
            if part
        )
        return join(*parts)

    def _batches(
        self, data: Data, level: float | None = None, n_reasons: int = 0
    ) -> Iterator[AnsweredBlock]:
        runner = self._runner if self._runner.forecasts else self._predictor()
        predictor = Predictor(dataclasses.replace(runner, level=level or runner.level), n_reasons)
        with open_table(data, {}, Limits()) as table:
            yield from predictor.batches(table)
        for notice in *predictor.notices(), *predictor.shifts(only_outages=True):
            warnings.warn(notice, stacklevel=4)


def runner_of(model: Model) -> Runner:
    """Return a model's runner, to read. Take its `snapshot` before changing it."""
    return model._runner


def pending_of(model: Model) -> Pending | None:
    """Return the waiting rows and the first rows of a model that an engine has given."""
    return model._pending


def live_part_of(model: Model) -> Any:
    """Return what a model from `Online` holds beside its runner, to read; or else `None`."""
    return model._live
