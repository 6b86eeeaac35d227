"""Boosted trees as peers: fitted again and again, on all the labels that have arrived."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns
from jbels.data.encoding.dates import DAY
from jbels.features.lags import has_label
from jbels.studies import boosters
from jbels.studies.raw import raw_table
from jbels.studies.recording import Advance
from jbels.studies.replay import Replay

# A model is fitted again when the stream has grown by a tenth, but after at least `LEAST_GAP` rows.
# The gap is at most `USUAL_GAP`, or in a long stream one of `USUAL_FITS` equal parts. So all fits
# together cost about as much as 14 on the whole of a long stream.
LEAST_GAP, USUAL_GAP, USUAL_FITS = 20, 1000, 20
# The number of rounds is found by early stopping on the latest share of the rows. The model is then
# fitted on those too, which matter most under drift. The number stands until the past has grown.
HELD_OUT, GROWTH = 0.2, 1.25
MAX_ROUNDS, FIRST_ROUNDS, LEAST_SEARCHED_ROWS = 300, 50, 200


class Refitted(NamedTuple):
    fit: Callable[..., boosters.Fitted]
    history: bool = False
    nightly: bool = False


PEERS = {
    "lightgbm": Refitted(boosters.lightgbm),
    "lightgbm-history": Refitted(boosters.lightgbm, history=True),
    "lightgbm-nightly": Refitted(boosters.lightgbm, nightly=True),
    "catboost": Refitted(boosters.catboost),
}


def run(
    peer: Refitted, replay: Replay, advance: Advance, first: int = 0, refits: int | None = None
) -> tuple[Columns, str]:
    """Return the answers, and the schedule in words. Until there is a model, repeat the last label.

    Args:
        first: No model is fitted for the rows before this one.
        refits: Into how many parts the fits cut the stream at least.
    """
    encoder, y = replay.recording.encoder, replay.y
    if encoder.regression and encoder.n_outputs > 1:
        raise ValueError("boosted trees are compared on one target only")
    starts = _nights(replay) if peer.nightly else _refit_rows(len(y), first, refits)
    spans = [span for span in itertools.pairwise([*starts, len(y)]) if span[1] > first]
    x, labelled = raw_table(replay, peer.history), has_label(y)
    prediction, proba = replay.baselines["no_change"].copy(), None
    if not encoder.regression:
        proba = np.full((len(y), encoder.n_outputs), 1 / encoder.n_outputs)
    n_rounds, searched = FIRST_ROUNDS, LEAST_SEARCHED_ROWS / GROWTH
    advance(spans[0][0] if spans else len(y))
    for start, stop in spans:
        rows = np.flatnonzero(labelled & (replay.arrives <= start))
        values, codes = np.unique(y[rows].ravel(), return_inverse=True)
        labels, n_classes = (y[rows, 0], 0) if proba is None else (codes, len(values))
        if len(values) > 1:
            early, late = np.split(np.arange(len(rows)), [int((1 - HELD_OUT) * len(rows))])
            late = late[np.isin(labels[late], labels[early])] if n_classes else late
            if len(rows) >= GROWTH * searched and len(late) and np.ptp(labels[early]):
                parts = [(x[rows[part]], labels[part]) for part in (early, late)]
                n_rounds = peer.fit(parts[0], n_classes, MAX_ROUNDS, parts[1]).n_rounds
                searched = len(rows)
            answers = peer.fit((x[rows], labels), n_classes, n_rounds, None).predict(x[start:stop])
            if proba is None:
                prediction[start:stop, 0] = answers
            else:
                proba[start:stop] = 0
                proba[start:stop, values] = answers
                prediction[start:stop] = proba[start:stop].argmax(axis=1)
        elif len(values) and proba is not None:
            # Each class counts once more than it has come, so that none is thought impossible.
            counts = 1 + len(rows) * (np.arange(encoder.n_outputs) == values[0])
            proba[start:stop], prediction[start:stop] = counts / counts.sum(), values[0]
        advance(stop - start)
    longest = max((stop - start for start, stop in spans), default=0)
    how_often = "each night" if peer.nightly else f"at most {longest:,} rows apart (see --refits)"
    schedule = f"fitted {len(spans):,} times on all labels that had come, {how_often}"
    return {"prediction": prediction} | ({} if proba is None else {"proba": proba}), schedule


def _refit_rows(n_rows: int, first: int, refits: int | None) -> list[int]:
    most = math.ceil(n_rows / refits if refits else max(n_rows / USUAL_FITS, USUAL_GAP))
    rows = [max(first, LEAST_GAP)]
    while rows[-1] < n_rows:
        rows.append(rows[-1] + max(min(rows[-1] // 10, most), LEAST_GAP))
    return rows[:-1]


def _nights(replay: Replay) -> list[int]:
    """Return the first row of each new day."""
    encoder = replay.recording.encoder
    field = encoder.role_fields.get(encoder.roles.time or "")
    if field is None:
        raise ValueError("it needs a time column (--time) to tell the days by")
    times: NDArray = np.concatenate([batch.time for batch in replay.recording.batches])
    days = np.maximum.accumulate(times // (DAY * field.per_second))
    if days[0] == days[-1]:
        raise ValueError("all rows are of one day")
    return (np.flatnonzero(np.diff(days)) + 1).tolist()
