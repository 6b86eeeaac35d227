"""KalmanBELS, this project's own learner. `docs/kalman-bels.md` has its equations.

As in BELS, one broad layer feeds an ensemble of heads. BELS adapts by restarting heads. Here each
head forgets at a rate of its own, and a jury follows those that have been right lately.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.checks import check_count, check_number
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.loops import in_blocks
from jbels.core.pytree import record, static
from jbels.layers import fourier, neighbours, tracking, voting
from jbels.layers.filters import Lesson
from jbels.layers.fourier import FourierLayer
from jbels.layers.tracking import Scale, Tracker
from jbels.learners import jury, monitors, panel
from jbels.learners.jury import Jury, Verdict
from jbels.learners.panel import Inputs, Opinions, Panel
from jbels.learners.protocol import Learner

BLOCK = neighbours.SPARE
# A regression target is learned as if it lay at most this many deviations from the mean.
WILDEST = 30.0
# In regression, `Output.issued` has these two after the jury's parts.
FORECAST, DEVIATION = jury.N_PARTS, jury.N_PARTS + 1


@record
class KalmanBELS:
    """A broad ensemble of Kalman filters, for classes and for quantities. It needs no search.

    Attributes:
        n_enhancement: Random Fourier nodes.
        max_linear: Wider rows are projected to this many columns, for all but the diagonal heads.
        window: The labelled rows that the nearest-neighbour heads keep.
        chunk_size: Rows in a chunk, for drivers that cut a stream.
        memory_scale: Multiplies the memories of the broad heads.
        ridge: Divides their priors.
        linear_memory_scale: Multiplies the memories of the linear and the diagonal heads.
        linear_ridge: Divides their priors.
        feature_scale: Multiplies the frequencies of the nodes.
        vote_rate: Multiplies the rates at which the votes leave a head that errs.
    """

    n_enhancement: int = static(default=96)
    max_linear: int = static(default=64)
    window: int = static(default=2016)
    chunk_size: int = static(default=1)
    memory_scale: float = 1.0
    ridge: float = 1.0
    linear_memory_scale: float = 1.0
    linear_ridge: float = 1.0
    feature_scale: float = 1.0
    vote_rate: float = 1.0


@record
class KalmanState:
    """What KalmanBELS has learned.

    Attributes:
        seen: The classes that have occurred; `None` in regression.
        targets: The scale of the regression targets; else `None`.
        spread: The log of the factor that makes each target's intervals hold; else `None`.
        usual_memory: The log of the memory that the vote has favoured lately.
    """

    config: KalmanBELS
    key: Array
    scaler: Tracker
    features: FourierLayer
    heads: Panel
    jury: Jury
    seen: Bool[Array, " classes"] | None
    targets: Tracker | None
    spread: Float[Array, " targets"] | None
    usual_memory: Float[Array, ""]

    @property
    def n_features(self) -> int:
        return self.scaler.mean.shape[-1]

    @property
    def n_classes(self) -> int | None:
        return None if self.seen is None else self.seen.shape[-1]

    @property
    def n_targets(self) -> int | None:
        return None if self.spread is None else self.spread.shape[-1]

    @property
    def weights(self) -> Float[Array, "heads inputs outputs"]:
        """The broad heads' `W`, for the constant, the nodes and the linear inputs."""
        return self.heads.broad.weights.mT


def check(config: KalmanBELS) -> None:
    check_count("n_enhancement", config.n_enhancement, least=0)
    for name in "max_linear", "window", "chunk_size":
        check_count(name, getattr(config, name))
    for name in "memory_scale", "ridge", "linear_memory_scale", "linear_ridge":
        check_number(name, getattr(config, name), 1e-10, 1e10)
    for name in "feature_scale", "vote_rate":
        check_number(name, getattr(config, name), 0, 1e6)


