"""The sums behind the metrics, gathered block by block in memory that does not grow."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
METRICS = ("accuracy", "kappa", "kappa_temporal", "macro_f1", "balanced_accuracy")
CONFIDENCE_BINS = 15
# Rows are ranked by their log-odds, to the nearest 1/128 within ±16.
N_RANKS, MAX_LOG_ODDS = 4096, 16.0
MIN_PROBABILITY = 1e-7


def ratio(a: float, b: float) -> float:
    """Return `a / b`, or NaN when that is undefined."""
    return float(a / b) if b else math.nan


@dataclasses.dataclass
class ConfusionMatrix:
    """The confusion matrix, which gains classes as they come."""

    confusion: Ints = dataclasses.field(default_factory=lambda: np.zeros((0, 0), np.int64))

    def add(self, y: Ints, prediction: Ints) -> None:
        """Count labelled rows."""
        self.widen(int(max(y.max(initial=-1), prediction.max(initial=-1))) + 1)
        np.add.at(self.confusion, (y, prediction), 1)

    def widen(self, n_classes: int) -> None:
        if n_classes > len(self.confusion):
            self.confusion = np.pad(self.confusion, (0, n_classes - len(self.confusion)))

    @property
    def rows(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return ratio(self.confusion.trace(), self.rows)

    @property
    def kappa(self) -> float:
        """Cohen's kappa: the gain over guessing with the same class frequencies."""
        shares = self.confusion / max(self.rows, 1)
        chance = shares.sum(axis=0) @ shares.sum(axis=1)
        return ratio(self.accuracy - chance, 1 - chance)

    @property
    def base_rate_log_loss(self) -> float:
        """That of giving every row the classes' shares, which is their entropy."""
        counts = self.confusion.sum(axis=1)
        counts = counts[counts > 0]
        return ratio(counts @ np.log(self.rows / counts), self.rows)

    def gain_over(self, hits: int) -> float:
        """Return the share of a baseline's errors that are avoided, given its hits."""
        return ratio(self.confusion.trace() - hits, self.rows - hits)

    @property
    def precision(self) -> NDArray[np.float64]:
        return _ratios(self.confusion.diagonal(), self.confusion.sum(axis=0))

    @property
    def recall(self) -> NDArray[np.float64]:
        return _ratios(self.confusion.diagonal(), self.confusion.sum(axis=1))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occurred or were predicted."""
        totals = self.confusion.sum(axis=0) + self.confusion.sum(axis=1)
        return _defined_mean(_ratios(2 * self.confusion.diagonal(), totals))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occurred."""
        return _defined_mean(self.recall)


@dataclasses.dataclass
class ProbabilityScores:
    """Sums of losses, and counts by confidence and by the positive class's rank.

    Attributes:
        bins: For each band of confidence, the rows, their summed confidence and their hits.
        ranks: For each rank, the negative and the positive rows.
        cold_ranks: The same for those that came before any label, which no threshold flags.
    """

    rows: int = 0
    log_loss: float = 0.0
    brier: float = 0.0
    bins: NDArray = dataclasses.field(default_factory=lambda: np.zeros((3, CONFIDENCE_BINS)))
    ranks: NDArray = dataclasses.field(default_factory=lambda: np.zeros((2, N_RANKS), np.int64))
    cold_ranks: NDArray | None = None

    def add(self, y: NDArray, prediction: NDArray, proba: NDArray) -> None:
        """Count labelled rows, but for their ranks."""
        rows, proba = np.arange(len(y)), proba.astype(float)
        right, confidence = proba[rows, y], proba[rows, prediction]
        self.rows += len(y)
        self.log_loss -= float(np.log(np.maximum(right, MIN_PROBABILITY)).sum())
        self.brier += float(np.sum(proba**2) + np.sum(1 - 2 * right))
        band = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        for sums, values in zip(self.bins, (None, confidence, y == prediction), strict=True):
            sums += np.bincount(band, values, CONFIDENCE_BINS)

    def add_ranks(self, is_positive: Ints, ranks: Ints, cold: NDArray[np.bool_]) -> None:
        np.add.at(self.ranks, (is_positive, ranks), 1)
        if cold.any():
            self.cold_ranks = 0 * self.ranks if self.cold_ranks is None else self.cold_ranks
            np.add.at(self.cold_ranks, (is_positive[cold], ranks[cold]), 1)

    def figures(self, ranked: bool, flipped: bool = False) -> dict[str, float | NDArray]:
        """`flipped` ranks by the other of two classes."""
        ranks = self.ranks[::-1, ::-1] if flipped else self.ranks
        cold = 0 * ranks if self.cold_ranks is None else self.cold_ranks
        cold = cold[::-1, ::-1] if flipped else cold
        roc_auc, average_precision = areas(ranks) if ranked else (math.nan, math.nan)
        return {
            "log_loss": ratio(self.log_loss, self.rows),
            "brier": ratio(self.brier, self.rows),
            "calibration_error": ratio(np.abs(self.bins[1] - self.bins[2]).sum(), self.rows),
            "reliability": np.vstack([self.bins[0], self.bins[1:] / np.maximum(self.bins[0], 1)]).T,
            "roc_auc": roc_auc,
            "average_precision": average_precision,
            "precision_recall": _precision_recall((ranks - cold) * ranked, ranks[1].sum()),
        }


