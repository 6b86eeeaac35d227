"""The names on disk of the state behind decisions, reasons and warnings."""

from jbels.answers import decisions, outages, recent, shifts
from jbels.storage.schema.entry import Entry

RECORDS = {
    "alerts": Entry(
        decisions.Alerts, "policy positive scores ranked rows credit", {"outstanding": 1.0}
    ),
    "policy": Entry(decisions.Policy, "threshold budget false_alarm_cost miss_cost"),
    "recent_rows": Entry(recent.RecentRows, "x members count"),
    "shift_monitor": Entry(
        shifts.ShiftMonitor,
        "numbers flags scores edges score_range values score_values rows warm_rows",
        {"outages": outages.Outages},
    ),
    "outages": Entry(outages.Outages, "runs longest familiar"),
    "shares": Entry(shifts.Shares, "periods reference age"),
}
