"""What differs between classification and regression: the targets, and the units of predictions.

A task holds what is known of the labels before a row's own arrives: the classes seen, or the
targets' scale. Its arrays have one row, which holds for all rows, or one for each row of a block.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.chunk import Rows
from jbels.core.pytree import record
from jbels.layers import extremes
from jbels.layers.extremes import TARGET_CLIP_SIGMAS, Extremes
from jbels.layers.scaler import Scale, Scaler


@record
class Targets:
    """The labels of some rows: one-hot classes, or quantities less their mean.

    A row without a label has a `weight` of 0.
    """

    values: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]

    @property
    def labelled(self) -> Float[Array, "*rows"]:
        """1 for a row with a label. Only those make time pass, and so make a head forget."""
        return (self.weight > 0).astype(float)


@record
class Classification:
    """Heads and the combiner both work on probabilities. `seen` marks the classes so far."""

    seen: Bool[Array, "*rows classes"]

    @property
    def eligible(self) -> Bool[Array, "*rows classes"]:
        """The classes that may be predicted: those seen, or all before the first label."""
        return self.seen | ~self.seen.any(axis=-1, keepdims=True)

    def including(self, targets: Targets) -> "Classification":
        """Return the task once each row's own label is known too."""
        occurs = (targets.values > 0) & (targets.weight > 0)[..., None]
        return Classification(seen=self.seen | occurs)

    def standardise(self, probabilities: Array) -> Array:
        return probabilities

    def to_output(self, probabilities: Array) -> Array:
        return probabilities

    def from_output(self, probabilities: Array) -> Array:
        return probabilities.clip(0, 1)


@record
class Regression:
    """Heads predict the targets less their mean, and the combiner works on z-scores."""

    scale: Scale

    def standardise(self, centred: Float[Array, "rows n targets"]) -> Array:
        """Turn the heads' predictions into z-scores."""
        deviation = self.scale.deviation[:, None]
        z_scores = centred / jnp.where(deviation > 0, deviation, jnp.inf)
        return jnp.clip(z_scores, -2 * TARGET_CLIP_SIGMAS, 2 * TARGET_CLIP_SIGMAS)

    def to_output(self, z_scores: Float[Array, "rows n targets"]) -> Array:
        """Turn z-scores into the targets' own units."""
        return self.scale.mean[:, None] + self.scale.deviation[:, None] * z_scores

    def from_output(self, values: Float[Array, "rows n targets"]) -> Array:
        return self.standardise(values - self.scale.mean[:, None])


Task = Classification | Regression


def observe_classes(
    seen: Bool[Array, " classes"], rows: Rows
) -> tuple[Bool[Array, " classes"], Classification, Targets]:
    """Return the classes seen after a block, the task before each of its rows, and the targets."""
    one_hot = jax.nn.one_hot(rows.y, len(seen))
    occurs = (one_hot > 0) & (rows.label_weight > 0)[:, None]
    so_far = jnp.logical_or.accumulate(jnp.concatenate([seen[None], occurs]), axis=0)
    targets = Targets(values=one_hot, weight=rows.label_weight)
    return so_far[-1], Classification(seen=so_far[:-1]), targets


def observe_quantities(
    moments: Scaler, tails: Extremes, rows: Rows, z_scores: Float[Array, "rows columns"]
) -> tuple[Scaler, Extremes, Regression, Targets]:
    """Return the moments and extremes after a block, the task before each row, and the targets.

    A row counts as unlabelled if any target is a spike and not credible; see `extremes`.
    """
    tails, moments, verdicts = extremes.learn(
        tails, moments, rows.y, z_scores, rows.label_weight > 0
    )
    scale, credible = verdicts.scale, verdicts.credible
    weight = jnp.where((verdicts.spikes & ~credible).any(axis=1), 0, rows.label_weight)
    # Until a target has varied this gives 0, since its mean is all that there is to know.
    limit = jnp.where(credible, jnp.inf, TARGET_CLIP_SIGMAS * scale.deviation)
    centred = jnp.clip(rows.y - scale.mean, -limit, limit)
    return moments, tails, Regression(scale=scale), Targets(values=centred, weight=weight)
