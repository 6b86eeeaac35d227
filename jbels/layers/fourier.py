"""Random Fourier features (Rahimi and Recht), over a projection that bounds their cost.

Each column's weights depend on the seed and its index alone. So a layer that has grown equals
one that was made wide, and spare columns change nothing.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from jbels.core import draws
from jbels.core.arrays import AnyArray, floats
from jbels.core.numerics import matmul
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


def init(seed: AnyArray, n_features: int, max_linear: int, n_nodes: int) -> FourierLayer:
    n_linear, root = min(n_features, max_linear), draws.hashed(0, *seed)
    columns, nodes = np.arange(n_features)[:, None], np.arange(n_nodes)
    others = draws.normal(root, 0, columns[n_linear:], np.arange(max_linear))
    weights = draws.normal(root, 1, columns[:n_linear], nodes)
    return FourierLayer(
        seed=seed,
        projection=others * floats(1 / math.sqrt(max_linear)),
        weights=weights * floats(frequencies(n_nodes))[None],
        phase=draws.uniform(root, 2, nodes) * floats(2 * math.pi),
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
    return math.sqrt(2 / max(len(layer.phase), 1)) * jnp.cos(angles)


def with_constant(*parts: Float[Array, "rows _"]) -> Float[Array, "rows inputs"]:
    return jnp.concatenate([jnp.full((len(parts[0]), 1), CONSTANT, float), *parts], axis=1)
