"""Predictions of a state that learns nothing from the rows."""

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, join, widened
from jbels.engine.backends.programs import for_device
from jbels.learners.functional import predict
from jbels.learners.protocol import State

# Rows that are only predicted are cut and padded to this many, so that one program serves.
PREDICTED_ROWS = 256


def predict_in_blocks(state: State, x: NDArray, n_rows: int = PREDICTED_ROWS) -> Columns:
    """All blocks have one length, so that no bit of a row's answer depends on its company."""
    parts = []
    for start in range(0, len(x), n_rows):
        rows = widened(x[start : start + n_rows], state.n_features)
        padded = rows if len(rows) == n_rows else np.pad(rows, ((0, n_rows - len(rows)), (0, 0)))
        output = vars(predict(state, for_device(padded)))
        names = ["prediction", "proba", "deviation", "margins"]
        names = [name for name in names if output[name] is not None]
        parts.append({name: np.asarray(output[name])[: len(rows)] for name in names})
    return join(*parts)
