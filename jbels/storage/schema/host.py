"""The names on disk of what a model and a run hold beside the state."""

from jbels.data.encoding import categories, encoder, features, fields, imputation, roles
from jbels.data.fingerprint import Fingerprint
from jbels.evaluation import accumulators, metrics, run
from jbels.live import ids, ledger
from jbels.runtime import clock, delays, history, plan, queue, runner, time_gate
from jbels.storage.schema.entry import Entry

RECORDS = {
    "model": Entry(runner.Runner, "encoder delay lags queues members sources rows"),
    "encoder": Entry(
        encoder.Encoder,
        "roles columns features labels role_fields",
        {"target_offsets": [], "markers_everywhere": True},
    ),
    "roles": Entry(
        roles.Roles,
        "target task weight time label_time group ignore categorical decimal day_first",
        {"missing": [], "not_missing": []},
    ),
    "features": Entry(
        features.Features, "fields offset total count", {"extended": False, "rings": None}
    ),
    "rings": Entry(imputation.Rings, "centre reach total count"),
    "field": Entry(
        fields.Field,
        "kind unit day_first clock calendar slot categories",
        {"hash_slot": None, "gap_slot": None, "per_second": 1.0},
    ),
    "labels": Entry(categories.Labels, "values index", {"from_text": False}),
    "source": Entry(Fingerprint, "name first head head_rows rows sums"),
    "delay": Entry(
        delays.LabelDelay, "delay by_clock labelled seed", {"gates_time": False, "by_id": False}
    ),
    "time_gate": Entry(time_gate.TimeGate, "is_open sums"),
    "lags": Entry(history.Lags, "count width"),
    "queue": Entry(
        queue.Queue, "rows clock waiting ready open_step history", {"warm": True, "gate": None}
    ),
    "clock": Entry(clock.Clock, "now recent stall"),
    "disorder": Entry(clock.Disorder, "setbacks first_setback longest_stall"),
    "history": Entry(history.History, "latest counts"),
    "run": Entry(run.SavedRun, "progress options search_seconds live writes lines"),
    "progress": Entry(
        run.Progress,
        "metrics first_row diagnostics log members bad_rows unusable missing_values marked",
    ),
    "log": Entry(
        plan.Log, "seconds compile_seconds longest_wait warnings drifts concepts disorder"
    ),
    "class_metrics": Entry(
        metrics.ClassificationMetrics,
        "window warmup positive scores after_warmup probabilities no_change_hits majority_hits",
        {"cold_rows": 0},
    ),
    "regression_metrics": Entry(
        metrics.RegressionMetrics,
        "window errors baseline covered",
        {"cold_rows": 0, "decline": None},
    ),
    "decline": Entry(accumulators.Decline, "count best recent"),
    "member_metrics": Entry(metrics.MemberMetrics, "sums"),
    "confusion": Entry(accumulators.ConfusionMatrix, "confusion"),
    "probabilities": Entry(accumulators.ProbabilityScores, "rows log_loss brier bins ranks"),
    "errors": Entry(accumulators.Errors, "absolute squared mean scatter rows"),
    "window": Entry(accumulators.SlidingMean, "size count stride last_row recent rows means"),
    "live": Entry(ledger.SavedLive, "ledger ids"),
    "ledger": Entry(
        ledger.Ledger, "rules progress sample baselines notices ticks expired rows_read position"
    ),
    "rules": Entry(
        ledger.Rules,
        "max_waiting expire expire_in_seconds default_label max_columns max_classes max_model_mb",
    ),
    "sample": Entry(ledger.Sample, "roles classes steps told_at"),
    "ids": Entry(
        ids.SavedIds,
        "waiting_ids waiting_times waiting_rows waiting_answers closed_ids closed_labels "
        "closed_expired closed_answers first_answers",
    ),
}
