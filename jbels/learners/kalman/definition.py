"""The definition of KalmanBELS: pure functions that join the scaler, the heads and the combiner."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.chunk import Output, Rows
from jbels.core.loops import in_blocks
from jbels.layers import extremes, fourier, scaler
from jbels.layers.scaler import Scale
from jbels.learners.kalman import advantage, drift, intervals, monitors, skew, tasks
from jbels.learners.kalman.combiner import Combined
from jbels.learners.kalman.heads import ROWS_AT_ONCE, HeadPredictions, Inputs
from jbels.learners.kalman.heads.boosted import with_advantage
from jbels.learners.kalman.intervals import Intervals
from jbels.learners.kalman.skew import LogMoments
from jbels.learners.kalman.spec import Spec
from jbels.learners.kalman.state import KalmanState
from jbels.learners.kalman.tasks import Classification, Regression, Targets, Task

# The factor on a family's `scores` where they join the columns, whose joint norm is about 1.
SCORE_WEIGHT = 0.55


def predict(state: KalmanState, x: Array, missing: Array) -> Output:
    config, task = state.config, _current_task(state)

    def predict_block(_: None, rows: tuple[Array, Array]) -> tuple[None, Output]:
        scale, heads = scaler.current(state.scaler), list[HeadPredictions]()
        numbers, logs = _numbers(state.spec, rows[0]), skew.current(state.log_moments)
        z_scores, z = _z_scores(scale, logs, numbers, rows[1], scaler.spikes(state.scaler, numbers))
        inputs = _inputs(state, z, task, *rows, heads)
        for name, family in state.spec.families:
            heads.append(family.predict(config, state.heads[name], inputs))
            if _guides(heads[-1]):
                inputs = _inputs(state, z, task, *rows, heads)
        values = task.standardise(_side_by_side(heads))
        combined = state.spec.combiner.predict(state.combiner, values, task, config.vote_rate)
        output = _output(state, task, heads, combined, state.was_negative[None])
        if isinstance(task, Regression):
            output = _with_intervals(state.intervals, task, z_scores, output)
        return None, output

    return in_blocks(predict_block, None, (x, missing), 8 * ROWS_AT_ONCE)[1]


def step(state: KalmanState, rows: Rows) -> tuple[KalmanState, Output]:
    """Predict all rows, then learn them.

    The combiner learns from `rows.issued`, the predictions that were made before a late label came,
    or else from these.
    """
    if rows.issued is None and len(rows.x) == 1:
        return step_rows(state, rows)
    output = predict(state, rows.x, rows.missing)
    if rows.issued is None:
        rows = dataclasses.replace(rows, issued=output.issued)
    state, while_learning = step_rows(state, rows)
    return state, dataclasses.replace(output, drift=while_learning.drift)


def step_rows(
    state: KalmanState, rows: Rows, issued_at: Int[Array, " rows"] | None = None
) -> tuple[KalmanState, Output]:
    """Learn rows in turn, and predict each from those before it; see `Learner.step_rows`."""
    if issued_at is None:
        return in_blocks(_step_block, state, rows, ROWS_AT_ONCE)
    return _step_block(state, rows, issued_at)


def _step_block(
    state: KalmanState, rows: Rows, issued_at: Int[Array, " rows"] | None = None
) -> tuple[KalmanState, Output]:
    """Take at most `ROWS_AT_ONCE` rows through each part in turn."""
    config, spec, task = state.config, state.spec, _current_task(state)
    numbers, present = _numbers(spec, rows.x), rows.weight > 0
    moments, scale, spikes = scaler.learn(state.scaler, numbers, present)
    log_moments, logs_before = skew.learn(state.log_moments, numbers, present)
    z_scores, z = _z_scores(scale, logs_before, numbers, rows.missing, spikes)
    seen, target_scaler, tails = state.seen, state.target_scaler, state.extremes
    if isinstance(task, Classification):
        seen, task, targets = tasks.observe_classes(seen, rows)
    else:
        target_scaler, tails, task, targets = tasks.observe_quantities(
            target_scaler, tails, rows, z_scores
        )

    inputs, head_states, heads = _inputs(state, z, task, rows.x, rows.missing, []), {}, []
    for name, family in spec.families:
        head_states[name], predictions = family.learn(config, state.heads[name], inputs, targets)
        heads.append(predictions)
        if _guides(predictions):
            inputs = _inputs(state, z, task, rows.x, rows.missing, heads)

    def as_issued(current: Array, first: int) -> Array:
        if rows.issued is None:
            return current
        return task.from_output(_recall(task.to_output(current), first, rows, issued_at))

    by_family = [task.standardise(_finite(family.values)) for family in heads]
    values = jnp.concatenate(by_family, axis=1)
    weight = targets.weight
    if isinstance(task, Regression):
        # Until the targets have varied all heads agree, and their errors say nothing of later ones.
        issued = _recall(task.to_output(values), 0, rows, issued_at)
        weight = jnp.where(jnp.all(issued == issued[:, :1], axis=(1, 2)), 0, weight)
    scaled = Targets(values=task.standardise(targets.values[:, None])[:, 0], weight=weight)
    combiner, combined = spec.combiner.learn(
        state.combiner, values, task, config.vote_rate, scaled, as_issued
    )
    tree_losses = state.tree_losses
    if spec.trees:
        tree_losses, ratios = advantage.learn(spec, tree_losses, by_family, scaled, as_issued)
        head_states["trees"] = with_advantage(head_states["trees"], ratios, task, targets)

    was_negative = _signs_so_far(state, rows)
    output = _output(state, task, heads, combined, was_negative[:-1])
    memory_level, tests, widths = state.memory_level, state.drift_tests, state.intervals
    if isinstance(task, Classification):
        last_vote = combined.base_predictions[:, -1 - len(spec.combiner.stackers)]
        tests, alarms = drift.learn(tests, combined.prediction, last_vote, values, task, targets)
    else:
        recall = functools.partial(_recall, rows=rows, issued_at=issued_at)
        widths, output = _learn_intervals(widths, task, z_scores, output, rows.y, targets, recall)
        log_memory = _effective_log_memory(state, combined)
        memory_level, alarms = monitors.detect_drift(memory_level, log_memory, targets.labelled)
    state = dataclasses.replace(
        state,
        scaler=moments,
        log_moments=log_moments,
        heads=head_states,
        combiner=combiner,
        seen=seen,
        target_scaler=target_scaler,
        extremes=tails,
        memory_level=memory_level,
        drift_tests=tests,
        intervals=widths,
        was_negative=was_negative[-1],
        tree_losses=tree_losses,
    )
    return state, dataclasses.replace(output, drift=alarms)


def _current_task(state: KalmanState) -> Task:
    if state.data_shape.regression:
        return Regression(scale=extremes.current_scale(state.extremes, state.target_scaler))
    return Classification(seen=state.seen[None])


def _z_scores(
    scale: Scale,
    log_moments: LogMoments,
    x: Float[Array, "rows features"],
    missing: Bool[Array, "rows features"],
    spikes: Bool[Array, "rows features"],
) -> tuple[Float[Array, "rows features"], Float[Array, "rows features"]]:
    """Return the standardised columns, and the same with the rows scaled to a length of about 1."""
    z = skew.blend(log_moments, scale, x, jnp.where(spikes, 0, scale.standardise(x)))
    n_varied = jnp.maximum(jnp.sum(scale.deviation > 0, axis=1, keepdims=True, dtype=float), 1)
    z = jnp.where(missing, 0, z)
    return z, z / jnp.sqrt(n_varied)


def _inputs(
    state: KalmanState,
    z: Array,
    task: Task,
    x: Array,
    missing: Array,
    earlier: list[HeadPredictions],
) -> Inputs:
    """Return the rows as a family reads them after the `earlier` ones have predicted."""
    standardised = weighted = z
    for family in earlier:
        if family.relevance is not None:
            weighted = weighted * family.relevance
        if family.scores is not None:
            scores = SCORE_WEIGHT * _finite(family.scores)
            standardised, weighted = (jnp.hstack([scores, a]) for a in (standardised, weighted))
    # The scores of families that have yet to predict are 0.
    n_awaited = len(state.features.weights) + len(state.features.projection) - weighted.shape[1]
    projected = fourier.project(state.features, jnp.pad(weighted, ((0, 0), (n_awaited, 0))))
    return Inputs(
        raw=x,
        missing=missing,
        standardised=standardised,
        projected=projected,
        fourier=fourier.features(state.features, projected, state.config.feature_scale),
        task=task,
    )


def _guides(family: HeadPredictions) -> bool:
    """Whether these predictions change the inputs of later families."""
    return family.relevance is not None or family.scores is not None


def _numbers(spec: Spec, x: Array) -> Array:
    """Zero the columns that hold hashes of categories, which are no quantities."""
    return x.at[:, list(spec.hash_columns)].set(0) if spec.hash_columns else x


def _side_by_side(families: list[HeadPredictions]) -> Float[Array, "rows heads outputs"]:
    return _finite(jnp.concatenate([family.values for family in families], axis=1))


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def _recall(current: Array, first: int, rows: Rows, issued_at: Array | None) -> Array:
    """Return the entries of `Output.issued` from `first` on, from when each row was predicted.

    That was before this block, or at its row `issued_at`, or, unless labels are late, just now.
    """
    if rows.issued is None:
        return current
    earlier = jnp.nan_to_num(rows.issued[:, first : first + current.shape[1]])
    if issued_at is None:
        return earlier
    return jnp.where(issued_at[:, None, None] >= 0, current[issued_at], earlier)


def _effective_log_memory(state: KalmanState, combined: Combined) -> Float[Array, " rows"]:
    """Return the vote's mean log memory, over the families that declare their memories."""
    logits, memories, first = [], [], 0
    for _, family in state.spec.families:
        if (declared := family.memories(state.config)) is not None:
            logits.append(combined.head_logits[:, first : first + family.n_heads])
            memories.append(declared)
        first += family.n_heads
    log_memory = monitors.effective_log_memory(jnp.hstack(logits), jnp.hstack(memories))
    return jnp.broadcast_to(log_memory, len(combined.prediction))


