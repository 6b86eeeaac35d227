"""A linear model over a row's hashed words, or over its ids, whose scores are features.

It is a Kalman filter with a diagonal covariance, through a softmax for classes. An update touches
only the row's own terms. Words weigh by their inverse document frequency so far, and are scaled to
length 1 together. Unlike a key's mean label, an id's weight is net of the row's other ids.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.keys import MAX_WORDS
from jbels.features.key_table import KeyModel, KeyTable, as_float32

# The prior variance of a weight: in logits, or for a quantity in units of the noise's variance.
CLASS_PRIOR, REGRESSION_PRIOR = 7.0, 1.0
ID_WEIGHT = 0.6
# The share of its certainty that a weight loses in a label. An id's history follows its quick
# changes, but nothing else follows those of a word's class.
DRIFT, WORD_DRIFT = 3e-6, 1e-3
# After the first few labels, an error counts as no more than `REACH` mean ones.
FIRST_LABELS, REACH, SPREAD_MEMORY = 8, 50, 1000
MAX_KEYS, MAX_VALUES = 2**19, 2**24
# The key of the term that every row has.
CONSTANT = -(2**63)

LABELS, SPREADS = 1, 2
LABEL_ROW, ROWS = 0, 1


def new_table() -> KeyTable:
    return KeyTable.empty(2, SPREADS + 1)


def settings(kind: str, regression: bool) -> tuple[bool, float, float, float]:
    drift = DRIFT if regression or kind == "ids" else WORD_DRIFT
    return regression, REGRESSION_PRIOR if regression else CLASS_PRIOR, ID_WEIGHT, drift


def make_room(table: KeyTable, regression: bool, y: Sequence[float] | NDArray) -> None:
    """Make room for a label that was refused."""
    n_outputs = len(y) if regression else int(y[0]) + 1
    if 2 * n_outputs > table.values.shape[1]:
        table.widen(2 * n_outputs, SPREADS + n_outputs)
    else:
        table.make_room(min(MAX_KEYS, max(MAX_VALUES // table.values.shape[1], 4 * MAX_WORDS)))


class SparseModel(KeyModel):
    """For each output, an entry has its weight, and how much of the prior variance is gone.

    Ids are negative, words are positive, and 0 is padding.
    """

    def __init__(
        self,
        keys: NDArray,
        stamps: NDArray,
        values: NDArray,
        totals: NDArray,
        regression: bool,
        prior: float,
        id_weight: float,
        drift: float,
    ) -> None:
        super().__init__(keys, stamps, values, totals)
        self.regression, self.prior = regression, prior
        self.id_weight, self.drift = id_weight, drift

    def event(self, keys: Sequence[int], inputs: Sequence[float], counted: bool) -> list[float]:
        """Return the quantities, or the roots of the probabilities, which spread small ones."""
        scores = self._scores(self._terms(keys))
        return as_float32(scores if self.regression else np.sqrt(scores))

    def label(self, keys: Sequence[int], y: Sequence[float]) -> bool:
        n_outputs = self.values.shape[1] // 2
        if self.room <= MAX_WORDS or (len(y) if self.regression else y[0] + 1) > n_outputs:
            return False
        terms = self._terms(keys)
        scores, weights = self._scores(terms), np.array([*terms.values()])[:, None]
        self.totals[LABELS] += 1
        entries = [self.index[key] if key in self.index else self.add(key) for key in terms]
        self.stamps[entries, LABEL_ROW] = self.totals[LABELS]
        self.stamps[entries, ROWS] += 1
        if self.regression:
            error, curvature = self._bounded(y - scores), np.ones(n_outputs)
        else:
            error, curvature = (np.arange(n_outputs) == y[0]) - scores, scores * (1 - scores)
        means, explained = (self.values[entries, i::2].astype(float) for i in (0, 1))
        gains = np.maximum(self.prior - explained, 0) * weights
        damping = 1 / (1 + curvature * (gains * weights).sum(axis=0))
        self.values[entries, ::2] = means + gains * damping * error
        explained += gains * gains * damping * curvature
        self.values[entries, 1::2] = (1 - self.drift * curvature) * explained
        return True

    def _terms(self, keys: Sequence[int]) -> dict[int, float]:
        rows = {
            k: self.stamps[self.index[k], ROWS] if k in self.index else 0 for k in keys if k > 0
        }
        rarity = {k: 1 + math.log((1 + self.totals[LABELS]) / (1 + n)) for k, n in rows.items()}
        length = math.hypot(*rarity.values())
        weights = {key: rarity[key] / length if key > 0 else self.id_weight for key in keys if key}
        return {CONSTANT: 1.0} | weights

    def _scores(self, terms: dict[int, float]) -> NDArray:
        known = {self.index[key]: weight for key, weight in terms.items() if key in self.index}
        scores = np.array([*known.values()]) @ self.values[[*known], ::2].astype(float)
        if self.regression:
            return scores
        odds = np.exp(scores - scores.max())
        return odds / odds.sum()

    def _bounded(self, error: NDArray) -> NDArray:
        spread, n_labels = self.totals[SPREADS:], self.totals[LABELS]
        reach = np.where((n_labels > FIRST_LABELS) & (spread > 0), REACH * spread, np.inf)
        error = error.clip(-reach, reach)
        spread += (np.abs(error) - spread) / min(n_labels, SPREAD_MEMORY)
        return error
