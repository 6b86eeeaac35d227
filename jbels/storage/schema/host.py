"""The names on disk of what a model and a run hold beside the state."""

import math

from jbels.data.encoding import categories, encoder, features, fields, imputation, roles
from jbels.data.fingerprint import Fingerprint
from jbels.evaluation import accumulators, histories, metrics, progress, run
from jbels.live import ids, ledger
from jbels.runtime import (
    clock,
    decisions,
    delays,
    history,
    plan,
    queue,
    recent,
    runner,
    series,
    shifts,
    time_gate,
)
from jbels.storage.schema.entry import Entry

RECORDS = {
    "model": Entry(
        runner.Runner,
        "encoder delay lags queues members sources rows",
        {"positive": None, "level": 0.9, "alerts": None}
        | {"recent": recent.RecentRows, "monitor": shifts.ShiftMonitor},
    ),
    "alerts": Entry(decisions.Alerts, "policy positive scores ranked rows credit"),
    "policy": Entry(decisions.Policy, "threshold budget false_alarm_cost miss_cost"),
    "recent_rows": Entry(recent.RecentRows, "x members count"),
    "shift_monitor": Entry(
        shifts.ShiftMonitor,
        "numbers flags scores edges score_range values score_values rows warm_rows",
    ),
    "shares": Entry(shifts.Shares, "periods reference age"),
    "series": Entry(series.Series, "origin step lags horizon lead season by_root"),
    "timeline": Entry(series.Timeline, "slots labels"),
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
        delays.LabelDelay,
        "delay by_clock labelled seed",
        {"gates_time": False, "by_id": False, "horizon": 0.0},
    ),
    "time_gate": Entry(time_gate.TimeGate, "is_open sums"),
    "lags": Entry(history.Lags, "count width", {"series": None}),
    "queue": Entry(
        queue.Queue,
        "rows clock waiting ready open_step history",
        {"warm": True, "gate": None, "timeline": None},
    ),
    "clock": Entry(clock.Clock, "now recent stall"),
    "disorder": Entry(clock.Disorder, "setbacks first_setback longest_stall"),
    "history": Entry(history.History, "latest counts", {"least": math.nan}),
    "run": Entry(run.SavedRun, "progress options search_seconds live writes lines"),
    "progress": Entry(
        progress.Progress,
        "metrics first_row diagnostics log members bad_rows unusable missing_values marked",
        {"importances": None},
    ),
    "importance_history": Entry(histories.ImportanceHistory, "stride rows shares"),
    "rank_history": Entry(histories.RankHistory, "period last_row counts"),
    "last_rows": Entry(histories.LastRows, "rows"),
    "log": Entry(
        plan.Log,
        "seconds compile_seconds longest_wait warnings drifts concepts disorder",
        {"shifts": list},
    ),
    "class_metrics": Entry(
        metrics.ClassificationMetrics,
        "window warmup positive scores after_warmup probabilities no_change_hits majority_hits",
        {"cold_rows": 0, "rank_history": None, "decisions": None},
    ),
    "regression_metrics": Entry(
        metrics.RegressionMetrics,
        "window errors baseline covered",
        {"cold_rows": 0, "decline": None, "seasonal": None, "last_rows": None},
    ),
    "decline": Entry(accumulators.Decline, "count best recent"),
    "member_metrics": Entry(metrics.MemberMetrics, "sums"),
    "confusion": Entry(accumulators.ConfusionMatrix, "confusion"),
    "probabilities": Entry(
        accumulators.ProbabilityScores, "rows log_loss brier bins ranks", {"cold_ranks": None}
    ),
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
    "sample": Entry(ledger.Sample, "roles classes steps told_at", {"lags": None}),
    "ids": Entry(
        ids.SavedIds,
        "waiting_ids waiting_times waiting_rows waiting_answers closed_ids closed_labels "
        "closed_expired closed_answers first_answers",
    ),
}
