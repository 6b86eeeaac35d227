"""Recursive ridge regression in square-root form: Algorithm 2 of the BELS paper.

The paper sums `A_t = A'A` and `D_t = A'Y`, and solves `W = (ridge I + A_t)^-1 D_t`. A float32
`A_t` cannot hold a ridge of 2^-30, so a layer keeps `W` and a root `N` with

    N'N = (ridge I + A_t)^-1.

With `F = A N'`, new rows turn `N` into `M N` for any `M` with `M'M = (I + F'F)^-1`. That `M` is
a corner of the orthogonal factor of `[I; F']`, so an update is a small QR factorisation and
three matrix products, and nothing is ever squared.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import qr, solve_triangular
from jaxtyping import Array, Float, Int

from jbels.core.lapack import in_small_batches
from jbels.core.numerics import matmul
from jbels.core.pytree import record, static

# A row of a wide layer fills whole vector registers.
LANES = 16

_invert_each = jax.jit(jax.vmap(in_small_batches(jnp.linalg.inv)))


@record
class LeastSquares:
    """One ridge regression, or a stack of them.

    Attributes:
        packed: `N` on top of `W'`, so that one product serves both, with zeros to the right.
        n_nodes: The number of inputs.
    """

    packed: Float[Array, "*layers nodes_and_outputs width"]
    n_nodes: int = static()

    @property
    def root(self) -> Float[Array, "*layers nodes nodes"]:
        return self.packed[..., : self.n_nodes, : self.n_nodes]

    @property
    def weights(self) -> Float[Array, "*layers nodes outputs"]:
        """`W`."""
        return self.packed[..., self.n_nodes :, : self.n_nodes].mT

    def gram(self, ridge: Array | float) -> Float[Array, "*layers nodes nodes"]:
        """Return `A_t`, given the ridge that the layer started with."""
        inverse = self._inverse_root()
        identity = jnp.broadcast_to(jnp.eye(self.n_nodes), inverse.shape)
        # A batch of states has a ridge for each, on the first axes.
        ridges = jnp.expand_dims(ridge, range(jnp.ndim(ridge), inverse.ndim))
        return matmul(inverse, inverse.mT) - ridges * identity

    def cross(self) -> Float[Array, "*layers nodes outputs"]:
        """Return `D_t`."""
        inverse = self._inverse_root()
        return matmul(inverse, matmul(inverse.mT, self.weights))

    def _inverse_root(self) -> Float[Array, "*layers nodes nodes"]:
        roots = jnp.reshape(self.root, (-1, self.n_nodes, self.n_nodes))
        return _invert_each(roots).reshape(self.root.shape)


def empty(
    n_nodes: int, n_outputs: int, ridge: Array | float, layers: tuple[int, ...] = ()
) -> LeastSquares:
    """Return a layer that has seen no rows, or a stack of them."""
    packed = assemble(jnp.eye(n_nodes) / jnp.sqrt(ridge), jnp.zeros((n_nodes, n_outputs))).packed
    return LeastSquares(packed=jnp.broadcast_to(packed, layers + packed.shape), n_nodes=n_nodes)


def assemble(root: Array, weights: Array) -> LeastSquares:
    """Return the layer, or the stack of them, that has this `N` and `W`."""
    n_nodes = root.shape[-1]
    spare = 0 if n_nodes < LANES else -n_nodes % LANES
    packed = jnp.concatenate([root, weights.mT], axis=-2)
    widths = [(0, 0)] * (root.ndim - 1) + [(0, spare)]
    return LeastSquares(packed=jnp.pad(packed, widths), n_nodes=n_nodes)


def with_outputs(layer: LeastSquares, count: int, before: int | None = None) -> LeastSquares:
    """Add `count` outputs whose targets have all been 0, at the end or `before` an output."""
    index = layer.packed.shape[-2] if before is None else layer.n_nodes + before
    packed = jnp.insert(layer.packed, jnp.full(count, index), 0, axis=-2)
    return dataclasses.replace(layer, packed=packed)


def learn(
    layer: LeastSquares,
    inputs: Float[Array, "rows nodes"],
    targets: Float[Array, "rows outputs"],
    weight: Float[Array, " rows"],
) -> LeastSquares:
    """Add any number of weighted rows to one layer."""
    inputs, targets, _ = _to_square(weigh(inputs, weight), weigh(targets, weight))
    return absorb(layer, inputs, targets)


def weigh(rows: Float[Array, "rows columns"], weight: Float[Array, " rows"]) -> Array:
    """Scale rows so that their squares count `weight` times; weight 0 gives exact zeros."""
    return jnp.where(weight[:, None] > 0, rows * jnp.sqrt(weight)[:, None], 0)


def condense(
    inputs: Float[Array, "rows nodes"], targets: Float[Array, "rows outputs"]
) -> tuple[Float[Array, "fewer nodes"], Float[Array, "fewer outputs"], Int[Array, ""]]:
    """Return as few rows as give the same `A'A` and `A'Y`, and their number; zeros follow.

    Smooth features of a few inputs are nearly dependent, so fifty rows often condense to
    twenty. Only what lies under the rounding error of `inputs` is dropped.

    That takes a pivoted QR, which a TPU lacks and CUDA leaves to the host. There, only the rows
    beyond the number of nodes are saved.
    """
    if jax.default_backend() != "cpu":
        return _to_square(inputs, targets)
    # A process that runs on a CPU may still lower for another platform, as `jax.export` does.
    return jax.lax.platform_dependent(inputs, targets, cpu=_to_rank, default=_to_square)


def _to_square(inputs: Array, targets: Array) -> tuple[Array, Array, Array]:
    if len(inputs) > inputs.shape[1]:
        q, inputs = in_small_batches(jnp.linalg.qr)(inputs)
        targets = matmul(q.T, targets)
    return inputs, targets, jnp.int32(len(inputs))


def _to_rank(inputs: Array, targets: Array) -> tuple[Array, Array, Array]:
    q, r, order = in_small_batches(functools.partial(qr, mode="economic", pivoting=True))(inputs)
    energy = jnp.sum(r * r, axis=1)
    index = jnp.arange(len(r), dtype=jnp.int32)
    rank = jnp.where(energy > jnp.finfo(r.dtype).eps ** 2 * energy.sum(), index + 1, 0).max()
    kept = (index < rank)[:, None]
    back = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    return jnp.where(kept, r[:, back], 0), jnp.where(kept, matmul(q.T, targets), 0), rank


def absorb(
    layer: LeastSquares, inputs: Float[Array, "rows nodes"], targets: Float[Array, "rows outputs"]
) -> LeastSquares:
    """Add a few rows to one layer. Rows of zeros change nothing."""
    absorb_rows = absorber(inputs, targets, layer.packed.shape[1])
    return dataclasses.replace(layer, packed=absorb_rows(layer.packed))


def absorber(inputs: Array, targets: Array, width: int) -> Callable[[Array], Array]:
    """Lay out a few rows once, and return the function that adds them to any layer's `packed`."""
    n_rows, n_nodes = inputs.shape
    spare = (0, max(2 - n_rows, 0))
    inputs = jnp.pad(inputs, (spare, (0, width - n_nodes)))
    targets = jnp.pad(targets, (spare, (n_nodes, 0)))
    if n_rows <= 2:
        return lambda packed: _absorb_pair(packed, inputs, targets, n_nodes)
    inputs, targets = jax.lax.optimization_barrier((inputs.T, targets.T))
    return lambda packed: _absorb_block(packed, inputs, targets, n_nodes)


