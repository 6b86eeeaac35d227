"""The names on disk of what a model holds beside its state."""

from jbels.answers import recent, shifts, spreads
from jbels.engine import (
    clock,
    delays,
    landmarks,
    maturity,
    panel_queue,
    pending,
    plan,
    queue,
    runner,
    sample,
    waiting,
)
from jbels.features import history
from jbels.storage.schema.entry import Entry

RECORDS = {
    "model": Entry(
        runner.Runner,
        "encoder delay lags queues members sources rows",
        {"positive": None, "level": 0.9, "alerts": None, "weight_scale": 1.0, "maturity": None}
        | {"recent": recent.RecentRows, "monitor": shifts.ShiftMonitor}
        | {"landmarks": landmarks.Landmarks},
    ),
    "landmarks": Entry(landmarks.Landmarks, "numbers hashes labels stride"),
    "maturity": Entry(
        maturity.Maturity,
        "sums shortest rows age holds_all tested too_soon n_held",
        {"split": 0.0, "holds_at_first": False, "start": 0.0},
    ),
    "pending": Entry(pending.SavedPending, "waiting n_events sample first_answers"),
    "waiting": Entry(waiting.SavedWaiting, "keys tickets rows answers details n_held spill"),
    "sample": Entry(
        sample.Sample, "roles steps told_at=n_inferred", {"lags": None, "ahead": (None, None)}
    ),
    "delay": Entry(
        delays.LabelDelay,
        "delay by_clock labelled seed",
        {"gates_time": False, "by_id": False, "horizon": 0.0, "tie_slots": ()},
    ),
    "queue": Entry(
        queue.Queue,
        "rows clock waiting ready open_step history",
        {"warm": True, "gate": None, "timeline": None, "keyed": history.KeyedHistory},
    ),
    "panel_queue": Entry(
        panel_queue.PanelQueue,
        "rows clock waiting warm panel samples spreads slot_clock now n_labelled",
    ),
    "spreads": Entry(
        spreads.Spreads, "waiting known n_known n_fitted weights quantiles grain signed bounds"
    ),
    "clock": Entry(clock.Clock, "now recent stall", {"tie_start": 0, "tie_features": None}),
    "disorder": Entry(clock.Disorder, "setbacks first_setback longest_stall"),
    "log": Entry(
        plan.Log,
        "seconds compile_seconds longest_wait warnings drifts concepts disorder",
        {"shifts": list, "drift_members": list},
    ),
}
