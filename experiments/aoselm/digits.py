"""MNIST and USPS as the paper uses them: 784 grey levels followed by 81 HOG features."""

from pathlib import Path

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from experiments.aoselm.training import Examples
from experiments.common import load

GREY, HOG = np.s_[:784], np.s_[784:]
OLD_CLASSES = 6
QUICK_ROWS = 2000


def mnist(folder: Path, quick: bool) -> tuple[Examples, Examples]:
    """Return the training and the test set."""
    xs, ys = load(folder, "mnist")
    return _split(xs.reshape(-1, 28, 28), ys, 60_000, quick)


def usps(folder: Path, quick: bool) -> tuple[Examples, Examples]:
    """The same for USPS's digits, enlarged to MNIST's 20 pixels in a frame of 28."""
    xs, ys = load(folder, "usps")
    images = scipy.ndimage.zoom(127.5 * (xs.reshape(-1, 16, 16) + 1), (1, 1.25, 1.25), order=1)
    return _split(np.pad(images, ((0, 0), (4, 4), (4, 4))), ys, 7291, quick)


def by_concept(examples: Examples) -> tuple[Examples, Examples]:
    """Return the digits 0 to 5, and 6 to 9."""
    return examples.rows(examples.y < OLD_CLASSES), examples.rows(examples.y >= OLD_CLASSES)


def recurring(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """Return half of the digits 0 to 5, and all other rows shuffled. No row comes twice."""
    old = np.flatnonzero(examples.y < OLD_CLASSES)
    first = np.isin(np.arange(len(examples.y)), old[: len(old) // 2])
    return examples.rows(first), examples.rows(~first).shuffled(seed)


def hog(images: NDArray) -> NDArray:
    """Return 9 bins of gradient directions for each of 3 by 3 cells that overlap by half."""
    down, across = np.gradient(np.pad(images, ((0, 0), (1, 1), (1, 1))), axis=(1, 2))
    direction = np.floor((np.arctan2(down, across) + np.pi) * 9 / (2 * np.pi)) % 9
    strength = np.hypot(down, across)
    bins = (np.where(direction == i, strength, 0)[:, 1:-1, 1:-1] for i in range(9))
    tiles = np.stack([b.reshape(-1, 4, 7, 4, 7).sum(axis=(2, 4)) for b in bins], axis=-1)
    cells = tiles[:, :-1, :-1] + tiles[:, :-1, 1:] + tiles[:, 1:, :-1] + tiles[:, 1:, 1:]
    return (cells / (np.linalg.norm(cells, axis=-1, keepdims=True) + 0.01)).reshape(-1, 81)


def _split(images: NDArray, ys: NDArray, n_train: int, quick: bool) -> tuple[Examples, Examples]:
    def part(rows: slice) -> Examples:
        most = QUICK_ROWS if quick else None
        grey = images[rows][:most].astype(np.float32)
        return Examples(np.hstack([grey.reshape(-1, 784), hog(grey)]), ys[rows][:most].astype(int))

    return part(np.s_[:n_train]), part(np.s_[n_train:])
