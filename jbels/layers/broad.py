"""The broad feature layer: Algorithm 1 of the BELS paper.

Groups of feature nodes come from a sparse autoencoder that is refitted to all rows so far, and
enhancement nodes are random `tanh` units on top of them.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.checks import check_choice, check_count, check_number, check_ridge
from jbels.core.numerics import matmul, normals
from jbels.core.pytree import record, static
from jbels.layers import least_squares
from jbels.layers.least_squares import LeastSquares
from jbels.layers.scaling import SCALINGS, Range

BIAS = 0.1
# The authors' program divides this by the largest node of the latest chunk. That shakes every
# enhancement node from chunk to chunk, which costs accuracy.
SHRINK = 0.8
RHO = 1.0
# A row to predict may lie far outside a narrow range; this keeps its scores finite.
MAX_NODE = 1e6


@record
class BroadConfig:
    """The fields that the configs of BELS and BLS share. `BELS` describes them."""

    n_groups: int = static(default=5)
    group_size: int = static(default=5)
    n_enhancement: int = static(default=50)
    scaling: str = static(default="standard")
    ridge: float = 2.0**-30
    sparsity: float = 1e-5


@record
class BroadLayer:
    """The feature and enhancement nodes. `inputs` counts the features and one constant.

    Attributes:
        projection: The fixed random weights `We`, all groups side by side.
        projected_range: The range of `z = X We`.
        decoder: Per group, the ridge regression of `X` on `z`. It stands for `T1` and `T2`.
        mapping: The sparse weights `mu`.
        mapped_range: The range of `X mu'`.
        enhancement: The fixed random weights `Wh`.
    """

    projection: Float[Array, "inputs mapped"]
    projected_range: Range
    decoder: LeastSquares
    mapping: Float[Array, "mapped inputs"]
    mapped_range: Range
    enhancement: Float[Array, "mapped_and_bias enhanced"]

    @property
    def n_features(self) -> int:
        return self.projection.shape[-2] - 1

    @property
    def n_nodes(self) -> int:
        return self.projection.shape[-1] + self.enhancement.shape[-1]

    @property
    def t1(self) -> Float[Array, "*runs groups group_size inputs"]:
        """`T1 = z'X` of each group."""
        return self.decoder.cross()

    @property
    def t2(self) -> Float[Array, "*runs groups group_size group_size"]:
        """`T2 = z'z` of each group."""
        return self.decoder.gram(RHO)


def check(config: BroadConfig) -> None:
    check_count("n_groups", config.n_groups)
    check_count("group_size", config.group_size)
    check_count("n_enhancement", config.n_enhancement)
    check_choice("scaling", config.scaling, SCALINGS)
    check_ridge(config.ridge)
    check_number("sparsity", config.sparsity, 0)


def init(config: BroadConfig, key: Array, n_features: int) -> BroadLayer:
    n_groups, group_size = config.n_groups, config.group_size
    n_inputs, n_mapped = n_features + 1, n_groups * group_size
    we, wh = normals(key, (n_inputs, n_mapped), (n_mapped + 1, config.n_enhancement))
    return BroadLayer(
        projection=2 * we - 1,
        projected_range=Range.empty(n_mapped),
        decoder=least_squares.empty(group_size, n_inputs, RHO, layers=(n_groups,)),
        mapping=jnp.zeros((n_mapped, n_inputs)),
        mapped_range=Range.at_zero(n_mapped),
        enhancement=_orthonormalise(wh),
    )


def grow(layer: BroadLayer, key: Array, n_features: int, refitted: bool) -> BroadLayer:
    """Add features that have been 0 so far.

    A layer that is `refitted` finds their weights `mu` with its next chunk. A frozen one never
    would, and gets random weights of the size of each node's others.
    """
    old, n_mapped = layer.n_features, len(layer.mapping)
    we, mu = normals(key, (n_features - old, n_mapped), (n_mapped, n_features - old))
    size = 0 if refitted else jnp.sqrt(jnp.mean(layer.mapping[:, :old] ** 2, axis=1, keepdims=True))
    return dataclasses.replace(
        layer,
        projection=jnp.vstack([layer.projection[:old], 2 * we - 1, layer.projection[old:]]),
        decoder=least_squares.with_outputs(layer.decoder, n_features - old, before=old),
        mapping=jnp.hstack([layer.mapping[:, :old], size * mu, layer.mapping[:, old:]]),
    )


def with_unseen_features(layer: BroadLayer, unseen: Array) -> BroadLayer:
    """Give random weights `mu` to features that were all 0 when a frozen layer was fitted."""
    size = (layer.mapped_range.high - layer.mapped_range.low) / (10 * len(layer.projection) ** 0.5)
    random = size[:, None] * (layer.projection.T + 1)
    mapping = jnp.where(jnp.pad(unseen, (0, 1))[None], random, layer.mapping)
    return dataclasses.replace(layer, mapping=mapping)


def transform(layer: BroadLayer, x: Float[Array, "rows features"]) -> Float[Array, "rows nodes"]:
    """Return `A = [Z, H]`."""
    return _enhance(layer, layer.mapped_range.to_unit(matmul(_with_bias(x), layer.mapping.T)))


def learn(
    layer: BroadLayer,
    x: Float[Array, "rows features"],
    weight: Float[Array, " rows"],
    sparsity: Array | float,
) -> tuple[BroadLayer, Float[Array, "rows nodes"]]:
    """Refit the layer with a chunk, and return it with that chunk's new `A`."""
    inputs, counts = _with_bias(x), weight > 0
    projected = matmul(inputs, layer.projection)
    projected_range = layer.projected_range.including(projected, counts)
    z = (2 * projected_range.to_unit(projected) - 1).reshape(len(x), len(layer.decoder.packed), -1)
    learn_groups = jax.vmap(least_squares.learn, in_axes=(0, 1, None, None))
    decoder = learn_groups(layer.decoder, z, inputs, weight)
    mapping = jax.vmap(_sparse_code, in_axes=(0, None))(decoder, sparsity)
    mapping = mapping.reshape(layer.mapping.shape)

    mapped = matmul(inputs, mapping.T)
    mapped_range = layer.mapped_range.including(mapped, counts)
    layer = dataclasses.replace(
        layer,
        projected_range=projected_range,
        decoder=decoder,
        mapping=mapping,
        mapped_range=mapped_range,
    )
    return layer, _enhance(layer, mapped_range.to_unit(mapped))


