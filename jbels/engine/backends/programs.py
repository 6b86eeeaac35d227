"""The compiled program that runs a block of steps, and what the host must know to fill one.

Every block is padded to one shape, so that a stream needs one compile.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from jbels.core.chunk import Chunk, Output
from jbels.core.loops import scan_first
from jbels.core.pytree import record
from jbels.core.screening import screen
from jbels.data.table import BLOCK_VALUES
from jbels.learners.functional import predict, step
from jbels.learners.protocol import State
from jbels.learners.registry import learner_of_state

# What is kept of a step's output: that about its predictions, and that about its learning.
ANSWERS = ("prediction", "proba", "deviation", "margins", "memory", "n_heads", "n_pooled")
EVENTS = ("warning", "drift", "concept")
# A block is long enough to hide the cost of a call, and short enough for a progress bar.
BLOCK_ROWS = 4096
# A live model fills few places of a call, and pays for the padding of the rest.
LIVE_BLOCK_ROWS = 128


class Layout(NamedTuple):
    """What the host must know of a state to cut a stream for it.

    Attributes:
        step_rows: The rows in a step: a chunk, or several chunks of one row if the learner can
            take them at once.
        block_rows: The rows in a block, which is a whole number of steps.
        outputs: The shape of each field of `Output` that the learner gives, for one row.
        in_turn: Whether a step takes its rows one after another, so that it can hold both rows to
            predict and late labels.
    """

    n_features: int
    n_outputs: int
    chunk_size: int
    step_rows: int
    block_rows: int
    outputs: dict[str, tuple[int, ...]]
    in_turn: bool

    @staticmethod
    def of(state: State, max_rows: int = BLOCK_ROWS) -> "Layout":
        (n_features, n_outputs, _), size = state.data_shape, _step_rows(state)
        output = predict.eval_shape(state, np.zeros((1, n_features), np.float32))
        outputs = {name: a.shape[1:] for name, a in vars(output).items() if a is not None}
        max_rows = min(max_rows, BLOCK_VALUES // max(n_features, n_outputs) + 1)
        block_rows = max(max_rows // size, 1) * size
        chunk_size = state.config.chunk_size
        return Layout(
            n_features, n_outputs, chunk_size, size, block_rows, outputs, size > chunk_size
        )

    @staticmethod
    def for_kernel(state: State, outputs: dict[str, tuple[int, ...]]) -> "Layout":
        n_features, n_outputs, _ = state.data_shape
        block_rows = min(BLOCK_ROWS, BLOCK_VALUES // max(n_features, n_outputs) + 1)
        return Layout(n_features, n_outputs, 1, 1, block_rows, outputs, in_turn=True)


@record
class Steps:
    """A block. Its arrays have an axis for the steps, and one for the rows of each.

    A *place* counts through the rows of all steps. All zeros leave a state as it is.

    Attributes:
        chunks: The rows to learn. Unless there is `x`, they are predicted too, and a row that is
            only to be predicted is masked.
        x: For a learner of chunks with late labels, the rows that each step predicts first.
        label_at: For each row that is predicted, the place at which its late label is learned, or
            a number past the last place.
        issued_at: See `Learner.step_rows`.
    """

    chunks: Chunk
    x: NDArray | None = None
    label_at: NDArray | None = None
    issued_at: NDArray | None = None


def run_steps(state: State, steps: Steps, n_steps: Array) -> tuple[State, dict[str, Array]]:
    """Run the first `n_steps`, and return `ANSWERS`, `EVENTS` and any "issued" for each place."""
    learner, (n_all, size) = learner_of_state(state), np.shape(steps.chunks.x)[:2]

    def with_issued(issued: Array | None, step_input: Steps, output: Output) -> Array | None:
        """Pass what was just issued on to the places at which its labels are learned."""
        if issued is None:
            return None
        return issued.at[step_input.label_at].set(output.issued, mode="drop")

    def advance(carry: tuple, item: tuple[Array, Steps]) -> tuple[tuple, dict[str, Array]]:
        (state, issued), (first, step_input) = carry, item
        if step_input.x is not None:
            answer = predict(state, step_input.x)
            issued = with_issued(issued, step_input, answer)
        given = None if issued is None else jax.lax.dynamic_slice_in_dim(issued, first, size)
        chunk = dataclasses.replace(step_input.chunks, issued=given)
        if learner.step_rows and size > state.config.chunk_size:
            rows = screen(chunk, state.data_shape)[0]
            state, output = learner.step_rows(state, rows, step_input.issued_at)
        else:
            state, output = step(state, chunk)
        if step_input.x is None:
            answer, issued = output, with_issued(issued, step_input, output)
        names = ANSWERS if issued is None else (*ANSWERS, "issued")
        return (state, issued), _per_row(answer, names) | _events(state, output)

    issued = steps.chunks.issued
    issued = None if issued is None else jnp.reshape(issued, (-1, *jnp.shape(issued)[2:]))
    steps = dataclasses.replace(steps, chunks=dataclasses.replace(steps.chunks, issued=None))
    items = jnp.arange(n_all, dtype=jnp.int32) * size, steps
    (state, _), outputs = scan_first(n_steps, advance, (state, issued), items)
    return state, {name: a.reshape(-1, *a.shape[2:]) for name, a in outputs.items()}


def for_device(values: NDArray, width: int | None = None) -> NDArray:
    """Return values in JAX's type for them, and perhaps `widened`."""
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    with np.errstate(over="ignore"):
        if width is None or width <= values.shape[1]:
            return (values if width is None else values[:, :width]).astype(dtype, copy=False)
        wide = np.zeros((len(values), width), dtype)
        wide[:, : values.shape[1]] = values
        return wide


def _step_rows(state: State) -> int:
    size = state.config.chunk_size
    return learner_of_state(state).rows_at_once if size == 1 else size


def _per_row(output: Output, names: tuple[str, ...]) -> dict[str, Array]:
    """A figure for the whole chunk is repeated for each row."""
    given = {name: value for name in names if (value := vars(output)[name]) is not None}
    return {k: a if a.ndim else jnp.full(len(output.prediction), a) for k, a in given.items()}


def _events(state: State, output: Output) -> dict[str, Array]:
    """The concept given here is the one that is active after the step."""
    events = _per_row(output, ("warning", "drift"))
    if output.concept is not None and "drift" in events:
        concept = getattr(state, "concept", output.concept)
        events["concept"] = jnp.broadcast_to(concept, events["drift"].shape)
    return events
