"""A run's figures for each task, gathered block by block under the names that `Report` uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import LARGEST
from jbels.evaluation.metrics import Errors, Scores, Window, ratio


class ClassTally:
    def __init__(self, labels: NDArray, window: int, warmup: int) -> None:
        self.labels, self.warmup = labels, warmup
        self.scores, self.late = Scores(len(labels)), Scores(len(labels))
        self.window = Window(window)

    def add(self, y: NDArray, prediction: NDArray, start: int) -> None:
        """Count the labelled rows of a block that begins at row `start`."""
        rows = np.flatnonzero(y >= 0)
        self.scores.add(y[rows], prediction[rows])
        self.window.add(y[rows] == prediction[rows], start + rows + 1)
        rows = rows[start + rows >= self.warmup]
        self.late.add(y[rows], prediction[rows])

    def figures(self) -> dict[str, Any]:
        scores = self.scores
        same_name = "accuracy kappa kappa_temporal macro_f1 balanced_accuracy confusion"
        window_rows, window_accuracy = self.window.curve()
        return {
            **{name: getattr(scores, name) for name in [*same_name.split(), "precision", "recall"]},
            "task": "classification",
            "labels": self.labels,
            "labelled_rows": scores.rows,
            "accuracy_after_warmup": self.late.accuracy,
            "no_change_accuracy": ratio(scores.no_change_hits, scores.rows),
            "majority_accuracy": ratio(scores.majority_hits, scores.rows),
            "window_rows": window_rows,
            "window_accuracy": window_accuracy,
        }


class RegressionTally:
    def __init__(self, n_targets: int, window: int) -> None:
        self.errors, self.baseline = Errors(n_targets), Errors(n_targets)
        self.last = np.zeros((1, n_targets))
        self.window = Window(window)

    def add(self, y: NDArray, prediction: NDArray, start: int) -> None:
        rows = np.flatnonzero((np.abs(y) <= LARGEST).all(axis=1))
        y, prediction = y[rows], prediction[rows]
        history = np.vstack([self.last, y])
        self.errors.add(y, prediction)
        self.baseline.add(y, history[:-1])
        self.window.add(np.abs(y - prediction).mean(axis=1), start + rows + 1)
        self.last = history[-1:]

    def figures(self) -> dict[str, Any]:
        names = "mae", "rmse", "r2"
        window_rows, window_mae = self.window.curve()
        return {
            **{name: getattr(self.errors, name) for name in names},
            **{f"last_value_{name}": getattr(self.baseline, name) for name in names},
            "task": "regression",
            "labelled_rows": self.errors.rows,
            "window_rows": window_rows,
            "window_mae": window_mae,
        }
