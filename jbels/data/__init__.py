"""Files, pipes, generated streams and named data sets. All of this runs on the host."""

from jbels.data.generators import (
    friedman,
    hyperplane,
    led,
    random_rbf,
    random_tree,
    sea,
    sine,
    stagger,
    waveform,
)
from jbels.data.limits import Limits
from jbels.data.loans import agrawal
from jbels.data.named import drifts, fetch
from jbels.data.reading import read

__all__ = [
    "Limits",
    "agrawal",
    "drifts",
    "fetch",
    "friedman",
    "hyperplane",
    "led",
    "random_rbf",
    "random_tree",
    "read",
    "sea",
    "sine",
    "stagger",
    "waveform",
]
