"""One test-then-train pass over a table, which can be stopped, saved and taken up again."""

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_count
from jbels.core.chunk import Shape
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding import doubts
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoded, Encoder, first_rows
from jbels.data.fingerprint import Fingerprint
from jbels.data.limits import Limits
from jbels.data.table import Block, Table
from jbels.evaluation.accumulators import SlidingMean, ratio
from jbels.evaluation.metrics import Figures, MemberMetrics, Metrics
from jbels.evaluation.notices import about_disorder, about_metrics
from jbels.evaluation.report import Report
from jbels.learners.protocol import Config
from jbels.runtime.columns import Columns
from jbels.runtime.delays import LabelDelay
from jbels.runtime.history import Lags
from jbels.runtime.model import Model
from jbels.runtime.plan import Log
from jbels.runtime.runner import Runner

# The first rows of a slow pipe show little, and growing later would hold its answers up.
SPARE_CLASSES, SPARE_CATEGORIES = 8, 16
# What a learner says of itself, under its name in a report, as a mean over so many rows.
DIAGNOSTICS = {"memory": "window_memory", "n_heads": "window_heads", "n_pooled": "window_pooled"}
DIAGNOSTIC_ROWS = 100


@dataclasses.dataclass
class Progress:
    """All that a run has gathered, apart from its model.

    Attributes:
        first_row: How many rows the model had seen before.
        diagnostics: The curves of those of `DIAGNOSTICS` that the learner gives.
        bad_rows: Rows that could not be read, and were passed over.
        unusable: Rows that were predicted, but held values too large to learn from.
        marked: See `Encoded.marked`.
    """

    metrics: Metrics
    first_row: int
    diagnostics: dict[str, SlidingMean] = dataclasses.field(default_factory=dict)
    log: Log = dataclasses.field(default_factory=Log)
    members: MemberMetrics = dataclasses.field(default_factory=MemberMetrics)
    bad_rows: int = 0
    unusable: int = 0
    missing_values: int = 0
    marked: doubts.MarkedCells = dataclasses.field(default_factory=dict)

    def add_diagnostics(self, answers: Columns, start: int) -> None:
        """Take the answers to the rows from `start` on."""
        for name in DIAGNOSTICS.keys() & answers.keys():
            figures = np.log(answers[name]) if name == "memory" else answers[name]
            curve = self.diagnostics.setdefault(name, SlidingMean(DIAGNOSTIC_ROWS))
            curve.add(figures, start + 1 + np.arange(len(figures)))

    def figures(self, runner: Runner, log: Log) -> Figures:
        """Return the fields of a `Report`, but for its model and its notices."""
        rows, scores = runner.rows - self.first_row, self.metrics.figures(runner.encoder.labels)
        return {
            "config": runner.config,
            "rows": rows,
            "skipped": self.unusable,
            "bad_rows": self.bad_rows,
            "missing_values": self.missing_values,
            "label_delay": log.longest_wait,
            "rows_per_second": ratio(rows, log.seconds),
            "compile_seconds": log.compile_seconds,
            **_events(log, self.first_row),
            **_curves(self.diagnostics),
            "members": self.members.figures(runner.members) if runner.members else {},
            **scores,
            "events_without_label": rows - scores["labelled_rows"],
        }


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


def new_runner(
    config: Config, encoder: Encoder, table: Table, delay: LabelDelay, n_lags: int, limits: Limits
) -> Runner:
    check_count("lags", n_lags, least=0)
    n_features, n_outputs = encoder.features.width, encoder.n_outputs
    if table.live and len(first_rows(table)) < SAMPLE_ROWS and not table.ended:
        kinds = [field.kind for field in encoder.features.fields.values()]
        n_features += SPARE_CATEGORIES * kinds.count("category") + kinds.count("empty")
        n_outputs = n_outputs if encoder.regression else max(n_outputs, SPARE_CLASSES)
    lags = Lags(n_lags, n_outputs if encoder.regression else max(n_outputs, 2))
    limits.enforce("max_columns", lags.n_features, "the lags make over {} features")
    if n_features + n_lags == 0 and not table.ragged and not encoder.features.fields:
        raise ValueError(f"{table.name} has no column left to learn from (see --lags)")
    shape = Shape(n_features + lags.n_features, n_outputs, encoder.regression)
    return dataclasses.replace(Runner.start(config, encoder, shape, delay, limits), lags=lags)


