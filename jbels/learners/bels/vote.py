"""BELS's hard vote: each head chooses a class, and the class with most heads wins."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.layers.voting import eligible


def choices(
    scores: Float[Array, "classes heads rows"], seen: Bool[Array, " classes"]
) -> Int[Array, "heads rows"]:
    """Return each head's best class; the first wins a tie."""
    # Unrolled over classes, this is one vectorised pass. A CPU's `argmax` is ten times slower.
    scores = jnp.where(eligible(seen)[:, None, None], scores, -jnp.inf)

    def challenge(best: tuple[Array, Array], rival: tuple[Array, Array]) -> tuple[tuple, None]:
        wins = rival[0] > best[0]
        return (jnp.where(wins, rival[0], best[0]), jnp.where(wins, rival[1], best[1])), None

    start = scores[0], jnp.zeros(scores.shape[1:], jnp.int32)
    rivals = scores[1:], jnp.arange(1, len(scores), dtype=jnp.int32)
    return jax.lax.scan(challenge, start, rivals, unroll=16)[0][1]


def hard_vote(
    scores: Float[Array, "classes heads rows"],
    choice: Int[Array, "heads rows"],
    votes: Bool[Array, " heads"],
    seen: Bool[Array, " classes"],
) -> tuple[Int[Array, " rows"], Float[Array, "rows classes"]]:
    """Return the class with most votes, and the shares of the vote.

    The summed scores break a tie. They also share out one more vote among the leaders, so that
    the winner has the largest probability, and all classes the same while no head votes.
    """
    ballots = jnp.where(votes[:, None], choice, -1)
    # With the heads last, the count runs along whole vectors.
    tally = jax.nn.one_hot(jax.lax.optimization_barrier(ballots.T), len(seen), axis=1).sum(axis=2)
    total = jnp.where(votes[None, :, None], scores, 0).sum(axis=1).T
    leads = (tally == tally.max(axis=1, keepdims=True)) & eligible(seen)[None]
    total = jnp.where(leads, total, -jnp.inf)
    proba = (tally + jax.nn.softmax(total, axis=1)) / (votes.sum(dtype=float) + 1)
    return jax.lax.argmax(total, 1, jnp.int32), proba
