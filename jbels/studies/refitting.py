"""LightGBM as a peer: fitted again and again, on the labels that have arrived."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.data.encoding.dates import DAY
from jbels.features.lags import has_label
from jbels.studies.recording import Advance
from jbels.studies.replay import Replay

# It is fitted on so many of the latest rows that have a label.
MAX_ROWS = 20_000
# It is fitted again when the stream has grown by a tenth, but within these numbers of rows.
LEAST_GAP, MOST_GAP = 20, 1000


def refit_rows(n_rows: int) -> Iterator[int]:
    row = LEAST_GAP
    while row < n_rows:
        yield row
        row += min(max(row // 10, LEAST_GAP), MOST_GAP)


def nights(replay: Replay) -> list[int]:
    """Return the first row of each new day."""
    encoder = replay.recording.encoder
    field = encoder.role_fields.get(encoder.roles.time or "")
    if field is None:
        raise ValueError("it needs a time column (--time) to tell the days by")
    times = np.concatenate([batch.time for batch in replay.recording.batches])
    days = np.maximum.accumulate(times // (DAY * field.per_second))
    if days[0] == days[-1]:
        raise ValueError("all rows are of one day")
    return (np.flatnonzero(np.diff(days)) + 1).tolist()


def run(
    replay: Replay, advance: Advance, starts: Sequence[int] | None = None, **parameters: float
) -> NDArray:
    """Return each row's quantity or probabilities, with NaN until there is a model.

    Args:
        starts: The rows before which it is fitted; by default `refit_rows`.
        parameters: LightGBM's, in place of its defaults.
    """
    lightgbm, encoder = require("lightgbm", "lightgbm"), replay.recording.encoder
    if encoder.regression and encoder.n_outputs > 1:
        raise ValueError("LightGBM is compared on one target only")
    (columns, sizes), y = replay.columns(), replay.y
    x, labelled = np.column_stack([*columns.values()]), has_label(y)
    categorical = [i for i, name in enumerate(columns) if name in sizes]
    answers = np.full((len(y), encoder.n_outputs), np.nan)
    for start, stop in itertools.pairwise([*(starts or refit_rows(len(y))), len(y)]):
        rows = np.flatnonzero(labelled & (replay.arrives <= start))[-MAX_ROWS:]
        advance(stop - start)
        if len(rows) < 2:
            continue
        outputs, labels, task = np.zeros(1, int), y[rows].ravel(), {"objective": "regression"}
        if not encoder.regression:
            outputs, labels = np.unique(labels, return_inverse=True)
            task = {"objective": "binary"}
            if len(outputs) > 2:
                task = {"objective": "multiclass", "num_class": str(len(outputs))}
        data = lightgbm.Dataset(x[rows], labels, categorical_feature=categorical)
        model = lightgbm.train({"verbose": -1, **task, **parameters}, data)
        predicted = model.predict(x[start:stop]).reshape(stop - start, -1)
        if task["objective"] == "binary":
            predicted = np.hstack([1 - predicted, predicted])[:, : len(outputs)]
        answers[start:stop] = 0
        answers[start:stop, outputs] = predicted
    return answers
