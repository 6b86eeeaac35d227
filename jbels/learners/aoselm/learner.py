"""AOS-ELM: Budiman, Fanany and Basaruddin, "Adaptive Online Sequential ELM for Concept Drift
Tackling". With one concept it is OS-ELM, and with one chunk, ELM.

    H = g(X A + b)      K += H'H      D += H'T      beta = (K + ridge I)^-1 D

`K` is shared and each concept has a `D` of its own. Learning only adds to the sums; `beta` is
solved for when a prediction needs it.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.checks import check_choice, check_count, check_number, check_ridge
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import Sum, divide, matmul
from jbels.core.pytree import choose, record, static
from jbels.layers import least_squares, voting
from jbels.layers.scaling import Moments
from jbels.learners.aoselm import concepts, detector, gram, hidden, tails
from jbels.learners.aoselm.concepts import Concepts
from jbels.learners.aoselm.detector import Detector
from jbels.learners.aoselm.hidden import HiddenLayer
from jbels.learners.aoselm.tails import RecentTargets, TailSpec
from jbels.learners.protocol import Learner, State


@record
class AOSELM:
    """The adaptive online sequential extreme learning machine, for classes and for quantities.

    >>> import jbels
    >>> jbels.evaluate(jbels.AOSELM(), {"x": [0.0, 1.0] * 500, "y": [0, 1] * 500}).accuracy
    0.975

    Attributes:
        n_hidden: Hidden nodes (`L`).
        activation: `"sigmoid"`, `"tanh"`, `"relu"` or `"sine"`.
        initializer: `"ros"` puts each node's hyperplane through one of the first rows; `"norm"`
            draws the biases from a normal distribution.
        chunk_size: Rows in a chunk, for drivers that cut a stream.
        max_concepts: How many blocks of outputs there is room for.
        detect_drift: Whether `step` starts and reactivates concepts by itself.
        ridge: The regularisation of the output weights.
        weight_scale: About the deviation of a node's input. The paper's `c` is its inverse, up
            to the spread of the rows.
        warning_level: The evidence, in nats, that the loss has risen, at which to warn.
        drift_level: The evidence that another block is better, at which to commit to it.
    """

    n_hidden: int = static(default=200)
    activation: str = static(default="sigmoid")
    initializer: str = static(default="ros")
    chunk_size: int = static(default=50)
    max_concepts: int = static(default=8)
    detect_drift: bool = static(default=False)
    ridge: float = 0.1
    weight_scale: float = 1.5
    warning_level: float = 5.0
    drift_level: float = 5.0


@record
class AOSELMState(State):
    """What AOS-ELM has learned. The properties give the paper's matrices for the active concept.

    Attributes:
        upper: The upper triangle of `K`.
        rows: The weight of all rows in `K`.
        offset: Is taken from regression targets before they are summed, to keep their digits.
        targets: The moments of regression targets, which set the scale of the detector's loss.
        recent: What tells a spike in a target, which is not learned.
    """

    config: AOSELM
    regression: bool = static()
    spec: TailSpec | None = static()
    key: Array
    hidden: HiddenLayer
    upper: Sum
    rows: Sum
    offset: Float[Array, " outputs"]
    targets: Moments
    recent: RecentTargets
    concepts: Concepts
    detector: Detector

    @property
    def data_shape(self) -> Shape:
        return Shape(self.hidden.weights.shape[-2], self.offset.shape[-1], self.regression)

    @property
    def concept(self) -> Array:
        """The number of the active concept."""
        return self.concepts.active

    @property
    def gram(self) -> Float[Array, "nodes nodes"]:
        """`K`."""
        return gram.symmetric(self.upper.value)

    @property
    def cross(self) -> Float[Array, "nodes outputs"]:
        """`D`."""
        block = self.concepts.block(self.concept)
        return block[:-1, :-1] + block[:-1, -1:] * self.offset[None]

    @property
    def weights(self) -> Float[Array, "nodes outputs"]:
        """`beta`, before amplification."""
        return gram.solve(self.upper.value, self.cross, self.config.ridge)


def check(config: AOSELM) -> None:
    check_count("n_hidden", config.n_hidden)
    check_choice("activation", config.activation, hidden.ACTIVATIONS)
    check_choice("initializer", config.initializer, hidden.INITIALIZERS)
    check_count("chunk_size", config.chunk_size)
    check_count("max_concepts", config.max_concepts)
    if not isinstance(config.detect_drift, bool):
        raise ValueError(f"detect_drift must be True or False, not {config.detect_drift!r}")
    check_ridge(config.ridge)
    check_number("weight_scale", config.weight_scale, 1e-6, 1e6)
    check_number("warning_level", config.warning_level, 0)
    check_number("drift_level", config.drift_level, 0)


def init(config: AOSELM, key: Array, shape: Shape, spec: TailSpec | None) -> AOSELMState:
    window = spec.window if spec and shape.regression else 0
    return AOSELMState(
        config=config,
        regression=shape.regression,
        spec=spec,
        key=key,
        hidden=hidden.init(key, shape.n_features, config.n_hidden, config.initializer, spec),
        upper=Sum.zeros(config.n_hidden, config.n_hidden),
        rows=Sum.zeros(),
        offset=jnp.zeros(shape.n_outputs),
        targets=Moments.empty(shape.n_outputs),
        recent=RecentTargets.empty(window, shape.n_outputs if window else 0),
        concepts=concepts.init(config.max_concepts, config.n_hidden, shape.n_outputs),
        detector=detector.init(config.max_concepts),
    )


def grow(state: AOSELMState, key: Array, shape: Shape, config: AOSELM) -> AOSELMState:
    """Virtual drift adds rows to `A`, real drift zero columns to `D`, and CEOS-ELM pads `K`."""
    new_nodes = config.n_hidden - state.config.n_hidden
    new_outputs = shape.n_outputs - len(state.offset)
    return dataclasses.replace(
        state,
        config=config,
        hidden=hidden.grow(
            state.hidden, key, shape.n_features, config.n_hidden, config.initializer, state.spec
        ),
        upper=jax.tree.map(lambda sums: jnp.pad(sums, (0, new_nodes)), state.upper),
        offset=jnp.pad(state.offset, (0, new_outputs)),
        targets=state.targets.widened(shape.n_outputs),
        concepts=concepts.grow(state.concepts, config.n_hidden, shape.n_outputs),
    )


def predict(state: AOSELMState, x: Array, missing: Array) -> Output:
    return predict_under(state, x, missing, state.concept)


def predict_under(state: AOSELMState, x: Array, missing: Array, concept: Array) -> Output:
    h = activations(state.config, state.hidden, x, missing)
    blocks = state.concepts.block(concept)[None]
    return _output(state, _scores(state, h, blocks)[0], blocks[0], concept)


def step(state: AOSELMState, rows: Rows) -> tuple[AOSELMState, Output]:
    if state.spec and state.regression:
        recent, spikes = tails.screen_targets(
            state.spec, state.recent, rows.y, rows.label_weight > 0
        )
        state = dataclasses.replace(state, recent=recent)
        rows = dataclasses.replace(rows, label_weight=jnp.where(spikes, 0, rows.label_weight))
    config, weight = state.config, rows.label_weight
    layer = hidden.calibrate(state.hidden, rows.x, rows.weight > 0, state.spec)
    h = activations(config, layer, rows.x, rows.missing)

    # Test, with the layer as it was. It differs only while it is still being calibrated.
    changes = jax.tree.map(lambda a, b: (a != b).any(), *map(_calibration, (layer, state.hidden)))
    h_before = jax.lax.cond(
        jnp.stack(changes).any(),
        lambda: activations(config, state.hidden, rows.x, rows.missing),
        lambda: h,
    )
    blocks, active = _tested_blocks(state)
    scores = _scores(state, h_before, blocks)
    output = _output(state, scores[active], blocks[active], state.concept)

    # Train.
    if state.regression:
        moments = state.targets.including(rows.y, weight)
        offset = jnp.where(state.rows.value > 0, state.offset, moments.mean.value)
        state = dataclasses.replace(state, targets=moments, offset=offset)
    targets = (
        rows.y - state.offset[None]
        if state.regression
        else jax.nn.one_hot(rows.y, len(state.offset))
    )
    state = dataclasses.replace(
        state,
        hidden=layer,
        upper=gram.add(state.upper, least_squares.weigh(h, weight)),
        rows=state.rows.plus(weight.sum()),
        concepts=concepts.add(state.concepts, h, targets, weight),
    )
    if not config.detect_drift:
        return dataclasses.replace(state, concepts=concepts.settle(state.concepts)), output
    return _detect(state, rows, _losses(state, scores, blocks, rows.y), output)


def activations(config: AOSELM, layer: HiddenLayer, x: Array, missing: Array) -> Array:
    return hidden.transform(layer, x, missing, config.activation, config.weight_scale)


def _calibration(layer: HiddenLayer) -> list[Array]:
    return [layer.centre, layer.radius, layer.gain, layer.unplaced]


def _tested_blocks(state: AOSELMState) -> tuple[Array, Array | int]:
    """Return the blocks that must predict, and the place of the active one among them."""
    active = state.concepts.block(state.concept)
    if not state.config.detect_drift:
        return active[None], 0
    every = state.concepts.blocks.value.at[state.concept].set(active)
    return jnp.concatenate([every, state.concepts.trial[None]]), state.concept


def _scores(state: AOSELMState, h: Array, blocks: Array) -> Float[Array, "blocks rows outputs"]:
    weights, intercept = concepts.readout(
        blocks, state.upper.value, state.rows.value, state.config.ridge, centred=state.regression
    )
    scores = jax.vmap(matmul, in_axes=(None, 0))(h, weights)
    return scores + (intercept + state.offset[None])[:, None]


def _output(state: AOSELMState, scores: Array, block: Array, concept: Array) -> Output:
    no_alarm = jnp.zeros(len(scores), bool)
    prediction, proba = (
        (scores, None) if state.regression else voting.best_score(scores, _seen(block))
    )
    return Output(
        prediction=prediction, proba=proba, concept=concept, warning=no_alarm, drift=no_alarm
    )


def _seen(block: Array) -> Bool[Array, " classes"]:
    return block[-1, :-1] > 0


def _losses(
    state: AOSELMState, scores: Array, blocks: Array, y: Array
) -> Float[Array, "blocks rows"]:
    """Return 1 for a wrong class, or an error that is 1/2 at half the targets' deviation."""
    if state.regression:
        squared = (scores - y[None]) ** 2
        return divide(squared, squared + state.targets.variance.value[None, None] / 4).mean(axis=2)
    choices, _ = jax.vmap(voting.best_score)(scores, jax.vmap(_seen)(blocks))
    return (choices != y[None]).astype(float)


def _detect(
    state: AOSELMState, rows: Rows, losses: Array, output: Output
) -> tuple[AOSELMState, Output]:
    labelled = rows.label_weight > 0
    levels = state.config.warning_level, state.config.drift_level
    tests, blocks, warning, drift = detector.observe(
        state.detector, state.concepts, losses, labelled, *levels
    )
    tests, blocks = choose(labelled.any(), (tests, blocks), (state.detector, state.concepts))
    # The decision falls on the last row that it has seen.
    place = jnp.arange(len(labelled))
    last = place == jnp.where(labelled, place, -1).max()
    state = dataclasses.replace(state, detector=tests, concepts=blocks)
    return state, dataclasses.replace(output, warning=last & warning, drift=last & drift)


LEARNER = Learner(
    check=check,
    init=init,
    predict=predict,
    step=step,
    grow=grow,
    spec=lambda config: TailSpec(),
    regresses=True,
    tunable=("ridge", "weight_scale"),
)
