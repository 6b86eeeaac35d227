"""The compiled programs that run a block of rows: for prompt labels, and for late ones.

Every block is padded to one shape, so that a stream needs one compile. The host's side of each is
a generator: it yields a `Job` for an engine to run, and is sent the output. That lets one engine
gather the jobs of many streams.
"""

import dataclasses
import functools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from jbels.core.chunk import Chunk, Output
from jbels.core.loops import scan_first
from jbels.core.screening import screen
from jbels.data.table import BLOCK_VALUES
from jbels.evaluation.held import Held, count
from jbels.evaluation.schedule import Schedule
from jbels.learners.functional import predict, scan, step, stride
from jbels.learners.protocol import shape_of
from jbels.learners.registry import learner_of_state

# What is kept of a step's output: that about its predictions, and that about its learning.
ANSWERS = ("prediction", "proba", "deviation", "memory", "n_heads", "n_pooled")
EVENTS = ("warning", "drift", "concept")
# A block is long enough to hide the cost of a call, and short enough for a progress bar.
BLOCK_ROWS = 4096


class Job(NamedTuple):
    """A call of `program(state, *arguments)`. All zeros as arguments leave the state as it is."""

    program: Callable
    arguments: tuple
    keeps_state: bool = True


T = TypeVar("T")
Work = Generator[Job, Held, T]


