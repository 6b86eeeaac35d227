"""The trees' advantage: the lowest recent loss of the other heads, over that of the best forest.

It sets the trees' budget, and how far the other heads trust their relevance. The broad heads are
left out of the comparison. The trees, and the heads that they guide, then owe nothing to the broad
heads' settings, and a `vmap` of the JAX code over those grows its trees once.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jbels.core.arrays import AnyArray, zeros
from jbels.learners.kalman.combiner import AsIssued, add_losses
from jbels.learners.kalman.heads.broad import BroadHeads
from jbels.learners.kalman.spec import Spec
from jbels.learners.kalman.tasks import Targets


def init(spec: Spec) -> AnyArray:
    """Return the faded losses of the heads that are compared, and the faded weight of the rows."""
    n_heads = sum(each.n_heads for _, each in spec.families if not isinstance(each, BroadHeads))
    return zeros(n_heads + 1 if spec.trees else 0)


def learn(
    spec: Spec, tree_losses: Array, by_family: list[Array], targets: Targets, as_issued: AsIssued
) -> tuple[Array, Float[Array, " rows"]]:
    """Return the new `tree_losses`, and the advantage before each row."""
    firsts = np.cumsum([0, *(family.n_heads for _, family in spec.families)]).tolist()
    issued = [
        as_issued(values, first)
        for (_, family), values, first in zip(spec.families, by_family, firsts, strict=False)
        if not isinstance(family, BroadHeads)
    ]
    last_vote = spec.combiner.votes[-1:]
    sums = add_losses(last_vote, tree_losses[None], jnp.hstack(issued), targets)[:, 0]
    forests, others = jnp.split(jax.lax.stop_gradient(sums[:-1, :-1]) + 1, [firsts[1]], axis=1)
    return sums[-1], others.min(axis=1) / forests.min(axis=1)
