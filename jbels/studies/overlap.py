"""Tell which rows of a stream a saved model has met already."""

import dataclasses
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from jbels.answers.recent import RecentRows
from jbels.data.columns import widened
from jbels.data.encoding.encoder import Encoded, first_rows
from jbels.data.encoding.fields import Field
from jbels.data.encoding.roles import SERVED_VERSION
from jbels.data.table import Block
from jbels.engine.landmarks import first_labels, row_hashes
from jbels.engine.model import Model, live_part_of, runner_of
from jbels.engine.runner import Runner
from jbels.studies.recording import Recording

# So many of a model's recent rows do not lie at their own distances in another stream by chance.
TELLING_ROWS = 8


def rows_met(model: Model, stream: Recording, blocks: list[Block]) -> int:
    """Count the first rows up to the last that a model has met, or that lies in its past.

    `blocks` are the stream's, with the columns under the model's names for them.
    """
    runner, live = runner_of(model), live_part_of(model)
    encoded = [runner.encoder.transform(b, stream.table, skip_bad_rows=True) for b in blocks]
    counts = [_recent_rows_end(runner, stream, encoded), _landmarks_end(runner, stream, encoded)]
    sample = first_rows(stream.table)
    kept = np.concatenate([batch.kept for batch in stream.batches])
    for source in (part for whole in runner.sources for part in (whole, *whole.files)):
        if source.rows and (source.begins(sample) or source.begins(_own(sample, source.sums))):
            counts.append(int(kept[: source.rows].sum()))
    if runner.delay.by_clock and not runner.delay.by_id:
        name = runner.encoder.roles.time or ""
        field, now = runner.encoder.role_fields[name], max(q.clock.now for q in runner.queues)
        parsers = (runner.encoder.parser(block, stream.table) for block in blocks)
        times = np.concatenate([parser.times(name, field, False) for parser in parsers])[kept]
        is_past = times < now if max(counts) else times <= now
        counts.append(int(np.flatnonzero(is_past).max(initial=-1)) + 1)
    # An export that ends before a server's model has none of its latest rows.
    if live and SERVED_VERSION in sample.columns and not max(counts):
        versions = [
            p.read(SERVED_VERSION, Field("number"))[rows, 0] for p, rows in stream.parsers()
        ]
        counts.append(stream.rows * bool(np.concatenate(versions).max() <= live.state.position))
    return min(max(counts), stream.rows)


def _own(block: Block, names: Collection[str]) -> Block:
    return dataclasses.replace(
        block, columns={k: a for k, a in block.columns.items() if k in names}
    )


def _landmarks_end(runner: Runner, stream: Recording, encoded: list[Encoded]) -> int:
    """Find a stretch from anywhere in the files that a model has learned."""
    parts = []
    for rows, batch in zip(encoded, stream.batches, strict=True):
        hashes = np.zeros(len(rows.kept), np.uint64)
        hashes[rows.kept] = row_hashes(rows, slice(None), runner.encoder.features)
        parts.append(hashes[batch.kept])
    own, labels = runner.encoder, first_labels(np.concatenate([b.y for b in stream.batches]))
    if own.regression:
        labels = labels + (stream.encoder.target_offset[0] - own.target_offset[0])
    else:
        indices = np.array([*map(own.labels.find, stream.encoder.labels.values), np.nan])
        labels = indices[np.nan_to_num(labels, nan=-1).astype(int)]
    start = runner.landmarks.start_of(np.concatenate(parts), labels)
    return 0 if start is None else runner.rows - start


def _recent_rows_end(runner: Runner, stream: Recording, encoded: list[Encoded]) -> int:
    """Find the sample of its latest rows that every model keeps, a server's too, by their features.

    So it does not matter where the stream begins, nor in which format it is.
    """
    features, recent = runner.encoder.features, runner.recent
    if not recent.count:
        return 0
    # These features do not depend on the row alone.
    stable = np.ones(features.width, bool)
    stable[[slot for group in features.history_by_name("").values() for slot in group]] = False
    stable[[*runner.gated]] = False
    parts = []
    for rows, batch in zip(encoded, stream.batches, strict=True):
        parts.append(np.zeros((len(rows.kept), features.width), np.float32))
        parts[-1][rows.kept] = rows.x.clip(-1e30, 1e30)
        parts[-1] = parts[-1][batch.kept]
        stable &= True if rows.filled_in is None else ~rows.filled_in.any(axis=0)
    weights = (
        np.random.default_rng(0).integers(2**64, size=features.width, dtype=np.uint64) * stable
    )

    def hashes(x: NDArray) -> NDArray:
        return (x + np.float32(0)).view(np.uint32) @ weights

    unique, places, counts = np.unique(np.concatenate([*map(hashes, parts)]), True, False, True)
    ages = _ages(recent)
    own = hashes(widened(recent.x[: len(ages), runner.lags.n_features :], features.width))
    at = np.searchsorted(unique, own).clip(max=len(unique) - 1)
    found = (unique[at] == own) & (counts[at] == 1)
    ends, votes = np.unique((places[at] + ages + 1)[found], return_counts=True)
    if found.any() and votes.max() > found.sum() / 2 and votes.max() >= TELLING_ROWS:
        return int(ends[votes.argmax()])
    # The same rows in another order, or with some left out. Among few values they prove nothing.
    if found.mean() > 0.5 and len(unique) > 0.9 * stream.rows:
        return int(min(ends.max(), max(recent.count, places[at][found].max() + 1)))
    return 0


def _ages(recent: RecentRows) -> NDArray:
    """Return how many rows came after each of the sample's, by drawing the rows' numbers again."""
    size, start = len(recent.x), max(recent.count - 50 * len(recent.x), 1)
    again, numbers = (
        RecentRows(recent.x[:, :0], np.zeros(size, int), start),
        np.arange(start, recent.count),
    )
    again.add(np.zeros((len(numbers), 1)), numbers)
    return recent.count - 1 - again.members[: min(recent.count, size)]
