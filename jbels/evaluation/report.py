"""The result of a test-then-train run."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jbels.answers.decisions import RARE_SHARE
from jbels.core.pytree import Tree
from jbels.core.tables import html_table
from jbels.engine.model import Model, runner_of
from jbels.learners.registry import name_of

# The beginnings of the names of the fields that are too large for `to_dict`, or are no figures.
NOT_IN_JSON = (
    *("config", "model", "predictions", "proba", "deviations", "lower", "upper", "decisions"),
    "quantiles",
    *("window", "insight", "ranking_rows", "importance_rows", "reliability", "precision_recall"),
    "last_rows",
)


def _nothing() -> NDArray:
    return np.zeros(0)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report:
    """What `jbels.evaluate` returns. Shares run from 0 to 1, and an undefined one is NaN.

    Figures that belong to the other task are NaN, or empty.

    Attributes:
        config: The learner's config.
        task: `"classification"` or `"regression"`.
        model: The learner after the last row, with its encoder and labels.
        labels: The classes, in the order of `confusion`, `precision` and `recall`.
        predictions: Each row's prediction, made before its label was seen.
        proba: Its probabilities, a column for each of `labels`, if they were asked for.
        deviations: Its standard deviation, from KalmanBELS in regression.
        lower: With `upper`, the bounds of its interval.
        quantiles: Those that were asked for, with a column for each.
        decisions: Whether it was flagged, if there is a threshold, a cost or a budget.
        rows: Rows in the stream that were predicted.
        label_delay: The most rows by which a label's use lagged its row: 1 if every label was
            learned before the next row, and the chunk size for a learner of chunks.
        bad_rows: Rows that could not be read, and were passed over on request.
        missing_values: Features that were missing, and were filled in from earlier rows.
        notices: What was assumed about the source, such as columns that were left out.
        sorted_by_label: Whether the rows look sorted by their label, which flatters every figure.
        labelled_rows: Rows with a label. Only those are scored.
        cold_start_rows: Those of them that were predicted before any label had been learned. The
            learner gives them the first class, as the baselines do until a label arrives. In
            regression they are scored for neither.
        events_without_label: The other rows.
        labels_without_event: From `jbels run --labels`, the ids that only the labels have.
        waiting: From `Online`, the rows that wait for a label.
        expired: From `Online`, the rows that stopped waiting before a label came.
        held_labels: From `Online`, the labelled rows that are not learned or scored until the rows
            before them have labels too.
        unanswered_rows: From `Online`, the labelled rows that got no answer, and are not scored.
        unknown_keys: From `Online`, the events whose key had no member in the fleet.
        unknown_values: From `Online`, the values that were left out, since the model has no such
            column. `unknown_columns` counts them for the first 20 names.
        skipped: Rows that were predicted but held values too large to learn.
        accuracy_after_warmup: The accuracy without the first `warmup_rows` rows.
        kappa: Cohen's kappa.
        kappa_temporal: The share of the no-change baseline's errors that the learner avoids.
        confusion: Counts, with a row for each true class and a column for each predicted one.
        log_loss: The mean of minus the natural log of the true class's probability.
        base_rate_log_loss: The log loss of giving every row the shares that the classes have.
        brier: The mean squared distance of the probabilities from the truth, from 0 to 2.
        calibration_error: The mean gap between confidence and accuracy, over 15 equal bands.
        reliability: For each band its rows, their mean confidence and their accuracy.
        roc_auc: With `average_precision`, how well the class `positive` is ranked.
        later_roc_auc: With `later_average_precision`, the same for about the later half of the
            rows.
        positive_share: That class's share of the labelled rows.
        precision_recall: For falling thresholds, each with the precision and the recall that
            it would have had. No threshold flags the `cold_start_rows`.
        window_roc_auc: With `window_average_precision`, those of the rows up to each of
            `ranking_rows`, as far back as it takes to hold 50 of either side.
        threshold: The probability from which a row was flagged. It is NaN under a `budget`.
        decision_confusion: The negative and the positive rows, by whether they were flagged.
            Without a threshold, costs or a budget, flagged means predicted to be `positive`.
        flagged_share: With `decision_precision` and `decision_recall`, what comes of those counts.
        cost: That of all false alarms and misses. `cost_without_alerts` is that of flagging
            nothing.
        no_change_accuracy: The accuracy of repeating the last label to have arrived.
        majority_accuracy: The accuracy of the most frequent label so far.
        window_rows: Up to about 2,000 evenly spread points of the stream, as rows read.
        window_accuracy: The accuracy over the sliding window that ends at each of them.
        mae: The mean absolute error; with `rmse` and `r2`, a mean over the targets.
        last_value_mae: With its two fellows, the errors of repeating the last target.
        coverage: The share of the targets inside their interval, which aims at `level`.
        n_series: How many series the model has met. Rows of one that had no label a horizon
            before have no forecast, and are among the `cold_start_rows`.
        horizon: How many steps ahead rows were predicted, or 0 if that was not asked for.
        seasonal_naive_mae: With lags or a horizon, the error of repeating the latest known target
            that lies a whole number of seasons back. A `season` is so many steps.
        mase: The MAE over that one. Below 1 it is the better.
        last_rows: Columns with the first target's last 336 `actual` values, their `prediction`,
            `lower`, `upper`, `seasonal`, `row` and `time`; in a fleet, of each of 6 first
            `member`s.
        window_mae: The mean absolute error over the same windows.
        warnings: The rows, counted from 0, after which the learner warned of a drift.
        drifts: The rows after which it changed to another concept, or to a shorter memory.
        concepts: The concept that took over at each of `drifts`. The first concept is 0.
        column_drifts: Found without labels: each has the `row` after which a `column` was seen to
            have moved, and its `change` in words.
        score_drifts: The same for the mean of the model's own scores.
        importances: `Model.importances`, if they were asked for, with their course in
            `window_importances`, at `importance_rows`.
        window_memory: KalmanBELS's effective memory in the 100 rows up to each of
            `insight_rows`.
        window_heads: With `window_pooled`, how many of BELS's heads voted and waited there.
        members: For a fleet, columns with each member's key, rows, main figures and baselines.
        rows_per_second: The speed of predicting and learning alone.
        compile_seconds: The time spent compiling.
    """

    config: Tree
    task: str
    model: Model
    rows: int
    labelled_rows: int
    cold_start_rows: int
    skipped: int
    bad_rows: int
    missing_values: int
    label_delay: int
    window_rows: NDArray[np.int64]
    rows_per_second: float
    compile_seconds: float

    predictions: NDArray = dataclasses.field(default_factory=_nothing)
    proba: NDArray = dataclasses.field(default_factory=_nothing)
    deviations: NDArray = dataclasses.field(default_factory=_nothing)
    lower: NDArray = dataclasses.field(default_factory=_nothing)
    upper: NDArray = dataclasses.field(default_factory=_nothing)
    quantiles: NDArray = dataclasses.field(default_factory=_nothing)
    decisions: NDArray = dataclasses.field(default_factory=_nothing)
    members: dict[str, NDArray] = dataclasses.field(default_factory=dict)
    notices: list[str] = dataclasses.field(default_factory=list)
    sorted_by_label: bool = False
    events_without_label: int = 0
    labels_without_event: int = 0
    waiting: int = 0
    expired: int = 0
    held_labels: int = 0
    unanswered_rows: int = 0
    unknown_keys: int = 0
    unknown_values: int = 0
    unknown_columns: dict[str, int] = dataclasses.field(default_factory=dict)

    labels: NDArray = dataclasses.field(default_factory=_nothing)
    accuracy: float = math.nan
    warmup_rows: int = 0
    accuracy_after_warmup: float = math.nan
    kappa: float = math.nan
    kappa_temporal: float = math.nan
    macro_f1: float = math.nan
    balanced_accuracy: float = math.nan
    confusion: NDArray[np.int64] = dataclasses.field(default_factory=_nothing)
    precision: NDArray[np.float64] = dataclasses.field(default_factory=_nothing)
    recall: NDArray[np.float64] = dataclasses.field(default_factory=_nothing)
    log_loss: float = math.nan
    base_rate_log_loss: float = math.nan
    brier: float = math.nan
    calibration_error: float = math.nan
    reliability: NDArray = dataclasses.field(default_factory=_nothing)
    positive: object = None
    roc_auc: float = math.nan
    average_precision: float = math.nan
    later_roc_auc: float = math.nan
    later_average_precision: float = math.nan
    positive_share: float = math.nan
    precision_recall: NDArray = dataclasses.field(default_factory=_nothing)
    ranking_rows: NDArray = dataclasses.field(default_factory=_nothing)
    window_roc_auc: NDArray = dataclasses.field(default_factory=_nothing)
    window_average_precision: NDArray = dataclasses.field(default_factory=_nothing)
    threshold: float = math.nan
    budget: float = math.nan
    decision_confusion: NDArray = dataclasses.field(default_factory=_nothing)
    flagged_share: float = math.nan
    decision_precision: float = math.nan
    decision_recall: float = math.nan
    cost: float = math.nan
    cost_without_alerts: float = math.nan
    no_change_accuracy: float = math.nan
    majority_accuracy: float = math.nan
    window_accuracy: NDArray[np.float64] = dataclasses.field(default_factory=_nothing)

    mae: float = math.nan
    rmse: float = math.nan
    r2: float = math.nan
    last_value_mae: float = math.nan
    last_value_rmse: float = math.nan
    last_value_r2: float = math.nan
    coverage: float = math.nan
    level: float = math.nan
    n_series: int = 0
    horizon: int = 0
    season: int = 0
    seasonal_naive_mae: float = math.nan
    mase: float = math.nan
    last_rows: dict[str, NDArray] = dataclasses.field(default_factory=dict)
    window_mae: NDArray[np.float64] = dataclasses.field(default_factory=_nothing)

    warnings: NDArray[np.int64]
    drifts: NDArray[np.int64]
    concepts: NDArray[np.int64]
    column_drifts: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    score_drifts: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    importances: dict[str, float] = dataclasses.field(default_factory=dict)
    importance_rows: NDArray = dataclasses.field(default_factory=_nothing)
    window_importances: dict[str, NDArray] = dataclasses.field(default_factory=dict)
    insight_rows: NDArray = dataclasses.field(default_factory=_nothing)
    window_memory: NDArray = dataclasses.field(default_factory=_nothing)
    window_heads: NDArray = dataclasses.field(default_factory=_nothing)
    window_pooled: NDArray = dataclasses.field(default_factory=_nothing)

    @property
    def state(self) -> Tree:
        """The learner after the last row. Its class indices point into `labels`."""
        return self.model.state

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the config as plain JSON values; NaN becomes `None`."""
        names = [name for name in vars(self) if not name.startswith(NOT_IN_JSON)]
        figures = {name: as_json(getattr(self, name)) for name in names}
        config = {name: as_json(value) for name, value in vars(self.config).items()}
        return {"model": name_of(self.config), **figures, "config": config}

    def _repr_html_(self) -> str:
        figures = {k: v for k, v in self.to_dict().items() if isinstance(v, int | float | str)}
        figures = {k: figures[k] for k in ("model", *self._leading()) if k in figures} | figures
        return html_table(
            [{"figure": k, "value": v} for k, v in figures.items() if v or k == "rows"]
        )

    def _leading(self) -> tuple[str, ...]:
        if self.task == "regression":
            return "mae", "rmse", "r2", "mase" if self.season else "last_value_mae"
        if leads_with_ranking(self):
            return "average_precision", "decision_precision", "decision_recall", "roc_auc"
        return "accuracy", "kappa", "kappa_temporal", "no_change_accuracy"

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={getattr(self, name):.4f}" for name in self._leading())
        figures += f", notices={len(self.notices)}" if self.notices else ""
        return f"Report({type(self.config).__name__}, rows={self.rows}, {figures})"


def leads_with_ranking(report: Report) -> bool:
    """Accuracy says little where the positive class is rare, or rows are flagged by a policy."""
    decides = runner_of(report.model).alerts is not None and report.positive is not None
    return decides or 0 < report.positive_share < RARE_SHARE


def as_json(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
