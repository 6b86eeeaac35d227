"""Predict a table with a model, which stays as it is."""

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jbels.answers.decisions import Alerts
from jbels.answers.shifts import OUTAGE, about_shift
from jbels.data.columns import Columns
from jbels.data.encoding.categories import Coded
from jbels.data.encoding.encoder import Encoded, first_rows
from jbels.data.encoding.features import slots_of
from jbels.data.encoding.matching import check_order, match_columns
from jbels.data.limits import UNLIMITED
from jbels.data.table import Block, Table
from jbels.engine import reasons
from jbels.engine.plan import Log
from jbels.engine.runner import Runner
from jbels.features.lags import Lags

AnsweredBlock = tuple[Block, Encoded, Columns]
MAX_KEYS_NAMED = 5


class Predictor:
    """A model that `forecasts` goes on with its stream in a copy, on rows that have no labels.

    The labels that were waiting then arrive just when they would have in the backtest. Any other
    model must be `drained`, and answers each row on its own. Only with a clock do the rows count as
    events in the history of the later ones, as they would in a server.
    """

    def __init__(self, runner: Runner, n_reasons: int = 0) -> None:
        self._in_turn = bool(runner.encoder.roles.time and runner.history_slots.histories)
        if runner.forecasts or self._in_turn:
            self.runner = runner.snapshot()
        else:
            alerts, monitor = copy.deepcopy((runner.alerts, runner.monitor))
            self.runner = dataclasses.replace(runner, alerts=alerts, monitor=monitor)
        self.n_reasons, self.log, self.first_row = n_reasons, Log(), runner.rows
        self._last_seen = runner.of_each_queue(lambda queue: (queue.rows, queue.clock.now))
        self._n_past = self._n_beyond = self._n_unanswered = 0
        self._unknown_keys: dict[str, None] = {}
        self._last_slot: int | None = None

    def batches(self, table: Table, skip_bad_rows: bool = False) -> Iterator[AnsweredBlock]:
        """Yield each block with its answers.

        A budget goes to the highest scores of the whole table, so then all blocks are answered
        first. Only a pipe, which may never end, is flagged as it comes.
        """
        blocks, alerts = self._answered(table, skip_bad_rows), self.runner.alerts
        if alerts and alerts.policy.budget and not table.live:
            blocks = self._with_top_flagged(blocks, copy.deepcopy(alerts))
        for block, rows, answers in blocks:
            if len(rows.kept):
                yield block, rows, answers
            if rows.failure:
                raise ValueError(rows.failure)

    def _with_top_flagged(
        self, blocks: Iterator[AnsweredBlock], alerts: Alerts
    ) -> Iterator[AnsweredBlock]:
        held = []
        for block, rows, answers in blocks:
            answers.pop("x", None)
            no_features = np.zeros((len(rows.x), 0))
            held.append((block, dataclasses.replace(rows, x=no_features, filled_in=None), answers))
        answered = [answers for *_, answers in held if answers]
        scored = [alerts.scores_in(answers, self.runner.encoder) for answers in answered]
        flags = alerts.top(np.concatenate([np.zeros(0), *(scores for _, scores in scored)]))
        for answers, (indices, _) in zip(answered, scored, strict=True):
            answers["decision"][indices], flags = flags[: len(indices)], flags[len(indices) :]
        yield from held

    def _answered(self, table: Table, skip_bad_rows: bool) -> Iterator[AnsweredBlock]:
        optional = describing_columns(self.runner)
        names = match_columns(self.runner.encoder, table, learning=False, optional=optional)
        if self.runner.forecasts:
            self._check_clock(table, names)
        runner, explains = self.runner, self.n_reasons and self.runner.forecasts
        answer = self._forecast if runner.forecasts else self._predict
        size = reasons.explained_rows(runner) if explains else runner.batch_rows
        self._last_slot = runner.panel_queue.last_slot if runner.panel_queue else None
        while (block := table.take(size)) is not None:
            rows, answers = answer(block.renamed(names), table, skip_bad_rows)
            if rows.group and answers:
                self._withhold_cold_answers(rows.group, answers)
            yield block, rows, answers
            if rows.failure:
                return

    def _withhold_cold_answers(self, keys: Coded, answers: Columns) -> None:
        """A member or a series without a label has no answer. Its rows are marked "unanswered"."""
        answers["unanswered"] = cold = answers["cold"]
        self._n_unanswered += int(cold.sum())
        for code in np.unique(keys.codes[cold]).tolist():
            self._unknown_keys[str(keys.keys[code])] = None
        if self.runner.encoder.regression:
            for name in answers.keys() & {"prediction", "deviation", "lower", "upper"}:
                answers[name] = np.where(cold[:, None], np.nan, answers[name])
            if "quantiles" in answers:
                answers["quantiles"][cold] = np.nan
        for row in np.flatnonzero(cold) if "reasons" in answers else ():
            answers["reasons"][row] = {}

    def notices(self) -> list[str]:
        """Say which rows have no answer, or were not forecast as the backtest's rows were."""
        keys, recipe = [*self._unknown_keys], self.runner.lags.panel
        named = ", ".join(repr(key[:40]) for key in keys[:MAX_KEYS_NAMED])
        why = "the fleet has learned no label for their key"
        if recipe:
            verbs = "is new, or has" if len(keys) == 1 else "are new, or have"
            why = f"{len(keys):,} series {verbs} had no label in {recipe.window:,} steps"
        unanswered = f"{self._n_unanswered:,} rows have no prediction, since {why}: {named}"
        unanswered += ", ..." * (len(keys) > MAX_KEYS_NAMED)
        past = (
            f"{self._n_past:,} rows are no later than the model's last, but a model with lags or a "
            "horizon takes its rows for the next of its stream"
        )
        if recipe:
            past = f"{self._n_past:,} rows lie in a period that the model has already learned"
        beyond = (
            f"{self._n_beyond:,} rows lie further ahead than the model was tested, so their lags "
            "are older than it knows them, and any intervals too narrow (see --horizon)"
        )
        counts = {unanswered: self._n_unanswered, past: self._n_past, beyond: self._n_beyond}
        return [notice for notice, count in counts.items() if count]

    def shifts(self, only_outages: bool = False) -> list[str]:
        """Say which columns have moved away from the rows that the model has learned."""
        return [
            about_shift(row - self.first_row, name, how)
            for row, name, how in self.log.shifts
            if how.startswith(OUTAGE) or not only_outages
        ]

    def _predict(self, block: Block, table: Table, skip_bad_rows: bool) -> tuple[Encoded, Columns]:
        runner = self.runner
        rows = runner.encoder.transform(block, table, skip_bad_rows)
        if not len(rows.x):
            return rows, {}
        if runner.panel_queue:
            rows = _with_descriptions(rows, block, runner)
            self._count_outside(runner.lags.time.slots(rows.y, rows.time))
        runner.rows += len(rows.x)
        answers = runner.decide_and_monitor(rows, runner.predict(rows, self._in_turn), self.log)
        if self.n_reasons:
            answers["reasons"] = reasons.explain(runner, answers, self.n_reasons)
        return rows, answers

    def _forecast(self, block: Block, table: Table, skip_bad_rows: bool) -> tuple[Encoded, Columns]:
        runner, roles = self.runner, self.runner.encoder.roles
        unread = *roles.target, roles.label_time
        columns = {name: column for name, column in block.columns.items() if name not in unread}
        columns |= {name: np.full(len(block), np.nan) for name in roles.target}
        if roles.weight and roles.weight not in columns:
            columns[roles.weight] = np.ones(len(block))
        block = dataclasses.replace(block, columns=columns)
        rows = runner.encoder.encode(block, table, UNLIMITED, skip_bad_rows)
        if not len(rows.x):
            return rows, {}
        if runner.delay.by_id:
            rows = _on_live_clock(rows, runner)
        if self.n_reasons:
            answers = reasons.run_explained(runner, rows, self.log, UNLIMITED, self.n_reasons)
        else:
            answers = runner.run(rows, self.log, UNLIMITED)
        self._count_untested(rows, answers)
        return rows, answers

    def _check_clock(self, table: Table, names: dict[str, str]) -> None:
        """Times that were given apart from the table cannot come again, and are done without."""
        runner, name = self.runner, self.runner.encoder.roles.time
        if name is None or name in first_rows(table).renamed(names).columns:
            check_order(runner.encoder, table, names)
        elif runner.lags.series and (runner.lags.series.lags or runner.lags.series.horizon):
            raise ValueError(f"{table.name} lacks the column {name!r}, by which lags are counted")
        else:
            self.runner = runner.drained(Log())
            self.runner.lags = Lags(runner.lags.count, runner.lags.width)
            self.runner.delay = dataclasses.replace(runner.delay, delay=0, by_clock=False)

    def _count_outside(self, slots: NDArray) -> None:
        if self._last_slot is not None:
            self._n_past += int(np.sum(slots <= self._last_slot))
            self._n_beyond += int(np.sum(slots > self._last_slot + self.runner.lags.time.lead))

    def _count_untested(self, rows: Encoded, answers: Columns) -> None:
        series = self.runner.lags.series
        if not (series and (series.lags or series.horizon)) or self.runner.delay.by_id:
            return
        members = answers.get("member", np.zeros(len(rows.x), int))
        # A new member has no last row.
        last = np.array([*self._last_seen, (np.inf, np.nan)])[
            members.clip(max=len(self._last_seen))
        ]
        if rows.time is None:
            so_far = np.array(self.runner.of_each_queue(lambda queue: queue.rows))[members]
            ahead = so_far - last[:, 0] - _later_rows(members)
        else:
            self._n_past += int(np.sum(rows.time <= last[:, 1]))
            before = np.where(np.isnan(last[:, 1]), rows.time, last[:, 1])
            ahead = series.slots(0 * members, rows.time) - series.slots(0 * members, before)
        reach = max(series.lead, min(series.lags, default=0))
        self._n_beyond += int(np.sum(ahead > reach + 0.5))


