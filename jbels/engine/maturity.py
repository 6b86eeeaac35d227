"""Hold a backtest's early labels until their rows mature, where one class's labels come sooner.

Complaints about fraud come within hours, and the other labels after a month. A learner that took
each label as it came would first see nothing but fraud, and at the end of the file none. A label is
only ever delayed here, so no prediction can use one before its time.
"""

import copy
import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoded, Encoder, first_rows
from jbels.data.limits import UNLIMITED
from jbels.data.table import Table

# A class with so many labels comes sooner if the means of the logs of the waits differ by so many
# standard errors, and the others wait so many times as long, or so many of their deviations longer.
MIN_LABELS, MIN_Z_SCORE, SOONER_FACTOR, SOONER_SIGMAS = 3, 5.0, 2.0, 0.5
# A row is mature after the mean wait of the slowest class, plus so many of its deviations.
MATURE_SIGMAS = 2.0
# A lead under `SOONER_FACTOR` skews only a young stream, while fresh labels help an old one. So the
# holding ends gradually, between so many mature ages from the start.
YOUNG_AGES, OLD_AGES = 10, 30


@dataclasses.dataclass
class Maturity:
    """The waits for labels, by class. They are tested again after every `SAMPLE_ROWS` rows.

    Attributes:
        sums: For each class, the sums of 1, `w`, `w**2`, `log1p(w)` and its square over its waits.
        shortest: The shortest wait of each class.
        age: The age at which a row is mature, in the units of the clock.
        holds_all: Whether a class has been found to come sooner.
        holds_at_first: Whether one comes a little sooner.
        start: The time of the first row.
        tested: The classes that had enough labels for the last test.
        too_soon: A label of any other class is held if it waits less than this.
        n_held: How many labels have been held.
        split: In regression, the classes are the first targets up to this, and those above it.
    """

    sums: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, 5)))
    shortest: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    rows: int = 0
    age: float = 0.0
    holds_all: bool = False
    tested: list[int] = dataclasses.field(default_factory=list)
    too_soon: float = 0.0
    n_held: int = 0
    split: float = 0.0
    holds_at_first: bool = False
    start: float = 0.0

    @staticmethod
    def of(encoder: Encoder, table: Table, names: dict[str, str]) -> "Maturity | None":
        """Start with the verdict on a table's first rows, if it has label times."""
        if not encoder.roles.label_time:
            return None
        block, sample = first_rows(table).renamed(names), Maturity()
        first = copy.deepcopy(encoder).encode(block, table, UNLIMITED, skip_bad_rows=True)
        if encoder.regression and len(known := first.y[np.isfinite(first.y[:, 0]), 0]):
            sample.split = float(known.mean())
        sample.start = float(first.time[0]) if first.time is not None and len(first.x) else 0.0
        sample._count(sample._classes(first.y), _waits(first))
        sample._test()
        return dataclasses.replace(sample, sums=sample.sums[:0], shortest=sample.shortest[:0])

    def label_times(self, batch: Encoded) -> NDArray:
        """Take the next rows, and return the times at which their labels are learned."""
        assert batch.time is not None and batch.label_time is not None
        times, waits = batch.label_time.astype(float), _waits(batch)
        cuts = range(SAMPLE_ROWS - self.rows % SAMPLE_ROWS, len(waits), SAMPLE_ROWS)
        for rows in np.split(np.arange(len(waits)), cuts):
            y, wait = self._classes(batch.y[rows]), waits[rows]
            is_early = self.holds_all | ((wait < self.too_soon) & ~np.isin(y, self.tested))
            n_ages = (batch.time[rows] - self.start) / (self.age or 1)
            share = self.holds_at_first * np.interp(n_ages, [YOUNG_AGES, OLD_AGES], [1, 0])
            age = self.age * np.maximum(is_early, share)
            held = rows[is_held := (wait < age) & (y >= 0)]
            times[held] = batch.time[held] + age[is_held]
            self._count(y, wait)
            self.rows, self.n_held = self.rows + len(rows), self.n_held + len(held)
            if self.rows % SAMPLE_ROWS == 0:
                self._test()
        return times

    def _classes(self, y: NDArray) -> NDArray:
        return y if y.ndim == 1 else np.where(np.isnan(y[:, 0]), -1, y[:, 0] > self.split)

    def _count(self, y: NDArray, waits: NDArray) -> None:
        usable = (y >= 0) & np.isfinite(waits)
        y, waits, logs = y[usable], waits[usable], np.log1p(waits[usable])
        n_new = max(y.max(initial=-1) + 1 - len(self.sums), 0)
        self.sums = np.pad(self.sums, ((0, n_new), (0, 0)))
        self.shortest = np.pad(self.shortest, (0, n_new), constant_values=np.inf)
        np.add.at(self.sums, y, np.column_stack([np.ones(len(y)), waits, waits**2, logs, logs**2]))
        np.minimum.at(self.shortest, y, waits)

    def _test(self) -> None:
        self.tested = np.flatnonzero(self.sums[:, 0] >= MIN_LABELS).tolist()
        if not self.tested:
            return
        sums = self.sums[self.tested]
        n, total = sums[:, 0], sums.sum(axis=0)
        _, mean, square, log_mean, log_square = sums.T / n
        if len(self.tested) > 1:
            _, other_mean, _, other_log_mean, other_log_square = (total - sums).T / (total[0] - n)
            variance = max(total[4] / total[0] - (total[3] / total[0]) ** 2, 0)
            error = np.sqrt(variance * (1 / n + 1 / (total[0] - n)))
            lead, spread = other_log_mean - log_mean, _deviation(other_log_mean, other_log_square)
            is_clear = lead > MIN_Z_SCORE * error + 1e-6
            self.holds_all |= bool(np.any(is_clear & (other_mean > SOONER_FACTOR * mean)))
            self.holds_at_first |= bool(np.any(is_clear & (lead > SOONER_SIGMAS * spread)))
        # The bound by the logs withstands a wild label time, and the other is tighter without one.
        slowest = log_mean.argmax()
        ages = _upper_bound(mean, square), np.expm1(_upper_bound(log_mean, log_square))
        self.age = float(min(age[slowest] for age in ages))
        enough = total[0] >= SAMPLE_ROWS / 2
        self.too_soon = float(self.shortest[self.tested].min() / SOONER_FACTOR) if enough else 0.0


def _waits(batch: Encoded) -> NDArray:
    assert batch.time is not None and batch.label_time is not None
    return np.fmax(batch.label_time - batch.time, 0)


def _upper_bound(mean: NDArray, mean_square: NDArray) -> NDArray:
    return mean + MATURE_SIGMAS * _deviation(mean, mean_square)


def _deviation(mean: NDArray, mean_square: NDArray) -> NDArray:
    return np.sqrt(np.maximum(mean_square - mean**2, 0))
