"""The names on disk of what a model and a run hold beside the state."""

from jbels.data.encoding import categories, encoder, features, fields, roles
from jbels.data.fingerprint import Fingerprint
from jbels.evaluation import accumulators, metrics, run
from jbels.runtime import delays, history, plan, queue, runner
from jbels.storage.schema.entry import Entry

RECORDS = {
    "model": Entry(runner.Runner, "encoder delay lags queues members sources rows"),
    "encoder": Entry(encoder.Encoder, "roles columns features labels role_fields"),
    "roles": Entry(
        roles.Roles, "target task weight time label_time group ignore categorical decimal day_first"
    ),
    "features": Entry(features.Features, "fields offset total count", {"extended": False}),
    "field": Entry(
        fields.Field,
        "kind unit day_first clock calendar slot categories",
        {"hash_slot": None, "gap_slot": None},
    ),
    "labels": Entry(categories.Labels, "values index"),
    "source": Entry(Fingerprint, "name first head head_rows rows sums"),
    "delay": Entry(delays.LabelDelay, "delay by_clock labelled seed"),
    "lags": Entry(history.Lags, "count width"),
    "queue": Entry(queue.Queue, "rows now waiting ready open_step history"),
    "history": Entry(history.History, "latest counts"),
    "run": Entry(run.SavedRun, "progress options search_seconds live writes lines"),
    "progress": Entry(
        run.Progress, "metrics first_row diagnostics log members bad_rows unusable missing_values"
    ),
    "log": Entry(plan.Log, "seconds compile_seconds longest_wait warnings drifts concepts"),
    "class_metrics": Entry(
        metrics.ClassificationMetrics,
        "window warmup positive scores after_warmup probabilities no_change_hits majority_hits",
    ),
    "regression_metrics": Entry(metrics.RegressionMetrics, "window errors baseline covered"),
    "member_metrics": Entry(metrics.MemberMetrics, "sums"),
    "confusion": Entry(accumulators.ConfusionMatrix, "confusion"),
    "probabilities": Entry(accumulators.ProbabilityScores, "rows log_loss brier bins ranks"),
    "errors": Entry(accumulators.Errors, "absolute squared mean scatter rows"),
    "window": Entry(accumulators.SlidingMean, "size count stride last_row recent rows means"),
}
