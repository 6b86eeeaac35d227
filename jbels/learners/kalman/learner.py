"""KalmanBELS as a `Learner`: its definition in JAX, with the native kernel as the fast path."""

import functools
from collections.abc import Callable

import jax

from jbels.core.arrays import writable
from jbels.core.chunk import Output, Rows
from jbels.core.derivatives import with_derivatives_of
from jbels.core.pytree import Tree
from jbels.learners.kalman import custom_call, definition, kernel
from jbels.learners.kalman.config import KalmanBELS, check_settings
from jbels.learners.kalman.heads import ROWS_AT_ONCE
from jbels.learners.kalman.spec import check_families, default_spec, longer_specs, specialise
from jbels.learners.kalman.state import KalmanState, check_indices, grow, init, with_spec
from jbels.learners.protocol import Learner


def check(config: KalmanBELS) -> None:
    check_settings(config)
    check_families(config.families)


def check_state(state: KalmanState) -> None:
    check_indices(state)
    if kernel.serves(state.config, state.spec):
        # The kernel checks the spec's numbers as it opens a state. A batch's members share them.
        first = jax.tree.map(lambda leaf: leaf[(0,) * (state.key.ndim - 1)], state)
        kernel.bound(jax.tree.map(writable, first)).check()


def step(state: KalmanState, rows: Rows) -> tuple[KalmanState, Output]:
    expected = len(rows.x), *kernel.output_shapes(state)["issued"][0]
    if rows.issued is not None and rows.issued.shape != expected:
        raise ValueError(f"issued must have shape {expected}, not {rows.issued.shape}")
    return _on_either_path(custom_call.step, definition.step)(state, rows)


def _on_either_path(fast: Callable, defined: Callable) -> Callable:
    @functools.wraps(defined)
    def call(state: KalmanState, *arguments: Tree) -> Tree:
        if kernel.serves(state.config, state.spec):
            return with_derivatives_of(defined, fast)(state, *arguments)
        return defined(state, *arguments)

    return call


LEARNER = Learner(
    check=check,
    spec=default_spec,
    init=init,
    predict=_on_either_path(custom_call.predict, definition.predict),
    step=step,
    grow=grow,
    check_state=check_state,
    reads_hashes=lambda config: True,
    specialise=specialise,
    longer_specs=longer_specs,
    with_spec=with_spec,
    regresses=True,
    ignores_padding=True,
    can_be_cropped=lambda config: not config.families,
    tunable=tuple(name for name, value in vars(KalmanBELS()).items() if type(value) is float),
    step_rows=_on_either_path(custom_call.step_rows, definition.step_rows),
    rows_at_once=ROWS_AT_ONCE,
)
