"""A run's figures for each task, gathered batch by batch under the names that `Report` uses."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.answers.decisions import default_positive
from jbels.core.checks import check_count
from jbels.data.columns import Columns, over_known_classes, take
from jbels.data.encoding.categories import Labels, key_of
from jbels.data.encoding.encoder import Encoder
from jbels.evaluation.accumulators import (
    ConfusionMatrix,
    Decline,
    Errors,
    ProbabilityScores,
    SlidingMean,
    rank_of,
    ratio,
)
from jbels.evaluation.histories import LastRows, RankHistory
from jbels.features.lags import has_label

# Fields of a `Report`, which are of many types.
Figures = dict[str, Any]


@dataclasses.dataclass
class ClassificationMetrics:
    """`positive` is the key of the class to rank by. By default it is the second of two, or
    the first if that is rare.

    Attributes:
        decisions: The negative and the positive rows, by whether they were flagged.
    """

    window: SlidingMean
    warmup: int = 0
    positive: str | None = None
    scores: ConfusionMatrix = dataclasses.field(default_factory=ConfusionMatrix)
    after_warmup: ConfusionMatrix = dataclasses.field(default_factory=ConfusionMatrix)
    probabilities: ProbabilityScores = dataclasses.field(default_factory=ProbabilityScores)
    no_change_hits: int = 0
    majority_hits: int = 0
    cold_rows: int = 0
    rank_history: RankHistory = dataclasses.field(default_factory=RankHistory)
    decisions: NDArray | None = None

    def add(self, y: NDArray, answers: Columns, start: int, labels: Labels) -> None:
        """Count the labelled rows of a batch that begins at row `start`."""
        rows, prediction = np.flatnonzero(y >= 0), answers["prediction"]
        self.cold_rows += int(answers["cold"][rows].sum())
        self.no_change_hits += int(np.sum(y[rows] == answers["no_change"][rows]))
        self.majority_hits += int(np.sum(y[rows] == answers["majority"][rows]))
        self.scores.add(y[rows], prediction[rows])
        self.window.add(y[rows] == prediction[rows], _rows_read(answers, start, rows))
        if "proba" in answers:
            proba = over_known_classes(answers["proba"][rows], max(len(labels.values), 1))
            second = 1 if proba.shape[1] > 1 else -1
            positive = labels.find(self.positive) if self.positive else second
            self.probabilities.add(y[rows], prediction[rows], proba)
            is_positive = (y[rows] == positive).astype(int)
            ranks = rank_of(proba[:, positive] * (positive >= 0))
            self.probabilities.add_ranks(is_positive, ranks, answers["cold"][rows])
            if self.positive or proba.shape[1] <= 2:
                # A late label counts at its own row.
                numbers = answers["row"][rows].clip(0) if "row" in answers else start + rows
                self.rank_history.add(is_positive, ranks, numbers + 1)
            if "decision" in answers:
                self.decisions = np.zeros((2, 2), int) if self.decisions is None else self.decisions
                decided = (decision := answers["decision"][rows].astype(int)) >= 0
                np.add.at(self.decisions, (is_positive[decided], decision[decided]), 1)
        rows = rows[start + rows >= self.warmup]
        self.after_warmup.add(y[rows], prediction[rows])

    def rank_by(self, positive: str, labels: Labels) -> None:
        """Name the positive class. If it is another one than so far, its ranks start afresh."""
        so_far = self.positive or [*labels.index, None, None][1]
        if labels.key_for(positive) != labels.key_for(so_far):
            self.probabilities.ranks[:], self.probabilities.cold_ranks = 0, None
            self.rank_history, self.decisions = RankHistory(), None
        self.positive = positive

    def figures(self, labels: Labels) -> Figures:
        scores, n_classes = self.scores, len(labels.values)
        scores.widen(n_classes)
        same_name = "accuracy kappa macro_f1 balanced_accuracy confusion precision recall"
        same_name += " base_rate_log_loss"
        window_rows, window_accuracy = self.window.curve()
        positive = labels.index.get(labels.key_for(self.positive) or "")
        counts = scores.confusion.sum(axis=1)
        if n_classes == 2 and not self.positive:
            positive = default_positive(counts)
        ranked, flipped = positive is not None, positive == 0 and not self.positive
        return {
            **{name: getattr(scores, name) for name in same_name.split()},
            **self.probabilities.figures(ranked, flipped),
            **(self.rank_history.curves(flipped) if ranked else {}),
            **(self._decision_figures(positive) if positive is not None else {}),
            "task": "classification",
            "labels": labels.array(),
            "positive": None if positive is None else labels.array().tolist()[positive],
            "cold_start_rows": self.cold_rows,
            "labelled_rows": scores.rows,
            "warmup_rows": self.warmup,
            "accuracy_after_warmup": self.after_warmup.accuracy,
            "kappa_temporal": scores.gain_over(self.no_change_hits),
            "no_change_accuracy": ratio(self.no_change_hits, scores.rows),
            "majority_accuracy": ratio(self.majority_hits, scores.rows),
            "window_rows": window_rows,
            "window_accuracy": window_accuracy,
        }

    def _decision_figures(self, positive: int) -> Figures:
        """Without a policy, a row counts as flagged if the positive class was predicted for it."""
        confusion = self.scores.confusion
        sides = np.arange(len(confusion)) == positive
        sides = np.array([~sides, sides])
        decisions = sides @ confusion @ sides.T if self.decisions is None else self.decisions
        return {
            "positive_share": ratio(confusion[positive].sum(), confusion.sum()),
            "decision_confusion": decisions.copy(),
            "flagged_share": ratio(decisions[:, 1].sum(), decisions.sum()),
            "decision_precision": ratio(decisions[1, 1], decisions[:, 1].sum()),
            "decision_recall": ratio(decisions[1, 1], decisions[1].sum()),
        }


@dataclasses.dataclass
class RegressionMetrics:
    """A row that is predicted before any label is learned is not scored, since 0 is no guess.

    Attributes:
        covered: The rows inside their interval.
        seasonal: The errors of the seasonal naive forecast, if there is one.
    """

    window: SlidingMean
    errors: Errors
    baseline: Errors
    covered: float | None = None
    cold_rows: int = 0
    decline: Decline = dataclasses.field(default_factory=Decline)
    seasonal: Errors | None = None
    last_rows: LastRows = dataclasses.field(default_factory=LastRows)

    def add(self, y: NDArray, answers: Columns, start: int, labels: Labels) -> None:
        rows = np.flatnonzero(has_label(y) & ~answers["cold"])
        self.cold_rows += int(np.sum(has_label(y) & answers["cold"]))
        error = np.abs(y - answers["prediction"])[rows]
        self.errors.add(y[rows], answers["prediction"][rows])
        self.baseline.add(y[rows], answers["no_change"][rows])
        self.window.add(error.mean(axis=1), _rows_read(answers, start, rows))
        self.decline.add(error.mean(axis=1), np.abs(y - answers["no_change"])[rows].mean(axis=1))
        if "seasonal" in answers:
            self.seasonal = self.seasonal or Errors.empty(y.shape[1])
            self.seasonal.add(y[rows], answers["seasonal"][rows])
        self.last_rows.add(y, answers, answers.get("row", start + np.arange(len(y))))
        if "lower" in answers:
            inside = ((answers["lower"] <= y) & (y <= answers["upper"]))[rows]
            self.covered = (self.covered or 0.0) + float(inside.mean(axis=1).sum())

    def figures(self, labels: Labels) -> Figures:
        names = "mae", "rmse", "r2"
        window_rows, window_mae = self.window.curve()
        seasonal_mae = self.seasonal.mae if self.seasonal else np.nan
        return {
            "seasonal_naive_mae": seasonal_mae,
            "mase": ratio(self.errors.mae, seasonal_mae),
            **{name: getattr(self.errors, name) for name in names},
            **{f"last_value_{name}": getattr(self.baseline, name) for name in names},
            "task": "regression",
            "labelled_rows": self.errors.rows + self.cold_rows,
            "cold_start_rows": self.cold_rows,
            "coverage": np.nan if self.covered is None else ratio(self.covered, self.errors.rows),
            "window_rows": window_rows,
            "window_mae": window_mae,
        }


Metrics = ClassificationMetrics | RegressionMetrics


def _rows_read(answers: Columns, start: int, rows: NDArray) -> NDArray:
    """Rows that are scored as their labels come are out of order, and bring their own count."""
    return answers["rows_read"][rows] if "rows_read" in answers else start + rows + 1


def new_metrics(
    encoder: Encoder, window: int = 1000, warmup: int = 0, positive: object = None
) -> Metrics:
    check_count("window", window)
    check_count("warmup", warmup, least=0)
    if not encoder.regression:
        return ClassificationMetrics(SlidingMean(window), warmup, key_of(positive))
    if positive is not None:
        raise ValueError("a positive label is for classification")
    errors = Errors.empty(encoder.n_outputs), Errors.empty(encoder.n_outputs)
    return RegressionMetrics(SlidingMean(window), *errors)


@dataclasses.dataclass
class MemberMetrics:
    """A few sums for each member of a fleet. Each array has the members on its first axis."""

    sums: dict[str, NDArray] = dataclasses.field(default_factory=dict)

    def add(self, y: NDArray, answers: Columns, n_members: int, n_classes: int) -> None:
        self.count_rows(answers["member"], n_members)
        self.score(y, answers, n_members, n_classes)

    def count_rows(self, members: NDArray, n_members: int) -> None:
        self._add("rows", members, 1, n_members)

    def score(self, y: NDArray, answers: Columns, n_members: int, n_classes: int) -> None:
        self._add("labelled_rows", answers["member"], has_label(y), n_members)
        cold = has_label(y) & answers["cold"] & (y.ndim == 2)
        self._add("unscored_rows", answers["member"], cold, n_members)
        answers, y = take(answers, scored := has_label(y) & ~cold), y[scored]
        if y.ndim == 2:
            terms = {
                "mae": np.abs(y - answers["prediction"]).mean(axis=1),
                "rmse": np.square(y - answers["prediction"]).mean(axis=1),
                "last_value_mae": np.abs(y - answers["no_change"]).mean(axis=1),
            }
            if "seasonal" in answers:
                terms["seasonal_naive_mae"] = np.abs(y - answers["seasonal"]).mean(axis=1)
        else:
            terms = {"accuracy": y == answers["prediction"]}
            terms |= {f"{name}_accuracy": y == answers[name] for name in ("no_change", "majority")}
            for name, classes in ("true", y), ("predicted", answers["prediction"]):
                self._add(name, (answers["member"], classes), 1, n_members, max(n_classes, 1))
        for name, values in terms.items():
            self._add(name, answers["member"], values, n_members)

    def figures(self, members: Labels) -> dict[str, NDArray]:
        table = {"member": members.array()}
        # The newest members of a live fleet may have no label yet.
        sums = {
            name: np.pad(a, [(0, len(members.values) - len(a))] + [(0, 0)] * (a.ndim - 1))
            for name, a in self.sums.items()
        }
        table |= {k: sums.pop(k).astype(int) for k in ("rows", "labelled_rows") if k in sums}
        if not sums:
            return table
        with np.errstate(divide="ignore", invalid="ignore"):
            n_scored = table["labelled_rows"] - sums.pop("unscored_rows", 0)
            means = {name: a.T / n_scored for name, a in sums.items()}
            if "seasonal_naive_mae" in means:
                means["mase"] = means["mae"] / means["seasonal_naive_mae"]
            if "rmse" in means:
                return table | means | {"rmse": np.sqrt(means["rmse"])}
            chance = np.sum(means.pop("true") * means.pop("predicted"), axis=0)
            for name, base in ("kappa", chance), ("kappa_temporal", means["no_change_accuracy"]):
                means[name] = np.where(base < 1, (means["accuracy"] - base) / (1 - base), np.nan)
        return table | means

    def _add(self, name: str, index: NDArray | tuple, values: NDArray | int, *shape: int) -> None:
        sums, old = np.zeros(shape), self.sums.get(name, np.zeros(shape))
        sums[*map(slice, old.shape)] = old
        np.add.at(sums, index, values)
        self.sums[name] = sums
