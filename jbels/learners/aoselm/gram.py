"""Ridge regression from plain sums, `K = H'H` and `D = H'T`, solved only when asked.

For one wide layer this costs a sixth of the arithmetic of the square-root form in
`least_squares`, and sums can be padded and added. The price is that the ridge cannot be smaller
than the rounding error of `K`; `solve` raises it to that level.
"""

import itertools

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jbels.core.lapack import cholesky, in_small_batches
from jbels.core.loops import split
from jbels.core.numerics import Sum, matmul

# `H'H` is built from bands of about this many nodes, and only those on one side of the diagonal.
BAND = 256
# One product rounds more as it sums more rows; compensated addition does not.
MAX_ROWS = 1024
MAX_ATTEMPTS = 8


def add(upper: Sum, h: Float[Array, "rows nodes"]) -> Sum:
    """Add `H'H` to the upper triangle of `K`."""
    if len(h) <= MAX_ROWS:
        return upper.plus(_triangle(h))
    return jax.lax.scan(lambda upper, h: (add(upper, h), None), upper, split(h, MAX_ROWS))[0]


def _triangle(h: Float[Array, "rows nodes"]) -> Float[Array, "nodes nodes"]:
    """Return the upper triangle of `H'H`, with zeros below it."""
    n_nodes = h.shape[1]
    n_bands = min(max(n_nodes // BAND, 1), 8) if len(h) >= BAND else 1
    edges = [n_nodes * i // n_bands for i in range(n_bands + 1)]
    bands = [
        jnp.pad(matmul(h[:, start:stop].T, h[:, start:]), ((0, 0), (start, 0)))
        for start, stop in itertools.pairwise(edges)
    ]
    return jnp.triu(jnp.concatenate(bands))


def symmetric(upper: Float[Array, "*runs nodes nodes"]) -> Float[Array, "*runs nodes nodes"]:
    return upper + jnp.triu(upper, 1).mT


@in_small_batches
def _solve_factored(factor: Array, right: Array) -> Array:
    return cho_solve((factor, True), right)


def solve(
    upper: Float[Array, "nodes nodes"], cross: Float[Array, "nodes outputs"], ridge: Array | float
) -> Float[Array, "nodes outputs"]:
    """Return `(K + ridge I)^-1 D`, given the upper triangle of `K`."""
    identity = jnp.eye(len(upper))
    fixed_upper, fixed_ridge = jax.lax.stop_gradient((upper, ridge))
    # Independent errors of relative size eps have a norm of about 2 eps sqrt(n) times an entry.
    noise = 2 * jnp.finfo(upper.dtype).eps * jnp.linalg.norm(jnp.diagonal(fixed_upper))

    def failed(attempt: tuple[Array, Array]) -> Array:
        return ~jnp.isfinite(jnp.diagonal(attempt[1])).all() & (attempt[0] < MAX_ATTEMPTS)

    def factorise(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
        # Repeated rows round alike, and can leave `K` further from positive definite.
        floor = jnp.maximum(fixed_ridge, noise * 10 ** attempt[0].astype(float))
        matrix = fixed_upper + floor * identity
        return attempt[0] + 1, cholesky(matrix.T)

    _, factor = jax.lax.while_loop(failed, factorise, factorise((jnp.int32(0), identity)))
    return jax.lax.custom_linear_solve(
        lambda beta: matmul(symmetric(upper), beta) + ridge * beta,
        cross,
        lambda _, right: _solve_factored(factor, right),
        symmetric=True,
    )
