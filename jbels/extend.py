"""Add a learner of your own, which `evaluate`, `sweep`, `save` and the adapters then take.

`jbels.layers` has parts to build it from.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from jbels.core.checks import check_count
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import typed_key
from jbels.core.pytree import choose, record, static
from jbels.learners.protocol import Learner
from jbels.learners.registry import BUILT_IN, LEARNERS, NAMES

__all__ = ["Rows", "Shape", "record", "register", "static"]


@record
class State:
    """The state of a registered learner. `learned` is what its own functions work on."""

    config: Any
    key: Array
    learned: Any
    n_features: int = static()
    n_classes: int | None = static()
    n_targets: int | None = static()


def register(
    config_type: type,
    *,
    init: Callable[[Any, Array, Shape], Any],
    predict: Callable[[Any, Any, Array], Output],
    update: Callable[[Any, Any, Rows], Any],
    grow: Callable[[Any, Any, Array, Shape], Any] | None = None,
    regresses: bool = False,
) -> None:
    """Make a config type a learner. Its functions must be pure, since they are compiled.

    Args:
        config_type: A `record` that builds with no arguments, and has a `static` `chunk_size`.
        init: `(config, key, shape) -> learned`, any pytree of arrays.
        predict: `(config, learned, x) -> jbels.Output`, with `prediction`, and `proba` for classes.
        update: `(config, learned, rows) -> learned`, of the same shapes. A row whose
            `label_weight` is 0 must teach nothing about the labels.
        grow: `(config, learned, key, shape) -> learned`. Without it, a feature or a class that
            comes late is an error.
        regresses: Whether it takes `shape.regression`.
    """
    name = config_type.__name__
    if config_type in map(NAMES.get, BUILT_IN) or name in BUILT_IN:
        raise ValueError(f"{name} is one of jbels's own learners")
    if not dataclasses.is_dataclass(config_type) or jax.tree_util.all_leaves([config_type()]):
        raise TypeError(f"{name} must be decorated with jbels.extend.record")
    statics = [f.name for f in dataclasses.fields(config_type) if f.metadata.get("static")]
    if "chunk_size" not in statics:
        raise TypeError(f"{name} needs a field such as chunk_size: int = static(default=10)")

    def start(config: Any, key: Array, shape: Shape) -> State:
        return _state(config, key, init(config, typed_key(key), shape), shape)

    def answer(state: State, x: Array, missing: Array) -> Output:
        return predict(state.config, state.learned, x)

    def step(state: State, rows: Rows) -> tuple[State, Output]:
        learned = update(state.config, state.learned, rows)
        learned = choose(rows.weight.sum() > 0, learned, state.learned)
        return dataclasses.replace(state, learned=learned), answer(state, rows.x, rows.missing)

    def enlarge(state: State, key: Array, shape: Shape, config: Any) -> State:
        if grow is None:
            raise ValueError(f"{name} cannot take new features or classes: register it with grow=")
        return _state(config, key, grow(config, state.learned, typed_key(key), shape), shape)

    numbers = [k for k, default in vars(config_type()).items() if type(default) is float]
    if config_type in LEARNERS:
        jax.clear_caches()
    NAMES[name] = config_type
    LEARNERS[config_type] = Learner(
        check=lambda config: check_count("chunk_size", config.chunk_size),
        init=start,
        predict=answer,
        step=step,
        grow=enlarge,
        regresses=regresses,
        tunable=tuple(k for k in numbers if k not in statics),
    )


def _state(config: Any, key: Array, learned: Any, shape: Shape) -> State:
    n_features, n_outputs, regression = shape
    n_classes, n_targets = (None, n_outputs) if regression else (n_outputs, None)
    return State(
        config=config,
        key=key,
        learned=learned,
        n_features=n_features,
        n_classes=n_classes,
        n_targets=n_targets,
    )
