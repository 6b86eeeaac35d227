"""Keep the clock's own features from a learner, until late labels show that they matter.

Under a delay, the rows to predict lie in hours, weekdays and seasons whose labels have not come.
A learner that has fitted noise to the earlier ones is then far off, so these features read as 0
until one of their group is correlated with the labels that have arrived.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.dates import CLOCK_WIDTH, WEEK_WIDTH
from jbels.data.encoding.encoder import Encoder
from jbels.features.lags import has_label

# The test is made again and again, so it asks for many standard errors.
MIN_LABELS, MIN_Z_SCORE = 30, 4.5
# It is made 2^8 times while the number of labels doubles. In between, an engine can count on it.
TEST_BITS = 8
# Classes are folded into this many, which bounds the cost.
N_CLASSES = 8


def time_features(encoder: Encoder) -> dict[int, int]:
    """Return the group of each feature of the clock: the hour, the weekday or the long run."""
    field = encoder.features.fields.get(encoder.roles.time or "")
    if field is None or field.slot is None or field.kind == "category":
        return {}
    groups = [0] * CLOCK_WIDTH * field.clock + [1] * WEEK_WIDTH * field.calendar
    return dict(enumerate(groups + [2] * (field.width - len(groups)), field.slot))


@dataclasses.dataclass
class TimeGate:
    """Which of the clock's features are open, and the sums behind their correlations.

    Attributes:
        sums: For each feature and target, the sums of 1, x, y, x^2, y^2 and xy.
    """

    is_open: NDArray[np.bool_]
    sums: NDArray | None = None

    def advance(self, x: NDArray, y: NDArray, n_known: NDArray, groups: NDArray) -> NDArray:
        """Take the clock's features and the labels of the rows that have arrived.

        Returns which features are open for rows that each know the first so many of those.
        """
        usable = has_label(y)
        n_known, x, y = np.append(0, usable.cumsum())[n_known], x[usable], y[usable]
        is_open = self.is_open[None]
        if len(y) == 0 or is_open.all():
            return np.repeat(is_open, len(n_known), axis=0)
        if self.sums is None:
            self.sums = np.zeros((6, x.shape[1], y.shape[1] if y.ndim == 2 else N_CLASSES))
        if y.ndim == 1:
            # Classes that have never come have sums of 0, and are left out.
            n_classes = 1 + np.flatnonzero(self.sums[2, 0]).max(initial=(y % N_CLASSES).max())
            y = y[:, None] % N_CLASSES == np.arange(n_classes)
        # The axes are the features, the targets and the rows.
        x, y = np.ascontiguousarray(x.T, float)[:, None], np.ascontiguousarray(y.T, float)[None]
        terms = np.ones((1, 1, x.shape[2])), x.copy(), y.copy(), x * x, y * y, x * y
        for sums, term in zip(self.sums, terms, strict=True):
            term[..., 0] += sums[: term.shape[0], : term.shape[1]]
            term.cumsum(axis=2, out=term)
        n, sx, sy, sxx, syy, sxy = terms
        self.sums[0], self.sums[1], self.sums[3] = n[..., -1], sx[..., -1], sxx[..., -1]
        for i in 2, 4, 5:
            self.sums[i, :, : y.shape[1]] = terms[i][..., -1]
        tested = np.flatnonzero(n[0, 0] % _test_interval(n[0, 0]) == 0)
        n, sx, sy, sxx, syy, sxy = (term[..., tested] for term in terms)
        spreads = [n * squares - total**2 for total, squares in ((sx, sxx), (sy, syy))]
        # What is constant gets a spread from rounding.
        varied = (spreads[0] > 1e-9 * n * sxx) & (spreads[1] > 1e-9 * n * syy) & (n >= MIN_LABELS)
        proven = varied & (n * (n * sxy - sx * sy) ** 2 > MIN_Z_SCORE**2 * spreads[0] * spreads[1])
        if not proven[~self.is_open].any():
            return np.repeat(is_open, len(n_known), axis=0)
        by_group = proven.any(axis=1).T @ (groups[:, None] == groups)
        is_open = np.logical_or.accumulate(np.vstack([is_open, by_group]))
        self.is_open = is_open[-1].copy()
        return is_open[np.searchsorted(tested, n_known)]


def labels_until_test(gate: TimeGate | None) -> int:
    """Return after how many more labels a gate may first open."""
    n_labels = 0 if gate is None or gate.sums is None else int(gate.sums[0, 0, 0])
    interval = int(_test_interval(np.array(n_labels)))
    return max(interval - n_labels % interval, MIN_LABELS - n_labels)


def _test_interval(n_labels: NDArray) -> NDArray:
    return 2.0 ** np.maximum(np.frexp(n_labels)[1] - 1 - TEST_BITS, 0)
