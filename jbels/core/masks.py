"""NumPy's masked arrays, whose masks `np.asarray` and scikit-learn's checks drop in silence."""

from typing import Any

import numpy as np


def unmasked(values: Any) -> Any:
    """Put NaN or NaT, or `None` among values that have neither, where a mask hides something.

    A list of masked rows counts as one array. Anything else is returned as it is.
    """
    if isinstance(values, list | tuple) and np.ma.MaskedArray in map(type, values):
        values = np.ma.array(values)
    if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
        return values
    kind = values.dtype.kind
    gap: Any = np.array("NaN" if kind == "f" else "NaT", values.dtype) if kind in "fmM" else None
    return np.where(values.mask, gap, values.data)
