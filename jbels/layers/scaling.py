"""Running scalings of a stream's columns."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.numerics import Sum, divide, matmul
from jbels.core.pytree import record, static
from jbels.core.screening import MAX_MAGNITUDE

SCALINGS = ("none", "row", "standard")
CLIP_SIGMAS = 5.0


@record
class Moments:
    """The weighted mean and variance of each column, over all rows so far."""

    weight: Sum
    mean: Sum
    variance: Sum

    @staticmethod
    def empty(n_columns: int) -> "Moments":
        return Moments(
            weight=Sum.zeros(n_columns), mean=Sum.zeros(n_columns), variance=Sum.zeros(n_columns)
        )

    def including(
        self, x: Float[Array, "rows columns"], weight: Float[Array, " rows"]
    ) -> "Moments":
        within = divide(weight, weight.sum())
        # Measured from one of its own rows, a constant column has a spread of exactly 0.
        anchor = x[jnp.argmax(weight)]
        centre = anchor + matmul(within, x - anchor[None])
        return self.merged(weight.sum(), centre, matmul(within, (x - centre[None]) ** 2))

    def merged(self, weight: Array, centre: Array, spread: Array) -> "Moments":
        """Take in other rows' moments, by the pairwise formulas of Chan, Golub and LeVeque."""
        total = self.weight.plus(weight)
        share = divide(weight, total.value)
        shift = centre - self.mean.value
        return Moments(
            weight=total,
            mean=self.mean.plus(share * shift),
            variance=self.variance.plus(
                share * (spread - self.variance.value + (1 - share) * shift**2)
            ),
        )

    def widened(self, n_columns: int) -> "Moments":
        """Add columns that have seen no rows."""
        return jax.tree.map(lambda sums: jnp.pad(sums, (0, n_columns - len(sums))), self)

    def standardise(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """Return clipped z-scores; a column with no spread gives 0."""
        deviation = jnp.sqrt(jnp.maximum(self.variance.value, 0))
        return jnp.clip(
            divide(x - self.mean.value[None], deviation[None]), -CLIP_SIGMAS, CLIP_SIGMAS
        )


@record
class Range:
    """The least and greatest value of each column, over all rows so far."""

    low: Float[Array, " columns"]
    high: Float[Array, " columns"]

    @staticmethod
    def empty(n_columns: int) -> "Range":
        far = jnp.finfo(jnp.float32).max / 2
        return Range(low=jnp.full(n_columns, far, float), high=jnp.full(n_columns, -far, float))

    @staticmethod
    def at_zero(n_columns: int) -> "Range":
        return Range(low=jnp.zeros(n_columns), high=jnp.zeros(n_columns))

    def including(self, x: Float[Array, "rows columns"], counts: Bool[Array, " rows"]) -> "Range":
        return Range(
            low=jnp.where(counts[:, None], x, self.low[None]).min(axis=0).clip(max=self.low),
            high=jnp.where(counts[:, None], x, self.high[None]).max(axis=0).clip(min=self.high),
        )

    def to_unit(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """Map the range to [0, 1]; a column with no range gives 0."""
        return divide(x - self.low[None], (self.high - self.low)[None])


def standardise_rows(x: Float[Array, "rows columns"], width: int) -> Float[Array, "rows columns"]:
    """Give the first `width` columns of each row mean 0 and deviation 1; constant rows give 0.

    Later columns, which a model has grown, are only divided by that deviation. So zeros in them
    stay zeros and leave the rest of the row as it was.
    """
    shifted = x[:, :width] - x[:, :1]
    centred = shifted - shifted.mean(axis=1, keepdims=True)
    deviation = jnp.sqrt(jnp.mean(centred**2, axis=1, keepdims=True))
    grown = jnp.clip(divide(x[:, width:], deviation), -MAX_MAGNITUDE, MAX_MAGNITUDE)
    return jnp.concatenate([divide(centred, deviation), grown], axis=1)


@record
class Scaler:
    """What the three `SCALINGS` need: the columns' moments, and how many there were at first."""

    moments: Moments
    width: int = static()

    @staticmethod
    def empty(n_columns: int) -> "Scaler":
        return Scaler(moments=Moments.empty(n_columns), width=n_columns)

    def including(self, x: Array, weight: Array) -> "Scaler":
        return Scaler(moments=self.moments.including(x, weight), width=self.width)

    def widened(self, n_columns: int) -> "Scaler":
        return Scaler(moments=self.moments.widened(n_columns), width=self.width)

    def scale(self, scaling: int | Array, x: Array, missing: Array) -> Array:
        """Apply `SCALINGS[scaling]`; missing entries give 0. The index may be traced."""
        options = [x, standardise_rows(x, self.width), self.moments.standardise(x)]
        scaled = options[scaling] if isinstance(scaling, int) else jnp.stack(options)[scaling]
        return jnp.where(missing, 0, scaled)
