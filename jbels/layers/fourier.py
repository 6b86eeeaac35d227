"""Random Fourier features (Rahimi and Recht), over a projection that bounds their cost.

Each column's weights depend on the seed and its place alone. So a layer that has grown equals
one that was made wide, and spare columns change nothing.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from jbels.core.numerics import matmul, typed_key
from jbels.core.pytree import record

# The nodes take these frequencies in turn.
FREQUENCIES = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0)
CONSTANT = 0.5


@record
class FourierLayer:
    """The first columns are read as they are, and `projection` adds any others to them."""

    seed: Array
    projection: Float[Array, "others max_linear"]
    weights: Float[Array, "linear nodes"]
    phase: Float[Array, " nodes"]


def init(seed: Array, n_features: int, max_linear: int, n_nodes: int) -> FourierLayer:
    n_linear = min(n_features, max_linear)
    key = typed_key(seed)

    def draw(place: Array) -> Array:
        shape = (n_nodes + max_linear,)
        return jax.random.normal(jax.random.fold_in(key, place), shape, jnp.float32).astype(float)

    draws = jax.vmap(draw)(jnp.arange(1 + n_features, dtype=jnp.uint32))
    return FourierLayer(
        seed=seed,
        projection=draws[1 + n_linear :, n_nodes:] / math.sqrt(max_linear),
        weights=draws[1 : 1 + n_linear, :n_nodes] * jnp.asarray(frequencies(n_nodes), float)[None],
        phase=2 * jnp.pi * jax.scipy.special.erf(draws[0, :n_nodes] / math.sqrt(2)),
    )


def frequencies(n_nodes: int) -> NDArray:
    return np.resize(FREQUENCIES, n_nodes)


def project(layer: FourierLayer, z: Float[Array, "rows features"]) -> Float[Array, "rows linear"]:
    n_linear = len(layer.weights)
    if z.shape[1] == n_linear:
        return z
    return z[:, :n_linear] + matmul(z[:, n_linear:], layer.projection)


def features(
    layer: FourierLayer, linear: Float[Array, "rows linear"], scale: Array | float
) -> Float[Array, "rows nodes"]:
    angles = scale * matmul(linear, layer.weights) + layer.phase[None]
    return math.sqrt(2 / max(len(layer.phase), 1)) * _cosine(angles)


def _cosine(angles: Array) -> Array:
    """Within 1e-7 of the cosine. A CPU computes `jnp.cos` one value at a time, ten times slower."""
    turns = angles / (2 * math.pi)
    x = math.pi / 2 - 2 * math.pi * jnp.abs(turns - jnp.round(turns))
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(6))]
    return x * functools.reduce(lambda total, term: total * x**2 + term, series, jnp.zeros_like(x))


def with_constant(*parts: Float[Array, "rows _"]) -> Float[Array, "rows inputs"]:
    return jnp.concatenate([jnp.full((len(parts[0]), 1), CONSTANT, float), *parts], axis=1)