def describing_columns(runner: Runner) -> list[str]:
    """Return the columns that have never changed within a series, so that rows may lack them."""
    if (queue := runner.panel_queue) is None:
        return []
    varies, fields = {*np.flatnonzero(queue.panel.varies).tolist()}, runner.encoder.features.fields
    changing = {name: varies - {field.gap_slot} for name, field in fields.items()}
    return [name for name, field in fields.items() if changing[name].isdisjoint(slots_of(field))]


def _with_descriptions(rows: Encoded, block: Block, runner: Runner) -> Encoded:
    """Give rows that lack a describing column the value that their series last had."""
    assert runner.panel_queue and rows.group
    panel, fields = runner.panel_queue.panel, runner.encoder.features.fields
    absent = [fields[name] for name in describing_columns(runner) if name not in block.columns]
    slots = [i for field in absent for i in slots_of(field) if i < len(panel.varies)]
    if not slots:
        return rows
    last = panel.last_x[panel.indices(rows.group)][:, slots]
    rows.x[:, slots] = np.where(np.isnan(last), rows.x[:, slots], last)
    if rows.filled_in is not None:
        rows.filled_in[:, slots] = False
    n_absent = sum(field.kind not in ("ignored", "empty") for field in absent)
    return dataclasses.replace(rows, n_missing=max(rows.n_missing - n_absent * len(rows.x), 0))


def _later_rows(members: NDArray) -> NDArray:
    """Return how many rows of the same member follow each."""
    order, later = np.argsort(members, kind="stable"), np.empty(len(members), int)
    later[order] = (
        np.searchsorted(members[order], members[order], "right") - 1 - np.arange(len(order))
    )
    return later


def _on_live_clock(rows: Encoded, runner: Runner) -> Encoded:
    """A live model's rows come after all labels that it has been given."""
    ticks, never = runner.last_tick + 1 + np.arange(len(rows.x)), np.full(len(rows.x), np.inf)
    return dataclasses.replace(rows, time=ticks, label_time=never, event_time=rows.time)
