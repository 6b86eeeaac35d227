"""A stream as a team would give it to another library: its own columns, and its words."""

import dataclasses

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jbels.data.columns import join
from jbels.studies.replay import Replay

# Beside its history, an id with more values than this only lets trees learn rows by heart.
MAX_CATEGORIES = 300


@dataclasses.dataclass(frozen=True)
class RawTable:
    """All rows at once.

    Attributes:
        values: Numbers, with NaN for a missing one, and the codes of categories.
        nominal: Which of its columns hold codes.
        cycles: Which hold an hour or a weekday.
        words: A flag for each word of the text columns, the commonest first.
    """

    values: NDArray
    nominal: list[int]
    cycles: list[int]
    words: sparse.csr_matrix

    def __getitem__(self, rows: NDArray | slice) -> "RawTable":
        return RawTable(self.values[rows], self.nominal, self.cycles, self.words[rows])


def raw_table(replay: Replay, history: bool = False) -> RawTable:
    """With `history`, what jbels's own learners are told of each row's ids and words stands in
    for the words, and for the ids with many values."""
    columns, sizes = replay.columns(raw=True)
    features = replay.recording.encoder.features
    if history:
        for name in {name for key in features.history.histories for name in key.columns}:
            if sizes.get(name, 0) > MAX_CATEGORIES:
                del columns[name]
        slots = (slot for group in features.history_by_name("").values() for slot in group)
        columns |= {f"(history {i})": replay.x[:, replay.lags.n_features + i] for i in slots}
    values = np.zeros((len(replay.y), max(len(columns), 1)), np.float32)
    for i, column in enumerate(columns.values()):
        values[:, i] = column
    nominal = [i for i, name in enumerate(columns) if name in sizes]
    parts = [(i, name) for i, name in enumerate(columns) if name not in features.fields]
    cycles = [i for i, name in parts if name.endswith((".hour", ".weekday"))]
    no_words = sparse.csr_matrix((len(values), 0), dtype=np.float32)
    has_words = features.history.texts and not history
    return RawTable(values, nominal, cycles, _words(replay) if has_words else no_words)


def _words(replay: Replay) -> sparse.csr_matrix:
    hashes = join(*({"words": batch.keys["words"]} for batch in replay.recording.batches))["words"]
    is_word = hashes > 0
    _, codes, counts = np.unique(hashes[is_word], return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    flags = np.ones(len(codes), np.float32), (np.nonzero(is_word)[0], ranks[codes])
    return sparse.csr_matrix(flags, (len(hashes), len(counts)))