def check_same_lags(runner: Runner, n_lags: int | None) -> None:
    if n_lags not in (None, runner.lags.count):
        raise ValueError(f"the model has {runner.lags.count} lags, which cannot change to {n_lags}")


@dataclasses.dataclass
class Run:
    """A runner that is reading a table, and its metrics.

    Attributes:
        names: What the encoder calls those of the table's columns that it spells otherwise.
        consistent: False while the encoder has seen a block that the learner has not finished. If
            an error leaves it so, as outgrowing a limit does, the run must not be saved.
    """

    runner: Runner
    progress: Progress
    names: dict[str, str]
    consistent: bool = True

    @staticmethod
    def begin(
        runner: Runner, table: Table, names: dict[str, str], delay: LabelDelay, metrics: Metrics
    ) -> "Run":
        """Start on a table, with a snapshot of a runner that is new or has learned others."""
        runner.encoder.check_order(table, names)
        runner = runner.retimed(delay)
        runner.sources.append(Fingerprint.of(table.name, first_rows(table)))
        return Run(runner, Progress(metrics, runner.rows), names)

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
            size = runner.batch_rows - runner.rows % runner.batch_rows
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

    def report(self, notices: list[str], by_row: Figures | None = None) -> Report:
        """Return the figures so far. The run must not go on after this."""
        runner, log = self.runner, copy.deepcopy(self.progress.log)
        return Report(
            model=Model(runner, runner.drained(log)),
            **self.progress.figures(runner, log),
            notices=[*notices, *self.final_notices()],
            **(by_row or {}),
        )

    def final_notices(self) -> list[str]:
        """Return what can be told only at the end of a run."""
        progress, encoder = self.progress, self.runner.encoder
        return [
            *doubts.about_marked_cells(progress.marked),
            *doubts.about_wild_values(encoder.features),
            *about_disorder(progress.log.disorder, encoder, progress.first_row, self.rows),
            *about_metrics(progress.metrics, encoder),
        ]

    def _learn(self, rows: Encoded, limits: Limits) -> Columns:
        runner, encoder, progress, start = (
            self.runner,
            self.runner.encoder,
            self.progress,
            self.rows,
        )
        answers = runner.run(rows, progress.log, limits)
        progress.metrics.add(rows.y, answers, start, encoder.labels)
        if runner.members:
            progress.members.add(rows.y, answers, len(runner.queues), encoder.n_outputs)
        progress.missing_values += rows.n_missing
        doubts.add_marked_cells(progress.marked, rows.marked)
        values = [rows.x, rows.y] if encoder.regression else [rows.x]
        huge = [(np.abs(a) > MAX_MAGNITUDE).any(axis=1) for a in values]
        progress.unusable += int(np.any(huge, axis=0).sum())
        progress.add_diagnostics(answers, start)
        return answers


def _curves(diagnostics: dict[str, SlidingMean]) -> Figures:
    curves: dict[str, NDArray] = {}
    for name, window in diagnostics.items():
        curves["insight_rows"], means = window.curve()
        curves[DIAGNOSTICS[name]] = np.exp(means) if name == "memory" else means
    return curves


def _events(log: Log, first_row: int) -> Figures:
    """Return the warnings, drifts and concepts of this run's own rows, in their order."""
    warnings, drifts = (np.array(rows, np.int64) - first_row for rows in (log.warnings, log.drifts))
    order = np.argsort(drifts)[np.sort(drifts) >= 0]
    concepts = np.array(log.concepts, np.int64)[order if log.concepts else []]
    warnings = np.sort(warnings[warnings >= 0])
    return {"warnings": warnings, "drifts": drifts[order], "concepts": concepts}
