"""Test-then-train evaluation of a stream, a block of rows at a time."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jbels.core.checks import check_choice, check_count, check_seed
from jbels.core.chunk import Chunk, Output
from jbels.core.loops import scan_first
from jbels.data.arrays import Stream, as_stream, looks_continuous
from jbels.evaluation.metrics import ratio
from jbels.evaluation.report import Report
from jbels.evaluation.tallies import ClassTally, RegressionTally
from jbels.learners.functional import init, step
from jbels.learners.registry import learner_of

# A block is long enough to hide the cost of a call, and short enough for a progress bar.
BLOCK_ROWS = 4096
BLOCK_VALUES = 2**21
TASKS = ("classification", "regression")


def evaluate(
    config: Any,
    xs: ArrayLike,
    ys: Any,
    *,
    task: str | None = None,
    seed: int = 0,
    window: int = 1000,
    warmup: int = 0,
) -> Report:
    """Predict each chunk of a stream, then learn from it, and report how that went.

    >>> import jbels
    >>> xs = np.random.default_rng(0).normal(size=(500, 2))
    >>> report = jbels.evaluate(jbels.BLS(), xs, np.where(xs[:, 0] > 0, "up", "down"))
    >>> report.labels.tolist(), report.accuracy > 0.8
    (['down', 'up'], True)

    Args:
        config: A learner's config. Its `chunk_size` cuts the stream.
        xs: Features, of shape `(rows, n_features)`.
        ys: Labels of any kind, where -1 is a class like any other; or regression targets, of
            shape `(rows,)` or `(rows, n_targets)`. `None` or NaN means no label.
        task: `"classification"` or `"regression"`. By default it is regression if the learner
            can do that and `ys` has fractions or two axes.
        seed: Fixes the learner's random weights.
        window: The length of the sliding window, in labelled rows.
        warmup: How many first rows to leave out of `accuracy_after_warmup`.
    """
    if task is None:
        task = TASKS[learner_of(config).regresses and looks_continuous(ys)]
    check_choice("task", task, TASKS)
    stream = as_stream(xs, ys, regression=task == "regression")
    return run(config, stream, seed=seed, window=window, warmup=warmup)


def run(
    config: Any,
    stream: Stream,
    *,
    seed: int = 0,
    window: int = 1000,
    warmup: int = 0,
    advance: Callable[[int], None] = lambda rows: None,
) -> Report:
    """Do the work of `evaluate`, calling `advance` with the length of each finished block."""
    check_seed(seed)
    check_count("window", window)
    check_count("warmup", warmup, least=0)
    started, key = time.perf_counter(), jax.random.key(seed)
    tally: ClassTally | RegressionTally
    if stream.labels is None:
        state = init(config, key, stream.n_features, n_targets=stream.n_outputs)
        tally = RegressionTally(stream.n_outputs, window)
    else:
        state = init(config, key, stream.n_features, stream.n_outputs)
        tally = ClassTally(stream.labels, window, warmup)
    n_chunks = max(min(BLOCK_ROWS, BLOCK_VALUES // stream.n_features) // config.chunk_size, 1)
    shape = n_chunks, config.chunk_size
    state, output = _run_block(state, *stream.block(0, 0), shape)
    compile_seconds = time.perf_counter() - started

    predictions = np.empty(stream.ys.shape, stream.decode(output.prediction).dtype)
    events: dict[str, list[int]] = {"warnings": [], "drifts": [], "concepts": []}
    skipped, seconds = 0, 0.0
    for start in range(0, stream.n_rows, n_chunks * config.chunk_size):
        x, y = stream.block(start, start + n_chunks * config.chunk_size)
        started = time.perf_counter()
        state, output = _run_block(state, x, y, shape)
        seconds += time.perf_counter() - started

        predictions[start : start + len(y)] = stream.decode(output.prediction)
        tally.add(y, output.prediction, start)
        skipped += int(output.skipped.sum())
        if output.drift is not None:
            drifts = np.flatnonzero(output.drift)
            events["warnings"].extend(start + np.flatnonzero(output.warning))
            events["drifts"].extend(start + drifts)
            events["concepts"].extend(output.concept[drifts // config.chunk_size])
        advance(len(y))

    return Report(
        config=config,
        state=state,
        predictions=predictions,
        rows=stream.n_rows,
        skipped=skipped,
        warmup_rows=warmup,
        rows_per_second=ratio(stream.n_rows, seconds),
        compile_seconds=compile_seconds,
        **tally.figures(),
        **{name: np.array(rows, np.int64) for name, rows in events.items()},
    )


def _run_block(state: Any, x: NDArray, y: NDArray, shape: tuple[int, int]) -> tuple[Any, Any]:
    """Pad rows to `shape` chunks, so that every block uses one program, and step through them.

    The output holds NumPy arrays, with a prediction for each row.
    """

    def cut(rows: NDArray) -> NDArray:
        dtype = jax.dtypes.canonicalize_dtype(rows.dtype)
        padded = np.zeros((shape[0] * shape[1], *rows.shape[1:]), dtype)
        with np.errstate(over="ignore"):
            padded[: len(rows)] = rows
        return padded.reshape(*shape, *rows.shape[1:])

    chunks = Chunk(x=cut(x), y=cut(y), mask=cut(np.ones(len(y), bool)))
    state, output = _scan(state, chunks, -(-len(y) // shape[1]))
    output = jax.device_get(output)
    prediction = output.prediction.reshape(-1, *y.shape[1:])[: len(y)]
    return state, dataclasses.replace(output, prediction=prediction)


@functools.partial(jax.jit, donate_argnums=0)
def _scan(state: Any, chunks: Chunk, count: jax.Array) -> tuple[Any, Output]:
    def brief_step(state: Any, chunk: Chunk) -> tuple[Any, Output]:
        """Keep only what the report needs. Its `concept` is the one active after the chunk."""
        state, output = step(state, chunk)
        unused = dict.fromkeys(("proba", "n_heads", "n_pooled"))
        return state, dataclasses.replace(output, concept=getattr(state, "concept", None), **unused)

    return scan_first(count, brief_step, state, chunks)
