"""The names on disk of what a model holds beside its state."""

from jbels.answers import recent, shifts
from jbels.engine import clock, delays, plan, queue, runner
from jbels.storage.schema.entry import Entry

RECORDS = {
    "model": Entry(
        runner.Runner,
        "encoder delay lags queues members sources rows",
        {"positive": None, "level": 0.9, "alerts": None}
        | {"recent": recent.RecentRows, "monitor": shifts.ShiftMonitor},
    ),
    "delay": Entry(
        delays.LabelDelay,
        "delay by_clock labelled seed",
        {"gates_time": False, "by_id": False, "horizon": 0.0},
    ),
    "queue": Entry(
        queue.Queue,
        "rows clock waiting ready open_step history",
        {"warm": True, "gate": None, "timeline": None},
    ),
    "clock": Entry(clock.Clock, "now recent stall"),
    "disorder": Entry(clock.Disorder, "setbacks first_setback longest_stall"),
    "log": Entry(
        plan.Log,
        "seconds compile_seconds longest_wait warnings drifts concepts disorder",
        {"shifts": list},
    ),
}
