"""Running scalings of a stream's columns."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.numerics import Sum, divide, matmul
from jbels.core.pytree import record

SCALINGS = ("none", "row", "standard")
CLIP = 5.0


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
        """Merge a chunk in, by the pairwise formulas of Chan, Golub and LeVeque."""
        total = self.weight.plus(weight.sum())
        share = divide(weight.sum(), total.value)
        within = divide(weight, weight.sum())
        # Measured from one of its own rows, a constant column has a spread of exactly 0.
        anchor = x[jnp.argmax(weight)]
        centre = anchor + matmul(within, x - anchor[None])
        spread = matmul(within, (x - centre[None]) ** 2)
        shift = centre - self.mean.value
        return Moments(
            weight=total,
            mean=self.mean.plus(share * shift),
            variance=self.variance.plus(
                share * (spread - self.variance.value + (1 - share) * shift**2)
            ),
        )

    def standardise(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """Return clipped z-scores; a column with no spread gives 0."""
        deviation = jnp.sqrt(jnp.maximum(self.variance.value, 0))
        return jnp.clip(divide(x - self.mean.value[None], deviation[None]), -CLIP, CLIP)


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


def standardise_rows(x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Give each row mean 0 and deviation 1 across its columns; a constant row gives 0."""
    x = x - x[:, :1]
    centred = x - x.mean(axis=1, keepdims=True)
    return divide(centred, jnp.sqrt(jnp.mean(centred**2, axis=1, keepdims=True)))


def scale(scaling: int | Array, moments: Moments, x: Array, missing: Array) -> Array:
    """Apply `SCALINGS[scaling]`; missing entries give 0. The index may be traced."""
    options = [x, standardise_rows(x), moments.standardise(x)]
    scaled = options[scaling] if isinstance(scaling, int) else jnp.stack(options)[scaling]
    return jnp.where(missing, 0, scaled)
