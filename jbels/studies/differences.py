"""Score each learner's answers on the same rows, and give their differences an interval.

Neighbouring rows share their users, their day and the learners' states, so they are far from
independent. The interval is a jackknife that leaves out one long block of rows at a time, with
Student's t for the few blocks. It holds where rows that lie a block apart hardly depend on each
other, and it serves any metric.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import Encoder
from jbels.evaluation.metrics import Figures, new_metrics

LEVEL, N_BLOCKS = 0.95, 8
# There is no interval with fewer rows than this, nor for a ranking with fewer of either class.
LEAST_ROWS, LEAST_OF_A_CLASS = 10 * N_BLOCKS, 20
RANKING = "roc_auc", "average_precision"


@dataclasses.dataclass(frozen=True)
class Scorer:
    """`scored` tells which rows count, and `baselines` are those of a `Replay`."""

    encoder: Encoder
    y: NDArray
    scored: NDArray[np.bool_]
    baselines: Columns
    window: int = 1000
    positive: object = None

    def figures(self, answers: Columns, labels: Labels | None = None) -> Figures:
        """`labels` are the stream's classes, and then any that only this learner knows."""
        labels, y = labels or self.encoder.labels, self.y.copy()
        y[~self.scored] = np.nan if self.encoder.regression else -1
        metrics = new_metrics(self.encoder, self.window, positive=self.positive)
        metrics.add(y, self.baselines | answers, 0, labels)
        return metrics.figures(labels)

    def jackknife(self, answers: Columns, labels: Labels | None = None) -> dict[str, NDArray]:
        """Return each figure without each block in turn, if there are rows enough to tell."""
        rows, parts = np.flatnonzero(self.scored), []
        if len(rows) < LEAST_ROWS:
            return {}
        for block in np.array_split(rows, N_BLOCKS):
            rest = self.scored.copy()
            rest[block] = False
            parts.append(dataclasses.replace(self, scored=rest).figures(answers, labels))
        names = [name for name, value in parts[0].items() if isinstance(value, float)]
        if self.positive is not None:
            n_positives = np.sum(self.y[rows] == self.encoder.labels.find(self.positive))
            if min(n_positives, len(rows) - n_positives) < LEAST_OF_A_CLASS:
                names = [name for name in names if name not in RANKING]
        return {name: np.array([part[name] for part in parts]) for name in names}


def margin(left_out: NDArray) -> float:
    """Return half the width of an interval, given a difference without each block in turn."""
    from scipy.special import stdtrit

    error = math.sqrt((N_BLOCKS - 1) * np.var(left_out))
    return float(stdtrit(N_BLOCKS - 1, (1 + LEVEL) / 2) * error)
