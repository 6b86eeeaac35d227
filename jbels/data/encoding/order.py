"""Whether rows come in the order of their times."""

import numpy as np
from numpy.typing import NDArray

# Rows are compared with the next, and with one further on, which a little disorder does not hide.
STRIDES = 1, 30
MIN_STEPS_BACK, BACK_OVER_FORWARD = 4, 3


def runs_backwards(times: NDArray, groups: NDArray | None = None) -> bool:
    """Tell whether most steps in time go back. Each group has a clock of its own."""
    groups = np.zeros(len(times)) if groups is None else groups
    order = np.argsort(groups, kind="stable")
    times, groups = times[order], groups[order]
    for stride in STRIDES:
        same = groups[stride:] == groups[:-stride]
        before, after = times[:-stride][same], times[stride:][same]
        if np.sum(after < before) >= max(
            MIN_STEPS_BACK * stride, BACK_OVER_FORWARD * np.sum(after > before)
        ):
            return True
    return False
