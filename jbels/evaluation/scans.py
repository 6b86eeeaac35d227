"""The two compiled programs that run a block of rows: for prompt labels, and for late ones.

Every block is padded to one shape, so that a stream needs one compile. Both take over the buffers
of the state that they are given.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from jbels.core.chunk import Chunk, Output
from jbels.core.loops import scan_first
from jbels.evaluation.arrivals import Held, count
from jbels.learners.functional import predict, scan, step, stride

# What is kept of a step's output: that about its predictions, and that about its learning.
ANSWERS = ("prediction", "proba", "deviation", "memory")
EVENTS = ("warning", "drift", "concept")
# A block is long enough to hide the cost of a call, and short enough for a progress bar.
BLOCK_ROWS = 4096
BLOCK_VALUES = 2**21


def block_shape(state: Any, size: int) -> tuple[int, int]:
    """Return the steps in a block, and the rows in a step."""
    width = max(state.n_features, state.n_classes or 0)
    return max(min(BLOCK_ROWS, BLOCK_VALUES // width) // size, 1), size


def for_device(values: NDArray) -> NDArray:
    with np.errstate(over="ignore"):
        return values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)


def run_prompt(state: Any, rows: Held) -> tuple[Any, Held]:
    """Test and then train on at most a block of rows, and return an output for each."""
    shape, n_rows = block_shape(state, stride(state.config)), count(rows)
    places = np.arange(n_rows)
    chunks = _chunks(rows, places, shape)
    state, output = _prompt(state, chunks, -(-n_rows // shape[1]))
    return state, {name: column[:n_rows] for name, column in _by_row(output).items()}


def run_late(
    state: Any, asked: Held, asked_at: NDArray, taught: Held, taught_at: NDArray
) -> tuple[Any, Held, Held]:
    """Run at most a block of steps, each of which predicts some rows and then learns others.

    The places, such as `asked_at`, count through the steps' rows. Returns the answers to the rows
    asked, and the events of the rows taught.
    """
    shape = block_shape(state, state.config.chunk_size)
    n_places = shape[0] * shape[1]
    chunks = _chunks(taught, taught_at, shape)
    issued = sources = None
    if "issued" in taught:
        # The first half holds what earlier blocks issued, and this one fills the second.
        issued = _placed(taught["issued"], taught_at, (2 * n_places,))
        sources = taught_at.copy()
        here = np.isin(taught["row"], asked["row"])
        sources[here] = n_places + asked_at[np.searchsorted(asked["row"], taught["row"][here])]
        sources = _placed(sources.astype(np.int32), taught_at, shape)
    n_steps = -(-(max(asked_at.max(initial=-1), taught_at.max(initial=-1)) + 1) // shape[1])
    x = _placed(asked["x"], asked_at, shape)
    state, output = _late(state, x, chunks, issued, sources, int(n_steps))
    flat = _by_row(output)
    answers = {name: flat[name][asked_at] for name in (*ANSWERS, "issued") if name in flat}
    return state, answers, {name: flat[name][taught_at] for name in EVENTS if name in flat}


def _placed(values: NDArray, places: NDArray, shape: tuple[int, ...]) -> NDArray:
    values = for_device(values)
    padded = np.zeros((int(np.prod(shape)), *values.shape[1:]), values.dtype)
    padded[places] = values
    return padded.reshape(*shape, *values.shape[1:])


def _chunks(rows: Held, places: NDArray, shape: tuple[int, int]) -> Chunk:
    columns = {name: rows[name] for name in ("x", "y", "weight")} | {"mask": places >= 0}
    return Chunk(**{name: _placed(column, places, shape) for name, column in columns.items()})


def _by_row(output: dict[str, Array]) -> Held:
    return {name: np.asarray(a).reshape(-1, *a.shape[2:]) for name, a in output.items()}


def _kept(output: Output, names: tuple[str, ...]) -> dict[str, Array]:
    return {name: value for name in names if (value := getattr(output, name)) is not None}


def _events(state: Any, output: Output) -> dict[str, Array]:
    """The concept given here is the one that is active after the step."""
    events = _kept(output, ("warning", "drift"))
    if output.concept is not None:
        events["concept"] = jnp.broadcast_to(state.concept, events["drift"].shape)
    return events


@functools.partial(jax.jit, donate_argnums=0)
def _prompt(state: Any, chunks: Chunk, n_steps: Array) -> tuple[Any, dict[str, Array]]:
    def advance(state: Any, chunk: Chunk) -> tuple[Any, dict[str, Array]]:
        if stride(state.config) == state.config.chunk_size:
            state, output = step(state, chunk)
        else:
            state, output = scan(state, jax.tree.map(lambda rows: rows[:, None], chunk))
            output = jax.tree.map(lambda rows: rows[:, 0] if rows.ndim > 1 else rows, output)
        return state, _kept(output, ANSWERS) | _events(state, output)

    return scan_first(n_steps, advance, state, chunks)


@functools.partial(jax.jit, donate_argnums=0)
def _late(
    state: Any, x: Array, chunks: Chunk, issued: Any, sources: Any, n_steps: Array
) -> tuple[Any, dict[str, Array]]:
    n_places = x.shape[0] * x.shape[1]

    def advance(carry: tuple, item: tuple) -> tuple[tuple, dict[str, Array]]:
        (state, issued), (first, x, chunk, sources) = carry, item
        answer = predict(state, x)
        if issued is not None:
            issued = jax.lax.dynamic_update_slice_in_dim(issued, answer.issued, n_places + first, 0)
            chunk = dataclasses.replace(chunk, issued=issued[sources])
        state, output = step(state, chunk)
        return (state, issued), _kept(answer, (*ANSWERS, "issued")) | _events(state, output)

    items = jnp.arange(0, n_places, x.shape[1]), x, chunks, sources
    (state, _), output = scan_first(n_steps, advance, (state, issued), items)
    return state, output
