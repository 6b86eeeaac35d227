"""How BELS's heads agree on a class."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.checks import check_number
from jbels.core.parts import Part
from jbels.core.pytree import record
from jbels.layers.voting import eligible


@record
class Ballots:
    """What a `Vote` is given. `heads` runs over the places of the ensemble, of which some are idle.

    Attributes:
        scores: Each head's `A W`; 0 in an idle slot.
        choices: Each head's best class; -1 in an idle slot.
        voting: Which places hold a head that has learned something.
        seen: The classes that have occurred; all of them before the first label.
        age: As the state's `age`; 0 in an idle slot.
        recent_accuracy: As the state's `recent_accuracy`; 0 in an idle slot.
    """

    scores: Float[Array, "heads rows classes"]
    choices: Int[Array, "heads rows"]
    voting: Bool[Array, " heads"]
    seen: Bool[Array, " classes"]
    age: Int[Array, " heads"]
    recent_accuracy: Float[Array, " heads"]


class Vote(Part):
    """The base of votes. Derive a `jbels.extend.record` from it, and write `support`.

    >>> import jbels
    >>> @jbels.extend.record
    ... class WeightedVote(Vote):
    ...     power: float = 4.0
    ...
    ...     def support(self, ballots):
    ...         chosen = jax.nn.one_hot(ballots.choices, len(ballots.seen))
    ...         return jnp.einsum("h,hrc->rc", ballots.recent_accuracy**self.power, chosen)
    >>> print(jbels.BELS(vote=WeightedVote(power=2.0)))
    BELS(vote=WeightedVote(power=2.0))
    """

    def support(self, ballots: Ballots) -> Float[Array, "rows classes"]:
        """Return how much speaks for each class, as numbers of at least 0.

        The class with most wins, and the shares are the probabilities. Anything else counts as 0.
        """
        raise NotImplementedError(f"{type(self).__name__} must define support(self, ballots)")

    def check(self) -> None:
        """Raise `ValueError` for fields that make no sense."""


@record
class HardVote(Vote):
    """The paper's vote: each head chooses a class, and the class with most heads wins.

    The summed scores break a tie, by sharing out one more vote among the leaders.

    >>> import jbels
    >>> jbels.BELS().vote
    HardVote()
    """

    def support(self, ballots: Ballots) -> Float[Array, "rows classes"]:
        # With the heads last, the count runs along whole vectors.
        choices = jax.lax.optimization_barrier(ballots.choices.T)
        tally = jax.nn.one_hot(choices, len(ballots.seen), axis=1).sum(axis=2)
        leads = (tally == tally.max(axis=1, keepdims=True)) & ballots.seen[None]
        total = jnp.moveaxis(ballots.scores, 2, 0).sum(axis=1).T
        return tally + jax.nn.softmax(jnp.where(leads, total, -jnp.inf), axis=1)


@record
class SoftVote(Vote):
    """Each head shares its vote among the classes, by the softmax of its scores.

    >>> import jbels
    >>> config = jbels.BELS(vote=SoftVote(temperature=0.5))

    Attributes:
        temperature: The scores are divided by it. Towards 0, this becomes a hard vote.
    """

    temperature: float = 0.25

    def support(self, ballots: Ballots) -> Float[Array, "rows classes"]:
        scores = jnp.where(ballots.seen[None, None], ballots.scores / self.temperature, -jnp.inf)
        return jnp.where(ballots.voting[:, None, None], jax.nn.softmax(scores), 0).sum(axis=0)

    def check(self) -> None:
        check_number("temperature", self.temperature, 1e-6)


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


def decide(
    vote: Vote, ballots: Ballots
) -> tuple[Int[Array, " rows"], Float[Array, "rows classes"]]:
    """Return the winners and the shares. In a row without support, all classes have the same."""
    support, seen = jnp.asarray(vote.support(ballots)).astype(float), ballots.seen[None]
    if support.shape != ballots.scores.shape[1:]:
        raise ValueError(
            f"{type(vote).__name__}.support must return (rows, classes), which is "
            f"{ballots.scores.shape[1:]} here, not {support.shape}"
        )
    if type(vote) is not HardVote:
        support = jnp.where(seen & (support > 0) & jnp.isfinite(support), support, 0)
        support = jnp.where(support.any(axis=1, keepdims=True), support, seen.astype(float))
    return jax.lax.argmax(support, 1, jnp.int32), support / support.sum(axis=1, keepdims=True)
