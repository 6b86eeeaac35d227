"""From class scores to predictions."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def eligible(seen: Bool[Array, " classes"]) -> Bool[Array, " classes"]:
    """Return the classes that may win: those seen so far, or all before the first label."""
    return seen | ~seen.any()


def one_hot(
    y: Int[Array, " rows"], weight: Float[Array, " rows"], seen: Bool[Array, " classes"]
) -> tuple[Float[Array, "rows classes"], Bool[Array, " classes"]]:
    """Return 0/1 targets, and `seen` with the classes of the rows that have weight."""
    targets = jax.nn.one_hot(y, len(seen))
    return targets, seen | jnp.any(targets * weight[:, None] > 0, axis=0)


def best_score(
    scores: Float[Array, "rows classes"], seen: Bool[Array, " classes"]
) -> tuple[Int[Array, " rows"], Float[Array, "rows classes"]]:
    """Return the best class of a lone output layer, and its positive scores as shares."""
    allowed = eligible(seen)[None]
    prediction = jax.lax.argmax(jnp.where(allowed, scores, -jnp.inf), 1, jnp.int32)
    shares = jnp.where(allowed, jnp.maximum(scores, 0), 0)
    # Where no score is positive, the best classes share the row.
    best = allowed & (scores == jnp.take_along_axis(scores, prediction[:, None], axis=1))
    shares = jnp.where(shares.sum(axis=1, keepdims=True) > 0, shares, best.astype(float))
    return prediction, shares / shares.sum(axis=1, keepdims=True)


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
