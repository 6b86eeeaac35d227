"""One test-then-train pass over a table, which can be stopped, saved and taken up again."""

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns
from jbels.data.encoding import doubts
from jbels.data.encoding.encoder import Encoded, Encoder, first_rows
from jbels.data.encoding.matching import check_order, match_columns
from jbels.data.encoding.roles import Roles
from jbels.data.fingerprint import Fingerprint
from jbels.data.limits import Limits
from jbels.data.table import Block, Table
from jbels.engine import reasons
from jbels.engine.delays import Delay, LabelDelay, label_delay, with_inferred_clock
from jbels.engine.forecasting import ForecastOptions, check_same_forecast, with_horizon
from jbels.engine.maturity import Maturity
from jbels.engine.model import Model
from jbels.engine.options import AnswerOptions
from jbels.engine.runner import Runner
from jbels.engine.spreading import spread
from jbels.engine.starting import new_runner
from jbels.evaluation.histories import ImportanceHistory
from jbels.evaluation.metrics import Figures, new_metrics
from jbels.evaluation.notices import about_disorder, about_maturity, about_metrics, about_series
from jbels.evaluation.ordering import SORTED
from jbels.evaluation.progress import Progress
from jbels.evaluation.report import Report
from jbels.learners.protocol import Config


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """What `jbels run --resume` needs beside the model.

    Attributes:
        options: The run's options, by their names on the command line.
        live: Whether the source was a pipe.
        writes: Whether the run writes predictions, of which it has written `lines`.
    """

    progress: Progress
    options: dict[str, object]
    search_seconds: float
    live: bool
    writes: bool
    lines: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What a backtest takes beside its columns' roles. See the arguments of `jbels.evaluate`."""

    delay: Delay = 0
    labelled: float = 1.0
    seed: int = 0
    forecast: ForecastOptions = ForecastOptions()  # noqa: RUF009
    answers: AnswerOptions = AnswerOptions()  # noqa: RUF009
    window: int = 1000
    warmup: int = 0
    importances: bool = False

    def label_delay(self, encoder: Encoder, table: Table, names: dict[str, str]) -> LabelDelay:
        delay = label_delay(encoder, self.delay, self.labelled, self.seed)
        return with_inferred_clock(delay, encoder, table, names)


