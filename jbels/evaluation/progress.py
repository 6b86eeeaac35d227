"""What a run or a live model gathers as it goes, and the figures of a report that come of it."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from jbels.answers.shifts import Shift
from jbels.data.columns import Columns
from jbels.data.encoding import doubts
from jbels.engine.plan import Log
from jbels.engine.runner import Runner
from jbels.evaluation.accumulators import SlidingMean, ratio
from jbels.evaluation.histories import ImportanceHistory, LastRows
from jbels.evaluation.metrics import Figures, MemberMetrics, Metrics, RegressionMetrics
from jbels.evaluation.ordering import LabelOrder
from jbels.features.series import Series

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
        importances: Their course, if that was asked for.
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
    importances: ImportanceHistory | None = None
    order: LabelOrder = dataclasses.field(default_factory=LabelOrder)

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
            **_uses(runner, self.metrics, scores),
            "events_without_label": rows - scores["labelled_rows"],
        }


def _uses(runner: Runner, metrics: Metrics, scores: Figures) -> Figures:
    """Return the figures that go by what the answers are used for."""
    if isinstance(metrics, RegressionMetrics):
        series = runner.lags.series or Series()
        uses: Figures = {"horizon": series.horizon, "season": series.season}
        uses |= (
            {"n_series": len(runner.panel_queue.panel.keys.values)} if runner.panel_queue else {}
        )
        uses |= {"level": runner.level} if metrics.covered is not None else {}
        return uses | {"last_rows": _last_rows(runner, metrics.last_rows)}
    if runner.alerts is None:
        return {"threshold": 0.5} if len(runner.encoder.labels.values) == 2 else {}
    policy, decisions = runner.alerts.policy, scores.get("decision_confusion", np.zeros((2, 2)))
    uses = {"threshold": policy.cutoff, "budget": policy.budget or math.nan}
    if costs := policy.costs:
        uses["cost"] = float(np.dot(costs, [decisions[0, 1], decisions[1, 0]]))
        uses["cost_without_alerts"] = float(costs[1] * decisions[1].sum())
    return uses


def _last_rows(runner: Runner, kept: LastRows) -> Columns:
    """Return them in the user's units, without the columns that have no value."""
    if not kept.rows:
        return {}
    rows = {name: column for name, column in kept.rows.items() if not np.isnan(column).all()}
    members, encoder = rows.pop("member"), runner.encoder
    offset = 0 if runner.delay.by_id else encoder.target_offset[0]
    rows |= {name: rows[name].astype(float) + offset for name in rows.keys() - {"row", "time"}}
    if "time" in rows and encoder.role_fields[encoder.roles.time or ""].kind == "date":
        rows["time"] = (1e3 * rows["time"]).astype("datetime64[ms]")
    keys = runner.panel_queue.panel.keys if runner.panel_queue else runner.members
    return rows | ({"member": keys.array()[members]} if keys else {})


def _curves(diagnostics: dict[str, SlidingMean]) -> Figures:
    curves: dict[str, NDArray] = {}
    for name, window in diagnostics.items():
        curves["insight_rows"], means = window.curve()
        curves[DIAGNOSTICS[name]] = np.exp(means) if name == "memory" else means
    return curves


def _events(log: Log, first_row: int) -> Figures:
    """Return the warnings, drifts and concepts of this run's rows, in their order."""
    warnings, drifts = (np.array(rows, np.int64) - first_row for rows in (log.warnings, log.drifts))
    order = np.argsort(drifts)[np.sort(drifts) >= 0]
    concepts = np.array(log.concepts, np.int64)[order if log.concepts else []]
    warnings = np.sort(warnings[warnings >= 0])
    events = {"warnings": warnings, "drifts": drifts[order], "concepts": concepts}
    return events | _shifts(log, first_row)


def _shifts(log: Log, first_row: int) -> Figures:
    shifts = [Shift(row - first_row, name, how) for row, name, how in log.shifts]
    return {
        "column_drifts": [shift._asdict() for shift in shifts if shift.column is not None],
        "score_drifts": [{"row": row, "change": how} for row, name, how in shifts if name is None],
    }
