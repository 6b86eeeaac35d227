"""The labels that have arrived so far, as baselines to beat and as lagged inputs."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from jbels.core.chunk import Shape
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns
from jbels.features.recipe import Recipe
from jbels.features.series import Series


def has_label(y: NDArray) -> NDArray[np.bool_]:
    return (np.abs(y) <= MAX_MAGNITUDE).all(axis=1) if y.ndim == 2 else y >= 0


@dataclasses.dataclass(frozen=True)
class Lags:
    """How many earlier labels are inputs, and the features that each takes. They come first.

    A class is one-hot. Those that come after the first `width` share features with them.

    Attributes:
        series: For a model that forecasts, how it reads time.
        panel: For a model of many series, the features that take the place of the plain labels.
    """

    count: int = 0
    width: int = 0
    series: Series | None = None
    panel: Recipe | None = None

    @property
    def n_features(self) -> int:
        return len(self.panel.names) if self.panel else self.count * self.width

    @property
    def recipe(self) -> Recipe:
        assert self.panel is not None
        return self.panel

    @property
    def time(self) -> Series:
        return self.series or Series()

    def to_learner(self, y: NDArray) -> NDArray:
        """Return labels on the learner's scale. One too large to learn stays so."""
        if not (self.series and self.series.by_root):
            return y
        return np.where(np.abs(y) <= MAX_MAGNITUDE, np.sign(y) * np.sqrt(np.abs(y)), y)

    def from_learner(self, answers: Columns) -> Columns:
        """Return answers on the scale of the labels. The mean of a square has the variance too."""
        if not (self.series and self.series.by_root):
            return answers
        names = answers.keys() & {
            "prediction",
            "lower",
            "upper",
            "quantiles",
            "no_change",
            "seasonal",
        }
        squared = {name: answers[name] * np.abs(answers[name]) for name in names}
        variance = (
            answers["deviation"] ** 2 if "deviation" in answers else self.series.root_variance
        )
        squared["prediction"] = squared["prediction"] + variance
        if "deviation" in answers:
            root, deviation = answers["prediction"], answers["deviation"]
            squared["deviation"] = deviation * np.sqrt(4 * root**2 + 2 * deviation**2)
        return answers | squared

    def before(self, x: NDArray, recent: NDArray) -> NDArray:
        """Put each row's `recent` labels, latest first, before its features."""
        if self.count == 0:
            return x
        if recent.ndim == 2:
            recent = (recent[..., None] % self.width == np.arange(self.width)) & (
                recent[..., None] >= 0
            )
        return np.hstack([recent.reshape(len(x), -1), x])


@dataclasses.dataclass
class History:
    """The latest labels, oldest first, how often each class has come, and the least targets.

    `least` is NaN where the earlier labels are not known.
    """

    latest: NDArray | None = None
    counts: NDArray = dataclasses.field(default_factory=lambda: np.zeros(1, np.int64))
    least: NDArray | float = math.inf

    def add(self, arrived: NDArray, known: NDArray, n_lags: int) -> tuple[Columns, NDArray]:
        """Return the baselines' predictions and the recent labels, for rows that each knew the
        first so many of the labels that `arrived`.

        Before any label a baseline gives what a learner does: the first class, or 0. In regression
        the baselines come with the "least" target that each row knew.
        """
        usable, depth = has_label(arrived), max(n_lags, 1)
        known, arrived = np.append(0, usable.cumsum())[known], arrived[usable]
        labels = arrived if self.latest is None else np.concatenate([self.latest, arrived])
        # Until there are enough labels the first stands for the rest, and before it 0 or no class.
        ends = known + len(labels) - len(arrived)
        nothing = np.full((1, *arrived.shape[1:]), -1 if arrived.ndim == 1 else 0)
        indices = np.maximum(ends[:, None] - np.arange(depth), np.minimum(ends[:, None], 1))
        recent = np.concatenate([nothing, labels])[indices]
        self.latest, baselines = (
            labels[-depth:].copy(),
            {"no_change": recent[:, 0], "cold": ends == 0},
        )
        if arrived.ndim == 1:
            baselines["no_change"] = np.maximum(recent[:, 0], 0)
            counts = np.bincount(arrived, minlength=len(self.counts))
            before = np.pad(self.counts, (0, len(counts) - len(self.counts)))
            baselines["majority"] = _running_majority(before, arrived)[known]
            self.counts = before + counts
        else:
            so_far = np.broadcast_to(self.least, (1, arrived.shape[1]))
            least = np.minimum.accumulate(np.vstack([so_far, arrived]))
            baselines["least"], self.least = least[known], least[-1]
        return baselines, recent

    def peek(self, n_rows: int, n_lags: int, shape: Shape) -> tuple[Columns, NDArray]:
        """Do as `add` does, for rows that come before any further label."""
        none = np.zeros((0, shape.n_outputs)) if shape.regression else np.zeros(0, int)
        return dataclasses.replace(self).add(none, np.zeros(n_rows, int), n_lags)


def _running_majority(counts: NDArray, y: NDArray) -> NDArray:
    """Return the most frequent class before each row and after the last.

    Counts only rise, so the leader is a running maximum over the rows: no table of rows by classes.
    """
    order = np.argsort(y, kind="stable")
    tally = np.empty(len(y), np.int64)
    tally[order] = np.arange(len(y)) - np.searchsorted(y[order], y[order]) + 1
    # One number ranks by count first, and gives a tie to the lower class.
    n = len(counts)
    rank = (tally + counts[y]) * n + (n - 1 - y)
    start = counts.max() * n + (n - 1 - counts.argmax())
    best = np.maximum.accumulate(np.append(start, rank))
    return n - 1 - best % n