def _sparse_code(decoder: LeastSquares, sparsity: Array | float) -> Float[Array, "nodes inputs"]:
    """Run two iterations of Eq. 6 from zero.

    With `P = (T2 + rho I)^-1`, the first `w` is `P T1`, which the decoder holds already. The
    second is `P (T1 + rho (o - u))`.
    """
    w = decoder.weights
    o = _soft_threshold(w, sparsity)
    u = w - o
    w = w + RHO * matmul(decoder.root.T, matmul(decoder.root, o - u))
    return _soft_threshold(w + u, sparsity)


def _soft_threshold(a: Array, kappa: Array | float) -> Array:
    return a - jnp.clip(a, -kappa, kappa)


def _enhance(layer: BroadLayer, mapped: Array) -> Array:
    mapped = jnp.clip(mapped, -MAX_NODE, MAX_NODE)
    enhanced = jnp.tanh(SHRINK * matmul(_with_bias(mapped), layer.enhancement))
    return jnp.concatenate([mapped, enhanced], axis=1)


def _with_bias(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=BIAS)


def _orthonormalise(matrix: Array) -> Array:
    """Make the columns orthonormal, or the rows when the matrix is wide."""
    if matrix.shape[0] < matrix.shape[1]:
        return _orthonormalise(matrix.T).T
    return jnp.linalg.qr(matrix)[0]
