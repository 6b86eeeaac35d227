"""A new engine's first rows, from which it gets the encoder and the shape that `evaluate` would.

`evaluate` reads 1,000 rows before it answers any. An engine has to answer at once, so it keeps
those rows and their labels. At a few fixed counts it infers the kinds of the columns again, and
learns everything anew. The answers that it gave in the meantime stand.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jbels.core.checks import check_choice, check_seed
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoder
from jbels.data.encoding.features import Features
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.offsets import offset_of
from jbels.data.encoding.roles import TASKS, Roles
from jbels.data.encoding.rows import Row
from jbels.data.formats.memory import open_data
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES, Table
from jbels.engine.delays import Delay, LabelDelay, read_delay
from jbels.engine.forecasting import ForecastOptions, read_lags
from jbels.engine.options import AnswerOptions
from jbels.engine.runner import Runner
from jbels.engine.starting import new_runner
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of, reads_hashes

# The kinds are inferred from the first row, and again once there are so many.
STAGES = 4, 16, 64, 256, SAMPLE_ROWS
# What the target is called, unless the user names it.
TARGET = "label"


@dataclasses.dataclass
class Sample:
    """What has happened to a new engine so far.

    Attributes:
        roles: As the user gave them.
        lags: As the user listed them, if they did.
        ahead: The horizon and the season that the user gave for many series.
        steps: In order: `("event", key, cells, received, weight)`, `("label", key, label)`,
            `("drop", key)` and `("table", table, block, labels, weights)`.
        n_inferred: The number of rows from which the kinds were last inferred.
    """

    roles: Roles
    lags: list[float | str] | None = None
    steps: list[tuple] = dataclasses.field(default_factory=list)
    n_inferred: int = 0
    ahead: tuple[float | str | None, ...] = None, None

    @property
    def has_tables(self) -> bool:
        return bool(self.steps) and self.steps[0][0] == "table"

    def is_due(self, n_rows: int, width: int) -> bool:
        """Tell whether so many rows have reached a further stage."""
        reached = any(self.n_inferred < stage <= n_rows for stage in STAGES)
        return reached or (n_rows > self.n_inferred and is_complete(n_rows, width))

    def new_runner(self, old: Runner, coming: list[tuple], limits: Limits) -> tuple[Runner, Table]:
        """Return a runner that has learned nothing, for these steps and those that are `coming`.

        With it comes the table of their rows, which has the notices.
        """
        steps = self.steps + coming
        table, regresses = self._as_table(steps), learner_of(old.config).regresses
        extended = old.encoder.features.extended
        encoder = infer_encoder(table, self.roles, limits, regresses, False, extended)
        encoder.labels.add_sorted(old.encoder.labels.values)
        encoder.add_scores(limits)
        targets = [step[2] for step in steps if step[0] == "label" and step[2] is not None]
        targets += [y for step in steps if step[0] == "table" for y in step[3]]
        if encoder.regression and targets and not self.roles.series:
            by_target = np.reshape(targets, (len(targets), -1)).T
            encoder.target_offsets = [*map(offset_of, by_target)]
        first = table.peek(SAMPLE_ROWS)
        if failure := encoder.transform(first, table).failure:
            raise ValueError(failure.partition(" (see --")[0])
        options = ForecastOptions(self.lags or old.lags.count, *self.ahead)
        provisional = not is_complete(len(first), encoder.features.width)
        several = table if len(first) > 1 else None
        runner = new_runner(old.config, encoder, several, old.delay, options, limits, provisional)
        if old.alerts:
            runner = AnswerOptions(old.positive, old.alerts.policy).applied_to(runner)
        return dataclasses.replace(runner, positive=old.positive, level=old.level), table

    def _as_table(self, steps: list[tuple]) -> Table:
        """The targets are there without values, as are the named columns that no row has yet."""
        roles = self.roles
        if tables := [step[1:3] for step in steps if step[0] == "table"]:
            blocks = [
                dataclasses.replace(block, columns=block.columns | _blank(roles.target, len(block)))
                for _, block in tables
            ]
            kinds = {name: kind for table, _ in tables for name, kind in table.kinds.items()}
            return dataclasses.replace(tables[0][0].replayed(blocks), kinds=kinds)
        named = [roles.weight, roles.time, roles.key, *roles.categorical, *roles.ignore]
        named += roles.text
        rows: list[Row] = [step[2] for step in steps if step[0] == "event"]
        lacking: Row = {name: None for name in named if name and name not in rows[0]}
        # A table needs a column beside its target.
        lacking |= {} if any(row.keys() - roles.target for row in rows) else {"": None}
        rows = [{k: v for k, v in row.items() if k not in roles.target} for row in rows]
        return open_data([*rows[:-1], lacking | rows[-1]], _blank(roles.target, len(rows)))


def is_complete(n_rows: int, width: int) -> bool:
    """Fewer rows than usual must do if they are very wide."""
    return n_rows >= SAMPLE_ROWS or n_rows * width > BLOCK_VALUES


def blank(
    config: Config, roles: Roles, seed: int, asked: ForecastOptions, classes: Iterable[object]
) -> tuple[Runner, Sample]:
    """Check the user's options, and return the parts of an engine that has seen no row."""
    learner_of(config).check(config)
    check_seed(seed)
    roles, ahead = roles.for_series(), (asked.horizon, asked.season)
    if ahead != (None, None) and not roles.series:
        raise ValueError("a new live model takes a horizon or a season only with --series")
    task = roles.task or ("regression" if len(roles.target) > 1 else "classification")
    check_choice("task", task, TASKS)
    if task == "regression" and not learner_of(config).regresses:
        raise ValueError(f"{type(config).__name__} only classifies: use KalmanBELS")
    if task == "classification" and len(roles.target) > 1:
        raise ValueError("classification takes one target")
    roles = dataclasses.replace(roles, target=roles.target or [TARGET], task=task)
    given, sample = read_lags(asked.lags), Sample(roles)
    sample.lags = [*map(_as_stored, given)] if isinstance(given, list) else None
    sample.ahead = tuple(None if steps is None else _as_stored(steps) for steps in ahead)
    encoder = Encoder(roles, [], Features(extended=reads_hashes(config)), Labels(), {})
    encoder.labels.add_sorted([*classes])
    encoder.enforce_classes(encoder.n_outputs, Limits())
    encoder.target_offsets = (
        [0.0 if roles.series else None] * len(roles.target) if encoder.regression else []
    )
    delay = LabelDelay(seed=seed, gates_time=roles.time is not None, by_id=True)
    options = ForecastOptions(sample.lags or given, *sample.ahead)
    return new_runner(config, encoder, None, delay, options, Limits(), provisional=True), sample


def _blank(names: list[str], n_rows: int) -> dict:
    return {name: np.full(n_rows, np.nan) for name in names}


def _as_stored(lag: Delay) -> float | str:
    amount, is_duration = read_delay(lag, "a lag, a horizon or a season")
    return f"{amount:f}s" if is_duration else amount
