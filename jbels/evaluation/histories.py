"""What a run keeps of its course, in bounded memory: ranks, importances and last rows."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, count, group_rows, join, take
from jbels.evaluation.accumulators import N_RANKS, areas


@dataclasses.dataclass
class RankHistory:
    """For each period of the stream, the negative and the positive rows by coarse rank.

    Whenever there are too many periods, they are joined in pairs.
    """

    N_RANKS, MAX_PERIODS = 512, 64
    # A point of the curves needs so many rows of each class to say much.
    LEAST_ROWS = 50

    period: int = 500
    last_row: int = 0
    counts: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 2, 512), np.int64))

    def add(self, is_positive: NDArray, ranks: NDArray, rows_read: NDArray) -> None:
        self.last_row = int(rows_read.max(initial=self.last_row))
        while self.last_row > self.MAX_PERIODS * self.period:
            even = np.pad(self.counts, ((0, len(self.counts) % 2), (0, 0), (0, 0)))
            self.counts, self.period = even[::2] + even[1::2], 2 * self.period
        if (n_new := -(-self.last_row // self.period) - len(self.counts)) > 0:
            self.counts = np.pad(self.counts, ((0, n_new), (0, 0), (0, 0)))
        bins = (rows_read - 1) // self.period, is_positive, ranks * self.N_RANKS // N_RANKS
        np.add.at(self.counts, bins, 1)

    def curves(self, flipped: bool) -> dict[str, NDArray | float]:
        """Each point has the fewest periods up to it that hold `LEAST_ROWS` of both classes."""
        sums = np.cumsum(np.pad(self.counts, ((1, 0), (0, 0), (0, 0))), axis=0)
        sums, points = sums[:, ::-1, ::-1] if flipped else sums, []
        totals = sums.sum(axis=2)
        for end in range(1, len(sums)):
            if len(starts := np.flatnonzero((totals[end] - totals).min(axis=1) >= self.LEAST_ROWS)):
                row = min(end * self.period, self.last_row)
                points.append((row, *areas(sums[end] - sums[starts[-1]])))
        rows, roc_auc, precision = np.array(points).reshape(-1, 3).T
        later = areas(sums[-1] - sums[(len(sums) - 1) // 2])
        return {
            "later_roc_auc": later[0],
            "later_average_precision": later[1],
            "ranking_rows": rows.astype(np.int64),
            "window_roc_auc": roc_auc,
            "window_average_precision": precision,
        }


@dataclasses.dataclass
class ImportanceHistory:
    """The importances after every `stride` rows. When there are too many, the stride doubles."""

    MAX_POINTS = 32

    stride: int = 1000
    rows: list[int] = dataclasses.field(default_factory=list)
    shares: list[dict[str, float]] = dataclasses.field(default_factory=list)

    def add(self, row: int, shares: dict[str, float]) -> None:
        self.rows, self.shares = [*self.rows, row], [*self.shares, shares]
        if len(self.rows) >= self.MAX_POINTS:
            self.rows, self.shares = self.rows[1::2], self.shares[1::2]
            self.stride *= 2

    def curves(self, row: int, last: dict[str, float]) -> dict[str, object]:
        """End the curves with the importances after the last row. The largest ever come first."""
        points = dict(zip(self.rows, self.shares, strict=True)) | {row: last}
        curves = {name: np.array([at.get(name, 0.0) for at in points.values()]) for name in last}
        return {
            "importance_rows": np.array([*points]),
            "window_importances": dict(sorted(curves.items(), key=lambda pair: -pair[1].max())),
        }


@dataclasses.dataclass
class LastRows:
    """The first target's last values and forecasts; of several members or series, the first few."""

    MAX_ROWS, MAX_MEMBERS = 336, 6

    rows: Columns = dataclasses.field(default_factory=dict)

    def add(self, y: NDArray, answers: Columns, numbers: NDArray) -> None:
        new = {"member": answers.get("series", answers.get("member", np.zeros(len(y), int)))}
        new |= {"row": numbers}
        new |= {"time": answers.get("time", np.full(len(y), np.nan)), "actual": y[:, 0]}
        names = "prediction", "lower", "upper", "seasonal"
        new |= {k: answers[k][:, 0] if k in answers else np.full(len(y), np.nan) for k in names}
        shown = (new["member"] < self.MAX_MEMBERS) & ~answers.get("unanswered", np.False_)
        rows = join(self.rows, take(new, shown))
        if count(rows):
            kept = [its[-self.MAX_ROWS :] for its in group_rows(rows["member"]).values()]
            self.rows = take(rows, np.concatenate(kept))
