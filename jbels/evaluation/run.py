"""One test-then-train pass over a table, which can be stopped, saved and taken up again."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jbels.core.checks import check_count
from jbels.core.chunk import Shape
from jbels.core.screening import LARGEST
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoded, Encoder, first_rows
from jbels.data.encoding.roles import listed
from jbels.data.fingerprint import Fingerprint
from jbels.data.limits import Limits
from jbels.data.table import Block, Table
from jbels.evaluation.arrivals import Timing
from jbels.evaluation.driver import Driver
from jbels.evaluation.engines import Solo, fleet_of, stacked
from jbels.evaluation.feeder import Log
from jbels.evaluation.held import Held
from jbels.evaluation.history import Lags
from jbels.evaluation.metrics import Window, ratio
from jbels.evaluation.model import Model, plain_config
from jbels.evaluation.report import Report
from jbels.evaluation.sizing import fresh_state
from jbels.evaluation.tallies import MemberTally, Tally, new_tally

# The first rows of a slow pipe show little, and growing later would hold its answers up.
SPARE_CLASSES, SPARE_CATEGORIES = 8, 16
# What a learner says of itself, under its name in a report, as a mean over so many rows.
INSIGHTS = {"memory": "window_memory", "n_heads": "window_heads", "n_pooled": "window_pooled"}
INSIGHT_ROWS = 100


@dataclasses.dataclass
class Progress:
    """All that a run has gathered, apart from its model.

    Attributes:
        first_row: How many rows the model had seen before.
        insights: The curves of those of `INSIGHTS` that the learner gives.
        bad_rows: Rows that could not be read, and were passed over.
        unusable: Rows that were predicted, but held values too large to learn from.
    """

    tally: Tally
    first_row: int
    insights: dict[str, Window] = dataclasses.field(default_factory=dict)
    log: Log = dataclasses.field(default_factory=Log)
    members: MemberTally = dataclasses.field(default_factory=MemberTally)
    bad_rows: int = 0
    unusable: int = 0
    missing_values: int = 0


def new_model(
    config: Any, encoder: Encoder, table: Table, timing: Timing, n_lags: int, limits: Limits
) -> Model:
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
    state = fresh_state(config, timing.seed, shape, limits)
    engine = fleet_of(stacked([state])) if encoder.roles.group else Solo(state)
    members = Labels() if encoder.roles.group else None
    driver = Driver(engine, plain_config(state.config), timing, lags, members=members)
    return Model(encoder, driver, [])


def check_same_lags(model: Model, n_lags: int | None) -> None:
    if n_lags not in (None, own := model._driver.lags.count):
        raise ValueError(f"the model has {own} lags, which cannot change to {n_lags}")


@dataclasses.dataclass
class Run:
    """A model that is learning. Its last source is the one being read.

    Attributes:
        whole: False while the encoder has seen a block that the learner has not finished. If an
            error leaves it so, as a model that outgrows its limit does, the run must not be saved.
    """

    encoder: Encoder
    driver: Driver
    sources: list[Fingerprint]
    progress: Progress
    whole: bool = True

    @staticmethod
    def begin(
        model: Model, table: Table, timing: Timing, window: int, warmup: int, positive: Any
    ) -> "Run":
        """Start on a table, with a copy of a model that is new or has learned others."""
        tally = new_tally(model._encoder, window, warmup, positive)
        encoder, sources = copy.deepcopy((model._encoder, model._sources))
        driver = model._driver.copy()
        if (driver.timing.late, driver.timing.by_clock) != (timing.late, timing.by_clock):
            driver = driver.finished(Log())
            for feeder in driver.feeders:
                feeder.now = -np.inf
        sources.append(Fingerprint.of(table.name, first_rows(table)))
        progress = Progress(tally, driver.rows)
        return Run(encoder, dataclasses.replace(driver, timing=timing), sources, progress)

    @property
    def rows(self) -> int:
        return self.driver.rows - self.progress.first_row

    def batches(
        self,
        table: Table,
        names: dict[str, str],
        limits: Limits,
        limit: int | None = None,
        skip_bad_rows: bool = False,
    ) -> Iterator[tuple[Block, Encoded | None, Held]]:
        """Learn the table, and yield each block with its answers, or with none while it is idle.

        At each yield, and after an error in the data, the run is `whole` and can be saved.
        """
        while limit is None or self.sources[-1].rows < limit:
            size = self.driver.batch_rows
            size -= self.driver.rows % size
            block = table.take(size if limit is None else min(size, limit - self.sources[-1].rows))
            if block is None:
                return
            if not len(block):
                yield block, None, {}
                continue
            rows = self.encoder.encode(block.renamed(names), table, limits, skip_bad_rows)
            self.whole = False
            answers = self._learn(rows, limits) if len(rows.x) else {}
            self.sources[-1].add(block[: len(rows.kept)])
            self.progress.bad_rows += len(rows.kept) - len(rows.x)
            self.whole = True
            yield block, rows, answers
            if rows.failure:
                raise ValueError(rows.failure)

    def report(self, notices: list[str], **extras: Any) -> Report:
        """Return the figures so far. The run must not go on after this."""
        progress, log = self.progress, copy.deepcopy(self.progress.log)
        model = Model(self.encoder, self.driver, self.sources)
        model._finished = self.driver.finished(log)
        return Report(
            config=model.config,
            model=model,
            rows=self.rows,
            skipped=progress.unusable,
            bad_rows=progress.bad_rows,
            missing_values=progress.missing_values,
            label_delay=log.longest_wait,
            rows_per_second=ratio(self.rows, log.seconds),
            compile_seconds=log.compile_seconds,
            **_events(log, progress.first_row),
            **_curves(progress.insights),
            members=progress.members.figures(self.driver.members) if self.driver.members else {},
            **progress.tally.figures(self.encoder.labels),
            notices=[*notices, *self.late_notices()],
            **extras,
        )

    def late_notices(self) -> list[str]:
        """Return what can be told only at the end of a run."""
        positive, labels = getattr(self.progress.tally, "positive", None), self.encoder.labels
        if positive is None or positive in labels.index:
            return []
        known = listed([*map(str, labels.values)])
        return [f"the positive label never occurred, so nothing is ranked; the labels are {known}"]

    def _learn(self, rows: Encoded, limits: Limits) -> Held:
        progress, start = self.progress, self.rows
        answers = self.driver.feed(rows, progress.log, limits)
        progress.tally.add(rows.y, answers, start, self.encoder.labels)
        if self.driver.members:
            progress.members.add(rows.y, answers, len(self.driver.feeders), self.encoder.n_outputs)
        progress.missing_values += rows.n_missing
        values = [rows.x, rows.y] if self.encoder.regression else [rows.x]
        progress.unusable += int(
            np.any([(np.abs(a) > LARGEST).any(axis=1) for a in values], axis=0).sum()
        )
        for name in INSIGHTS.keys() & answers.keys():
            figures = np.log(answers[name]) if name == "memory" else answers[name]
            curve = progress.insights.setdefault(name, Window(INSIGHT_ROWS))
            curve.add(figures, start + 1 + np.arange(len(rows.x)))
        return answers


def _curves(insights: dict[str, Window]) -> dict[str, Any]:
    curves: dict[str, Any] = {}
    for name, window in insights.items():
        curves["insight_rows"], means = window.curve()
        curves[INSIGHTS[name]] = np.exp(means) if name == "memory" else means
    return curves


def _events(log: Log, first_row: int) -> dict[str, Any]:
    """Return the warnings, drifts and concepts of this run's own rows, in their order."""
    warnings, drifts = (np.array(rows, np.int64) - first_row for rows in (log.warnings, log.drifts))
    order = np.argsort(drifts)[np.sort(drifts) >= 0]
    concepts = np.array(log.concepts, np.int64)[order if log.concepts else []]
    return {
        "warnings": np.sort(warnings[warnings >= 0]),
        "drifts": drifts[order],
        "concepts": concepts,
    }
