"""Target statistics (target encoding), for columns with too many categories to one-hot encode.

A category stands for the mean label of its earlier rows, less the mean of all rows. The sums are
kept in a hash table of fixed size, so rare categories may share an entry.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core import draws
from jbels.core.arrays import namespace, zeros
from jbels.core.numerics import divide
from jbels.core.pytree import record

# A category starts as if it had so many rows with the overall mean.
SMOOTHING_ROWS = 20
# With fewer categories than this, the one-hot columns do better, and the statistic is 0.
MIN_CATEGORIES = 50


@record
class Statistics:
    """Sums of weights and of weighted labels.

    Attributes:
        n_categories: Each column's distinct categories, counted as the empty entries that it took.
    """

    by_category: Float[Array, "entries 2"]
    overall: Float[Array, " 2"]
    n_categories: Float[Array, " columns"]


def empty(n_entries: int, n_columns: int) -> Statistics:
    return Statistics(
        by_category=zeros((n_entries, 2)),
        overall=zeros(2),
        n_categories=zeros(n_columns),
    )


def encode(statistics: Statistics, hashes: Float[Array, "rows columns"]) -> Array:
    sums = statistics.by_category[_entries(statistics, hashes)]
    mean = divide(statistics.overall[1], statistics.overall[0])
    excess = (sums[..., 1] - mean * sums[..., 0]) / (sums[..., 0] + SMOOTHING_ROWS)
    return jnp.where(statistics.n_categories >= MIN_CATEGORIES, excess, 0)


def learn(
    statistics: Statistics,
    hashes: Float[Array, "rows columns"],
    label: Float[Array, " rows"],
    weight: Float[Array, " rows"],
) -> Statistics:
    """The label is the first target, or a class's index, whose mean is a rate if there are two."""
    entries, added = _entries(statistics, hashes), jnp.stack([weight, weight * label], axis=1)
    repeated = jnp.tril(entries.T[:, :, None] == entries.T[:, None], -1).any(axis=2).T
    is_new = (statistics.by_category[entries, 0] == 0) & ~repeated & (weight > 0)[:, None]
    return Statistics(
        by_category=statistics.by_category.at[entries].add(added[:, None]),
        overall=statistics.overall + added.sum(axis=0),
        n_categories=statistics.n_categories + is_new.sum(axis=0, dtype=float),
    )


def faded(statistics: Statistics, factor: Array) -> Statistics:
    by_category, overall = factor * statistics.by_category, factor * statistics.overall
    return Statistics(
        by_category=by_category, overall=overall, n_categories=statistics.n_categories
    )


def resized(statistics: Statistics, n_entries: int, n_columns: int) -> Statistics:
    """Return a table of another power of two, in which each category finds its sums."""
    old, xp = statistics.by_category, namespace(statistics.overall)
    if len(old) > n_entries > 0:
        old = old.reshape(-1, n_entries, 2).sum(axis=0)
    return Statistics(
        by_category=xp.resize(old, (n_entries, 2)) if len(old) else zeros((n_entries, 2)),
        overall=statistics.overall,
        n_categories=xp.pad(statistics.n_categories, (0, n_columns - len(statistics.n_categories))),
    )


def _entries(statistics: Statistics, hashes: Array) -> Int[Array, "rows columns"]:
    mixed = draws.hashed(hashes.astype(jnp.int32), jnp.arange(hashes.shape[1]))
    return (mixed % len(statistics.by_category)).astype(jnp.int32)
