"""The owner of one state, which runs it block by block or row by row. It takes over the buffers."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.core.chunk import Chunk
from jbels.core.columns import Columns
from jbels.engine.backends.packed_state import PackedState, Packing, pack, packing_of, unpack
from jbels.engine.backends.predict_only import predict_in_blocks
from jbels.engine.backends.programs import BLOCK_ROWS, Layout, Steps, run_steps
from jbels.engine.plan import Plan, Span
from jbels.engine.sizing import shapes_of
from jbels.learners.functional import predict, update
from jbels.learners.protocol import State

# A row's features, its class index or targets, and its weight.
LabelledRow = tuple[NDArray, float | NDArray, float]

_run_steps = jax.jit(run_steps, donate_argnums=0)
_copy = jax.jit(lambda state: jax.tree.map(jnp.copy, state))


class SingleState:
    """A state on the default device. `BatchedStates` is its counterpart for many.

    While rows come a few at a time, the state is held packed. A live model, whose blocks are short,
    runs an unfinished step at nearly every call, and so keeps a spare state for the result.
    """

    def __init__(self, state: State, max_rows: int = BLOCK_ROWS) -> None:
        state = jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jnp.array(a), state)
        self._state: State | None = state
        self.like, self.layout = shapes_of(state), Layout.of(state, max_rows)
        self.max_rows = max_rows
        # A learner of single rows that is given back what it issued need not predict them again.
        self._reissues = "issued" in self.layout.outputs and self.layout.chunk_size == 1
        self._packed: PackedState = []
        self._spare: PackedState = []
        self._last_predicted, self._dtype = b"", jnp.result_type(float)

    @property
    def state(self) -> State:
        if self._state is None:
            self._state, self._packed = unpack(self._packing, self._packed)[0], []
        return self._state

    def member(self, index: int) -> State:
        return self.state

    def copy(self) -> "SingleState":
        return SingleState(_copy(self.state), self.max_rows)

    def copy_of_first(self) -> "SingleState":
        return self.copy()

    def mapped(self, function: Callable[[State], State]) -> "SingleState":
        return SingleState(function(self.state), self.max_rows)

    def __reduce__(self) -> tuple:
        return SingleState, (self.state, self.max_rows)

    def pages(self, members: Iterable[int]) -> list[list[int]]:
        return [list(members)]

    def predict(self, index: int, x: NDArray) -> Columns:
        return predict_in_blocks(self.state, x)

    def run(self, work: dict[int, tuple[Plan, Span]], final: bool) -> dict[int, Columns]:
        """Run a span of the plan, and keep the new state if that is `final`."""
        arguments = work[0][0].steps(work[0][1])
        if self.max_rows < BLOCK_ROWS:
            outputs = self._run_live(arguments, final)
        elif final:
            self._state, outputs = _run_steps(self.state, *arguments)
        else:
            outputs = _run_steps(_copy(self.state), *arguments)[1]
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
        learns = bool(chunk) or len(rows) == 2
        program = self._programs.learn_and_predict if learns else self._programs.predict
        self._packed, answer = program(self._packed, rows)
        return np.asarray(answer).tolist()

    def _run_live(self, arguments: tuple, final: bool) -> dict[str, jax.Array]:
        """Write the new state over the spare one. If it is `final`, the two change places."""
        if self._state is not None:
            self._pack_state()
        spare, self._spare = self._spare or _copy(self._packed), []
        new, outputs = self._programs.run_steps(spare, self._packed, *arguments)
        self._packed, self._spare = (new, self._packed) if final else (self._packed, new)
        return outputs

    def _pack_state(self) -> None:
        issued = jnp.zeros((1, *self.layout.outputs["issued"])) if self._reissues else None
        self._packing, self._packed = packing_of((self._state, issued)), pack((self._state, issued))
        self._programs = _packed_programs(self._packing)
        self._state, self._last_predicted = None, b""


class _PackedPrograms(NamedTuple):
    """The programs for a packed state, which holds what was last issued too."""

    predict: Callable
    learn_and_predict: Callable
    run_steps: Callable


@functools.cache
def _packed_programs(packing: Packing) -> _PackedPrograms:
    def one_row(learns: bool, packed: PackedState, rows: jax.Array) -> tuple[list, jax.Array]:
        state, issued = unpack(packing, packed)
        x, y, weight = rows[:, :-2], rows[:, -2], rows[:, -1]
        if learns:
            state = update(state, Chunk(x=x[1:], y=y[1:], weight=weight[1:], issued=issued))
        output = predict(state, x[:1])
        parts = output.prediction, output.proba, output.deviation
        answer = jnp.concatenate([a.ravel().astype(float) for a in parts if a is not None])
        return pack((state, None if issued is None else output.issued)), answer

    def block(spare: PackedState, packed: PackedState, steps: Steps, n_steps: jax.Array) -> tuple:
        state, issued = unpack(packing, packed)
        state, outputs = run_steps(state, steps, n_steps)
        return pack((state, issued)), outputs

    return _PackedPrograms(
        predict=jax.jit(functools.partial(one_row, False), donate_argnums=0),
        learn_and_predict=jax.jit(functools.partial(one_row, True), donate_argnums=0),
        # Writing over an earlier state's buffers is several times as fast as touching new memory.
        run_steps=jax.jit(block, donate_argnums=0, keep_unused=True),
    )
