"""The names on disk of what only a live model holds."""

from jbels.live import closed, course, label_waits, metrics, newcomers, rules, state
from jbels.storage.schema.entry import Entry

RECORDS = {
    "live": Entry(state.SavedLive, "state closed"),
    "live_state": Entry(
        state.LiveState,
        "rules metrics notices open_labels position",
        {"label_waits": label_waits.LabelWaits, "latest_time": None}
        | {"newcomers": newcomers.Newcomers, "amended": 0, "corrections": 0},
    ),
    "rules": Entry(
        rules.Rules,
        "max_waiting expire expire_in_seconds default_label max_columns max_classes max_model_mb",
        {"new_classes": False, "new_columns": False, "new_keys": False},
    ),
    "live_metrics": Entry(
        metrics.LiveMetrics,
        "progress baselines rows_read expired",
        {"unscored": 0, "unknown_keys": 0, "unknown_key_labels": 0, "unknown_values": 0}
        | {"unknown_columns": dict, "course": course.Course},
    ),
    "course": Entry(course.Course, "names period sums"),
    "label_waits": Entry(label_waits.LabelWaits, "counts totals", {"squares": dict}),
    "newcomers": Entry(newcomers.Newcomers, "counts n_left_out"),
    "closed": Entry(closed.SavedClosed, "ids labels expired answers", {"unanswered": None}),
}
