"""BELS: Bakhshi, Ghahramanian, Bonab and Can, "A Broad Ensemble Learning System for Drifting
Stream Classification". This file is Algorithm 3.

One broad feature layer (Algorithm 1) feeds an ensemble of least-squares output layers, the
heads (Algorithm 2). A new head starts with each chunk, heads that predict badly leave, and those
in the pool return when they predict well again.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jbels.core.arrays import with_corner
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import Sum, divide, typed_key
from jbels.core.pytree import Tree, choose
from jbels.layers import least_squares, voting
from jbels.layers import scaler as robust
from jbels.layers.least_squares import LeastSquares
from jbels.layers.scaling import SCALINGS, Scaler
from jbels.learners.bels import features, heads, slots, vote
from jbels.learners.bels.config import BELS, check
from jbels.learners.bels.history import HeadHistory
from jbels.learners.bels.pruning import Review
from jbels.learners.bels.scaling import scale
from jbels.learners.bels.slots import EnsembleSlots
from jbels.learners.bels.state import BELSState
from jbels.learners.protocol import Learner


def init(config: BELS, key: Array, shape: Shape, spec: None) -> BELSState:
    learned = config.feature_map.init(config, typed_key(key), shape.n_features)
    row = jnp.zeros((1, shape.n_features))
    nodes = jax.eval_shape(config.feature_map.transform, config, learned, row)
    n_slots = config.max_heads + config.max_pool
    return BELSState(
        config=config,
        key=key,
        scaler=Scaler.empty(shape.n_features),
        robust_scaler=robust.init(shape.n_features),
        features=learned,
        heads=least_squares.empty(nodes.shape[1], shape.n_outputs, config.ridge, (n_slots,)),
        slots=slots.init(config.max_heads, config.max_pool),
        history=HeadHistory.empty(n_slots),
        seen=jnp.zeros(shape.n_outputs, bool),
        hits=Sum.zeros(),
        attempts=Sum.zeros(),
    )


def grow(state: BELSState, key: Array, shape: Shape, config: BELS) -> BELSState:
    learned, new_classes = state.features, shape.n_outputs - len(state.seen)
    if shape.n_features > state.n_features:
        learned = config.feature_map.grow(config, learned, typed_key(key), shape.n_features)
    return dataclasses.replace(
        state,
        scaler=state.scaler.widened(shape.n_features),
        robust_scaler=jax.tree.map(with_corner, robust.init(shape.n_features), state.robust_scaler),
        features=learned,
        heads=least_squares.with_outputs(state.heads, new_classes),
        seen=jnp.pad(state.seen, (0, new_classes)),
    )


def predict(state: BELSState, x: Array, missing: Array) -> Output:
    return _vote(state, _nodes(state, SCALINGS.index(state.config.scaling), x, missing))[0]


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
    nodes = _nodes(state, scaling, rows.x, rows.missing)
    output, choices = _vote(state, nodes)
    accuracy = _accuracy(choices, rows)
    delta = jnp.where(chunk_size == 2, 0.5, divide(state.hits.value, state.attempts.value))
    # The paper revises the ensemble when the next chunk arrives. That needs nothing from the
    # chunk, and doing it now lets `predict` see the same ensemble as `step`.
    revised = _revise(state, accuracy, delta, nodes, rows)

    # Train: the feature layer, then every head that was in the ensemble for this chunk.
    scaler, robust_scaler, learned, nodes = _learn_features(state, rows, scaling)
    targets, seen = voting.one_hot(rows.y, rows.label_weight, state.seen)
    trained = _learn_heads(state, revised, nodes, targets, rows.label_weight, block)

    voted = jnp.where(state.slots.votes.any(), rows.label_weight, 0)
    state = dataclasses.replace(
        state,
        scaler=scaler,
        robust_scaler=robust_scaler,
        features=learned,
        heads=heads.reset(trained, revised.untrained, state.config.ridge),
        slots=revised,
        history=state.history.after(
            state.slots.voters, accuracy, rows.label_weight.sum(), revised.untrained
        ),
        seen=seen,
        hits=state.hits.plus(jnp.where(output.prediction == rows.y, voted, 0).sum()),
        attempts=state.attempts.plus(voted.sum()),
    )
    return state, output


def _nodes(state: BELSState, scaling: int | Array, x: Array, missing: Array) -> Array:
    scaled = scale(state.scaler, state.robust_scaler, scaling, x, missing)
    return state.config.feature_map.transform(state.config, state.features, scaled)


def _revise(
    state: BELSState, accuracy: Float[Array, " heads"], delta: Array, nodes: Array, rows: Rows
) -> EnsembleSlots:
    """Remove, pool and recall heads as the pruning rule says, unless no row has a label."""
    rule, size = state.config.pruning, state.slots.next_size

    def review(listed: Array, accuracy: Array) -> Review:
        age, recent_accuracy = state.history.of(listed)
        return Review(
            judged=listed < state.slots.n_slots,
            chunk_accuracy=accuracy,
            recent_accuracy=recent_accuracy,
            age=age,
            size=size,
            full=size == state.config.max_heads,
            delta=delta,
            eta=jnp.asarray(state.config.pool_threshold),
        )

    def qualifies(pooled: Array) -> Array:
        choices = vote.choices(heads.scores(state.heads, pooled, nodes), state.seen)
        return rule.recall(review(pooled, _accuracy(choices, rows)))

    ensemble = review(state.slots.voters, accuracy)
    verdicts = (jnp.asarray(ask(ensemble)) for ask in (rule.remove, rule.pool, rule.refill))
    removed, pooled, refills = verdicts
    test_pool = functools.partial(heads.first_to_pass, slots=state.slots.pool, test=qualifies)
    revised = slots.revise(state.slots, removed, pooled, refills, test_pool)
    return choose(rows.label_weight.sum() > 0, revised, state.slots)


def _learn_features(
    state: BELSState, rows: Rows, scaling: int | Array
) -> tuple[Scaler, robust.Scaler, Tree, Float[Array, "rows nodes"]]:
    scaler, robust_scaler = state.scaler, state.robust_scaler
    if not isinstance(scaling, int) or SCALINGS[scaling] == "standard":
        scaler = scaler.including(rows.x, rows.weight)
        robust_scaler, _, _ = robust.learn(robust_scaler, rows.x, rows.weight > 0)
    scaled = scale(scaler, robust_scaler, scaling, rows.x, rows.missing)
    return scaler, robust_scaler, *features.refit(state.config, state.features, scaled, rows.weight)


def _learn_heads(
    state: BELSState,
    revised: EnsembleSlots,
    nodes: Array,
    targets: Array,
    weight: Array,
    block: int,
) -> LeastSquares:
    # This is the old list. Drawing on the new one tells XLA that the stack is read before it is
    # written; otherwise it copies the whole stack twice a step.
    learners = jnp.minimum(state.slots.ensemble, revised.ensemble[0] + state.slots.n_slots)
    # The paper's feature nodes are affine in the features, so no chunk has a higher rank.
    block = min(block, state.n_features + 1 + state.config.n_enhancement)
    return heads.learn(state.heads, learners, nodes, targets, weight, block)


def _vote(state: BELSState, nodes: Array) -> tuple[Output, Int[Array, "heads rows"]]:
    """Return the ensemble's prediction and each head's own."""
    votes = state.slots.votes
    scores = heads.scores(state.heads, state.slots.ensemble, nodes)
    choices = vote.choices(scores, state.seen)
    age, recent_accuracy = state.history.of(state.slots.voters)
    ballots = vote.Ballots(
        scores=jnp.moveaxis(jnp.where(votes[None, :, None], scores, 0), 0, 2),
        choices=jnp.where(votes[:, None], choices, -1),
        voting=votes,
        seen=voting.eligible(state.seen),
        age=age,
        recent_accuracy=recent_accuracy,
    )
    prediction, proba = vote.decide(state.config.vote, ballots)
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
