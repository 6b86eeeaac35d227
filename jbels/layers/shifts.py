"""Notice that a column has moved for good, beyond the reach of a scaling that is fixed.

A new scaling no longer fits the rows that were learned before, so a column gets one only when the
old has made it useless. A trend, a sorted column and a burst of one value do not count.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.pytree import choose, record

WINDOW = 200
# A column is out of reach if nearly all of a window lies this many radii from the centre, or if
# the whole window spans less than this share of a radius.
FAR_RADII, MIN_SPAN = 10.0, 0.05


@record
class ShiftDetector:
    """What each column did in the current window of rows. With `rows` below 0 it is switched off.

    Attributes:
        far: How many values were far from the centre.
        path_length: The summed distance between successive values.
    """

    rows: Float[Array, ""]
    last: Float[Array, " columns"]
    low: Float[Array, " columns"]
    high: Float[Array, " columns"]
    far: Float[Array, " columns"]
    path_length: Float[Array, " columns"]


def init(n_columns: int, rows: float = 0) -> ShiftDetector:
    names = "last", "low", "high", "far", "path_length"
    return ShiftDetector(
        rows=jnp.full((), rows, float), **{name: jnp.zeros(n_columns) for name in names}
    )


def widened(detector: ShiftDetector, n_columns: int) -> ShiftDetector:
    return jax.tree.map(lambda a: jnp.pad(a, (0, n_columns - len(a))) if a.ndim else a, detector)


def observe(
    detector: ShiftDetector, centre: Array, radius: Array, x: Array, present: Bool[Array, " rows"]
) -> tuple[ShiftDetector, Bool[Array, " columns"], Array, Array]:
    """Return the detector, the columns that have moved, and the centre and the radius to use."""
    present &= detector.rows >= 0
    opening = (detector.rows == 0) & present.any()
    last, low, high = (
        jnp.where(opening, x[present.argmax()], a)
        for a in (detector.last, detector.low, detector.high)
    )
    # An absent row repeats the one before it.
    latest = jax.lax.cummax(jnp.where(present, 1 + jnp.arange(len(x)), 0))
    path = jnp.concatenate([last[None], x])[jnp.pad(latest, (1, 0))]
    far = present[:, None] & (jnp.abs(x - centre[None]) > FAR_RADII * radius[None])
    detector = ShiftDetector(
        rows=detector.rows + present.sum(dtype=float),
        last=path[-1],
        low=jnp.minimum(low, path.min(axis=0)),
        high=jnp.maximum(high, path.max(axis=0)),
        far=detector.far + far.sum(axis=0, dtype=float),
        path_length=detector.path_length + jnp.abs(jnp.diff(path, axis=0)).sum(axis=0),
    )

    span, full = detector.high - detector.low, detector.rows >= WINDOW
    varying = detector.path_length > 0.1 * detector.rows * span
    out_of_reach = (detector.far > 0.8 * detector.rows) | (span < MIN_SPAN * radius)
    moved = full & varying & out_of_reach & (radius > 0)
    centre = jnp.where(moved, (detector.low + detector.high) / 2, centre)
    radius = jnp.where(moved, span / 2, radius)
    return choose(full, init(len(centre)), detector), moved, centre, radius
