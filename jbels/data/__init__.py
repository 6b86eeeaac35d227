"""Files, pipes, generated streams and named data sets. All of this runs on the host."""

from jbels.data.generators import hyperplane, led, random_rbf, sea, stagger, waveform
from jbels.data.limits import Limits
from jbels.data.named import fetch
from jbels.data.reading import read

__all__ = [
    "Limits",
    "fetch",
    "hyperplane",
    "led",
    "random_rbf",
    "read",
    "sea",
    "stagger",
    "waveform",
]
