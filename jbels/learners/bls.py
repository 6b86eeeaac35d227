"""BLS: the Broad Learning System of Chen and Liu, as Section III-B of the BELS paper gives it.

The first chunk fixes the feature layer for good. One output layer is then the least-squares fit
to all rows so far. Nothing handles drift: this is the baseline that BELS improves on.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.checks import check_count
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import matmul
from jbels.core.pytree import choose, record, static
from jbels.layers import broad, least_squares, shifts, tails, voting
from jbels.layers.broad import BroadLayer
from jbels.layers.least_squares import LeastSquares
from jbels.layers.scaling import SCALINGS, Moments, Scaler
from jbels.learners.protocol import Learner, State

# Half the range of a window of rows is about this many deviations.
RADIUS_SIGMAS = 2.5
# A cell of the first chunk is wild as far out as a spike of KalmanBELS is, in a normal column.
WILD = tails.TailSpec(spike_distance=9)


@record
class BLS(broad.BroadConfig):
    """The original Broad Learning System. Its fields mean what they do in `BELS`.

    >>> import jbels
    >>> jbels.evaluate(jbels.BLS(ridge=0.1), {"x": [0.0, 1.0] * 500, "y": [0, 1] * 500}).accuracy
    0.975
    """

    chunk_size: int = static(default=50)


@record
class BLSState(State):
    """What BLS has learned.

    Attributes:
        frozen: Whether the first chunk has fixed `features`. A column's scaling is fixed by the
            first chunk in which it varies, unless it later moves for good.
        seen: The classes that have occurred.
    """

    config: BLS
    key: Array
    scaler: Scaler
    shift_detector: shifts.ShiftDetector
    features: BroadLayer
    frozen: Bool[Array, ""]
    head: LeastSquares
    seen: Bool[Array, " classes"]

    @property
    def data_shape(self) -> Shape:
        return Shape(self.features.n_features, self.seen.shape[-1])

    @property
    def t1(self) -> Float[Array, "*runs groups group_size inputs"]:
        """`T1 = z'X` of each group, over the first chunk. `inputs` ends with the constant."""
        return self.features.t1

    @property
    def t2(self) -> Float[Array, "*runs groups group_size group_size"]:
        """`T2 = z'z` of each group, over the first chunk."""
        return self.features.t2

    @property
    def weights(self) -> Float[Array, "*runs nodes classes"]:
        """`W`."""
        return self.head.weights

    @property
    def gram(self) -> Float[Array, "*runs nodes nodes"]:
        """`A_t`."""
        return self.head.gram(self.config.ridge)

    @property
    def cross(self) -> Float[Array, "*runs nodes classes"]:
        """`D_t`."""
        return self.head.cross()


def check(config: BLS) -> None:
    broad.check(config)
    check_count("chunk_size", config.chunk_size)


def init(config: BLS, key: Array, shape: Shape, spec: None) -> BLSState:
    features = broad.init(config, key, shape.n_features)
    return BLSState(
        config=config,
        key=key,
        scaler=Scaler.empty(shape.n_features),
        shift_detector=shifts.init(shape.n_features),
        features=features,
        frozen=jnp.zeros((), bool),
        head=least_squares.empty(features.n_nodes, shape.n_outputs, config.ridge),
        seen=jnp.zeros(shape.n_outputs, bool),
    )


def grow(state: BLSState, key: Array, shape: Shape, config: BLS) -> BLSState:
    new_classes = shape.n_outputs - len(state.seen)
    return dataclasses.replace(
        state,
        scaler=state.scaler.widened(shape.n_features),
        shift_detector=shifts.widened(state.shift_detector, shape.n_features),
        features=broad.grow(state.features, key, shape.n_features, refitted=False),
        head=least_squares.with_outputs(state.head, new_classes),
        seen=jnp.pad(state.seen, (0, new_classes)),
    )


def predict(state: BLSState, x: Array, missing: Array) -> Output:
    nodes = broad.transform(state.features, _scale(state.config, state.scaler, x, missing))
    prediction, proba = voting.best_score(matmul(nodes, state.head.weights), state.seen)
    return Output(prediction=prediction, proba=proba)


def step(state: BLSState, rows: Rows) -> tuple[BLSState, Output]:
    output = predict(state, rows.x, rows.missing)

    scaler, shift_detector = _fix_scaling(state, rows)
    scaled = _scale(state.config, scaler, rows.x, rows.missing)
    fitted, _ = broad.learn(state.features, scaled, rows.weight, state.config.sparsity)
    unseen = ~((scaled != 0) & (rows.weight > 0)[:, None]).any(axis=0)
    features = choose(state.frozen, state.features, broad.with_unseen_features(fitted, unseen))

    nodes = broad.transform(features, scaled)
    targets, seen = voting.one_hot(rows.y, rows.label_weight, state.seen)
    state = dataclasses.replace(
        state,
        scaler=scaler,
        shift_detector=shift_detector,
        features=features,
        frozen=state.frozen | (rows.weight.sum() > 0),
        head=least_squares.learn(state.head, nodes, targets, rows.label_weight),
        seen=seen,
    )
    return state, output


def _fix_scaling(state: BLSState, rows: Rows) -> tuple[Scaler, shifts.ShiftDetector]:
    known, chunk = state.scaler.moments, Moments.empty(state.n_features)
    x = jax.lax.cond(
        state.frozen, lambda: rows.x, lambda: tails.without_spikes(WILD, rows.x, rows.weight > 0)
    )
    chunk = chunk.including(x, rows.weight)
    known = choose(known.weight.value > 0, known, chunk)
    # A column that was constant keeps its mean, so that its earlier rows still read as 0.
    mean, variance = known.mean.value, known.variance.value
    about_mean = chunk.variance.value + (chunk.mean.value - mean) ** 2
    variance = jnp.where((variance > 0) | (chunk.weight.value == 0), variance, about_mean)
    shift_detector, moved, mean, radius = shifts.observe(
        state.shift_detector, mean, RADIUS_SIGMAS * jnp.sqrt(variance), rows.x, rows.weight > 0
    )
    variance = jnp.where(moved, (radius / RADIUS_SIGMAS) ** 2, variance)
    known = dataclasses.replace(
        known,
        mean=dataclasses.replace(known.mean, value=mean),
        variance=dataclasses.replace(known.variance, value=variance),
    )
    return dataclasses.replace(state.scaler, moments=known), shift_detector


def _scale(config: BLS, scaler: Scaler, x: Array, missing: Array) -> Array:
    return scaler.scale(SCALINGS.index(config.scaling), x, missing)


LEARNER = Learner(check=check, init=init, predict=predict, step=step, grow=grow)