@dataclasses.dataclass
class Run:
    """A runner that is reading a table, and its metrics.

    Attributes:
        names: What the encoder calls those of the table's columns that it spells otherwise.
        n_reasons: How many leading columns to give with each answer, as "reasons".
        consistent: False while the encoder has seen a block that the learner has not finished. If
            an error leaves it so, as outgrowing a limit does, the run must not be saved.
        max_batch_rows: Makes batches shorter, which changes no result.
    """

    runner: Runner
    progress: Progress
    names: dict[str, str]
    n_reasons: int = 0
    consistent: bool = True
    max_batch_rows: int | None = None

    @staticmethod
    def afresh(
        config: Config, encoder: Encoder, table: Table, options: RunOptions, limits: Limits
    ) -> "Run":
        """Start a new model on the table from which `encoder` was inferred."""
        delay = options.label_delay(encoder, table, {})
        runner = new_runner(config, encoder, table, delay, options.forecast, limits)
        return Run._begin(runner, table, {}, delay, options)

    @staticmethod
    def continued(runner: Runner, table: Table, roles: Roles, options: RunOptions) -> "Run":
        """Start on a table with a snapshot of a runner that has learned others."""
        names = match_columns(runner.encoder, table, learning=True, roles=roles)
        check_same_forecast(options.forecast, runner.lags, runner.encoder)
        delay = options.label_delay(runner.encoder, table, names)
        delay = dataclasses.replace(delay, tie_slots=delay.tie_slots or runner.delay.tie_slots)
        return Run._begin(runner, table, names, delay, options)

    @staticmethod
    def _begin(
        runner: Runner, table: Table, names: dict[str, str], delay: LabelDelay, options: RunOptions
    ) -> "Run":
        runner = options.answers.applied_to(runner)
        metrics = new_metrics(runner.encoder, options.window, options.warmup, runner.positive)
        check_order(runner.encoder, table, names)
        runner = spread(runner).retimed(with_horizon(delay, runner.lags))
        runner.maturity = runner.maturity or Maturity.of(runner.encoder, table, names)
        runner.sources.append(Fingerprint.of(table.name, first_rows(table)))
        history = ImportanceHistory() if options.importances else None
        return Run(runner, Progress(metrics, runner.rows, importances=history), names)

    @property
    def rows(self) -> int:
        return self.runner.rows - self.progress.first_row

    def batches(
        self, table: Table, limits: Limits, limit: int | None = None, skip_bad_rows: bool = False
    ) -> Iterator[tuple[Block, Encoded | None, Columns]]:
        """Learn the table, and yield each block with its answers, or with none while it is idle.

        At each yield, and after an error in the data, the run is `consistent` and can be saved.
        """
        runner, source = self.runner, self.runner.sources[-1]
        while limit is None or source.rows < limit:
            size = reasons.explained_rows(runner) if self.n_reasons else runner.batch_rows
            if self.max_batch_rows:
                step = runner.states.layout.step_rows
                size = min(size, max(self.max_batch_rows // step, 1) * step)
            size -= runner.rows % size
            if history := self.progress.importances:
                size = min(size, history.stride - self.rows % history.stride)
            block = table.take(size if limit is None else min(size, limit - source.rows))
            if block is None:
                return
            if not len(block):
                yield block, None, {}
                continue
            rows = runner.encoder.encode(block.renamed(self.names), table, limits, skip_bad_rows)
            self.consistent = False
            answers = self._learn(rows, limits) if len(rows.x) else {}
            source.add(block[: len(rows.kept)])
            self.progress.bad_rows += len(rows.kept) - len(rows.x)
            self.consistent = True
            yield block, rows, answers
            if rows.failure:
                raise ValueError(rows.failure)

    def report(
        self,
        notices: list[str],
        by_row: Figures | None = None,
        weigh: bool = False,
        ended: bool = True,
    ) -> Report:
        """Return the figures so far. The run must not go on after this.

        `weigh` asks for the importances at the end, unless there are too many columns for that.
        Unless the stream has `ended`, the labels that are still to come are not learned.
        """
        runner, log = self.runner, copy.deepcopy(self.progress.log)
        drained = runner.drained(log) if ended else runner
        history, curves = self.progress.importances, Figures()
        wanted = history or (weigh and reasons.importances_are_quick(runner))
        if ended and wanted and runner.recent.count:
            # Unasked, they must not add much to the time of a short run.
            n_predictions = reasons.IMPORTANCE_PREDICTIONS if history else max(self.rows // 4, 2000)
            last = reasons.importances(drained, drained.predict_by_steps, n_predictions)
            curves = {"importances": last}
            curves |= history.curves(self.rows, last) if history else {}
        return Report(
            model=Model(runner, drained),
            **curves,
            **self.progress.figures(runner, log),
            sorted_by_label=(is_sorted := self._looks_sorted()),
            notices=[SORTED] * is_sorted + [*notices, *self.final_notices()],
            **(by_row or {}),
        )

    def final_notices(self) -> list[str]:
        """Return what can be told only at the end of a run."""
        progress, encoder = self.progress, self.runner.encoder
        return [
            *doubts.about_marked_cells(progress.marked),
            *doubts.about_wild_values(encoder.features),
            *about_disorder(progress.log.disorder, encoder, progress.first_row, self.rows),
            *about_maturity(self.runner.maturity, encoder),
            *about_series(self.runner),
            *about_metrics(progress.metrics, encoder),
        ]

    def _looks_sorted(self) -> bool:
        has_lags = self.runner.lags.series is not None
        return self.progress.order.looks_sorted(self.runner.encoder, has_lags)

    def _learn(self, rows: Encoded, limits: Limits) -> Columns:
        runner, encoder, progress, start = (
            self.runner,
            self.runner.encoder,
            self.progress,
            self.rows,
        )
        if self.n_reasons:
            answers = reasons.run_explained(runner, rows, progress.log, limits, self.n_reasons)
        else:
            answers = runner.run(rows, progress.log, limits)
        if progress.importances and self.rows % progress.importances.stride == 0:
            progress.importances.add(
                self.rows, reasons.importances(runner, runner.predict_by_steps)
            )
        progress.metrics.add(rows.y, answers, start, encoder.labels)
        progress.order.add(rows.y)
        if runner.members:
            progress.members.add(rows.y, answers, runner.n_members, encoder.n_outputs)
        progress.missing_values += rows.n_missing
        doubts.add_marked_cells(progress.marked, rows.marked)
        values = [rows.x, rows.y] if encoder.regression else [rows.x]
        huge = [((a > MAX_MAGNITUDE) | (a < -MAX_MAGNITUDE)).any(axis=1) for a in values]
        progress.unusable += int(np.any(huge, axis=0).sum())
        progress.add_diagnostics(answers, start)
        return answers
