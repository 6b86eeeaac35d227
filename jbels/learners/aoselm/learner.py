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

from jbels.core.arrays import with_corner
from jbels.core.checks import check_choice, check_count, check_number, check_ridge
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import Sum, divide, matmul
from jbels.core.pytree import choose, record, static
from jbels.layers import extremes, least_squares, scaler, tails, voting
from jbels.layers.extremes import Extremes
from jbels.layers.scaler import Scaler
from jbels.layers.scaling import Moments
from jbels.layers.tails import RecentTargets, TailSpec
from jbels.learners.aoselm import concepts, detector, gram, hidden
from jbels.learners.aoselm.concepts import Concepts
from jbels.learners.aoselm.detector import Detector
from jbels.learners.aoselm.hidden import HiddenLayer
from jbels.learners.protocol import Learner, State

# The hidden layer's radius of a column is about this many deviations.
RADIUS_SIGMAS = 2.5
# A wild first target widens the targets' moments until they restart, which is within these rows.
SETTLED_ROWS = 64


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

    `runs` are the axes of a batch of states, if it is one.

    Attributes:
        upper: The upper triangle of `K`.
        rows: The weight of all rows in `K`.
        offset: Is taken from regression targets before they are summed, to keep their digits.
        targets: The moments of regression targets, which set the scale of the detector's loss.
        recent: What tells a spike in a target, which is not learned unless it is credible.
        target_scaler: The targets' robust moments, by which `extremes` judges that.
    """

    config: AOSELM
    regression: bool = static()
    spec: TailSpec = static()
    key: Array
    hidden: HiddenLayer
    upper: Sum
    rows: Sum
    offset: Float[Array, " outputs"]
    targets: Moments
    recent: RecentTargets
    target_scaler: Scaler
    extremes: Extremes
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
    def gram(self) -> Float[Array, "*runs nodes nodes"]:
        """`K`."""
        return gram.symmetric(self.upper.value)

    @property
    def cross(self) -> Float[Array, "*runs nodes outputs"]:
        """`D`."""
        active = self.concept[..., None, None, None]
        settled = jnp.take_along_axis(self.concepts.blocks.value, active, axis=-3)[..., 0, :, :]
        block = settled + self.concepts.trial
        return block[..., :-1, :-1] + block[..., :-1, -1:] * self.offset[..., None, :]

    @property
    def weights(self) -> Float[Array, "*runs nodes outputs"]:
        """`beta`, before amplification."""
        solve = jnp.vectorize(gram.solve, signature="(n,n),(n,m),()->(n,m)")
        return solve(self.upper.value, self.cross, self.config.ridge)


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


def init(config: AOSELM, key: Array, shape: Shape, spec: TailSpec) -> AOSELMState:
    n_targets = shape.n_outputs if shape.regression else 0
    return AOSELMState(
        config=config,
        regression=shape.regression,
        spec=spec,
        key=key,
        hidden=hidden.init(key, shape.n_features, config.n_hidden, config.initializer),
        upper=Sum.zeros(config.n_hidden, config.n_hidden),
        rows=Sum.zeros(),
        offset=jnp.zeros(shape.n_outputs),
        targets=Moments.empty(shape.n_outputs),
        recent=RecentTargets.empty(spec.window if n_targets else 0, n_targets),
        target_scaler=scaler.init(n_targets),
        extremes=extremes.init(shape.n_features, n_targets),
        concepts=concepts.init(config.max_concepts, config.n_hidden, shape.n_outputs),
        detector=detector.init(config.max_concepts),
    )


def grow(state: AOSELMState, key: Array, shape: Shape, config: AOSELM) -> AOSELMState:
    """Virtual drift adds rows to `A`, real drift zero columns to `D`, and CEOS-ELM pads `K`."""
    new_nodes = config.n_hidden - state.config.n_hidden
    new_outputs = shape.n_outputs - len(state.offset)
    wider = extremes.init(shape.n_features, len(state.extremes.largest))
    return dataclasses.replace(
        state,
        config=config,
        hidden=hidden.grow(
            state.hidden, key, shape.n_features, config.n_hidden, config.initializer
        ),
        upper=jax.tree.map(lambda sums: jnp.pad(sums, (0, new_nodes)), state.upper),
        offset=jnp.pad(state.offset, (0, new_outputs)),
        targets=state.targets.widened(shape.n_outputs),
        extremes=jax.tree.map(with_corner, wider, state.extremes),
        concepts=concepts.grow(state.concepts, config.n_hidden, shape.n_outputs),
    )


def predict(state: AOSELMState, x: Array, missing: Array) -> Output:
    return predict_under(state, x, missing, state.concept)


def predict_under(state: AOSELMState, x: Array, missing: Array, concept: Array) -> Output:
    h = activations(state.config, state.hidden, x, missing)
    blocks = state.concepts.block(concept)[None]
    return _output(state, _scores(state, h, blocks)[0], blocks[0], concept)


def step(state: AOSELMState, rows: Rows) -> tuple[AOSELMState, Output]:
    layer = hidden.calibrate(state.hidden, rows.x, rows.weight > 0, state.spec)
    if state.regression:
        state, rows = _skip_glitches(state, rows, layer)
    config, weight = state.config, rows.label_weight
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


def _skip_glitches(state: AOSELMState, rows: Rows, layer: HiddenLayer) -> tuple[AOSELMState, Rows]:
    """Take the label from each row that has a spike in a target, unless that is credible."""
    labelled = rows.label_weight > 0
    recent, spikes = tails.screen_targets(state.spec, state.recent, rows.y, labelled)
    z_scores = RADIUS_SIGMAS * hidden.scaled_inputs(layer, rows.x, rows.missing)
    learned, moments, verdicts = extremes.learn(
        state.extremes, state.target_scaler, rows.y, z_scores, labelled
    )
    glitches = (spikes & ~(verdicts.credible & (verdicts.count >= SETTLED_ROWS))).any(axis=1)
    return (
        dataclasses.replace(state, recent=recent, target_scaler=moments, extremes=learned),
        dataclasses.replace(rows, label_weight=jnp.where(glitches, 0, rows.label_weight)),
    )


def _calibration(layer: HiddenLayer) -> list[Array]:
    return [layer.centre, layer.radius, layer.gain, layer.unplaced]


def _tested_blocks(state: AOSELMState) -> tuple[Array, Array | int]:
    """Return the blocks that must predict, and the index of the active one among them."""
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
    index = jnp.arange(len(labelled))
    last = index == jnp.where(labelled, index, -1).max()
    state = dataclasses.replace(state, detector=tests, concepts=blocks)
    return state, dataclasses.replace(output, warning=last & warning, drift=last & drift)


LEARNER = Learner(
    check=check,
    init=init,
    predict=predict,
    step=step,
    grow=grow,
    spec=lambda config, regression=False: TailSpec(),
    regresses=True,
    tunable=("ridge", "weight_scale"),
)