class Layout(NamedTuple):
    """What the host must know of a state, or of each in a batch, to cut a stream for it."""

    n_features: int
    n_outputs: int
    chunk_size: int
    stride: int
    most_rows: int
    issued: tuple[int, ...] | None

    def block(self, late: bool) -> tuple[int, int]:
        """Return the steps in a block, and the rows in a step."""
        size = self.chunk_size if late else self.stride
        return self.steps_of(size), size

    def steps_of(self, size: int) -> int:
        return max(self.most_rows // size, 1)


def rows_in_block(state: Any) -> int:
    return min(BLOCK_ROWS, BLOCK_VALUES // max(shape_of(state)[:2]) + 1)


def layout_of(state: Any, most_rows: int) -> Layout:
    (n_features, n_outputs, _), config = shape_of(state), state.config
    issued = predict.eval_shape(state, np.zeros((1, n_features), np.float32)).issued
    most_rows = min(most_rows, rows_in_block(state))
    shape = None if issued is None else issued.shape[1:]
    return Layout(n_features, n_outputs, config.chunk_size, stride(config), most_rows, shape)


def for_device(values: NDArray) -> NDArray:
    with np.errstate(over="ignore"):
        return values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)


def run_prompt(layout: Layout, rows: Held, keeps_state: bool = True) -> Work[Held]:
    """Test and then train on at most a block of rows, and return an output for each."""
    shape, n_rows = layout.block(late=False), count(rows)
    chunks = _chunks(rows, np.arange(n_rows), shape)
    output = yield Job(_prompt, (chunks, np.int32(-(-n_rows // shape[1]))), keeps_state)
    return {name: column[:n_rows] for name, column in _by_row(output).items()}


def run_late(
    layout: Layout, asked: Held, taught: Held, plan: Schedule, keeps_state: bool
) -> Work[tuple[Held, Held]]:
    """Run at most a block of steps, each of which predicts some rows and learns others.

    Returns the answers to the rows asked, and the events of the rows taught.
    """
    asked_at, taught_at, size, in_turns = plan
    shape = layout.steps_of(size), size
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
    x, n_steps = _placed(asked["x"], asked_at, shape), np.int32(-(-plan.end // size))
    program = _late_in_turns if in_turns else _late_in_chunks
    flat = _by_row((yield Job(program, (x, chunks, issued, sources, n_steps), keeps_state)))
    answers = {name: flat[name][asked_at] for name in (*ANSWERS, "issued") if name in flat}
    return answers, {name: flat[name][taught_at] for name in EVENTS if name in flat}


def _placed(values: NDArray, places: NDArray, shape: tuple[int, ...]) -> NDArray:
    values = for_device(values)
    padded = np.zeros((int(np.prod(shape)), *values.shape[1:]), values.dtype)
    padded[places] = values
    return padded.reshape(*shape, *values.shape[1:])


def _chunks(rows: Held, places: NDArray, shape: tuple[int, int]) -> Chunk:
    columns = {name: rows[name] for name in ("x", "y", "weight")} | {"mask": places >= 0}
    return Chunk(**{name: _placed(column, places, shape) for name, column in columns.items()})


def _by_row(output: Held) -> Held:
    return {name: a.reshape(-1, *a.shape[2:]) for name, a in output.items()}


def _kept(output: Output, names: tuple[str, ...]) -> dict[str, Array]:
    """A figure for the whole chunk is repeated for each row."""
    kept = {name: value for name in names if (value := getattr(output, name)) is not None}
    return {k: a if a.ndim else jnp.full(len(output.prediction), a) for k, a in kept.items()}


def _events(state: Any, output: Output) -> dict[str, Array]:
    """The concept given here is the one that is active after the step."""
    events = _kept(output, ("warning", "drift"))
    if output.concept is not None and "drift" in events:
        concept = getattr(state, "concept", output.concept)
        events["concept"] = jnp.broadcast_to(concept, events["drift"].shape)
    return events


def _prompt(state: Any, chunks: Chunk, n_steps: Array) -> tuple[Any, dict[str, Array]]:
    def advance(state: Any, chunk: Chunk) -> tuple[Any, dict[str, Array]]:
        if stride(state.config) == state.config.chunk_size:
            state, output = step(state, chunk)
        else:
            state, output = scan(state, jax.tree.map(lambda rows: rows[:, None], chunk))
            output = jax.tree.map(lambda rows: rows[:, 0] if rows.ndim > 1 else rows, output)
        return state, _kept(output, ANSWERS) | _events(state, output)

    return scan_first(n_steps, advance, state, chunks)


def _late(
    advance: Callable, state: Any, x: Array, chunks: Chunk, issued: Any, sources: Any, n: Array
) -> tuple[Any, dict[str, Array]]:
    """Run `n` steps. Each adds to `issued`, from which `sources` picks for the rows taught."""
    n_places = x.shape[0] * x.shape[1]
    items = jnp.arange(n_places, 2 * n_places, x.shape[1]), x, chunks, sources
    (state, _), output = scan_first(n, advance, (state, issued), items)
    return state, output


def _ask_then_teach(carry: tuple, item: tuple) -> tuple[tuple, dict[str, Array]]:
    (state, issued), (place, x, chunk, sources) = carry, item
    answer = predict(state, x)
    if issued is not None:
        issued = jax.lax.dynamic_update_slice_in_dim(issued, answer.issued, place, 0)
        chunk = dataclasses.replace(chunk, issued=issued[sources])
    state, output = step(state, chunk)
    return (state, issued), _kept(answer, (*ANSWERS, "issued")) | _events(state, output)


def _take_turns(carry: tuple, item: tuple) -> tuple[tuple, dict[str, Array]]:
    """Put a masked row before each lesson. `step_rows` predicts it, and learns nothing from it."""
    (state, issued), (place, x, chunk, sources) = carry, item
    step_rows = learner_of_state(state).step_rows
    assert step_rows is not None
    if issued is not None:
        chunk = dataclasses.replace(chunk, issued=issued[sources])
    asked = dataclasses.replace(jax.tree.map(jnp.zeros_like, chunk), x=x)
    both = jax.tree.map(lambda *a: jnp.stack(a, 1).reshape(-1, *a[0].shape[1:]), asked, chunk)
    state, output = step_rows(state, screen(both, shape_of(state))[0])
    answers = {name: a[::2] for name, a in _kept(output, (*ANSWERS, "issued")).items()}
    if issued is not None:
        issued = jax.lax.dynamic_update_slice_in_dim(issued, answers["issued"], place, 0)
    return (state, issued), answers | {k: a[1::2] for k, a in _events(state, output).items()}


_late_in_chunks = functools.partial(_late, _ask_then_teach)
_late_in_turns = functools.partial(_late, _take_turns)
