"""The names on disk of what only a live model holds."""

from jbels.live import ids, ledger
from jbels.storage.schema.entry import Entry

RECORDS = {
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
