"""What to take from a column such as Unix time, whose steps float32 would round away."""

import numpy as np
from numpy.typing import NDArray

# Float32 has about seven digits. A column that spends more than four on its offset is shifted.
OFFSET_OVER_SPREAD = 1e4
LARGE_OFFSET = 1e8
# No time is this large, even in nanoseconds. A column's one value beyond it is an outlier.
MAX_TIME = 2.0**64
# Some programs write the largest float for no reading. Past this, a range could overflow.
MAX_VALUE = 1e300
# Spikes widen the range of a column's middle 98%, but not so many times that of its middle 80%.
SPIKY_RANGE = 10.0


def offset_of(values: NDArray) -> float:
    """Return the median of a column's first values if that is large for their spread, or else 0."""
    values = values[np.abs(values) <= MAX_VALUE]
    if len(values) == 0 or (len(values) == 1 and abs(values[0]) > MAX_TIME):
        return 0.0
    lowest, low, middle, high, highest = np.percentile(values, [1, 10, 50, 90, 99])
    spread = min(highest - lowest, SPIKY_RANGE * (high - low) or np.inf)
    return float(middle) if abs(middle) > (OFFSET_OVER_SPREAD * spread or LARGE_OFFSET) else 0.0
