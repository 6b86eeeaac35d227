"""Metrics, accumulated block by block in memory that does not grow."""

import math

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
METRICS = ("accuracy", "kappa", "kappa_temporal", "macro_f1", "balanced_accuracy")


def ratio(a: float, b: float) -> float:
    """Return `a / b`, or NaN when that is undefined."""
    return float(a / b) if b else math.nan


class Scores:
    """The confusion matrix, and the hits of two baselines on the same rows.

    The no-change baseline repeats the last label, and the majority baseline gives the most
    frequent so far. Both see each label before the next row, and miss the first row.
    """

    def __init__(self, n_classes: int) -> None:
        self.confusion = np.zeros((n_classes, n_classes), np.int64)
        self.last_label = -1
        self.no_change_hits = 0
        self.majority_hits = 0

    def add(self, y: Ints, prediction: Ints) -> None:
        """Count labelled rows, in stream order."""
        if len(y) == 0:
            return
        self.no_change_hits += int(np.sum(y == np.append(self.last_label, y[:-1])))
        self.majority_hits += int(np.sum(y == _running_majority(self.confusion.sum(axis=1), y)))
        self.last_label = int(y[-1])
        np.add.at(self.confusion, (y, prediction), 1)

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
    def kappa_temporal(self) -> float:
        """The gain over the no-change baseline."""
        return ratio(self.confusion.trace() - self.no_change_hits, self.rows - self.no_change_hits)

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


class Errors:
    """Regression errors. With several targets, each figure is the mean of theirs."""

    def __init__(self, n_targets: int) -> None:
        self.rows = 0
        self.absolute, self.squared, self.mean, self.scatter = np.zeros((4, n_targets))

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


class Window:
    """The mean of a value over the last `size` labelled rows, sampled along the stream.

    Samples start one row apart. Whenever there are too many, every second one is dropped.
    """

    MOST_SAMPLES = 2000

    def __init__(self, size: int) -> None:
        self.size = size
        self.recent = np.zeros(0)
        self.count = 0
        self.stride = 1
        self.last_row = 0
        self.rows = np.zeros(0, np.int64)
        self.means = np.zeros(0)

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
        while len(self.rows) > self.MOST_SAMPLES:
            self.rows, self.means = self.rows[1::2], self.means[1::2]
            self.stride *= 2

    def curve(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return the samples' rows and means, ending with the latest row."""
        if self.count % self.stride == 0:
            return self.rows, self.means
        return np.append(self.rows, self.last_row), np.append(self.means, self.recent.mean())


def _running_majority(counts: Ints, y: Ints) -> Ints:
    """Return the most frequent class before each row, or -1 before any.

    Counts only rise, so the leader is a running maximum over the rows: no table of rows by classes.
    """
    order = np.argsort(y, kind="stable")
    tally = np.empty(len(y), np.int64)
    tally[order] = np.arange(len(y)) - np.searchsorted(y[order], y[order]) + 1
    # One number ranks by count first, and gives a tie to the lower class.
    n = len(counts)
    rank = (tally + counts[y]) * n + (n - 1 - y)
    start = counts.max() * n + (n - 1 - counts.argmax())
    best = np.maximum.accumulate(np.append(start, rank[:-1]))
    return np.where(best < n, -1, n - 1 - best % n)


def _ratios(a: NDArray, b: NDArray) -> NDArray[np.float64]:
    return np.divide(a, b, out=np.full(len(a), np.nan), where=b > 0)


def _defined_mean(values: NDArray[np.float64]) -> float:
    return ratio(np.nansum(values), np.sum(~np.isnan(values)))
