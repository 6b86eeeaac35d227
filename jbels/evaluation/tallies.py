"""A run's figures for each task, gathered batch by batch under the names that `Report` uses."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import LARGEST
from jbels.data.encoding.categories import Labels
from jbels.evaluation.driver import Fed
from jbels.evaluation.metrics import Baselines, Errors, Scores, Window, ratio
from jbels.evaluation.model import over_known_classes
from jbels.evaluation.probabilities import Probabilities
from jbels.learners.monitors import NINETY_PERCENT


@dataclasses.dataclass
class ClassTally:
    """`positive` is the key of the class to rank by. By default that is the second of two."""

    window: Window
    warmup: int
    positive: str | None
    scores: Scores = dataclasses.field(default_factory=Scores)
    late: Scores = dataclasses.field(default_factory=Scores)
    baselines: Baselines = dataclasses.field(default_factory=Baselines)
    probabilities: Probabilities = dataclasses.field(default_factory=Probabilities)

    def add(self, y: NDArray, fed: Fed, start: int, labels: Labels) -> None:
        """Count the labelled rows of a batch that begins at row `start`."""
        rows, prediction = np.flatnonzero(y >= 0), fed.answers["prediction"]
        self.baselines.add(y, fed.arrived, fed.known)
        self.scores.add(y[rows], prediction[rows])
        self.window.add(y[rows] == prediction[rows], start + rows + 1)
        proba = over_known_classes(fed.answers["proba"][rows], max(len(labels.values), 1))
        positive = (
            labels.index.get(self.positive, -1)
            if self.positive
            else 1
            if proba.shape[1] > 1
            else -1
        )
        self.probabilities.add(y[rows], prediction[rows], proba, positive)
        rows = rows[start + rows >= self.warmup]
        self.late.add(y[rows], prediction[rows])

    def figures(self, labels: Labels) -> dict[str, Any]:
        scores, n_classes = self.scores, len(labels.values)
        scores.widen(n_classes)
        same_name = "accuracy kappa macro_f1 balanced_accuracy confusion precision recall"
        window_rows, window_accuracy = self.window.curve()
        positive = labels.index.get(
            self.positive or "", 1 if n_classes == 2 and not self.positive else None
        )
        return {
            **{name: getattr(scores, name) for name in same_name.split()},
            **self.probabilities.figures(ranked=positive is not None),
            "task": "classification",
            "labels": labels.array(),
            "positive": None if positive is None else labels.values[positive],
            "labelled_rows": scores.rows,
            "warmup_rows": self.warmup,
            "accuracy_after_warmup": self.late.accuracy,
            "kappa_temporal": scores.gain_over(self.baselines.no_change_hits),
            "no_change_accuracy": ratio(self.baselines.no_change_hits, scores.rows),
            "majority_accuracy": ratio(self.baselines.majority_hits, scores.rows),
            "window_rows": window_rows,
            "window_accuracy": window_accuracy,
        }


@dataclasses.dataclass
class RegressionTally:
    """`last` is the latest target to have arrived, and `covered` counts rows inside an interval."""

    window: Window
    errors: Errors
    baseline: Errors
    last: NDArray
    covered: float | None = None

    @staticmethod
    def empty(window: Window, n_targets: int) -> "RegressionTally":
        errors = Errors.empty(n_targets), Errors.empty(n_targets)
        return RegressionTally(window, *errors, np.zeros(n_targets))

    def add(self, y: NDArray, fed: Fed, start: int, labels: Labels) -> None:
        rows, usable = np.flatnonzero(_labelled(y)), _labelled(fed.arrived)
        history = np.vstack([self.last, fed.arrived[usable]])
        error = np.abs(y - fed.answers["prediction"])[rows]
        self.errors.add(y[rows], fed.answers["prediction"][rows])
        self.baseline.add(y[rows], history[np.append(0, usable.cumsum())[fed.known[rows]]])
        self.window.add(error.mean(axis=1), start + rows + 1)
        self.last = history[-1]
        if "deviation" in fed.answers:
            inside = error <= NINETY_PERCENT * fed.answers["deviation"][rows]
            self.covered = (self.covered or 0.0) + float(inside.mean(axis=1).sum())

    def figures(self, labels: Labels) -> dict[str, Any]:
        names = "mae", "rmse", "r2"
        window_rows, window_mae = self.window.curve()
        return {
            **{name: getattr(self.errors, name) for name in names},
            **{f"last_value_{name}": getattr(self.baseline, name) for name in names},
            "task": "regression",
            "labelled_rows": self.errors.rows,
            "coverage": np.nan if self.covered is None else ratio(self.covered, self.errors.rows),
            "window_rows": window_rows,
            "window_mae": window_mae,
        }


def _labelled(y: NDArray) -> NDArray:
    return (np.abs(y) <= LARGEST).all(axis=1)
