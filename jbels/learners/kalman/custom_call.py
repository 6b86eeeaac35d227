"""The kernel inside JAX's programs, as a custom call of XLA. Each function equals its namesake in
`definition`, and has that one's derivatives."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jbels import native
from jbels.core.chunk import Output, Rows
from jbels.learners.kalman import kernel
from jbels.learners.kalman.state import KalmanState

# The order of the kernel's `Outputs`.
OUTPUTS = "prediction", "proba", "deviation", "margins", "memory", "drift", "issued"


def predict(state: KalmanState, x: Array, missing: Array) -> Output:
    _, n_outputs, regression = state.data_shape
    y = jnp.zeros((len(x), n_outputs)) if regression else jnp.zeros(len(x), jnp.int32)
    none = jnp.zeros(len(x))
    rows = Rows(x=x, missing=missing, y=y, weight=none, label_weight=none)
    return _call(state, rows, None, learns=False)[1]


def step(state: KalmanState, rows: Rows) -> tuple[KalmanState, Output]:
    """All rows are given twice: without weight to be predicted, and then to be learned."""
    if rows.issued is None and len(rows.x) == 1:
        return step_rows(state, rows)
    n_rows, none = len(rows.x), jnp.zeros_like(rows.weight)
    unweighted = dataclasses.replace(rows, weight=none, label_weight=none)
    twice = jax.tree.map(lambda *halves: jnp.concatenate(halves), unweighted, rows)
    issued_at = jnp.arange(-n_rows, n_rows, dtype=jnp.int32) if rows.issued is None else None
    state, both = step_rows(state, twice, issued_at)
    output = jax.tree.map(lambda column: column[:n_rows], both)
    return state, dataclasses.replace(output, drift=both.drift[n_rows:])  # type: ignore[index]


def step_rows(
    state: KalmanState, rows: Rows, issued_at: Array | None = None
) -> tuple[KalmanState, Output]:
    return _call(state, rows, issued_at, learns=True)


def _call(
    state: KalmanState, rows: Rows, issued_at: Array | None, learns: bool
) -> tuple[KalmanState, Output]:
    n_rows, absent = len(rows.x), jnp.zeros(0)
    # The kernel screens rows itself, so they go back to the form of a `Chunk`.
    y = rows.y.astype(float)
    y = jnp.where(rows.label_weight[:, None] > 0, y if y.ndim == 2 else y[:, None], jnp.nan)
    given = [jnp.where(rows.missing, jnp.nan, rows.x), y, rows.weight, rows.issued, issued_at]
    shapes, leaves = kernel.output_shapes(state), kernel.leaves(state)
    results = [
        jax.ShapeDtypeStruct((n_rows, *shapes[name][0]), shapes[name][1])
        if name in shapes
        else jax.ShapeDtypeStruct(absent.shape, absent.dtype)
        for name in OUTPUTS
    ]
    written = leaves if learns else []
    call = jax.ffi.ffi_call(
        _registered(native.library()),
        [*results, *(jax.ShapeDtypeStruct(jnp.shape(a), jnp.result_type(a)) for a in written)],
        vmap_method="broadcast_all",
        input_output_aliases={len(given) + i: len(OUTPUTS) + i for i in range(len(written))},
    )
    values = call(
        *(absent if column is None else column for column in given),
        *leaves,
        settings=np.array(kernel.settings(state)),
        threads=np.array([native.n_threads()], float),
    )
    output = Output(**{name: a for name, a in zip(OUTPUTS, values, strict=False) if name in shapes})
    return kernel.with_leaves(state, [*values[len(OUTPUTS) :]]) if learns else state, output


@functools.cache
def _registered(library: object) -> str:
    """Return the name under which XLA knows a build of the kernel."""
    name = vars(library)["__name__"].replace(".", "_")
    jax.ffi.register_ffi_target(name, vars(library)["xla_handler"](), platform="cpu")
    return name