def init(config: KalmanBELS, key: Array, shape: Shape) -> KalmanState:
    n_features, n_outputs, regression = shape
    return KalmanState(
        config=config,
        key=key,
        scaler=tracking.init(n_features),
        features=fourier.init(jnp.copy(key), n_features, config.max_linear, config.n_enhancement),
        heads=panel.init(config, *shape),
        jury=jury.init(),
        seen=None if regression else jnp.zeros(n_outputs, bool),
        targets=tracking.init(n_outputs) if regression else None,
        spread=jnp.zeros(n_outputs) if regression else None,
        usual_memory=jnp.zeros(()),
    )


def grow(state: KalmanState, key: Array, shape: Shape, config: KalmanBELS) -> KalmanState:
    """Return the state that would have come of having zeros in the new columns all along."""
    fresh = init(config, state.features.seed, shape)
    return jax.tree.map(lambda new, old: new.at[*map(slice, old.shape)].set(old), fresh, state)


def predict(state: KalmanState, x: Array, missing: Array) -> Output:
    known = None if state.seen is None else voting.eligible(state.seen)[None]
    units = None if state.targets is None else tracking.scale(state.targets)

    def answer(_: None, rows: tuple[Array, Array]) -> tuple[None, Output]:
        inputs = _inputs(state, tracking.scale(state.scaler), *rows)
        opinions = panel.forecast(state.heads, inputs, known)
        verdict = jury.decide(state.config, state.jury, _standard(opinions.forecasts, units), known)
        return None, _output(verdict, opinions, units, state.spread)

    return in_blocks(answer, None, (x, missing), 8 * BLOCK)[1]


def step(state: KalmanState, rows: Rows) -> tuple[KalmanState, Output]:
    """Predict all rows, then learn them. The jury judges these predictions, or older ones."""
    if rows.issued is None and len(rows.x) == 1:
        return step_rows(state, rows)
    output = predict(state, rows.x, rows.missing)
    assert output.issued is not None
    if rows.issued is None:
        rows = dataclasses.replace(rows, issued=output.issued)
    elif rows.issued.shape != output.issued.shape:
        raise ValueError(f"issued must have shape {output.issued.shape}, not {rows.issued.shape}")
    state, learning = in_blocks(step_rows, state, rows, BLOCK)
    return state, dataclasses.replace(output, drift=learning.drift)


def step_rows(state: KalmanState, rows: Rows) -> tuple[KalmanState, Output]:
    """Learn at most `BLOCK` rows, and predict each from those before it."""
    scaler, scale = tracking.learn(state.scaler, rows.x, rows.weight > 0)
    inputs = _inputs(state, scale, rows.x, rows.missing)
    learn = _learn_quantities if state.seen is None else _learn_classes
    state, verdict, output = learn(dataclasses.replace(state, scaler=scaler), inputs, rows)
    ticks = (rows.label_weight > 0).astype(float)
    usual, drift = monitors.watch_memory(state.usual_memory, verdict.log_memory, ticks)
    return dataclasses.replace(state, usual_memory=usual), dataclasses.replace(output, drift=drift)


def _learn_classes(state: KalmanState, inputs: Inputs, rows: Rows) -> tuple:
    assert state.seen is not None
    target = jax.nn.one_hot(rows.y, len(state.seen))
    occurs = (target > 0) & (rows.label_weight > 0)[:, None]
    seen = jnp.logical_or.accumulate(jnp.concatenate([state.seen[None], occurs]), axis=0)
    known = jax.vmap(voting.eligible)(seen)
    lesson = Lesson(target=target, weight=rows.label_weight, known=known[1:])

    heads, opinions = panel.learn(state.config, state.heads, inputs, lesson, known[:-1])
    forecasts = opinions.forecasts
    issued = None if rows.issued is None else jnp.nan_to_num(rows.issued).clip(0, 1)
    judged, verdict = jury.learn(state.config, state.jury, forecasts, issued, lesson, known[:-1])
    state = dataclasses.replace(state, heads=heads, jury=judged, seen=seen[-1])
    return state, verdict, _output(verdict, opinions, None, None)


