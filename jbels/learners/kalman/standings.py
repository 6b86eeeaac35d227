"""How each family of heads compares with the others; see `HeadFamily.judged`.

The trees' standing sets their budget, and how far the other heads trust their relevance. It leaves
out the spec's `not_rivals`, the broad heads. The trees, and the heads that they guide, then owe
nothing to the broad heads' settings, and a sweep over those grows its trees once.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jbels.learners.kalman.combiner import AsIssued, add_losses
from jbels.learners.kalman.spec import Spec
from jbels.learners.kalman.tasks import Targets


def init(spec: Spec) -> Array:
    """Return the faded losses of the trees and their rivals, and the faded weight of the rows."""
    n_heads = sum(own.n_heads for name, own in spec.families if name not in spec.not_rivals)
    return jnp.zeros(n_heads + 1 if spec.not_rivals else 0)


def learn(
    spec: Spec,
    tree_losses: Array,
    head_losses: Float[Array, "rows heads"],
    by_family: list[Array],
    targets: Targets,
    as_issued: AsIssued,
) -> tuple[Array, dict[str, Float[Array, " rows"]]]:
    """Return the new `tree_losses`, and each family's standing before each row."""
    names, sizes = zip(*((name, own.n_heads) for name, own in spec.families), strict=True)
    owners = np.repeat(names, sizes)
    standings = {name: _standing(head_losses, owners == name) for name in names}
    if not spec.not_rivals:
        return tree_losses, standings
    firsts = np.cumsum([0, *sizes]).tolist()
    issued = [
        as_issued(values, first)
        for name, values, first in zip(names, by_family, firsts, strict=False)
        if name not in spec.not_rivals
    ]
    last_vote = spec.combiner.votes[-1:]
    sums = add_losses(last_vote, tree_losses[None], jnp.hstack(issued), targets)[:, 0]
    rivals = owners[~np.isin(owners, spec.not_rivals)]
    return sums[-1], standings | {"trees": _standing(sums[:-1, :-1], rivals == "trees")}


def _standing(losses: Array, is_own: np.ndarray) -> Float[Array, " rows"]:
    """Return the lowest loss of all other heads, over that of a family's own."""
    losses = jax.lax.stop_gradient(losses) + 1
    own, others = (jnp.where(mask[None], losses, jnp.inf).min(axis=1) for mask in (is_own, ~is_own))
    return others / own
