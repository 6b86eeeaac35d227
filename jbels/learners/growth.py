"""Make room in a state for new features, classes or nodes."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax

from jbels.core.checks import check_count
from jbels.core.chunk import Shape
from jbels.core.numerics import next_keys
from jbels.learners.protocol import State, shape_of
from jbels.learners.registry import learner_of, learner_of_state

S = TypeVar("S", bound=State)


def grow(
    state: S,
    *,
    n_features: int | None = None,
    n_classes: int | None = None,
    n_hidden: int | None = None,
) -> S:
    """Return a larger state that has lost nothing. Each size is the new total.

    New features and classes come last. Until the next update, an old row padded with zeros
    keeps its predicted class, and a class never wins before it has been seen.

    >>> import jbels
    >>> state = jbels.init(jbels.BLS(), jax.random.key(0), n_features=2, n_classes=2)
    >>> state = jbels.grow(state, n_features=3, n_classes=5)
    >>> jbels.predict(state, jax.numpy.ones((1, 3))).proba.shape
    (1, 5)

    Args:
        n_features: The number of features (virtual drift).
        n_classes: The number of classes (real drift).
        n_hidden: The number of hidden nodes, for AOS-ELM. Earlier rows count as 0 on new nodes.
    """
    learner_of_state(state)
    shape, config = shape_of(state), state.config
    if n_classes is not None and shape.regression:
        raise ValueError("this state is for regression, and has no classes to add to")
    if n_hidden is not None:
        if not hasattr(config, "n_hidden"):
            raise ValueError(f"{type(config).__name__} has no n_hidden; only AOSELM can add nodes")
        config = dataclasses.replace(
            config, n_hidden=_larger("n_hidden", config.n_hidden, n_hidden)
        )
    shape = Shape(
        _larger("n_features", shape.n_features, n_features),
        _larger("n_classes", shape.n_outputs, n_classes),
        shape.regression,
    )
    return _grow(state, config, shape)


@functools.partial(jax.jit, static_argnums=2)
def _grow(state: Any, config: Any, shape: Shape) -> Any:
    kept, used = next_keys(state.key)
    return dataclasses.replace(learner_of(config).grow(state, used, shape, config), key=kept)


def _larger(name: str, old: int, new: int | None) -> int:
    if new is None:
        return old
    check_count(name, new)
    if new < old:
        raise ValueError(f"cannot shrink {name} from {old} to {new}: grow takes the new total")
    return int(new)