def _absorb_block(packed: Array, inputs: Array, targets: Array, n_nodes: int) -> Array:
    """Update through the Householder vectors `[I; V']` that turn `[I; F']` into `[U; 0]`.

    Their product is `I - [I; V'] T [I, V]`. Its top corner is `U^-1`, which gives `T` for the
    price of one small triangular solve. Here the rows come as columns.
    """
    identity = jnp.eye(inputs.shape[1])
    projected = matmul(packed, inputs) - targets
    f, excess = projected[:n_nodes], projected[n_nodes:]
    u_inverse, v = _reflectors(jnp.concatenate([identity, f]))
    gain = matmul(identity - u_inverse.T, matmul(v, packed[:n_nodes]))
    return packed - matmul(jnp.concatenate([v.T, -matmul(excess, u_inverse)]), gain)


@in_small_batches
def _reflectors(stacked: Array) -> tuple[Array, Array]:
    factored, size = jnp.linalg.qr(stacked, mode="raw")[0], stacked.shape[1]
    return solve_triangular(factored[:, :size].T, jnp.eye(size)), factored[:, size:]


def _absorb_pair(packed: Array, inputs: Array, targets: Array, n_nodes: int) -> Array:
    """The same for two rows, written out as two of Potter's steps and applied in one pass."""
    is_node = jnp.arange(len(packed)) < n_nodes

    def reflect(projected: Array) -> tuple[Array, Array]:
        f = jnp.where(is_node, projected, 0)
        q = 1 + jnp.sum(f * f)
        return f, projected * jnp.where(is_node, 1 / (q + jnp.sqrt(q)), 1 / q)

    f0, v0 = reflect(matmul(packed, inputs[0]) - targets[0])
    second = matmul(packed, inputs[1]) - targets[1]
    f1, v1 = reflect(second - jnp.sum(second * f0) * v0)
    gain = matmul(jnp.stack([f0, f1 - jnp.sum(v0 * f1) * f0]), packed)
    return packed - v0[:, None] * gain[None, 0] - v1[:, None] * gain[None, 1]
