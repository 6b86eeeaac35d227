"""BELS: Bakhshi, Ghahramanian, Bonab and Can, "A Broad Ensemble Learning System for Drifting
Stream Classification". This file is Algorithm 3.

One broad feature layer (Algorithm 1) feeds an ensemble of least-squares output layers, the
heads (Algorithm 2). A new head starts with each chunk, heads that predict badly leave, and those
in the pool return when they predict well again.
"""

import dataclasses
import functools

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.checks import check_count, check_number
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import Sum, divide
from jbels.core.pytree import choose, record, static
from jbels.layers import broad, least_squares, voting
from jbels.layers.broad import BroadLayer
from jbels.layers.least_squares import LeastSquares
from jbels.layers.scaling import SCALINGS, Scaler
from jbels.learners.bels import heads, slots, vote
from jbels.learners.bels.slots import EnsembleSlots
from jbels.learners.protocol import Learner, State


@record
class BELS(broad.BroadConfig):
    """The Broad Ensemble Learning System. `jbels.select` searches for its settings.

    The paper's ablations are `BELS(max_pool=0)`, its BELS-Ens, and
    `BELS(max_heads=1, max_pool=0)`, its BELS-FPs.

    >>> import jbels
    >>> config = jbels.BELS(n_enhancement=1, max_heads=5, max_pool=5)
    >>> jbels.evaluate(config, {"x": [0.0, 1.0] * 500, "y": [0, 1] * 500}).accuracy > 0.9
    True

    Attributes:
        n_groups: Groups of feature nodes.
        group_size: Feature nodes in a group.
        n_enhancement: Enhancement nodes (`m`).
        scaling: `"none"`; `"row"`, each row to mean 0 and deviation 1; or `"standard"`, each
            column by its running mean and deviation, clipped to ±5.
        chunk_size: Rows in a chunk (`S_c`), for drivers that cut a stream. It also sets the
            accuracy that a head must reach (`delta`): 0.5 for chunks of 2, else the ensemble's.
        max_heads: The size of the ensemble (`M_o`).
        max_pool: The size of the pool (`M_p`).
        ridge: The heads' regularisation (`lambda`).
        sparsity: The soft threshold of the feature nodes' weights (`kappa`).
        pool_threshold: The accuracy on a chunk above which a pool head may return (`eta`).
    """

    chunk_size: int = static(default=10)
    max_heads: int = static(default=75)
    max_pool: int = static(default=300)
    pool_threshold: float = 0.5


@record
class BELSState(State):
    """What BELS has learned. The properties give the paper's matrices, with a head per slot.

    Attributes:
        seen: The classes that have occurred.
        hits: The weight of the rows that the ensemble got right.
        attempts: The weight of the rows that it voted on.
    """

    config: BELS
    key: Array
    scaler: Scaler
    features: BroadLayer
    heads: LeastSquares
    slots: EnsembleSlots
    seen: Bool[Array, " classes"]
    hits: Sum
    attempts: Sum

    @property
    def data_shape(self) -> Shape:
        return Shape(self.features.n_features, self.seen.shape[-1])

    @property
    def active(self) -> Bool[Array, " slots"]:
        """The slots of the ensemble. Those in neither mask hold nothing of use."""
        return self.slots.mask(self.slots.ensemble)

    @property
    def pooled(self) -> Bool[Array, " slots"]:
        """The slots of the pool."""
        return self.slots.mask(self.slots.pool)

    @property
    def weights(self) -> Float[Array, "slots nodes classes"]:
        """`W`."""
        return self.heads.weights

    @property
    def gram(self) -> Float[Array, "slots nodes nodes"]:
        """`A_t`."""
        return self.heads.gram(self.config.ridge)

    @property
    def cross(self) -> Float[Array, "slots nodes classes"]:
        """`D_t`."""
        return self.heads.cross()


def check(config: BELS) -> None:
    broad.check(config)
    check_count("chunk_size", config.chunk_size)
    check_count("max_heads", config.max_heads)
    check_count("max_pool", config.max_pool, least=0)
    check_number("pool_threshold", config.pool_threshold, 0, 1)


def init(config: BELS, key: Array, shape: Shape, spec: None) -> BELSState:
    features = broad.init(config, key, shape.n_features)
    n_slots = config.max_heads + config.max_pool
    return BELSState(
        config=config,
        key=key,
        scaler=Scaler.empty(shape.n_features),
        features=features,
        heads=least_squares.empty(
            features.n_nodes, shape.n_outputs, config.ridge, layers=(n_slots,)
        ),
        slots=slots.init(config.max_heads, config.max_pool),
        seen=jnp.zeros(shape.n_outputs, bool),
        hits=Sum.zeros(),
        attempts=Sum.zeros(),
    )


def grow(state: BELSState, key: Array, shape: Shape, config: BELS) -> BELSState:
    new_classes = shape.n_outputs - len(state.seen)
    return dataclasses.replace(
        state,
        scaler=state.scaler.widened(shape.n_features),
        features=broad.grow(state.features, key, shape.n_features, refitted=True),
        heads=least_squares.with_outputs(state.heads, new_classes),
        seen=jnp.pad(state.seen, (0, new_classes)),
    )


