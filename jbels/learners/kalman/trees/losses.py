"""The losses that the trees lower: softmax cross-entropy, and the squared error.

Here a gradient is the negative one, which points to a lower loss. Rows lie along the last axis.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core import draws
from jbels.core.numerics import divide
from jbels.core.pytree import record

# Splits are chosen on so many random projections of the gradient, however many outputs it has.
PROJECTIONS = 3
Scores = Float[Array, "outputs rows"]


@record
class CrossEntropy:
    """Scores are logits of the classes that have been `seen`."""

    seen: Bool[Array, " classes"]

    def gradients(self, scores: Scores, y: Float[Array, "1 rows"]) -> tuple[Scores, Scores]:
        """Return the gradient, and the diagonal of the Hessian."""
        scores = jnp.where(self.seen[:, None], scores, -1e9)
        odds = jnp.exp(scores - scores.max(axis=0, keepdims=True))
        p = odds / odds.sum(axis=0, keepdims=True)
        one_hot = y == jnp.arange(len(p), dtype=float)[:, None]
        return one_hot.astype(float) - p, p * (1 - p)

    @property
    def n_outputs(self) -> Float[Array, ""]:
        return jnp.maximum(self.seen.sum(dtype=float), 1)

    @property
    def step_size(self) -> Float[Array, ""]:
        """Friedman's correction, since all logits move at once and only their differences count."""
        return 1 - 1 / self.n_outputs

    def limit(self, step: Array) -> Array:
        """A Newton step from a probability near 0 would overshoot."""
        return step.clip(-4, 4)

    def projections(self, seed: Array) -> Float[Array, "projections classes"]:
        """Return random signs that mix the classes' gradients. With two classes, one says all."""
        first = (self.seen & (jnp.cumsum(self.seen) == 1)).astype(float)[None]
        if len(self.seen) <= 2:
            return first
        only_first = jnp.pad(first, ((0, PROJECTIONS - 1), (0, 0)))
        return jnp.where(self.n_outputs <= 2, only_first, _signs(seed, len(self.seen)))


@record
class SquaredError:
    """Scores are the quantities themselves. `unit` puts several targets on one scale."""

    unit: Float[Array, " targets"]

    def gradients(self, scores: Scores, y: Scores) -> tuple[Scores, Scores]:
        return y - scores, jnp.ones_like(scores)

    @property
    def n_outputs(self) -> Float[Array, ""]:
        return jnp.asarray(len(self.unit), float)

    @property
    def step_size(self) -> Float[Array, ""]:
        return jnp.ones(())

    def limit(self, step: Array) -> Array:
        return step

    def projections(self, seed: Array) -> Float[Array, "projections targets"]:
        n_targets = len(self.unit)
        mixed = jnp.eye(n_targets) if n_targets <= PROJECTIONS else _signs(seed, n_targets)
        return divide(mixed, self.unit[None])


Loss = CrossEntropy | SquaredError


def sizes_of(loss: Loss, gradient: Scores) -> Scores:
    """Return the gradient's absolute values, with quantities in their `unit`."""
    if isinstance(loss, SquaredError):
        gradient = divide(gradient, loss.unit[:, None])
    return jnp.abs(gradient)


def _signs(seed: Array, n_outputs: int) -> Float[Array, "projections outputs"]:
    bits = draws.hashed(seed, jnp.arange(PROJECTIONS)[:, None], jnp.arange(n_outputs))
    return jnp.where(bits % 2 == 0, 1.0, -1.0)
