"""Compile in the background the programs that an engine will need when it next grows."""

import dataclasses
import threading
from collections.abc import Callable
from copy import deepcopy

import numpy as np

from jbels.data.columns import Columns
from jbels.data.limits import Limits
from jbels.engine.backends.native import NativeStates
from jbels.engine.engine import Engine
from jbels.engine.plan import Log
from jbels.engine.queue import Queue
from jbels.engine.runner import Runner


class Preparer:
    """It grows a copy of the state in each way that the model can, and runs a row through it."""

    def __init__(self) -> None:
        self._prepared_for: object = None
        self._thread: threading.Thread | None = None
        self._closed = False

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def look_ahead(self, engine: Engine) -> None:
        """Call this between items. It returns at once unless the model has a new shape."""
        runner = engine.runner
        shape = runner.states.layout, runner.states.like.spec
        if isinstance(runner.states, NativeStates):
            return
        if engine.sample or runner.lags.panel or shape == self._prepared_for or self.busy:
            return
        self._prepared_for, limits, layout = shape, engine.limits, runner.states.layout
        ways = [lambda copy: copy.make_room(layout.n_features + 1, 0, limits)]
        if not runner.encoder.regression:
            ways.append(lambda copy: copy.make_room(0, layout.n_outputs + 1, limits))
        if lengths := runner.lengths_ahead:
            ways.append(lambda copy: copy.lengthen(lengths[0], limits))
        if runner.members:
            n_rows = max(queue.rows for queue in runner.queues) + 1
            ways.append(lambda copy: _give_more_rows(copy, limits, n_rows))
        self._thread = threading.Thread(target=self._prepare, args=(_stand_in(runner), ways))
        self._thread.start()

    def close(self) -> None:
        """Begin no further program. The one at hand cannot be stopped."""
        self._closed = True

    def _prepare(self, runner: Runner, ways: list[Callable[[Runner], None]]) -> None:
        for grow in ways:
            if self._closed:
                return
            copy = _stand_in(runner)
            try:
                grow(copy)
            except ValueError:
                # It would pass a limit, so the model will never take this shape.
                continue
            _run_a_row(copy)


def compile_for(engine: Engine) -> None:
    """Compile what the model needs at its present shape, if it has seen a row."""
    if engine.rows and not (
        isinstance(engine.runner.states, NativeStates) or engine.runner.lags.panel
    ):
        _run_a_row(_stand_in(engine.runner))


def _stand_in(runner: Runner) -> Runner:
    """Return a runner with a copy of the first state, which another thread may use."""
    assert not isinstance(runner.states, NativeStates)
    delay = dataclasses.replace(runner.delay, gates_time=False)
    encoder, states = deepcopy(runner.encoder), runner.states.copy_of_first()
    return Runner(encoder, states, runner.config, delay, runner.lags, [Queue()])


def _give_more_rows(copy: Runner, limits: Limits, n_rows: int) -> None:
    """A fleet's members get room for more rows as the busiest of them needs it."""
    spec = copy.states.like.spec
    while copy.states.like.spec == spec and n_rows < 2**24:
        copy.specialise(limits, n_rows := 2 * n_rows)


def _run_a_row(runner: Runner) -> None:
    layout, shape = runner.states.layout, runner.states.like.data_shape
    row: Columns = {name: np.zeros(1) for name in ("weight", "time")}
    row |= {"x": np.zeros((1, layout.n_features - runner.lags.n_features))}
    row |= {"place": np.zeros(1, int), "label_time": np.full(1, np.inf)}
    row["y"] = np.full((1, shape.n_outputs), np.nan) if shape.regression else -np.ones(1, np.int32)
    runner.answer({0: row}, Log())
    runner.states.copy()
    if runner.encoder.roles.group:
        runner.new_member()
