"""The owner of one state, which runs it block by block or row by row. It takes over the buffers."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.core.chunk import Chunk
from jbels.core.pytree import Tree
from jbels.learners.functional import predict, update
from jbels.learners.protocol import State
from jbels.runtime.columns import Columns
from jbels.runtime.programs import BLOCK_ROWS, Layout, run_steps
from jbels.runtime.sizing import shapes_of

# Arrays of fewer numbers than this are joined into one between the calls of `learn_and_predict`.
MAX_PACKED_SIZE = 2000
# A row's features, its class index or targets, and its weight.
LabelledRow = tuple[NDArray, float | NDArray, float]
# A tree's structure, and the shapes of those of its leaves that are packed.
Packing = tuple[Tree, tuple[tuple[int, ...] | None, ...]]

_run_steps = jax.jit(run_steps, donate_argnums=0)
_copy = jax.jit(lambda state: jax.tree.map(jnp.copy, state))
# Writing over the buffers of an earlier copy is several times as fast as touching new memory.
_copy_over = jax.jit(lambda spare, state: _copy(state), donate_argnums=0, keep_unused=True)


class Single:
    """A state on the default device. `Batch` is its counterpart for many.

    Each array that enters or leaves a call costs about a microsecond, and building a state's
    records costs more. So while rows come one at a time, the state is held packed.
    """

    def __init__(self, state: State, max_rows: int = BLOCK_ROWS) -> None:
        self._state: State | None = state
        self.like, self.layout = shapes_of(state), Layout.of(state, max_rows)
        self.max_rows = max_rows
        # A learner of single rows that is given back what it issued need not predict them again.
        self._reissues = "issued" in self.layout.outputs and self.layout.chunk_size == 1
        self._spare: State | None = None
        self._packed: list[jax.Array] = []
        self._programs: list[Callable] = []
        self._last_predicted, self._dtype = b"", jnp.result_type(float)

    @property
    def state(self) -> State:
        if self._state is None:
            self._state, self._packed = _unpack(self._packing, self._packed)[0], []
        return self._state

    def member(self, index: int) -> State:
        return self.state

    def copy(self) -> "Single":
        return Single(_copy(self.state), self.max_rows)

    def copy_of_first(self) -> "Single":
        return self.copy()

    def mapped(self, function: Callable[[State], State]) -> "Single":
        return Single(function(self.state), self.max_rows)

    def __reduce__(self) -> tuple:
        return Single, (self.state, self.max_rows)

    def pages(self, members: Iterable[int]) -> list[list[int]]:
        return [list(members)]

    def run(self, arguments: dict[int, tuple], final: bool) -> dict[int, Columns]:
        """Call `run_steps`, and keep the new state if that is `final`."""
        if final:
            self._state, outputs = _run_steps(self.state, *arguments[0])
        else:
            spare, self._spare = self._spare, None
            trial = _copy(self.state) if spare is None else _copy_over(spare, self.state)
            trial, outputs = _run_steps(trial, *arguments[0])
            # A live model does this at nearly every call, and others too seldom to keep the memory.
            self._spare = trial if self.max_rows < BLOCK_ROWS else None
        return {0: {name: np.asarray(values) for name, values in outputs.items()}}

    def learn_and_predict(self, chunk: Sequence[LabelledRow], x: NDArray) -> list[float]:
        """Learn a chunk or nothing, and predict a row, in one call. There is one target at most.

        Returns the prediction, followed by its probabilities or its deviation.
        """
        if self._state is not None:
            self._pack_state()
        if self._reissues:
            if chunk and chunk[0][0].tobytes() != self._last_predicted:
                self.learn_and_predict([], chunk[0][0])
            self._last_predicted = x.tobytes()
        rows = np.zeros((self.layout.chunk_size + 1, self.layout.n_features + 2), self._dtype)
        rows[0, : len(x)] = x
        for i, (features, y, weight) in enumerate(chunk, 1):
            rows[i, : len(features)] = features
            rows[i, -2], rows[i, -1] = y, weight
        # With chunks of one row, learning nothing is cheaper than compiling a second program.
        program = self._programs[bool(chunk) or len(rows) == 2]
        self._packed, answer = program(self._packed, rows)
        return np.asarray(answer).tolist()

    def _pack_state(self) -> None:
        issued = jnp.zeros((1, *self.layout.outputs["issued"])) if self._reissues else None
        leaves, structure = jax.tree.flatten((self._state, issued))
        self._packing = structure, tuple(a.shape if _is_small(a) else None for a in leaves)
        self._packed, self._programs = _pack(leaves), _row_programs(self._packing)
        self._state, self._last_predicted = None, b""


def _is_small(leaf: jax.Array) -> bool:
    return leaf.size < MAX_PACKED_SIZE and leaf.dtype.kind == "f"


@jax.jit
def _pack(leaves: list[jax.Array]) -> list[jax.Array]:
    small = jnp.concatenate([leaf.ravel() for leaf in leaves if _is_small(leaf)])
    return [small, *(leaf for leaf in leaves if not _is_small(leaf))]


@functools.partial(jax.jit, static_argnums=0)
def _unpack(packing: Packing, arrays: list[jax.Array]) -> Tree:
    structure, shapes = packing
    ends = np.cumsum([math.prod(shape) for shape in shapes if shape is not None])
    small, large = iter(jnp.split(arrays[0], ends[:-1])), iter(arrays[1:])
    leaves = [next(large) if shape is None else next(small).reshape(shape) for shape in shapes]
    return jax.tree.unflatten(structure, leaves)


@functools.cache
def _row_programs(packing: Packing) -> list[Callable]:
    """Return the program that only predicts, and the one that learns first."""

    def run(learns: bool, arrays: list[jax.Array], rows: jax.Array) -> tuple[list, jax.Array]:
        state, issued = _unpack(packing, arrays)
        x, y, weight = rows[:, :-2], rows[:, -2], rows[:, -1]
        if learns:
            state = update(state, Chunk(x=x[1:], y=y[1:], weight=weight[1:], issued=issued))
        output = predict(state, x[:1])
        parts = output.prediction, output.proba, output.deviation
        answer = jnp.concatenate([a.ravel().astype(float) for a in parts if a is not None])
        issued = None if issued is None else output.issued
        return _pack(jax.tree.leaves((state, issued))), answer

    return [jax.jit(functools.partial(run, learns), donate_argnums=0) for learns in (False, True)]
