"""Hashes of evenly spaced rows of all that a model has met, by which a stretch is recognised."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.answers.recent import hashed
from jbels.data.encoding.encoder import Encoded
from jbels.data.encoding.features import Features

MAX_LANDMARKS = 4096


@dataclasses.dataclass
class Landmarks:
    """The rows' numbers are the multiples of `stride`, which doubles when they are too many.

    Attributes:
        labels: Each one's class or first target, or NaN if that was not known yet.
    """

    numbers: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    hashes: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    labels: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0))
    stride: int = 8

    def add(self, batch: Encoded, first_row: int, features: Features) -> None:
        rows = np.arange(-first_row % self.stride, len(batch.x), self.stride)
        if len(rows):
            self.numbers = np.append(self.numbers, first_row + rows)
            self.hashes = np.append(self.hashes, row_hashes(batch, rows, features))
            self.labels = np.append(self.labels, first_labels(batch.y[rows]))
        while len(self.numbers) > MAX_LANDMARKS:
            self.stride *= 2
            kept = self.numbers % self.stride == 0
            self.numbers, self.hashes = self.numbers[kept], self.hashes[kept]
            self.labels = self.labels[kept]

    def start_of(self, hashes: NDArray, labels: NDArray) -> int | None:
        """Return the number that the first of some consecutive rows had, if they were met."""
        unique, places, counts = np.unique(hashes, return_index=True, return_counts=True)
        at = np.searchsorted(unique, self.hashes).clip(max=len(unique) - 1)
        found = (unique[at] == self.hashes) & (counts[at] == 1)
        starts, votes = np.unique((self.numbers - places[at])[found], return_counts=True)
        if not found.any() or votes.max() < 2:
            return None
        # Among few values, some rows match by chance. Then the landmarks between them do not.
        start = int(starts[votes.argmax()])
        inside = (self.numbers >= start) & (self.numbers < start + len(hashes))
        rows = self.numbers[inside] - start
        # Columns such as the month and the day come round again, with other labels.
        differs = np.abs(labels[rows] - self.labels[inside]) > 1e-4 * np.abs(labels[rows]) + 1e-9
        return start if np.mean((hashes[rows] == self.hashes[inside]) & ~differs) > 0.95 else None


def first_labels(y: NDArray) -> NDArray:
    return np.where(y < 0, np.nan, y) if y.ndim == 1 else y[:, 0]


def row_hashes(batch: Encoded, rows: NDArray | slice, features: Features) -> NDArray:
    """Hash only what depends on the row alone. Features of 0, such as later ones, add nothing."""
    x = batch.x[rows].clip(-1e30, 1e30).astype(np.float32) + np.float32(0)
    if batch.filled_in is not None:
        x[batch.filled_in[rows]] = 0
    slots = np.arange(x.shape[1], dtype=np.uint64)
    weights = hashed(slots) << np.uint64(32) | hashed(~slots) | np.uint64(1)
    of_history = [slot for group in features.history_by_name("").values() for slot in group]
    weights[np.isin(slots, [*of_history, *features.hash_slots])] = 0
    return x.view(np.uint32) @ weights
