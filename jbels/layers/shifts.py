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
FAR, SLIGHT = 10.0, 0.05


@record
class Watch:
    """What each column did in the current window of rows. With `rows` below 0 it is switched off.

    Attributes:
        far: How many values were far from the centre.
        travel: The summed distance between successive values.
    """

    rows: Float[Array, ""]
    last: Float[Array, " columns"]
    low: Float[Array, " columns"]
    high: Float[Array, " columns"]
    far: Float[Array, " columns"]
    travel: Float[Array, " columns"]


def init(n_columns: int, rows: float = 0) -> Watch:
    names = "last", "low", "high", "far", "travel"
    return Watch(rows=jnp.full((), rows, float), **{name: jnp.zeros(n_columns) for name in names})


def widened(watch: Watch, n_columns: int) -> Watch:
    return jax.tree.map(lambda a: jnp.pad(a, (0, n_columns - len(a))) if a.ndim else a, watch)


def observe(
    watch: Watch, centre: Array, radius: Array, x: Array, counts: Bool[Array, " rows"]
) -> tuple[Watch, Bool[Array, " columns"], Array, Array]:
    """Return the watch, the columns that have moved, and the centre and the radius to use."""
    counts &= watch.rows >= 0
    opening = (watch.rows == 0) & counts.any()
    last, low, high = (
        jnp.where(opening, x[counts.argmax()], a) for a in (watch.last, watch.low, watch.high)
    )
    # A row that does not count repeats the one before it.
    latest = jax.lax.cummax(jnp.where(counts, 1 + jnp.arange(len(x)), 0))
    path = jnp.concatenate([last[None], x])[jnp.pad(latest, (1, 0))]
    far = counts[:, None] & (jnp.abs(x - centre[None]) > FAR * radius[None])
    watch = Watch(
        rows=watch.rows + counts.sum(dtype=float),
        last=path[-1],
        low=jnp.minimum(low, path.min(axis=0)),
        high=jnp.maximum(high, path.max(axis=0)),
        far=watch.far + far.sum(axis=0, dtype=float),
        travel=watch.travel + jnp.abs(jnp.diff(path, axis=0)).sum(axis=0),
    )

    span, full = watch.high - watch.low, watch.rows >= WINDOW
    lively = watch.travel > 0.1 * watch.rows * span
    lost = (watch.far > 0.8 * watch.rows) | (span < SLIGHT * radius)
    moved = full & lively & lost & (radius > 0)
    centre = jnp.where(moved, (watch.low + watch.high) / 2, centre)
    radius = jnp.where(moved, span / 2, radius)
    return choose(full, init(len(centre)), watch), moved, centre, radius
