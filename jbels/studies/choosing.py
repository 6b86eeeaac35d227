"""Which of the warm-up search's candidates to keep, given their predictions of the first rows.

The paper keeps the best. But 700 rows measure an accuracy to about 1.5 points, so the best of 45 is
often just the luckiest, and small chunks lead only because they start to learn sooner. The cautious
rule has a few favourites, and keeps the best of those unless there is a reason not to.
"""

import math
import statistics

import numpy as np
from numpy.typing import NDArray

from jbels.evaluation.accumulators import ConfusionMatrix
from jbels.learners.bels.config import BELS

# Each candidate's predictions. The first wins a tie.
Predictions = dict[BELS, NDArray]
# First rows that every size gets right do not show that one node will do for the later ones, so it
# must lead by this much.
ONE_NODE_MARGIN = 0.005
# Labels come in runs if repeating the last one has a kappa above this. Small chunks, which learn a
# label sooner, then keep their lead for good.
RUNS_KAPPA = 0.5
ALPHA, N_RESAMPLES = 0.05, 500


def best_of(candidates: Predictions, y: NDArray, metric: str, margin: float = 0) -> BELS:
    """Return the candidate with the best score, less `margin` for a single enhancement node."""

    def merit(config: BELS) -> float:
        value = score(y, candidates[config], metric) - margin * (config.n_enhancement == 1)
        return -math.inf if math.isnan(value) else value

    return max(candidates, key=merit)


def cautious(grid: Predictions, favourites: Predictions, y: NDArray, metric: str) -> BELS:
    """Return the best favourite, or the grid's best if it leads clearly or labels come in runs.

    A lead is clear if a paired bootstrap says so, with Bonferroni's correction for the whole grid.
    """
    rival, favourite = best_of(grid, y, metric), best_of(favourites, y, metric, ONE_NODE_MARGIN)

    def lead(rows: NDArray) -> float:
        both = grid[rival], favourites[favourite]
        return _figure(y, both[0], metric, rows) - _figure(y, both[1], metric, rows)

    rows = _scored_rows(y)
    if not lead(rows) > 0:
        return favourite
    if _come_in_runs(y[y >= 0]):
        return rival
    resamples = np.random.default_rng(0).choice(rows, (N_RESAMPLES, len(rows)))
    deviation = np.nan_to_num([*map(lead, resamples)]).std()
    sigmas = statistics.NormalDist().inv_cdf(1 - ALPHA / len(grid))
    return rival if lead(rows) > sigmas * deviation else favourite


def score(y: NDArray, predicted: NDArray, metric: str) -> float:
    return _figure(y, predicted, metric, _scored_rows(y))


def _scored_rows(y: NDArray) -> NDArray:
    return np.flatnonzero((y >= 0) & (np.arange(len(y)) >= min(len(y) // 2, 300)))


def _figure(y: NDArray, predicted: NDArray, metric: str, rows: NDArray) -> float:
    scores = ConfusionMatrix()
    scores.add(y[rows], predicted[rows])
    if metric == "kappa_temporal":
        in_order = y[_scored_rows(y)]
        return scores.gain_over(int(np.sum(in_order[1:] == in_order[:-1])))
    return getattr(scores, metric)


def _come_in_runs(labels: NDArray) -> bool:
    scores = ConfusionMatrix()
    scores.add(labels[1:], labels[:-1])
    return scores.kappa > RUNS_KAPPA