def _output(
    state: KalmanState,
    task: Task,
    heads: list[HeadPredictions],
    combined: Combined,
    was_negative: Bool[Array, "#rows targets"],
) -> Output:
    """`issued` holds the base predictions, and in regression the prediction and its deviation.

    That deviation is the combiner's, which `intervals` has yet to scale. It is 0 while the combiner
    has seen no error, since such a guess must not teach the intervals.
    """
    memory = jnp.exp(_effective_log_memory(state, combined))
    output = functools.partial(Output, memory=memory, drift=jnp.zeros(len(memory), bool))
    if isinstance(task, Classification):
        best = jax.lax.argmax(combined.prediction, 1, jnp.int32)
        return output(prediction=best, proba=combined.prediction, issued=combined.base_predictions)
    z_scores = jnp.concatenate([combined.base_predictions, combined.prediction[:, None]], axis=1)
    predictions = task.to_output(z_scores)
    predictions = predictions.at[:, -1].max(jnp.where(was_negative, -jnp.inf, 0))
    novelty = sum(_finite(each.novelty)[:, None] for each in heads if each.novelty is not None)
    unit = task.scale.deviation
    deviation = jnp.where(unit > 0, unit * combined.error, 1) * jnp.sqrt(1 + novelty)
    informed = jnp.where(combined.has_errors[:, None], deviation, 0)
    return output(
        prediction=predictions[:, -1],
        deviation=deviation,
        issued=jnp.concatenate([predictions, informed[:, None]], axis=1),
    )


