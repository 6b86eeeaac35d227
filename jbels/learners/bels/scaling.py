"""BELS's column scaling, which a wild cell does not mute.

It goes by the plain moments of all rows. Where those are much wider than KalmanBELS's robust
moments, a few values have inflated them, and the robust ones take over.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from jbels.core.numerics import Sum, divide
from jbels.layers import scaler as robust_scaler
from jbels.layers.scaling import Scaler

# The robust moments' share rises from 0 to 1 between these ratios of the deviations.
LEAST_RATIO, FULL_RATIO = 2.0, 4.0


def scale(
    plain: Scaler, robust: robust_scaler.Scaler, scaling: int | Array, x: Array, missing: Array
) -> Array:
    """Apply `SCALINGS[scaling]`, as `Scaler.scale` does."""
    moments = plain.moments
    deviation, robust_deviation = (
        jnp.sqrt(jnp.maximum(moments.variance.value, 0)),
        jnp.sqrt(robust.variance),
    )
    ratio = divide(deviation, robust_deviation)
    share = jnp.clip((ratio - LEAST_RATIO) / (FULL_RATIO - LEAST_RATIO), 0, 1)

    def blended(sums: Sum, other: Array) -> Sum:
        return dataclasses.replace(sums, value=(1 - share) * sums.value + share * other)

    moments = dataclasses.replace(
        moments,
        mean=blended(moments.mean, robust.mean),
        variance=blended(moments.variance, robust.variance),
    )
    return dataclasses.replace(plain, moments=moments).scale(scaling, x, missing)
