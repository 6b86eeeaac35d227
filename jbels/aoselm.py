"""Operations that only AOS-ELM has: calibration, concepts, merging and the under-fitting signal.

All are pure. Mistakes such as naming a concept that does not exist raise `ValueError`, except
inside `jit` and `vmap`, where values are not known.

>>> import jbels
>>> x = jax.random.normal(jax.random.key(0), (500, 2))
>>> up = (x[:, 0] > 0).astype(int)
>>> state = jbels.init(jbels.AOSELM(), jax.random.key(1), n_features=2, n_classes=2)
>>> state = jbels.update(state, jbels.Chunk(x=x, y=up))
>>> state = jbels.update(start_concept(state), jbels.Chunk(x=x, y=1 - up))
>>> [predict(state, jnp.array([[1.0, 0.0]]), concept=i).prediction.item() for i in (0, 1)]
[1, 0]
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jbels.core.checks import check_number
from jbels.core.chunk import Output
from jbels.core.numerics import divide
from jbels.core.screening import screen_features
from jbels.learners.aoselm import concepts, detector, hidden, learner
from jbels.learners.aoselm.learner import AOSELMState

__all__ = [
    "UnderfittingWarning",
    "activations",
    "calibrate",
    "compare_ranks",
    "drop_concept",
    "merge",
    "predict",
    "rank",
    "reactivate_concept",
    "start_concept",
]


class UnderfittingWarning(UserWarning):
    """Adding hidden nodes lowered the numerical rank of `P`."""


@jax.jit
def calibrate(state: AOSELMState, x: ArrayLike) -> AOSELMState:
    """Fix the input scaling and the ROS biases from the rows of `x`, and learn nothing.

    From then on the result does not depend on how rows are split into chunks. What is fixed
    already stays so: after `jbels.grow`, this fixes the new columns and nodes alone.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> state = calibrate(state, jnp.eye(2))
    """
    x, missing = screen_features(x, _checked(state).n_features)
    if len(x) == 0:
        raise ValueError("calibrate needs at least one row")
    layer = hidden.close(hidden.calibrate(state.hidden, x, ~missing.any(axis=1), state.spec))
    return dataclasses.replace(state, hidden=layer)


@jax.jit
def activations(state: AOSELMState, x: ArrayLike) -> Array:
    """Return `H`, the hidden nodes' values for the rows of `x`.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> activations(state, jnp.eye(2)).shape
    (2, 5)
    """
    x, missing = screen_features(x, _checked(state).n_features)
    return learner.activations(state.config, state.hidden, x, missing)


def start_concept(state: AOSELMState) -> AOSELMState:
    """Make a new, empty block of outputs the active one. `state.concept` gives its number.

    Inside `jit`, when all `max_concepts` slots are taken, the one longest out of use is replaced.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> start_concept(state).concept.item()
    1
    """
    if _known_true(_checked(state).concepts.used.all()):
        raise ValueError(
            f"all {state.config.max_concepts} concepts are in use: drop one, or raise max_concepts"
        )
    slot = state.concepts.spare
    return _activate(_clear(state, slot), slot)


def reactivate_concept(state: AOSELMState, concept: int | Array) -> AOSELMState:
    """Make an earlier concept the one that predicts and learns.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> reactivate_concept(start_concept(state), 0).concept.item()
    0
    """
    return _activate(state, _slot(state, concept))


def drop_concept(state: AOSELMState, concept: int | Array) -> AOSELMState:
    """Delete a concept's outputs and free its slot. The others predict as before.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> state = drop_concept(start_concept(state), 0)
    """
    slot = _slot(state, concept)
    if _known_true(slot == state.concept):
        raise ValueError(f"concept {concept} is active: start or reactivate another one first")
    return _clear(state, slot)


def predict(
    state: AOSELMState,
    x: ArrayLike,
    *,
    concept: int | Array | None = None,
    amplification: float | Array | None = None,
) -> Output:
    """Predict under any concept; by default, the active one.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> predict(start_concept(state), jnp.eye(2), concept=0).concept.item()
    0

    Args:
        amplification: For regression, the constant that multiplies the concept's output. The
            default is all rows over that concept's rows, which undoes its shrinkage.
    """
    slot = _checked(state).concept if concept is None else _slot(state, concept)
    output = _predict(state, x, slot)
    if amplification is None:
        return output
    if not state.regression:
        raise ValueError("amplification is for regression; it cannot change which class wins")
    check_number("amplification", amplification, 0)
    share = divide(state.concepts.block(slot)[-1, -1], state.rows.value)
    return dataclasses.replace(output, prediction=output.prediction * share * amplification)


def merge(*states: AOSELMState) -> AOSELMState:
    """Return the state that would have learned the rows of all of these.

    Start each shard from one state that is calibrated and has learned nothing: rows that two
    states share would count twice. Concepts are matched by number, and the first state's stays
    active. It is not for use inside `jit`.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> state = calibrate(state, jnp.eye(2))
    >>> shards = [jbels.Chunk(x=jnp.eye(2)[i : i + 1], y=jnp.array([i])) for i in (0, 1)]
    >>> whole = merge(*(jbels.update(state, shard) for shard in shards))
    """
    if not states:
        raise ValueError("merge needs at least one state")
    for other in states:
        if cause := _difference(_checked(states[0]), _checked(other)):
            raise ValueError(
                f"cannot merge states whose {cause} differ: start them all from one state, "
                "after jbels.aoselm.calibrate"
            )
    return functools.reduce(_merge, states)


@jax.jit
def rank(state: AOSELMState) -> Array:
    """Return the numerical rank of `P = (K + ridge I)^-1`, at the precision of the state.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> rank(state).item()
    5
    """
    eigenvalues = 1 / (
        jnp.maximum(jnp.linalg.eigvalsh(_checked(state).gram), 0) + state.config.ridge
    )
    tolerance = len(eigenvalues) * jnp.finfo(eigenvalues.dtype).eps * eigenvalues.max()
    return jnp.sum(eigenvalues > tolerance)


def compare_ranks(before: AOSELMState, after: AOSELMState) -> tuple[int, int]:
    """Return `rank` before nodes were added and after, with an `UnderfittingWarning` if it fell.

    This is the signal of Section 3.5. Give as `after` the state that has learned its first chunk
    since `jbels.grow`. It is not for use inside `jit`.

    >>> import jbels
    >>> state = jbels.init(jbels.AOSELM(n_hidden=5), jax.random.key(0), 2, n_classes=2)
    >>> compare_ranks(state, jbels.grow(state, n_hidden=8))
    (5, 8)
    """
    ranks = int(rank(before)), int(rank(after))
    if ranks[1] < ranks[0]:
        warnings.warn(
            f"the rank of P fell from {ranks[0]} to {ranks[1]}, so the model may under-fit: "
            "give the new nodes more rows before relying on it, or raise the ridge",
            UnderfittingWarning,
            stacklevel=2,
        )
    return ranks


def _difference(a: AOSELMState, b: AOSELMState) -> str | None:
    parts: dict[str, Callable] = {
        "configs": lambda state: state.config,
        "shapes": lambda state: np.array(state.data_shape),
        "hidden layers": lambda state: state.hidden.weights,
        "scalings": lambda state: (state.hidden.centre, state.hidden.radius, state.hidden.gain),
        "hidden biases": lambda state: state.hidden.bias,
    }
    for name, part in parts.items():
        first, second = (jax.tree.flatten(part(state)) for state in (a, b))
        if first[1:] != second[1:] or not all(map(np.array_equal, first[0], second[0])):
            return name
    return None


@jax.jit
def _merge(a: AOSELMState, b: AOSELMState) -> AOSELMState:
    offset = jnp.where(a.rows.value > 0, a.offset, b.offset)
    blocks = concepts.merge(a.concepts, b.concepts, b.offset - offset)
    return dataclasses.replace(
        a,
        upper=a.upper.plus(b.upper.value),
        rows=a.rows.plus(b.rows.value),
        offset=offset,
        targets=a.targets.merged(
            b.targets.weight.value, b.targets.mean.value, b.targets.variance.value
        ),
        concepts=blocks,
        detector=detector.restart(a.detector),
    )


@jax.jit
def _predict(state: AOSELMState, x: ArrayLike, slot: Array) -> Output:
    x, missing = screen_features(x, state.n_features)
    output = learner.predict_under(state, x, missing, slot)
    return dataclasses.replace(output, skipped=missing.any(axis=1).sum(dtype=jnp.int32))


@jax.jit
def _activate(state: AOSELMState, slot: Array) -> AOSELMState:
    blocks = concepts.activate(concepts.settle(state.concepts), slot)
    return dataclasses.replace(state, concepts=blocks, detector=detector.restart(state.detector))


@jax.jit
def _clear(state: AOSELMState, slot: Array) -> AOSELMState:
    blocks = concepts.clear(state.concepts, slot)
    return dataclasses.replace(
        state, concepts=blocks, detector=detector.forget(state.detector, slot)
    )


def _slot(state: AOSELMState, concept: int | Array) -> Array:
    used = _checked(state).concepts.used
    if not isinstance(concept, jax.core.Tracer) and not isinstance(used, jax.core.Tracer):
        known = np.flatnonzero(used).tolist()
        if concept not in known:
            raise ValueError(f"there is no concept {concept}; those in use are {known}")
    return jnp.asarray(concept, jnp.int32)


def _known_true(condition: Array) -> bool:
    return not isinstance(condition, jax.core.Tracer) and bool(condition)


def _checked(state: AOSELMState) -> AOSELMState:
    if not isinstance(state, AOSELMState):
        raise TypeError(f"expected the state of an AOSELM, not a {type(state).__name__}")
    return state