def _signs_so_far(state: KalmanState, rows: Rows) -> Bool[Array, "rows_and_end targets"]:
    """Return `was_negative` before each row, and after the last."""
    if not len(state.was_negative):
        return state.was_negative[None].repeat(2, axis=0)
    negative = (rows.y < 0) & (rows.label_weight > 0)[:, None]
    return jnp.logical_or.accumulate(jnp.vstack([state.was_negative[None], negative]), axis=0)


def _with_intervals(widths: Intervals, task: Regression, z_scores: Array, output: Output) -> Output:
    bins = intervals.bins_of(z_scores, task.scale.standardise(output.prediction))
    by_row = intervals.log_row_factors(widths, bins)
    return intervals.finished(output, by_row, widths.by_level[None])


def _learn_intervals(
    widths: Intervals,
    task: Regression,
    z_scores: Array,
    output: Output,
    y: Array,
    targets: Targets,
    recall: Callable[[Array, int], Array],
) -> tuple[Intervals, Output]:
    """Score each interval as it was issued. `recall` is `_recall` for these rows."""
    assert output.issued is not None and output.deviation is not None
    issued, labelled = recall(output.issued, 0), targets.labelled
    error, deviation = y - issued[:, -2], issued[:, -1]
    prediction = jnp.where(labelled[:, None] > 0, issued[:, -2], output.prediction)
    bins = intervals.bins_of(z_scores, task.scale.standardise(prediction))
    counts = labelled[:, None] * intervals.is_telling(deviation, output.deviation)
    widths, by_row = intervals.learn_row_factors(widths, bins, error, deviation, counts)
    for_row = output.deviation * jnp.exp(by_row)
    deviation = recall(for_row[:, None], issued.shape[1])[:, 0]
    counts *= intervals.is_telling(deviation, for_row)
    widths, by_level = intervals.track_levels(widths, error, deviation, counts)
    return widths, intervals.finished(output, by_row, by_level)
