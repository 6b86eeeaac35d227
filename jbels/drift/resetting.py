"""The usual baseline: any learner, started afresh whenever a detector of its errors says so."""

import dataclasses
import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.chunk import Output, Rows, Shape
from jbels.core.loops import repeat_at_least
from jbels.core.numerics import divide
from jbels.core.pytree import Tree, choose, record
from jbels.drift.adwin import ADWIN
from jbels.drift.detector import Detector, check_detector
from jbels.layers.scaling import Moments
from jbels.learners.bls import BLS
from jbels.learners.protocol import Config, Learner, State, Wrapper
from jbels.learners.registry import WRAPPERS

DEFAULT_LEARNER, DEFAULT_DETECTOR = BLS(), ADWIN()


@record
class ResetOnDrift(Wrapper):
    """A learner that forgets everything at each alarm, and then learns the chunk that raised it.

    The detector is given 1 for a wrong class and 0 for a right one. In regression it is given
    `e^2 / (e^2 + v / 4)` for the error `e`, where `v` is the targets' variance. Its warnings and
    alarms are the `warnings` and `drifts` of a report.

    >>> import jbels
    >>> config = ResetOnDrift(learner=jbels.AOSELM(n_hidden=30), detector=jbels.drift.HDDM_A())
    >>> jbels.evaluate(config, "stagger").drifts.tolist()
    [4409, 8816]

    Attributes:
        learner: Any learner's config.
        detector: The detector that watches its errors.
    """

    learner: Config = DEFAULT_LEARNER
    detector: Detector = DEFAULT_DETECTOR

    @property
    def chunk_size(self) -> int:
        return self.learner.chunk_size

    def _around(self, inner: Learner) -> Learner:
        return _wrapped(inner)


WRAPPERS["reset"] = ResetOnDrift


@record
class ResetState(State):
    """A learner's state, and that of the detector.

    Attributes:
        learned: The learner's state without its config, which is part of `config`.
        warned: Whether the detector's last value was in its warning zone.
        targets: The moments of regression targets, which set the scale of an error.
    """

    config: ResetOnDrift
    key: Array
    learned: Tree
    detector: Tree
    warned: Bool[Array, ""]
    targets: Moments

    @property
    def learner(self) -> Tree:
        """The learner's state, which has seen the rows since the last alarm."""
        return dataclasses.replace(self.learned, config=self.config.learner)

    @property
    def data_shape(self) -> Shape:
        return self.learned.data_shape

    @property
    def spec(self) -> Hashable:  # type: ignore[override]
        return self.learned.spec

    def holding(self, learner: State) -> "ResetState":
        return dataclasses.replace(self, learned=_without_config(learner))


@functools.cache
def _wrapped(inner: Learner) -> Learner:
    def check(config: ResetOnDrift) -> None:
        inner.check(config.learner)
        check_detector(config.detector)

    def init(config: ResetOnDrift, key: Array, shape: Shape, spec: Hashable) -> ResetState:
        return ResetState(
            config=config,
            key=key,
            learned=_without_config(inner.init(config.learner, key, shape, spec)),
            detector=config.detector.init(),
            warned=jnp.zeros((), bool),
            targets=Moments.empty(shape.n_outputs if shape.regression else 0),
        )

    def predict(state: ResetState, x: Array, missing: Array) -> Output:
        output, quiet = inner.predict(state.learner, x, missing), jnp.zeros(len(x), bool)
        return dataclasses.replace(output, concept=None, warning=quiet, drift=quiet)

    def step(state: ResetState, rows: Rows) -> tuple[ResetState, Output]:
        state, output = _watch(state, rows, predict(state, rows.x, rows.missing))
        assert output.drift is not None
        learner = _reset(inner, state, output.drift.any())
        return state.holding(inner.step(learner, rows)[0]), output

    def grow(state: ResetState, key: Array, shape: Shape, config: ResetOnDrift) -> ResetState:
        return state.holding(inner.grow(state.learner, key, shape, config.learner))

    return Learner(
        check=check,
        init=init,
        predict=predict,
        step=step,
        grow=grow,
        check_state=lambda state: inner.check_state(state.learner),
        spec=lambda config, regression=False: inner.spec(config.learner, regression),
        reads_hashes=lambda config: inner.reads_hashes(config.learner),
        specialise=inner.specialise,
        with_spec=lambda state, spec: state.holding(inner.with_spec(state.learner, spec)),
        regresses=inner.regresses,
        ignores_padding=inner.ignores_padding,
    )


def _watch(state: ResetState, rows: Rows, output: Output) -> tuple[ResetState, Output]:
    """Show the detector the error of each row that has a label. A warning is its zone's first."""
    if state.data_shape.regression:
        state = dataclasses.replace(
            state, targets=state.targets.including(rows.y, rows.label_weight)
        )
    errors = jnp.where(rows.label_weight > 0, _errors(state, output.prediction, rows.y), jnp.nan)

    def observe(carry: tuple[Tree, Array], error: Array) -> tuple[tuple, tuple]:
        detector, signal = state.config.detector.step(carry[0], error)
        warned = jnp.where(jnp.isnan(error), carry[1], signal.warning)
        return (detector, warned), (signal.warning & ~carry[1], signal.drift)

    (detector, warned), signals = jax.lax.scan(observe, (state.detector, state.warned), errors)
    state = dataclasses.replace(state, detector=detector, warned=warned)
    return state, dataclasses.replace(output, warning=signals[0], drift=signals[1])


def _errors(state: ResetState, prediction: Array, y: Array) -> Float[Array, " rows"]:
    if not state.data_shape.regression:
        return (prediction.astype(y.dtype) != y).astype(float)
    squared = (prediction - y) ** 2
    return divide(squared, squared + state.targets.variance.value[None] / 4).mean(axis=1)


def _reset(inner: Learner, state: ResetState, alarm: Bool[Array, ""]) -> State:
    """Return the learner, or after an alarm a new one with the same random weights.

    A loop of one round or none does this in place, where `cond` would copy the state in every step.
    """
    leaves, structure = jax.tree.flatten(state.learned)

    def start_afresh(i: Array, leaves: list[Array]) -> list[Array]:
        # `i` is 0. Using it keeps XLA from moving `init` out of the loop, and so into every step.
        key = state.key + i.astype(state.key.dtype)
        fresh = inner.init(state.config.learner, key, state.data_shape, state.spec)
        return choose(alarm, jax.tree.leaves(_without_config(fresh)), leaves)

    # The structure stays the old one, whose static fields remember how the learner has grown.
    leaves = repeat_at_least(alarm.astype(jnp.int32), start_afresh, leaves)
    return dataclasses.replace(state, learned=jax.tree.unflatten(structure, leaves)).learner


def _without_config(state: State) -> State:
    return dataclasses.replace(state, config=None)
