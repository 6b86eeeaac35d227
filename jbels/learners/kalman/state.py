"""What KalmanBELS has learned, and how that starts and grows."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.chunk import Shape
from jbels.core.numerics import typed_key
from jbels.core.pytree import Tree, record, static
from jbels.layers import fourier
from jbels.layers.fourier import FourierLayer
from jbels.learners.kalman import drift, intervals, scaler, skew, standings
from jbels.learners.kalman.combiner import CombinerState
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.drift import DriftTests
from jbels.learners.kalman.heads import overlay
from jbels.learners.kalman.intervals import Intervals
from jbels.learners.kalman.scaler import Scaler
from jbels.learners.kalman.skew import LogMoments
from jbels.learners.kalman.spec import Spec
from jbels.learners.protocol import State


@record
class KalmanState(State):
    """What KalmanBELS has learned. The fields of the other task have a length of 0.

    Attributes:
        log_moments: The moments of the columns' logarithms, if the spec is `robust`; see `skew`.
        heads: What each family of the spec has learned, under its name.
        tree_losses: What the trees' standing comes from, if the spec has `not_rivals`.
        seen: The classes that have occurred.
        target_scaler: The moments of the regression targets.
        log_interval_factor: The log of the factor that calibrates each target's intervals, unless
            the spec has `row_intervals`, which use `intervals`.
        was_negative: The targets that have had a negative value, if the spec `keeps_sign`.
        memory_level: The recent level of the log of the favoured memory; see `monitors`.
    """

    config: KalmanBELS
    spec: Spec = static()
    key: Array
    scaler: Scaler
    log_moments: LogMoments
    features: FourierLayer
    heads: dict[str, Tree]
    combiner: CombinerState
    seen: Bool[Array, " classes"]
    target_scaler: Scaler
    log_interval_factor: Float[Array, " targets"]
    memory_level: Float[Array, ""]
    drift_tests: DriftTests
    intervals: Intervals
    was_negative: Bool[Array, " signed"]
    tree_losses: Float[Array, " rivals"]

    @property
    def data_shape(self) -> Shape:
        n_classes, n_targets = self.seen.shape[-1], self.log_interval_factor.shape[-1]
        return Shape(self.scaler.mean.shape[-1], n_classes + n_targets, regression=n_targets > 0)

    @property
    def weights(self) -> Float[Array, "heads inputs outputs"]:
        """The broad heads' `W`, for the constant, the Fourier features and the columns.

        In regression with trees, the trees' scores come before the columns.
        """
        return self.heads["broad"].weights.mT


def init(config: KalmanBELS, key: Array, shape: Shape, spec: Spec) -> KalmanState:
    n_targets = shape.n_outputs if shape.regression else 0
    n_features, shapes = shape.n_features, spec.shapes(shape)
    n_inputs = shapes[-1].n_features
    return KalmanState(
        config=config,
        spec=spec,
        key=key,
        scaler=scaler.init(n_features),
        log_moments=skew.init(n_features if spec.robust else 0),
        features=fourier.init(jnp.copy(key), n_inputs, config.max_linear, config.n_enhancement),
        heads={
            name: family.init(config, typed_key(key), own)
            for (name, family), own in zip(spec.families, shapes, strict=False)
        },
        combiner=spec.combiner.init(spec.n_heads),
        tree_losses=standings.init(spec),
        seen=jnp.zeros(shape.n_outputs - n_targets, bool),
        target_scaler=scaler.init(n_targets),
        log_interval_factor=jnp.zeros(n_targets),
        memory_level=jnp.zeros(()),
        drift_tests=drift.init(shape.n_outputs - n_targets if spec.tests_for_drift else 0),
        intervals=intervals.init(n_features, n_targets if spec.row_intervals else 0),
        was_negative=jnp.zeros(n_targets if spec.keeps_sign else 0, bool),
    )


def grow(state: KalmanState, key: Array, shape: Shape, config: KalmanBELS) -> KalmanState:
    """Return the state that would have come of having zeros in the new columns all along."""
    first_key = state.features.seed
    heads = {
        name: family.grow(config, state.heads[name], typed_key(first_key), own)
        for (name, family), own in zip(state.spec.families, state.spec.shapes(shape), strict=False)
    }
    fresh = init(config, first_key, shape, state.spec)
    rest = overlay(*(dataclasses.replace(own, heads={}) for own in (state, fresh)))
    return dataclasses.replace(rest, heads=heads)


def with_spec(state: KalmanState, spec: Spec) -> KalmanState:
    return state if spec == state.spec else _with_other_spec(state, spec)


@functools.partial(jax.jit, static_argnums=1)
def _with_other_spec(state: KalmanState, spec: Spec) -> KalmanState:
    return grow(dataclasses.replace(state, spec=spec), state.key, state.data_shape, state.config)