def predict(state: BELSState, x: Array, missing: Array) -> Output:
    scaled = state.scaler.scale(SCALINGS.index(state.config.scaling), x, missing)
    return _vote(state, broad.transform(state.features, scaled))[0]


def step(state: BELSState, rows: Rows) -> tuple[BELSState, Output]:
    return step_as(state, rows, SCALINGS.index(state.config.scaling), state.config.chunk_size)


def step_as(
    state: BELSState,
    rows: Rows,
    scaling: int | Array,
    chunk_size: int | Array,
    block: int = heads.BLOCK,
) -> tuple[BELSState, Output]:
    """Step with a scaling and a chunk size that may be traced, as the warm-up search needs."""
    # Test: the ensemble votes, and its heads and the pool's are judged.
    nodes = broad.transform(state.features, state.scaler.scale(scaling, rows.x, rows.missing))
    output, choices = _vote(state, nodes)
    delta = jnp.where(chunk_size == 2, 0.5, divide(state.hits.value, state.attempts.value))
    # The paper revises the ensemble when the next chunk arrives. That needs nothing from the
    # chunk, and doing it now lets `predict` see the same ensemble as `step`.
    revised = _revise(state, _accuracy(choices, rows) < delta, nodes, rows)

    # Train: the feature layer, then every head that was in the ensemble for this chunk.
    scaler, features, nodes = _learn_features(state, rows, scaling)
    targets, seen = voting.one_hot(rows.y, rows.label_weight, state.seen)
    trained = _learn_heads(state, revised, nodes, targets, rows.label_weight, block)

    voted = jnp.where(state.slots.votes.any(), rows.label_weight, 0)
    state = dataclasses.replace(
        state,
        scaler=scaler,
        features=features,
        heads=heads.reset(trained, revised.untrained, state.config.ridge),
        slots=revised,
        seen=seen,
        hits=state.hits.plus(jnp.where(output.prediction == rows.y, voted, 0).sum()),
        attempts=state.attempts.plus(voted.sum()),
    )
    return state, output


def _revise(
    state: BELSState, weak: Bool[Array, " heads"], nodes: Array, rows: Rows
) -> EnsembleSlots:
    """Trade weak heads for those of the pool that pass `eta`, unless no row has a label."""

    def qualifies(pooled: Array) -> Array:
        choices = vote.choices(heads.scores(state.heads, pooled, nodes), state.seen)
        return _accuracy(choices, rows) > state.config.pool_threshold

    test_pool = functools.partial(heads.first_to_pass, slots=state.slots.pool, test=qualifies)
    revised = slots.revise(state.slots, weak, test_pool)
    return choose(rows.label_weight.sum() > 0, revised, state.slots)


def _learn_features(
    state: BELSState, rows: Rows, scaling: int | Array
) -> tuple[Scaler, BroadLayer, Float[Array, "rows nodes"]]:
    scaler = state.scaler
    if not isinstance(scaling, int) or SCALINGS[scaling] == "standard":
        scaler = scaler.including(rows.x, rows.weight)
    scaled = scaler.scale(scaling, rows.x, rows.missing)
    return scaler, *broad.learn(state.features, scaled, rows.weight, state.config.sparsity)


def _learn_heads(
    state: BELSState,
    revised: EnsembleSlots,
    nodes: Array,
    targets: Array,
    weight: Array,
    block: int,
) -> LeastSquares:
    # Both lists start with the same head. Taking it from the new one tells XLA that the stack
    # is read before it is written; otherwise it copies the whole stack twice a step.
    learners = state.slots.ensemble.at[0].set(revised.ensemble[0])
    # Feature nodes are affine in the features, which bounds the rank of a chunk.
    block = min(block, state.n_features + 1 + state.config.n_enhancement)
    return heads.learn(state.heads, learners, nodes, targets, weight, block)


def _vote(state: BELSState, nodes: Array) -> tuple[Output, Int[Array, "heads rows"]]:
    """Return the ensemble's prediction and each head's own."""
    votes = state.slots.votes
    scores = heads.scores(state.heads, state.slots.ensemble, nodes)
    choices = vote.choices(scores, state.seen)
    prediction, proba = vote.hard_vote(scores, choices, votes, state.seen)
    output = Output(
        prediction=prediction,
        proba=proba,
        n_heads=votes.sum(dtype=jnp.int32),
        n_pooled=state.slots.n_pooled,
    )
    return output, choices


def _accuracy(choices: Int[Array, "heads rows"], rows: Rows) -> Float[Array, " heads"]:
    hits = jnp.where(choices == rows.y[None], rows.label_weight[None], 0).sum(axis=1)
    return divide(hits, rows.label_weight.sum())


LEARNER = Learner(check=check, init=init, predict=predict, step=step, grow=grow)
