"""What `sweep` and `compare` return."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.core.pytree import Tree
from jbels.core.tables import html_table, text_table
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
    """

    metric: str
    runs: list[Row]
    curves: list[tuple[NDArray, NDArray]]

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
        return html_table(self.summary)

    def __repr__(self) -> str:
        rows = self.summary
        if all(row["runs"] <= 1 for row in rows):
            hidden = "runs", f"{self.metric}_std"
            rows = [{k: v for k, v in row.items() if k not in hidden} for row in rows]
        several = all(len({row[name] for row in rows}) > 1 for name in ("stream", "learner"))
        return text_table(rows) + (f"\n\n{self.ranking!r}" if several else "")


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