def _learn_quantities(state: KalmanState, inputs: Inputs, rows: Rows) -> tuple:
    """The heads learn the targets less their mean, and the jury works in standard units."""
    assert state.targets is not None and state.spread is not None
    targets, units = tracking.learn(state.targets, rows.y, rows.label_weight > 0)
    # Until a target has varied, its mean is all that there is to know.
    reach = WILDEST * units.deviation
    centred = jnp.clip(rows.y - units.mean, -reach, reach)
    lesson = Lesson(target=centred, weight=rows.label_weight, known=None)
    heads, opinions = panel.learn(state.config, state.heads, inputs, lesson, None)

    forecasts, issued = _standard(opinions.forecasts, units), None
    if rows.issued is not None:
        parts = jnp.nan_to_num(rows.issued[:, : jury.N_PARTS])
        issued = _standard(parts - units.mean[:, None], units)
    lesson = dataclasses.replace(lesson, target=_standard(centred[:, None], units)[:, 0])
    judged, verdict = jury.learn(state.config, state.jury, forecasts, issued, lesson, None)

    answer = functools.partial(_output, verdict, opinions, units)
    said = answer(state.spread).issued if rows.issued is None else rows.issued
    assert said is not None
    error, deviation = rows.y - said[:, FORECAST], said[:, DEVIATION]
    spread, before = monitors.watch_intervals(state.spread, error, deviation, lesson.ticks)
    state = dataclasses.replace(state, heads=heads, jury=judged, targets=targets, spread=spread)
    return state, verdict, answer(before)


def _inputs(state: KalmanState, scale: Scale, x: Array, missing: Array) -> Inputs:
    # Rows have a length of about 1, however many of their columns have varied.
    n_live = jnp.maximum(jnp.sum(scale.deviation > 0, axis=1, keepdims=True, dtype=float), 1)
    columns = jnp.where(missing, 0, scale.standardise(x)) / jnp.sqrt(n_live)
    linear = fourier.project(state.features, columns)
    nodes = fourier.nodes(state.features, linear, state.config.feature_scale)
    return Inputs(columns=columns, linear=linear, nodes=nodes)


def _standard(forecasts: Float[Array, "rows parts outputs"], units: Scale | None) -> Array:
    if units is None:
        return forecasts
    deviation = units.deviation[:, None]
    scaled = forecasts / jnp.where(deviation > 0, deviation, jnp.inf)
    return jnp.clip(scaled, -2 * WILDEST, 2 * WILDEST)


def _output(
    verdict: Verdict, opinions: Opinions, units: Scale | None, spread: Array | None
) -> Output:
    memory, calm = jnp.exp(verdict.log_memory), jnp.zeros(len(verdict.parts), bool)
    output = functools.partial(Output, memory=memory, drift=calm)
    if units is None or spread is None:
        best = jax.lax.argmax(verdict.forecast, 1, jnp.int32)
        return output(prediction=best, proba=verdict.forecast, issued=verdict.parts)
    forecasts = jnp.concatenate([verdict.parts, verdict.forecast[:, None]], axis=1)
    forecasts = units.mean[:, None] + units.deviation[:, None] * forecasts
    # The two longest memories know best whether a row is unlike those before it.
    novelty = jnp.sqrt(1 + opinions.variance[:, -2:].mean(axis=1, keepdims=True))
    deviation = jnp.where(units.deviation > 0, units.deviation * verdict.error, 1) * novelty
    return output(
        prediction=forecasts[:, -1],
        deviation=deviation * jnp.exp(jnp.atleast_2d(spread)),
        issued=jnp.concatenate([forecasts, deviation[:, None]], axis=1),
    )


LEARNER = Learner(
    check=check,
    init=init,
    predict=predict,
    step=step,
    grow=grow,
    regresses=True,
    ignores_spares=True,
    tunable=tuple(name for name, value in vars(KalmanBELS()).items() if type(value) is float),
    step_rows=step_rows,
    rows_at_once=BLOCK,
)
