"""What `sweep` and `compare` return."""

import dataclasses
import functools
import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.core.pytree import Tree
from jbels.core.tables import cell, html_table, text_table
from jbels.data.table import Data
from jbels.learners.protocol import Config
from jbels.studies.ranking import Ranking, rank
from jbels.studies.scoring import LOWER_IS_BETTER, merit

# A line of a table, whose cells are of many types.
Row = dict[str, Any]


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep:
    """What `jbels.sweep` returns.

    Attributes:
        axes: The fields that were varied.
        metric: The figure that chooses the best config.
        runs: For each run its axes, `seed`, figures and `error`, which is `None` if all went well.
    """

    _base: Config
    axes: tuple[str, ...]
    metric: str
    runs: list[Row]

    @functools.cached_property
    def summary(self) -> list[Row]:
        """For each config, best first: its axes, the metric's mean and `_std` over the seeds, and
        how many `runs` succeeded. With `choose_on` the same for the `first_` and `later_` rows."""
        names = [p + self.metric for p in ("first_", "later_") if p + self.metric in self.runs[0]]
        names = names or [self.metric]
        rows = _over_seeds(self.runs, self.axes, names)
        return sorted(rows, key=lambda row: -merit(self.metric, row[names[0]]))

    @property
    def best_config(self) -> Tree:
        """The config with the best mean, on the first rows alone if `choose_on` was given."""
        return dataclasses.replace(
            self._base, **{name: self.summary[0][name] for name in self.axes}
        )

    def to_pandas(self) -> Data:
        """Return `runs` as a data frame."""
        return require("pandas", "pandas").DataFrame(self.runs)

    def _repr_html_(self) -> str:
        return html_table(self.summary[:20], repr(self).partition("\n")[0])

    def __repr__(self) -> str:
        title = f"{type(self._base).__name__}: {len(self.runs):,} runs, best first"
        rest = f"\n... and {len(self.summary) - 20:,} more" if len(self.summary) > 20 else ""
        return f"{title}\n\n{text_table(self.summary[:20])}{rest}"


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `jbels.compare` returns.

    Attributes:
        metric: The figure by which learners are ranked.
        runs: For each run its `stream`, `learner`, `seed`, figures and `error`.
        curves: For each run, rows read and the accuracy, or the MAE, in the window that ends there.
        differences: For each `stream`, `learner` and `metric`, the `difference` from the stream's
            first entrant, which it is `against`, and a 95% interval from `low` to `high`.
        notes: Which rows were scored, how often peers were fitted, and which did not run.
    """

    metric: str
    runs: list[Row]
    curves: list[tuple[NDArray, NDArray]]
    differences: list[Row] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def summary(self) -> list[Row]:
        """For each stream and learner, the main figures' means over the seeds."""
        second = "r2" if "r2" in self.runs[0] else "kappa"
        further = [name for name in ("mase", "later_average_precision") if name in self.runs[0]]
        second = "roc_auc" if "later_average_precision" in further else second
        names = [*dict.fromkeys([self.metric, *further, second, "rows_per_second", "label_delay"])]
        return _over_seeds(self.runs, ("stream", "learner"), names, spread=[self.metric])

    @functools.cached_property
    def ranking(self) -> Ranking:
        """Mean ranks and their tests, for several streams. A run that failed ranks last."""
        return self._rank(self.summary)

    @functools.cached_property
    def seed_ranking(self) -> Ranking:
        """The same, with each seed of each stream as a stream of its own.

        That is sound where the seed chooses the rows. It tells of these streams, not of others.
        """
        return self._rank(self.runs)

    def _rank(self, rows: list[Row]) -> Ranking:
        scores: dict[str, list[float]] = {}
        for row in rows:
            scores.setdefault(row["learner"], []).append(row[self.metric])
        return rank(scores, higher_is_better=self.metric not in LOWER_IS_BETTER)

    def to_pandas(self, *, windows: bool = False) -> Data:
        """Return `runs` as a data frame or, with `windows`, a row for each point of `curves`."""
        return require("pandas", "pandas").DataFrame(window_rows(self) if windows else self.runs)

    def _repr_html_(self) -> str:
        rows, notes = self._table()
        return html_table(rows) + "".join(f"<p>{html.escape(note)}</p>" for note in notes)

    def __repr__(self) -> str:
        rows, notes = self._table()
        several = all(len({row[name] for row in rows}) > 1 for name in ("stream", "learner"))
        parts = text_table(rows), "\n".join(map(cell, notes)), repr(self.ranking) if several else ""
        return "\n\n".join(filter(None, parts))

    def _table(self) -> tuple[list[Row], list[str]]:
        """Return the summary with the metric's differences beside it, and what stands below it."""
        leads = {
            (a["stream"], a["learner"]): a for a in self.differences if a["metric"] == self.metric
        }
        one_seed = all(row["runs"] <= 1 for row in self.summary)
        hidden, rows = ("runs", f"{self.metric}_std") if one_seed else (), []
        for row in self.summary:
            line = {key: row[key] for key in ("stream", "learner", self.metric)}
            if leads:
                line |= _difference_cells(leads.get((row["stream"], row["learner"])))
            rows.append(line | {key: value for key, value in row.items() if key not in hidden})
        firsts = " or ".join(dict.fromkeys(lead["against"] for lead in leads.values()))
        about = (
            f"difference: in {self.metric}, from {firsts}; within chance if its interval holds 0"
        )
        return rows, [about] * bool(leads) + self.notes


def _difference_cells(lead: Row | None) -> Row:
    cells: Row = {"difference": None, "95% interval": None}
    if lead and math.isfinite(size := lead["difference"]):
        # The second digit of the interval's width is the last that means anything.
        width = lead["high"] - lead["low"] if lead["high"] > lead["low"] else abs(size) or 1
        form = f"{{:+,.{min(max(1 - math.floor(math.log10(width)), 0), 12)}f}}".format
        cells["difference"] = form(size)
        if math.isfinite(lead["low"]):
            cells["95% interval"] = f"{form(lead['low'])} to {form(lead['high'])}"
    return cells


def window_rows(comparison: Comparison) -> list[Row]:
    name = "window_mae" if "mae" in comparison.runs[0] else "window_accuracy"
    return [
        {key: run[key] for key in ("stream", "learner", "seed")} | {"row": row, name: value}
        for run, (rows, values) in zip(comparison.runs, comparison.curves, strict=True)
        for row, value in zip(rows.tolist(), values.tolist(), strict=True)
    ]


def _over_seeds(
    runs: list[Row], keys: Sequence[str], names: list[str], spread: list[str] | None = None
) -> list[Row]:
    groups: dict[tuple, list[Row]] = {}
    for run in runs:
        groups.setdefault(tuple(run[key] for key in keys), []).extend([] if run["error"] else [run])
    rows = []
    for values, succeeded in groups.items():
        row = dict(zip(keys, values, strict=True))
        for name in names:
            figures = [run.get(name, math.nan) for run in succeeded]
            row[name] = float(np.mean(figures)) if figures else math.nan
            if name in (spread or names):
                row[f"{name}_std"] = float(np.std(figures, ddof=1)) if figures[1:] else math.nan
        rows.append(row | {"runs": len(succeeded)})
    return rows
