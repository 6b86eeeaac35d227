"""BLS: the Broad Learning System of Chen and Liu, as Section III-B of the BELS paper gives it.

The first chunk fixes the feature layer for good. One output layer is then the least-squares fit
to all rows so far. Nothing handles drift: this is the baseline that BELS improves on.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.checks import check_count, check_ridge
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import matmul
from jbels.core.pytree import choose, record, static
from jbels.layers import broad, least_squares, voting
from jbels.layers.broad import BroadLayer
from jbels.layers.least_squares import LeastSquares
from jbels.layers.scaling import SCALINGS, Scaler
from jbels.learners.protocol import Learner


@record
class BLS:
    """The original Broad Learning System. Its fields mean what they do in `BELS`."""

    n_groups: int = static(default=5)
    group_size: int = static(default=5)
    n_enhancement: int = static(default=50)
    scaling: str = static(default="standard")
    chunk_size: int = static(default=50)
    ridge: float = 2.0**-30
    sparsity: float = 1e-5


@record
class BLSState:
    """What BLS has learned.

    Attributes:
        frozen: Whether the first chunk has fixed `features`. It fixes the scaling too, as
            does the first chunk of a column that is added later.
        seen: The classes that have occurred.
    """

    config: BLS
    key: Array
    scaler: Scaler
    features: BroadLayer
    frozen: Bool[Array, ""]
    head: LeastSquares
    seen: Bool[Array, " classes"]

    @property
    def n_features(self) -> int:
        return self.features.n_features

    @property
    def n_classes(self) -> int:
        return self.seen.shape[-1]

    @property
    def n_targets(self) -> None:
        return None

    @property
    def weights(self) -> Float[Array, "nodes classes"]:
        """`W`."""
        return self.head.weights

    @property
    def gram(self) -> Float[Array, "nodes nodes"]:
        """`A_t`."""
        return self.head.gram(self.config.ridge)

    @property
    def cross(self) -> Float[Array, "nodes classes"]:
        """`D_t`."""
        return self.head.cross()


def check(config: BLS) -> None:
    broad.check(config)
    check_count("chunk_size", config.chunk_size)
    check_ridge(config.ridge)


def init(config: BLS, key: Array, shape: Shape) -> BLSState:
    features = broad.init(config, key, shape.n_features)
    return BLSState(
        config=config,
        key=key,
        scaler=Scaler.empty(shape.n_features),
        features=features,
        frozen=jnp.zeros((), bool),
        head=least_squares.empty(features.n_nodes, shape.n_outputs, config.ridge),
        seen=jnp.zeros(shape.n_outputs, bool),
    )


def grow(state: BLSState, key: Array, shape: Shape, config: BLS) -> BLSState:
    new_classes = shape.n_outputs - state.n_classes
    return dataclasses.replace(
        state,
        scaler=state.scaler.widened(shape.n_features),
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

    scaled_before = state.scaler.moments.weight.value > 0
    scaler = choose(scaled_before, state.scaler, state.scaler.including(rows.x, rows.weight))
    scaled = _scale(state.config, scaler, rows.x, rows.missing)
    fitted, _ = broad.learn(state.features, scaled, rows.weight, state.config.sparsity)
    features = choose(state.frozen, state.features, fitted)

    nodes = broad.transform(features, scaled)
    targets, seen = voting.one_hot(rows.y, rows.label_weight, state.seen)
    state = dataclasses.replace(
        state,
        scaler=scaler,
        features=features,
        frozen=state.frozen | (rows.weight.sum() > 0),
        head=least_squares.learn(state.head, nodes, targets, rows.label_weight),
        seen=seen,
    )
    return state, output


def _scale(config: BLS, scaler: Scaler, x: Array, missing: Array) -> Array:
    return scaler.scale(SCALINGS.index(config.scaling), x, missing)


LEARNER = Learner(check=check, init=init, predict=predict, step=step, grow=grow)
