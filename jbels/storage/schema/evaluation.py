"""The names on disk of a run's metrics and progress."""

from jbels.evaluation import accumulators, histories, metrics, ordering, progress, run
from jbels.storage.schema.entry import Entry

RECORDS = {
    "run": Entry(run.SavedRun, "progress options search_seconds live writes lines"),
    "progress": Entry(
        progress.Progress,
        "metrics first_row diagnostics log members bad_rows unusable missing_values marked",
        {"importances": None, "order": ordering.LabelOrder},
    ),
    "label_order": Entry(ordering.LabelOrder, "last rises falls counts"),
    "importance_history": Entry(histories.ImportanceHistory, "stride rows shares"),
    "rank_history": Entry(histories.RankHistory, "period last_row counts"),
    "last_rows": Entry(histories.LastRows, "rows"),
    "class_metrics": Entry(
        metrics.ClassificationMetrics,
        "window warmup positive scores after_warmup probabilities no_change_hits majority_hits",
        {"cold_rows": 0, "rank_history": histories.RankHistory, "decisions": None},
    ),
    "regression_metrics": Entry(
        metrics.RegressionMetrics,
        "window errors baseline covered",
        {"cold_rows": 0, "seasonal": None}
        | {"decline": accumulators.Decline, "last_rows": histories.LastRows},
    ),
    "decline": Entry(accumulators.Decline, "count best recent"),
    "member_metrics": Entry(metrics.MemberMetrics, "sums"),
    "confusion": Entry(accumulators.ConfusionMatrix, "confusion"),
    "probabilities": Entry(
        accumulators.ProbabilityScores, "rows log_loss brier bins ranks", {"cold_ranks": None}
    ),
    "errors": Entry(accumulators.Errors, "absolute squared mean scatter rows"),
    "window": Entry(accumulators.SlidingMean, "size count stride last_row recent rows means"),
}
