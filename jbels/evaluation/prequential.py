"""Test-then-train evaluation of a stream, a block of rows at a time."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jbels.core.checks import check_count, check_seed
from jbels.core.chunk import Chunk
from jbels.core.loops import scan_first
from jbels.data.arrays import Stream, as_stream
from jbels.evaluation.metrics import Scores, Window, ratio
from jbels.evaluation.report import Report
from jbels.learners.functional import init, step

# A block is long enough to hide the cost of a call, and short enough for a progress bar.
BLOCK_ROWS = 4096
BLOCK_VALUES = 2**21


def evaluate(
    config: Any, xs: ArrayLike, ys: Any, *, seed: int = 0, window: int = 1000, warmup: int = 0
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
        ys: Labels of any kind; -1 is a class like any other. `None` or NaN means no label.
        seed: Fixes the learner's random weights.
        window: The length of the sliding window, in labelled rows.
        warmup: How many first rows to leave out of `accuracy_after_warmup`.
    """
    return run(config, as_stream(xs, ys), seed=seed, window=window, warmup=warmup)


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
    started = time.perf_counter()
    state = init(config, jax.random.key(seed), stream.n_features, len(stream.labels))
    n_chunks = max(min(BLOCK_ROWS, BLOCK_VALUES // stream.n_features) // config.chunk_size, 1)
    shape = n_chunks, config.chunk_size
    state, _, _ = _run_block(state, *stream.block(0, 0), shape)
    compile_seconds = time.perf_counter() - started

    scores, late, curve = Scores(len(stream.labels)), Scores(len(stream.labels)), Window(window)
    predictions = np.empty(stream.n_rows, stream.labels.dtype)
    skipped, seconds = 0, 0.0
    for start in range(0, stream.n_rows, n_chunks * config.chunk_size):
        x, y = stream.block(start, start + n_chunks * config.chunk_size)
        started = time.perf_counter()
        state, predicted, n_skipped = _run_block(state, x, y, shape)
        seconds += time.perf_counter() - started

        predictions[start : start + len(y)] = stream.labels[predicted]
        skipped += n_skipped
        rows = np.flatnonzero(y >= 0)
        scores.add(y[rows], predicted[rows])
        curve.add(y[rows] == predicted[rows], start + rows + 1)
        rows = rows[start + rows >= warmup]
        late.add(y[rows], predicted[rows])
        advance(len(y))

    window_rows, window_accuracy = curve.curve()
    return Report(
        config=config,
        state=state,
        labels=stream.labels,
        predictions=predictions,
        rows=stream.n_rows,
        labelled_rows=scores.rows,
        skipped=skipped,
        accuracy=scores.accuracy,
        warmup_rows=warmup,
        accuracy_after_warmup=late.accuracy,
        kappa=scores.kappa,
        kappa_temporal=scores.kappa_temporal,
        macro_f1=scores.macro_f1,
        balanced_accuracy=scores.balanced_accuracy,
        confusion=scores.confusion,
        precision=scores.precision,
        recall=scores.recall,
        no_change_accuracy=ratio(scores.no_change_hits, scores.rows),
        majority_accuracy=ratio(scores.majority_hits, scores.rows),
        window_rows=window_rows,
        window_accuracy=window_accuracy,
        rows_per_second=ratio(stream.n_rows, seconds),
        compile_seconds=compile_seconds,
    )


def _run_block(
    state: Any, x: NDArray, y: NDArray, shape: tuple[int, int]
) -> tuple[Any, NDArray, int]:
    """Pad rows to `shape` chunks, so that every block uses one program, and step through them."""

    def cut(rows: NDArray) -> NDArray:
        padded = np.zeros((shape[0] * shape[1], *rows.shape[1:]), rows.dtype)
        padded[: len(rows)] = rows
        return padded.reshape(*shape, *rows.shape[1:])

    chunks = Chunk(x=cut(x), y=cut(y), mask=cut(np.ones(len(y), bool)))
    state, (predicted, skipped) = _scan(state, chunks, -(-len(y) // shape[1]))
    return state, np.asarray(predicted).ravel()[: len(y)], int(np.asarray(skipped).sum())


@functools.partial(jax.jit, donate_argnums=0)
def _scan(state: Any, chunks: Chunk, count: jax.Array) -> tuple[Any, Any]:
    def brief_step(state: Any, chunk: Chunk) -> tuple[Any, Any]:
        state, output = step(state, chunk)
        return state, (output.prediction, output.skipped)

    return scan_first(count, brief_step, state, chunks)
