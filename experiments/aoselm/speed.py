"""Time AOS-ELM beside pyoselm in one run: MNIST, 2,000 nodes and chunks of 1,000."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbels
from experiments.aoselm.training import CHUNK, Examples, learn, start, test, test_then_learn
from experiments.common import load

N_HIDDEN = 2000
# pyoselm needs as many rows as nodes to start. Neither learner is timed on them.
FIRST = 3000


def time_aoselm(data: Path, n_rows: int, testing: bool) -> tuple[float, float, float]:
    """Return rows per second, the accuracy on the test set, and the seconds spent compiling.

    Learning alone ends with one prediction, so that its time includes solving for the weights.
    """
    first, rest, held = _mnist(data, n_rows)

    def run(state: Any, examples: Examples) -> Any:
        state = test_then_learn(state, examples)[0] if testing else learn(state, examples)
        jax.block_until_ready(state if testing else jbels.predict(state, examples.x[:1]))
        return state

    state, compiling = _timed(run, start(jbels.AOSELM(n_hidden=N_HIDDEN), 0, 784, 10), first)
    state, seconds = _timed(run, state, rest)
    compiling -= seconds * FIRST / len(rest.y)
    return len(rest.y) / seconds, test(state, held)[0] / 100, compiling


def time_pyoselm(data: Path, n_rows: int, testing: bool) -> tuple[float, float, float]:
    from pyoselm import OSELMClassifier

    first, rest, held = _mnist(data, n_rows)
    model = OSELMClassifier(N_HIDDEN, "sigmoid", use_woodbury=True, random_state=0).fit(*first)

    def run() -> None:
        for row in range(0, len(rest.y), CHUNK):
            x, y = rest.rows(np.s_[row : row + CHUNK])
            if testing:
                model.predict(x)
            model.partial_fit(x, y)

    return len(rest.y) / _timed(run)[1], np.mean(model.predict(held.x) == held.y), 0.0


def _mnist(data: Path, n_rows: int) -> list[Examples]:
    xs, ys = load(data, "mnist")
    rows = Examples(xs / 255, ys)
    return [rows.rows(part) for part in np.s_[:FIRST, FIRST : FIRST + n_rows, 60_000:]]


def _timed(function: Callable, *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started
