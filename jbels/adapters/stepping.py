"""Learn a chunk and predict the next row in one call, as cheaply as JAX can be called.

Each array that goes in or out costs about a microsecond, and building a state's records costs
more. So the state is held flat, with its small arrays joined into one, and the rows travel as one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jbels.core.chunk import Chunk
from jbels.learners.functional import predict, update

SMALL = 2000
Waiting = tuple[NDArray, Any, float]


class Stepper:
    """Takes over the buffers of a state for classes, or for one target."""

    def __init__(self, state: Any) -> None:
        # A learner of single rows that is given back what it issued need not predict them again.
        issued = predict.eval_shape(state, np.zeros((1, state.n_features), np.float32)).issued
        self._reissues, self._asked = issued is not None and state.config.chunk_size == 1, b""
        leaves, structure = jax.tree.flatten(
            (state, jnp.zeros(issued.shape) if self._reissues else None)
        )
        self._form = structure, tuple(leaf.shape if _is_small(leaf) else None for leaf in leaves)
        self._arrays, self._programs = _pack(leaves), _programs(self._form)
        self._dtype = jnp.result_type(float)
        self._lines = state.config.chunk_size + 1, state.n_features + 2

    @property
    def state(self) -> Any:
        return _unpack(self._form, self._arrays)[0]

    def step(self, chunk: list[Waiting], x: NDArray) -> list[float]:
        """Return the prediction for `x`, followed by its probabilities or its deviation."""
        if self._reissues:
            if chunk and chunk[0][0].tobytes() != self._asked:
                self.step([], chunk[0][0])
            self._asked = x.tobytes()
        lines = np.zeros(self._lines, self._dtype)
        lines[0, : len(x)] = x
        for i, (features, y, weight) in enumerate(chunk, 1):
            lines[i, : len(features)] = features
            lines[i, -2], lines[i, -1] = y, weight
        # With chunks of one row, learning nothing is cheaper than compiling a second program.
        program = self._programs[bool(chunk) or len(lines) == 2]
        self._arrays, answer = program(self._arrays, lines)
        return np.asarray(answer).tolist()


def _is_small(leaf: Any) -> bool:
    return leaf.size < SMALL and leaf.dtype.kind == "f"


@jax.jit
def _pack(leaves: list) -> list:
    small = jnp.concatenate([leaf.ravel() for leaf in leaves if _is_small(leaf)])
    return [small, *(leaf for leaf in leaves if not _is_small(leaf))]


@functools.partial(jax.jit, static_argnums=0)
def _unpack(form: tuple, arrays: list) -> Any:
    structure, shapes = form
    ends = np.cumsum([math.prod(shape) for shape in shapes if shape is not None])
    small, large = iter(jnp.split(arrays[0], ends[:-1])), iter(arrays[1:])
    leaves = [next(large) if shape is None else next(small).reshape(shape) for shape in shapes]
    return jax.tree.unflatten(structure, leaves)


@functools.cache
def _programs(form: tuple) -> list[Callable]:
    """Return the program that only predicts, and the one that learns first."""

    def run(learns: bool, arrays: list, lines: jax.Array) -> tuple[list, jax.Array]:
        state, issued = _unpack(form, arrays)
        x, y, weight = lines[:, :-2], lines[:, -2], lines[:, -1]
        if learns:
            state = update(state, Chunk(x=x[1:], y=y[1:], weight=weight[1:], issued=issued))
        output = predict(state, x[:1])
        parts = output.prediction, output.proba, output.deviation
        answer = jnp.concatenate([a.ravel().astype(float) for a in parts if a is not None])
        issued = None if issued is None else output.issued
        return _pack(jax.tree.leaves((state, issued))), answer

    return [jax.jit(functools.partial(run, learns), donate_argnums=0) for learns in (False, True)]