def rank_of(probability: NDArray) -> Ints:
    p = np.clip(probability.astype(float), 1e-12, 1 - 1e-12)
    rank = (np.log(p / (1 - p)) + MAX_LOG_ODDS) * N_RANKS / (2 * MAX_LOG_ODDS)
    return rank.clip(0, N_RANKS - 1).astype(int)


def areas(ranks: NDArray) -> tuple[float, float]:
    """Return the ROC-AUC and the average precision of negative and positive rows by rank."""
    negatives, positives = ranks[:, ::-1].astype(float)
    found, false = positives.cumsum(), negatives.cumsum()
    area, precision = negatives @ (found - positives / 2), found / np.maximum(found + false, 1)
    return ratio(area, found[-1] * false[-1]), ratio(positives @ precision, found[-1])


def _precision_recall(ranks: NDArray, n_positives: int) -> NDArray:
    """Return a threshold, and the precision and the recall there, for each rank of a positive."""
    false, found = ranks[:, ::-1].cumsum(axis=1)
    log_odds = MAX_LOG_ODDS * (2 * np.arange(N_RANKS)[::-1] / N_RANKS - 1)
    curve = 1 / (1 + np.exp(-log_odds)), _ratios(found, found + false), found / max(n_positives, 1)
    return np.column_stack(curve)[ranks[1, ::-1] > 0]


@dataclasses.dataclass
class Errors:
    """Regression errors. With several targets, each figure is the mean of theirs."""

    absolute: NDArray
    squared: NDArray
    mean: NDArray
    scatter: NDArray
    rows: int = 0

    @staticmethod
    def empty(n_targets: int) -> "Errors":
        return Errors(*np.zeros((4, n_targets)))

    def add(self, y: NDArray[np.float64], prediction: NDArray[np.floating]) -> None:
        if len(y) == 0:
            return
        shift, share = y.mean(axis=0) - self.mean, len(y) / (self.rows + len(y))
        self.scatter += len(y) * y.var(axis=0) + self.rows * share * shift**2
        self.mean += share * shift
        self.absolute += np.abs(y - prediction).sum(axis=0)
        self.squared += np.square(y - prediction).sum(axis=0)
        self.rows += len(y)

    @property
    def mae(self) -> float:
        return ratio(self.absolute.mean(), self.rows)

    @property
    def rmse(self) -> float:
        return ratio(np.sqrt(self.squared).mean(), math.sqrt(self.rows))

    @property
    def r2(self) -> float:
        return 1 - _defined_mean(_ratios(self.squared, self.scatter))


@dataclasses.dataclass
class Decline:
    """How much larger a learner's error is in the latest rows than in its best stretch.

    Errors are medians, and relative to a baseline's, so that neither spikes nor units count.

    Attributes:
        best: The least relative error of a stretch of `ROWS` rows, or else the baseline's own.
        recent: The learner's and the baseline's errors in the latest `ROWS` rows.
    """

    ROWS = 200

    count: int = 0
    best: float = 1.0
    recent: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 2)))

    def add(self, errors: NDArray, baseline_errors: NDArray) -> None:
        rows = np.concatenate([self.recent, np.column_stack([errors, baseline_errors])])
        start = len(self.recent) - self.count % self.ROWS
        stop = start + (len(rows) - start) // self.ROWS * self.ROWS
        if stop > start:
            ratios = _ratios(*np.median(rows[start:stop].reshape(-1, self.ROWS, 2), axis=1).T)
            self.best = float(np.min(ratios, initial=self.best, where=ratios > 0))
        self.count, self.recent = self.count + len(errors), rows[-self.ROWS :].copy()

    @property
    def factor(self) -> float:
        return ratio(*np.median(self.recent, axis=0)) / self.best if self.count else math.nan


@dataclasses.dataclass
class SlidingMean:
    """The mean of a value over the last `size` labelled rows, sampled along the stream.

    Samples start one row apart. Whenever there are too many, every second one is dropped.
    """

    MAX_SAMPLES = 2000

    size: int
    count: int = 0
    stride: int = 1
    last_row: int = 0
    recent: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    rows: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    means: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))

    def add(self, values: NDArray, rows: Ints) -> None:
        """Take the next values, with the number of stream rows read at each."""
        if len(values) == 0:
            return
        recent = np.concatenate([self.recent, values])
        sums = np.append(0, np.cumsum(recent))
        due = np.arange((-self.count - 1) % self.stride, len(values), self.stride)
        ends = due + len(self.recent) + 1
        starts = np.maximum(ends - self.size, 0)
        self.rows = np.append(self.rows, rows[due])
        self.means = np.append(self.means, (sums[ends] - sums[starts]) / (ends - starts))
        self.recent, self.last_row = recent[-self.size :], int(rows[-1])
        self.count += len(values)
        while len(self.rows) > self.MAX_SAMPLES:
            self.rows, self.means = self.rows[1::2], self.means[1::2]
            self.stride *= 2

    def curve(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return the samples' rows and means, ending with the latest row."""
        if self.count % self.stride == 0:
            return self.rows, self.means
        return np.append(self.rows, self.last_row), np.append(self.means, self.recent.mean())


def _ratios(a: NDArray, b: NDArray) -> NDArray[np.float64]:
    return np.divide(a, b, out=np.full(len(a), np.nan), where=b > 0)


def _defined_mean(values: NDArray[np.float64]) -> float:
    return ratio(np.nansum(values), np.sum(~np.isnan(values)))
