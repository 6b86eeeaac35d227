"""From labels to one-hot targets, and from class scores to predictions."""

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
