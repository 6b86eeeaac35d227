"""`tune`: gradient descent on a learner's continuous settings."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jbels.core.checks import check_choice, check_count, check_number, check_seed
from jbels.core.chunk import Chunk, Output, Shape, chunked
from jbels.core.loops import split
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.arguments import Names, roles_for
from jbels.data.table import Data
from jbels.engine.backends.programs import for_device
from jbels.engine.clock import Clock
from jbels.engine.delays import LabelDelay, with_inferred_clock
from jbels.engine.forecasting import ForecastOptions
from jbels.engine.sizing import fresh_state
from jbels.features.lags import has_label
from jbels.learners.functional import scan
from jbels.learners.protocol import Config, State
from jbels.learners.registry import learner_of
from jbels.studies.progress import progress_bar
from jbels.studies.recording import record
from jbels.studies.replay import replayed

# Only the states between segments of so many rows are kept; the rest is computed again.
SEGMENT_ROWS = 256
# This share of each probability is spread evenly, so that a 0 costs a finite loss.
SMOOTHING = 1e-3
# A setting that moves by a factor of e must save this many nats over all the rows.
PRIOR_STRENGTH = 0.1
C = TypeVar("C", bound=Config)


def tune(
    config: C,
    xs: Data,
    ys: Data = None,
    *,
    fields: Sequence[str] | None = None,
    limit: int = 5000,
    steps: int = 25,
    learning_rate: float = 0.5,
    seed: int = 0,
    target: Names = (),
    task: str | None = None,
    categorical: Names = (),
    text: Names = (),
    history: bool = True,
    ignore: Names = (),
    shuffle: bool = False,
    progress: bool | None = None,
) -> C:
    """Return the config with the lowest test-then-train loss that Adam finds on the first rows.

    The loss is the log loss, or in regression the log of the mean squared error. Of rows that
    share a timestamp it counts only the first, since that row's label gives the others' away.

    >>> import jbels
    >>> config = jbels.tune(jbels.AOSELM(n_hidden=5), "stagger", limit=200, steps=3)

    Args:
        config: The `KalmanBELS` or `AOSELM` to start from.
        fields: The fields to move; by default all the continuous ones that have a gradient.
        limit: How many first rows to tune on.
        steps: How many passes to make over them.
        learning_rate: About the largest step in the log of a setting.
        progress: Whether to show a progress bar; by default, in a terminal.

    The other arguments are those of `jbels.evaluate`.
    """
    import optax

    learner = learner_of(config)
    learner.check(config)
    no_gradient = f"{type(config).__name__} has no gradient to follow: use jbels.sweep"
    if not learner.tunable:
        raise ValueError(no_gradient)
    for name in (fields := list(learner.tunable if fields is None else fields)):
        check_choice("a field to tune", name, learner.tunable)
        check_number(f"to be tuned, {name}", getattr(config, name), 1e-30)
    check_count("steps", steps)
    check_number("learning_rate", learning_rate, 0)
    check_seed(seed)
    roles, side_columns = roles_for(
        xs, ys, target, task, categorical, ignore, text=text, history=history
    )
    recording = record(
        xs, roles, side_columns, regresses=learner.regresses, limit=limit, shuffle=shuffle
    ).for_learner(config)
    replay, encoder = replayed(recording, LabelDelay(), ForecastOptions()), recording.encoder
    x, y = replay.x, replay.y
    shape = Shape(x.shape[1], encoder.n_outputs, encoder.regression)
    segments, rows = in_segments(x, y, config.chunk_size), np.arange(len(y))
    scored = np.ones(np.shape(segments.x)[:-1], bool)
    if slots := [*with_inferred_clock(LabelDelay(), encoder, recording.table, {}).tie_slots]:
        scored.flat[: len(y)] = Clock().first_of_ties(rows, for_device(x[:, slots])) == rows

    def moved(moves: np.ndarray) -> C:
        factors = {name: math.exp(move) for name, move in zip(fields, moves, strict=True)}
        values = {k: float(f"{getattr(config, k) * f:.4g}") for k, f in factors.items() if f != 1}
        return dataclasses.replace(config, **values)

    optimiser = optax.adam(optax.cosine_decay_schedule(learning_rate, steps, 0.1), b1=0.7)
    moves, best = np.zeros(len(fields)), (math.inf, config)
    memory, weight = optimiser.init(moves), PRIOR_STRENGTH / max(int(has_label(y).sum()), 1)
    with progress_bar("Tuning", steps, progress) as advance:
        for _ in range(steps):
            trial = moved(moves)
            try:
                state = fresh_state(trial, seed, shape, recording.limits)
            except ValueError:
                if trial == config:
                    raise
                break
            try:
                value, slopes = loss_and_gradient(state.config, state, segments, scored)
            except NotImplementedError as error:
                raise ValueError(no_gradient) from error
            gradient = np.array([getattr(slopes, k) * getattr(trial, k) for k in fields], float)
            value = float(value) + weight * float(np.sum(moves**2))
            best = (value, trial) if value < best[0] else best
            gradient = np.nan_to_num(gradient, posinf=0, neginf=0) + 2 * weight * moves
            with jax.numpy_dtype_promotion("standard"):
                change, memory = optimiser.update(gradient, memory)
            moves = moves + np.asarray(change)
            advance(1)
    return best[1]


def in_segments(x: np.ndarray, y: np.ndarray, chunk_size: int) -> Chunk:
    chunks = chunked(for_device(x), for_device(y), chunk_size)
    return jax.tree.map(lambda a: split(a, max(SEGMENT_ROWS // chunk_size, 1)), chunks)


def loss(config: Config, state: State, segments: Chunk, scored: Array | bool = True) -> Array:
    """Return the mean test-then-train loss on the `scored` rows, for a state that has seen none."""

    @jax.checkpoint
    def advance(state: State, segment: tuple[Chunk, Array]) -> tuple[State, tuple[Array, Array]]:
        chunks, is_scored = segment
        state, output = scan(state, chunks)
        losses, counts = _losses(output, jnp.asarray(chunks.y))
        counts &= is_scored
        return state, (jnp.where(counts, losses, 0).sum(), counts.sum(dtype=float))

    start = learner_of(config).init(config, state.key, state.data_shape, state.spec)
    sums, counts = jax.lax.scan(advance, start, (segments, jnp.asarray(segments.mask) & scored))[1]
    mean = sums.sum() / jnp.maximum(counts.sum(), 1)
    return mean if state.n_classes else jnp.log(mean + 1e-30) / 2


def _losses(output: Output, y: Array) -> tuple[Array, Array]:
    if output.proba is None:
        labelled = (jnp.abs(y) <= MAX_MAGNITUDE).all(axis=-1)
        error = jnp.where(labelled[..., None], y, 0) - output.prediction
        return jnp.mean(error**2, axis=-1), labelled
    right = jnp.take_along_axis(output.proba, jnp.maximum(y, 0)[..., None], axis=-1)[..., 0]
    return -jnp.log((1 - SMOOTHING) * right + SMOOTHING / output.proba.shape[-1]), y >= 0


loss_and_gradient = jax.jit(jax.value_and_grad(loss))
