"""How much each column matters, judged on rows that the trees had not yet seen.

A split's gain is no good for this, since columns of noise collect gain by chance. Here each step
down a tree is credited to its column (Saabas's attribution), and a column matters as far as its
attributions go together with the labels.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from jbels.core.arrays import zeros
from jbels.core.numerics import divide
from jbels.core.pytree import record
from jbels.learners.kalman.trees.nodes import Trees

# In periods: the memory of the evidence, the wait before it is used, and the factors' smoothing.
MEMORY, WAIT, SMOOTHING = 256, 10, 16
# This share of the squared factors is spread evenly over the columns.
EVEN_SHARE = 0.1


@record
class Relevance:
    """What is known of the columns.

    Attributes:
        evidence: The faded covariance of each column's attributions with the labels.
        excess: What is added to 1 to give the factor on each standardised column.
    """

    evidence: Float[Array, " columns"]
    excess: Float[Array, " columns"]


def start(n_columns: int) -> Relevance:
    return Relevance(evidence=zeros(n_columns), excess=zeros(n_columns))


def covariances(
    trees: Trees,
    chosen: Int[Array, " trees"],
    leaves: UInt8[Array, "trees rows"],
    labels: Float[Array, "rows outputs"],
    n_columns: int,
) -> Float[Array, " columns"]:
    """Sum each column's attributions in the `chosen` trees, times the centred `labels`."""
    tree, leaf = chosen[:, None], leaves.astype(jnp.int32) + 2**trees.depth
    path = leaf[None] >> jnp.arange(trees.depth, -1, -1, jnp.int32)[:, None, None]
    along = jnp.sum(trees.value[tree, path] * labels[None, None], axis=3)
    return jnp.zeros(n_columns).at[trees.column[tree, path[:-1]]].add(along[1:] - along[:-1])


def learn(
    relevance: Relevance, covariance: Array, active: Array, n_periods: Array, trust: Array
) -> Relevance:
    """`trust`, from 0 to 1, says how far the factors may leave 1."""
    evidence = (1 - 1 / MEMORY) * relevance.evidence + covariance
    positive = jnp.maximum(evidence, 0) * active
    uneven = jnp.where((n_periods >= WAIT) & (positive.sum() > 0), (1 - EVEN_SHARE) * trust, 0)
    factor = jnp.sqrt(1 - uneven + uneven * active.sum() * divide(positive, positive.sum()))
    excess = relevance.excess + (factor - 1 - relevance.excess) / SMOOTHING
    return Relevance(evidence=evidence, excess=excess)
