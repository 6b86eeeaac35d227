"""Choose what holds and runs states: the native kernel where it can, and else compiled programs."""

from jbels.learners.protocol import State
from jbels.runtime.batch import Batch, stacked
from jbels.runtime.native import Native, unstacked
from jbels.runtime.programs import BLOCK_ROWS
from jbels.runtime.single import Single
from jbels.runtime.sizing import runs_on_host

Owner = Single | Batch | Native


def for_one(state: State, max_rows: int = BLOCK_ROWS) -> Single | Native:
    if runs_on_host(state.config, state.spec):
        return Native([state], batched=False)
    return Single(state, max_rows)


def for_fleet(states: State) -> Batch | Native:
    """`states` has the members along its first axis."""
    if runs_on_host(states.config, states.spec):
        return Native(unstacked(states), batched=True)
    return Batch.for_fleet(states)


def for_runs(states: list[State], page_size: int) -> Batch | Native:
    """Hold the runs of a sweep, which all get the same rows."""
    if runs_on_host(states[0].config, states[0].spec):
        return Native(states, batched=True)
    return Batch(stacked(states), page_size, BLOCK_ROWS, same_rows=True)
