"""How good probabilities are, from sums and histograms that do not grow with the stream."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.evaluation.held import widened
from jbels.evaluation.metrics import ratio

CONFIDENCE_BINS = 15
# Rows are ranked by their log-odds, to the nearest 1/128 within ±16.
RANKS, FARTHEST = 4096, 16.0
LEAST_PROBABILITY = 1e-7


@dataclasses.dataclass
class Probabilities:
    """Sums of losses, and counts by confidence and by the positive class's rank.

    Attributes:
        bins: For each band of confidence, the rows, their summed confidence and their hits.
        ranks: For each rank, the negative and the positive rows.
    """

    rows: int = 0
    log_loss: float = 0.0
    brier: float = 0.0
    bins: NDArray = dataclasses.field(default_factory=lambda: np.zeros((3, CONFIDENCE_BINS)))
    ranks: NDArray = dataclasses.field(default_factory=lambda: np.zeros((2, RANKS), np.int64))

    def add(self, y: NDArray, prediction: NDArray, proba: NDArray, positive: int | None) -> None:
        """Count labelled rows. `positive` is a class index; -1 while it has not occurred."""
        rows, proba = np.arange(len(y)), proba.astype(float)
        right, confidence = proba[rows, y], proba[rows, prediction]
        self.rows += len(y)
        self.log_loss -= float(np.log(np.maximum(right, LEAST_PROBABILITY)).sum())
        self.brier += float(np.sum(proba**2) + np.sum(1 - 2 * right))
        band = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        for sums, values in zip(self.bins, (None, confidence, y == prediction), strict=True):
            sums += np.bincount(band, values, CONFIDENCE_BINS)
        if positive is not None:
            p = np.clip(proba[:, positive] * (positive >= 0), 1e-12, 1 - 1e-12)
            rank = (np.log(p / (1 - p)) + FARTHEST) * RANKS / (2 * FARTHEST)
            np.add.at(
                self.ranks, ((y == positive).astype(int), rank.clip(0, RANKS - 1).astype(int)), 1
            )

    def figures(self, ranked: bool) -> dict[str, Any]:
        negatives, positives = self.ranks[:, ::-1].astype(float)
        found, false = positives.cumsum(), negatives.cumsum()
        area = negatives @ (found - positives / 2)
        precision = found / np.maximum(found + false, 1)
        return {
            "log_loss": ratio(self.log_loss, self.rows),
            "brier": ratio(self.brier, self.rows),
            "calibration_error": ratio(np.abs(self.bins[1] - self.bins[2]).sum(), self.rows),
            "reliability": np.vstack([self.bins[0], self.bins[1:] / np.maximum(self.bins[0], 1)]).T,
            "roc_auc": ratio(area, found[-1] * false[-1]) if ranked else math.nan,
            "average_precision": ratio(positives @ precision, found[-1]) if ranked else math.nan,
        }


def over_known_classes(proba: NDArray, n_classes: int) -> NDArray:
    """Drop the spare classes. They have a share only until the first label is learned."""
    known = widened(proba, n_classes)
    if proba[:, n_classes:].any():
        return np.where(
            proba[:, n_classes:].any(axis=1, keepdims=True), 1 / max(n_classes, 1), known
        )
    return known
