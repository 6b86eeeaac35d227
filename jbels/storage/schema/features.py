"""The names on disk of what rows get from earlier rows."""

import math

from jbels.features import history, key_table, lags, panel, recipe, series, time_gate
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
    "lags": Entry(lags.Lags, "count width", {"series": None, "panel": None}),
    "panel": Entry(panel.Panel, "keys slots values last_x varies n_repeated"),
    "recipe": Entry(
        recipe.Recipe, "window short seasons latest lags calendar offset amounts depth provisional"
    ),
    "history": Entry(lags.History, "latest counts", {"least": math.nan}),
}
