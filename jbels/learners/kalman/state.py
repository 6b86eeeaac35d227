"""What KalmanBELS has learned, and how that starts and grows."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jbels.core.arrays import AnyArray, zeros
from jbels.core.chunk import Shape
from jbels.core.numerics import typed_key
from jbels.core.pytree import Tree, record, static
from jbels.layers import extremes, fourier, scaler
from jbels.layers.extremes import Extremes
from jbels.layers.fourier import FourierLayer
from jbels.layers.scaler import Scaler
from jbels.learners.kalman import advantage, drift, intervals, skew
from jbels.learners.kalman.combiner import CombinerState
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.drift import DriftTests
from jbels.learners.kalman.heads import overlay
from jbels.learners.kalman.heads.neighbours import Window
from jbels.learners.kalman.intervals import Intervals
from jbels.learners.kalman.skew import LogMoments
from jbels.learners.kalman.spec import Spec
from jbels.learners.kalman.trees.periods import Forests
from jbels.learners.protocol import State


@record
class KalmanState(State):
    """What KalmanBELS has learned. The fields of the other task have a length of 0.

    Attributes:
        log_moments: The moments of the columns' logarithms; see `skew`.
        heads: What each family of the spec has learned, under its name.
        seen: The classes that have occurred.
        target_scaler: The moments of the regression targets.
        extremes: What tells their true extremes from glitches.
        memory_level: The recent level of the log of the effective memory; see `monitors`.
        was_negative: The targets that have had a negative value.
        tree_losses: What the trees' advantage comes from; see `advantage`.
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
    extremes: Extremes
    memory_level: Float[Array, ""]
    drift_tests: DriftTests
    intervals: Intervals
    was_negative: Bool[Array, " targets"]
    tree_losses: Float[Array, " compared"]

    @property
    def data_shape(self) -> Shape:
        n_classes, n_targets = self.seen.shape[-1], self.was_negative.shape[-1]
        return Shape(self.scaler.mean.shape[-1], n_classes + n_targets, regression=n_targets > 0)

    @property
    def weights(self) -> Float[Array, "heads inputs outputs"]:
        """The broad heads' `W`, for the constant, the Fourier features and the columns.

        In regression with trees, the trees' scores come before the columns.
        """
        return self.heads["broad"].weights.mT


def init(config: KalmanBELS, key: AnyArray, shape: Shape, spec: Spec) -> KalmanState:
    """Given NumPy's arrays, this and `grow` work on the host, and compile nothing."""
    n_targets = shape.n_outputs if shape.regression else 0
    n_features, n_classes, shapes = (
        shape.n_features,
        shape.n_outputs - n_targets,
        spec.shapes(shape),
    )
    n_inputs = shapes[-1].n_features
    return KalmanState(
        config=config,
        spec=spec,
        key=key,
        scaler=scaler.init(n_features),
        log_moments=skew.init(n_features),
        features=fourier.init(key.copy(), n_inputs, config.max_linear, config.n_enhancement),
        heads={
            name: family.init(config, _key_for_families(key), family_shape)
            for (name, family), family_shape in zip(spec.families, shapes, strict=False)
        },
        combiner=spec.combiner.init(spec.n_heads),
        seen=zeros(n_classes, bool),
        target_scaler=scaler.init(n_targets),
        extremes=extremes.init(n_features, n_targets),
        memory_level=zeros(()),
        drift_tests=drift.init(n_classes),
        intervals=intervals.init(n_features, n_targets),
        was_negative=zeros(n_targets, bool),
        tree_losses=advantage.init(spec),
    )


def grow(state: KalmanState, key: AnyArray, shape: Shape, config: KalmanBELS) -> KalmanState:
    """Return the state that would have come of having zeros in the new columns all along."""
    first_key, spec = state.features.seed, state.spec
    heads = {
        name: family.grow(config, state.heads[name], _key_for_families(first_key), family_shape)
        for (name, family), family_shape in zip(spec.families, spec.shapes(shape), strict=False)
    }
    fresh = init(config, first_key, shape, spec)
    rest = overlay(*(dataclasses.replace(each, heads={}) for each in (state, fresh)))
    return dataclasses.replace(rest, heads=heads)


def check_indices(state: KalmanState) -> None:
    """Raise unless every index in a state from a file, or in a batch of them, is in range."""

    def check(name: str, values: AnyArray, end: float) -> None:
        if not np.all((np.asarray(values) >= 0) & (np.asarray(values) < end)):
            raise ValueError(f"{name} is out of range")

    check("a hashed column", state.spec.hash_columns, state.n_features)
    for head in state.heads.values():
        if isinstance(head, Window):
            check("a window's next slot", head.next, head.weight.shape[-1])
        elif isinstance(head, Forests):
            check("the ring's next slot", head.ring.next, head.ring.capacity)
            check("the ring's count of rows", head.ring.filled, head.ring.capacity + 1)
            check("the count of periods", head.n_periods, 2**31)
            for forest, schedule in zip(head.forests, head.schedules, strict=True):
                check("a tree's column", forest.trees.column, state.n_features)
                check("a row's leaf", forest.leaves, 2**forest.trees.depth)
                check("a forest's count of trees", forest.n_grown, forest.leaves.shape[-2] << 20)
                check("a forest's count of rows", schedule.n_rows, 2**24)
                check("a forest's credit", schedule.credit, 2**24)


def with_spec(state: KalmanState, spec: Spec) -> KalmanState:
    if spec == state.spec:
        return state
    on_host = isinstance(state.key, np.ndarray)
    return (_with_other_spec if on_host else _compiled_with_other_spec)(state, spec)


def _with_other_spec(state: KalmanState, spec: Spec) -> KalmanState:
    key, heads = _key_for_families(state.features.seed), dict(state.heads)
    for (name, family), shape in zip(spec.families, spec.shapes(state.data_shape), strict=False):
        if (name, family) not in state.spec.families:
            heads[name] = family.grow(state.config, heads[name], key, shape)
    return dataclasses.replace(state, spec=spec, heads=heads)


_compiled_with_other_spec = jax.jit(_with_other_spec, static_argnums=1)


def _key_for_families(key: AnyArray) -> AnyArray:
    """On the host, where only the built-in families run, a key stays raw."""
    return key if isinstance(key, np.ndarray) else typed_key(key)
