"""The history of each key of one column: its counts, recency, label means and usual amounts.

Sums fade by the rows that have passed, not by the clock. So one ladder of half-lives suits any
rate of events, and no wild time can wipe a history. A label fades from when it arrives.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.features.key_table import KeyModel, KeyTable, as_float32

HALF_LIVES = np.array([32.0, 320.0, 3200.0, 32_000.0, 320_000.0])
# These means run over about so many of a key's own labels or amounts.
LATEST_MEMORY, RECENT_MEMORY, USUAL_MEMORY = 1.5, 8, 200
# The mean of all labels runs over so many.
MEAN_MEMORY = 100_000
# After the first few labels, one counts as no further from the mean than `REACH` mean deviations,
# or `OWN_REACH` times as far as its key's latest. An amount counts as at most `REACH` usual ones.
FIRST_LABELS, REACH, OWN_REACH, LARGEST = 8, 50, 4, 1e15
# A column whose values hardly ever come again keeps fewer keys.
MAX_KEYS, MAX_UNIQUE_KEYS, MIN_RETURNS = 2**20, 2**16, 0.01

EVENTS, RETURNS, LABELS, MEAN, SPREAD, N_TOTALS = range(1, 7)
EVENT_ROW, LABEL_ROW, EVENT_TIME = range(3)
# An entry's values. `WEIGHTS` and `SUMS` are of its labels, and each amount has two means.
COUNTS, WEIGHTS, SUMS = (slice(i * len(HALF_LIVES), (i + 1) * len(HALF_LIVES)) for i in range(3))
SEEN, LABELLED, UNLABELLED, LATEST, RECENT, AMOUNTS = range(SUMS.stop, SUMS.stop + 6)


def new_table(n_amounts: int) -> KeyTable:
    return KeyTable.empty(AMOUNTS + 2 * n_amounts, N_TOTALS)


def max_keys(table: KeyTable) -> int:
    recurs = table.totals[RETURNS] >= MIN_RETURNS * table.totals[EVENTS]
    return MAX_KEYS if recurs else MAX_UNIQUE_KEYS


class KeyHistory(KeyModel):
    """Every feature is 0 for a key without a past. The key 0 stands for a row to pass over."""

    def __init__(
        self, keys: NDArray, stamps: NDArray, values: NDArray, totals: NDArray, n_amounts: int
    ) -> None:
        super().__init__(keys, stamps, values, totals)
        self._none = [0.0] * (2 * len(HALF_LIVES) + 5 + 2 * n_amounts)

    def event(self, keys: Sequence[int], inputs: Sequence[float], counted: bool) -> list[float]:
        """`inputs` are the event's time, or NaN, and its amounts."""
        if counted and not self.room:
            return []
        time, amounts = inputs[0], as_float32(np.clip(inputs[1:], -LARGEST, LARGEST))
        entry = self.index.get(keys[0])
        features = self._none if entry is None else self._describe(entry, time, amounts)
        if counted and keys[0]:
            self.totals[RETURNS] += entry is not None
            self._count(self.add(keys[0]) if entry is None else entry, time, amounts)
            self.totals[EVENTS] += 1
        return as_float32(features)

    def label(self, keys: Sequence[int], y: Sequence[float]) -> bool:
        if (entry := self.index.get(keys[0])) is None:
            return True
        values, totals, label = self.values[entry].astype(float), self.totals, y[0]
        if totals[LABELS] >= FIRST_LABELS and totals[SPREAD]:
            latest = abs(values[LATEST] - totals[MEAN]) if values[LABELLED] else 0
            reach = max(REACH * totals[SPREAD], OWN_REACH * latest, 1)
            label = min(max(label, totals[MEAN] - reach), totals[MEAN] + reach)
        totals[LABELS] += 1
        rate = 1 / min(totals[LABELS], MEAN_MEMORY)
        totals[MEAN] += rate * (label - totals[MEAN])
        totals[SPREAD] += rate * (abs(label - totals[MEAN]) - totals[SPREAD])
        fading = self._fading(entry, LABEL_ROW)
        values[WEIGHTS], values[SUMS] = fading * values[WEIGHTS] + 1, fading * values[SUMS] + label
        values[LABELLED], values[UNLABELLED] = values[LABELLED] + 1, 0
        for mean, memory in (LATEST, LATEST_MEMORY), (RECENT, RECENT_MEMORY):
            values[mean] += (label - values[mean]) / min(values[LABELLED], memory)
        self.values[entry], self.stamps[entry, LABEL_ROW] = values, totals[EVENTS]
        return True

    def _fading(self, entry: int, stamp: int) -> NDArray:
        rows = self.totals[EVENTS] - self.stamps[entry, stamp]
        return np.exp2(-np.minimum(rows / HALF_LIVES, 64))

    def _describe(self, entry: int, time: float, amounts: list[float]) -> list[float]:
        values, stamps, mean = (
            self.values[entry].astype(float),
            self.stamps[entry],
            self.totals[MEAN],
        )
        fading = self._fading(entry, LABEL_ROW)
        weights, means = fading * values[WEIGHTS], values[AMOUNTS:].reshape(-1, 2)
        return [
            *np.log1p(self._fading(entry, EVENT_ROW) * values[COUNTS]),
            _recency(self.totals[EVENTS] - stamps[EVENT_ROW]),
            _recency(time - float(stamps[EVENT_TIME])),
            math.log1p(values[UNLABELLED]),
            # A key starts as if it had one label at the mean of all.
            *(fading * values[SUMS] - mean * weights) / (weights + 1),
            *(values[[LATEST, RECENT]] - mean if values[LABELLED] else (0, 0)),
            *(
                _contrast(value, usual)
                for amount, (usual, recent) in zip(amounts, means, strict=True)
                for value in (amount, recent)
            ),
        ]

    def _count(self, entry: int, time: float, amounts: list[float]) -> None:
        values = self.values[entry].astype(float)
        values[COUNTS] = self._fading(entry, EVENT_ROW) * values[COUNTS] + 1
        values[[SEEN, UNLABELLED]] += 1
        for amount, means in zip(amounts, values[AMOUNTS:].reshape(-1, 2), strict=True):
            reach = REACH * abs(means[0]) or LARGEST
            memories = np.minimum(values[SEEN], [USUAL_MEMORY, RECENT_MEMORY])
            means += (min(max(amount, -reach), reach) - means) / memories
        self.values[entry] = values
        self.stamps[entry, [EVENT_ROW, EVENT_TIME]] = self.totals[EVENTS], time


def _recency(gap: float) -> float:
    return 1 / (1 + math.log1p(abs(gap)) / 8) if math.isfinite(gap) else 0


def _contrast(value: float, usual: float) -> float:
    """For positive numbers this rises with their ratio, and it stays between -1 and 1."""
    return (value - usual) / (abs(value) + abs(usual) or 1)
