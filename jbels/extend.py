"""Add a learner of your own, which `evaluate`, `sweep`, `save` and the adapters then take.

`jbels.layers` has parts to build it from.
"""

import dataclasses
from collections.abc import Callable
from typing import TypeVar, cast

import jax
from jaxtyping import Array

from jbels.core.checks import check_count
from jbels.core.chunk import Output, Rows, Shape
from jbels.core.numerics import typed_key
from jbels.core.parts import add_kind
from jbels.core.pytree import Tree, choose, record, static
from jbels.learners.protocol import Config, Learner, RegisteredState
from jbels.learners.registry import BUILT_IN, LEARNERS, NAMES

__all__ = ["Rows", "Shape", "record", "register", "static"]

C = TypeVar("C", bound=Config)


def register(
    config_type: type[C],
    *,
    init: Callable[[C, Array, Shape], Tree],
    predict: Callable[[C, Tree, Array], Output],
    update: Callable[[C, Tree, Rows], Tree],
    grow: Callable[[C, Tree, Array, Shape], Tree] | None = None,
    regresses: bool = False,
) -> None:
    """Make a config type a learner. Its functions must be pure, since they are compiled.

    >>> import jbels
    >>> @record
    ... class LastValue:
    ...     chunk_size: int = static(default=1)
    >>> register(
    ...     LastValue,
    ...     init=lambda config, key, shape: jax.numpy.zeros((1, shape.n_outputs)),
    ...     predict=lambda config, last, x: jbels.Output(prediction=last.repeat(len(x), axis=0)),
    ...     update=lambda config, last, rows: jax.numpy.where(rows.label_weight[0], rows.y, last),
    ...     regresses=True,
    ... )
    >>> jbels.evaluate(LastValue(), [[0], [1], [2]], [0.5, 1.5, 2.5]).predictions.tolist()
    [0.0, 0.5, 1.5]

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

    def start(config: C, key: Array, shape: Shape, spec: None) -> RegisteredState:
        learned = init(config, typed_key(key), shape)
        return RegisteredState(config=config, key=key, learned=learned, made_for=shape)

    def answer(state: RegisteredState, x: Array, missing: Array) -> Output:
        return predict(cast(C, state.config), state.learned, x)

    def step(state: RegisteredState, rows: Rows) -> tuple[RegisteredState, Output]:
        learned = update(cast(C, state.config), state.learned, rows)
        learned = choose(rows.weight.sum() > 0, learned, state.learned)
        return dataclasses.replace(state, learned=learned), answer(state, rows.x, rows.missing)

    def enlarge(state: RegisteredState, key: Array, shape: Shape, config: C) -> RegisteredState:
        if grow is None:
            raise ValueError(f"{name} cannot take new features or classes: register it with grow=")
        learned = grow(config, state.learned, typed_key(key), shape)
        return RegisteredState(config=config, key=key, learned=learned, made_for=shape)

    numbers = [k for k, default in vars(config_type()).items() if type(default) is float]
    if config_type in LEARNERS:
        jax.clear_caches()
    add_kind(config_type)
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
