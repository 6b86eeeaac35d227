"""Choose what holds and runs states: the native kernel where it can, and else compiled programs."""

from jbels.engine.backends.batch import BatchedStates, stacked
from jbels.engine.backends.native import NativeStates, unstacked
from jbels.engine.backends.programs import BLOCK_ROWS
from jbels.engine.backends.single import SingleState
from jbels.engine.sizing import runs_on_host
from jbels.learners.protocol import State

Owner = SingleState | BatchedStates | NativeStates


def for_one(state: State, max_rows: int = BLOCK_ROWS) -> SingleState | NativeStates:
    if runs_on_host(state.config, state.spec):
        return NativeStates([state], batched=False)
    return SingleState(state, max_rows)


def for_fleet(states: State) -> BatchedStates | NativeStates:
    """`states` has the members along its first axis."""
    if runs_on_host(states.config, states.spec):
        return NativeStates(unstacked(states), batched=True)
    return BatchedStates.for_fleet(states)


def for_runs(states: list[State], page_size: int) -> BatchedStates | NativeStates:
    """Hold the runs of a sweep, which all get the same rows."""
    if runs_on_host(states[0].config, states[0].spec):
        return NativeStates(states, batched=True)
    return BatchedStates(stacked(states), page_size, BLOCK_ROWS, same_rows=True)
