"""The owner of one state, which runs it block by block. It takes over the buffers."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns
from jbels.engine.backends.predict_only import predict_in_blocks
from jbels.engine.backends.programs import BLOCK_ROWS, Layout, run_steps
from jbels.engine.plan import Plan, Span
from jbels.engine.sizing import shapes_of
from jbels.learners.protocol import State

_run_steps = jax.jit(run_steps, donate_argnums=0)
_copy = jax.jit(lambda state: jax.tree.map(jnp.copy, state))


class SingleState:
    """A state on the default device. `BatchedStates` is its counterpart for many."""

    def __init__(self, state: State, max_rows: int = BLOCK_ROWS) -> None:
        self.state = jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jnp.array(a), state)
        self.like, self.layout = shapes_of(self.state), Layout.of(self.state, max_rows)
        self.max_rows = max_rows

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

    def predict_row(self, x: NDArray) -> Columns:
        return predict_in_blocks(self.state, x, n_rows=1)

    def run(self, work: dict[int, tuple[Plan, Span]], final: bool) -> dict[int, Columns]:
        """Run a span of the plan, and keep the new state if that is `final`."""
        arguments = work[0][0].steps(work[0][1])
        if final:
            self.state, outputs = _run_steps(self.state, *arguments)
        else:
            outputs = _run_steps(_copy(self.state), *arguments)[1]
        return {0: {name: np.asarray(values) for name, values in outputs.items()}}
