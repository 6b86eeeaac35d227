"""The names on disk of what rows get from earlier rows."""

import math

from jbels.features import history, key_table, lags, series, time_gate
from jbels.storage.schema.entry import Entry

RECORDS = {
    "series": Entry(
        series.Series,
        "origin step lags horizon lead season by_root",
        {"zone": "", "root_variance": 0.0},
    ),
    "keyed_history": Entry(history.KeyedHistory, "tables sparse"),
    "key_table": Entry(key_table.KeyTable, "keys stamps values totals"),
    "timeline": Entry(series.Timeline, "slots labels"),
    "time_gate": Entry(time_gate.TimeGate, "is_open sums"),
    "lags": Entry(lags.Lags, "count width", {"series": None}),
    "history": Entry(lags.History, "latest counts", {"least": math.nan}),
}
