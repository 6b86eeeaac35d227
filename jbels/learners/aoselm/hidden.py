"""The random hidden layer of an extreme learning machine, with its own fixed input scaling.

A scaling that kept moving would invalidate the sums of earlier rows. So each part is fixed by the
first rows that can tell it, and changes only if `shifts` finds its column out of reach. A column
that has not varied yet reads as 0, so fixing its scale later changes nothing about the rows before.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.numerics import divide, matmul, normals
from jbels.core.pytree import record
from jbels.layers import shifts, tails
from jbels.layers.tails import TailSpec

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "sine": jnp.sin,
}
INITIALIZERS = ("ros", "norm")
# Fewer rows than this tell nothing of the spread, and would put all nodes through one point.
MIN_ROWS = 10
# Scaled inputs are linear up to here, and grow with the logarithm beyond.
LINEAR_RANGE = 2.0


@record
class HiddenLayer:
    """The weights `A`, the biases `b`, and the map of the inputs to about [-1, 1].

    Attributes:
        log_units: See `tails.log_units`. The next two are on that scale.
        centre: The value of each column that reads as 0.
        radius: The distance from it that reads as 1; 0 until the column has varied.
        gain: Brings a row's product with a node's weights to a deviation of about 1; 0 until
            the first rows arrive.
        unplaced: The nodes whose hyperplane is still to be put through a row (ROS).
    """

    log_units: Float[Array, " features"]
    centre: Float[Array, " features"]
    radius: Float[Array, " features"]
    gain: Float[Array, ""]
    weights: Float[Array, "features nodes"]
    bias: Float[Array, " nodes"]
    unplaced: Bool[Array, " nodes"]
    shift_detector: shifts.ShiftDetector


def init(key: Array, n_features: int, n_nodes: int, initializer: str) -> HiddenLayer:
    weights, bias = normals(key, (n_features, n_nodes), (n_nodes,))
    return HiddenLayer(
        log_units=jnp.zeros(n_features),
        centre=jnp.zeros(n_features),
        radius=jnp.zeros(n_features),
        gain=jnp.zeros(()),
        weights=weights,
        bias=bias,
        unplaced=jnp.full(n_nodes, initializer == "ros"),
        shift_detector=shifts.init(n_features),
    )


def grow(
    layer: HiddenLayer, key: Array, n_features: int, n_nodes: int, initializer: str
) -> HiddenLayer:
    """Add columns and nodes with new random weights. A new column is centred on 0."""
    fresh = init(key, n_features, n_nodes, initializer)
    return jax.tree.map(lambda new, old: new.at[*map(slice, old.shape)].set(old), fresh, layer)


def scaled_inputs(layer: HiddenLayer, x: Array, missing: Array) -> Float[Array, "rows features"]:
    return jnp.where(missing, 0, _scale(layer, tails.on_log_scale(x, layer.log_units)))


def transform(
    layer: HiddenLayer, x: Array, missing: Array, activation: str, weight_scale: Array | float
) -> Float[Array, "rows nodes"]:
    """Return `H = g(X A + b)`."""
    drive = matmul(layer.gain * scaled_inputs(layer, x, missing), layer.weights) + layer.bias[None]
    return ACTIVATIONS[activation](weight_scale * drive)


def calibrate(
    layer: HiddenLayer,
    x: Float[Array, "rows features"],
    present: Bool[Array, " rows"],
    spec: TailSpec,
) -> HiddenLayer:
    """Fix whatever is not fixed yet, from the rows that are `present`."""
    first = (layer.gain == 0) & present.any()
    units, x = jax.lax.cond(
        first,
        lambda: _tamed(spec, x, present),
        lambda: (layer.log_units, tails.on_log_scale(x, layer.log_units)),
    )
    layer = dataclasses.replace(layer, log_units=units)
    low = jnp.where(present[:, None], x, jnp.inf).min(axis=0)
    high = jnp.where(present[:, None], x, -jnp.inf).max(axis=0)
    centre = jnp.where(first, (low + high) / 2, layer.centre)
    reach = jnp.where(present[:, None], jnp.abs(x - centre[None]), 0).max(axis=0)
    # A column that varies late may do so on one side alone. Its range is made 2 wide too.
    radius = jnp.where(layer.radius > 0, layer.radius, jnp.where(first, reach, reach / 2))
    shift_detector, _, centre, radius = shifts.observe(
        layer.shift_detector, centre, radius, x, present
    )
    layer = dataclasses.replace(layer, centre=centre, radius=radius, shift_detector=shift_detector)
    unfinished = first | (layer.unplaced.any() & present.any())
    gain, bias = jax.lax.cond(
        unfinished, _place_nodes, lambda *_: (layer.gain, layer.bias), layer, x, present
    )
    return dataclasses.replace(
        layer, gain=gain, bias=bias, unplaced=layer.unplaced & ~present.any()
    )


def close(layer: HiddenLayer) -> HiddenLayer:
    """Give the columns that have not varied the median radius, so that no later row moves it."""
    known = layer.radius > 0
    typical = jnp.where(known.any(), jnp.nanmedian(jnp.where(known, layer.radius, jnp.nan)), 1)
    radius = jnp.where(known, layer.radius, typical)
    return dataclasses.replace(
        layer, radius=radius, shift_detector=shifts.init(len(radius), rows=-1)
    )


def _tamed(spec: TailSpec, x: Array, present: Array) -> tuple[Array, Array]:
    """Return the log scales that the first rows call for, and those rows as they set the range."""
    units = tails.log_units(spec, x, present)
    return units, tails.without_spikes(spec, tails.on_log_scale(x, units), present)


def _place_nodes(layer: HiddenLayer, x: Array, present: Array) -> tuple[Array, Array]:
    """Return the gain, and biases that put each unplaced node's hyperplane through a row."""
    n_features, n_nodes = layer.weights.shape
    n_rows = present.sum(dtype=jnp.int32)
    z, share = _scale(layer, x), divide(present.astype(float), n_rows.astype(float))
    variance = matmul(share, (z - matmul(share, z)[None]) ** 2).sum()
    informative = (n_rows >= MIN_ROWS) & (variance > 0)
    variance = jnp.where(informative, variance, n_features / 3)
    # In few dimensions there are nodes enough to resolve finer detail, so they are steeper.
    # A handful of nodes cannot follow a curve, and do best when they are nearly linear.
    steepness = (1 + 2 / n_features) * min(n_nodes / 100, 1) ** 0.75
    gain = jnp.where(layer.gain > 0, layer.gain, steepness / jnp.sqrt(variance))

    rows = jnp.flatnonzero(present, size=len(present))
    anchors = z[rows[jnp.arange(n_nodes, dtype=jnp.int32) % jnp.maximum(n_rows, 1)]]
    through = -gain * jnp.sum(anchors.T * layer.weights, axis=0)
    return gain, jnp.where(layer.unplaced & informative, through, layer.bias)


def _scale(layer: HiddenLayer, x: Array) -> Array:
    z = jnp.clip(divide(x - layer.centre[None], layer.radius[None]), -1e30, 1e30)
    beyond = jnp.maximum(jnp.abs(z) - LINEAR_RANGE, 0)
    return jnp.clip(z, -LINEAR_RANGE, LINEAR_RANGE) + jnp.sign(z) * jnp.log1p(beyond)
