"""What a learner supplies so that the functions in `functional` serve it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from jaxtyping import Array

from jbels.core.chunk import Output, Rows, Shape


class State(Protocol):
    """What every learner's state has. One of `n_classes` and `n_targets` is `None`."""

    @property
    def config(self) -> Any: ...
    @property
    def key(self) -> Array: ...
    @property
    def n_features(self) -> int: ...
    @property
    def n_classes(self) -> int | None: ...
    @property
    def n_targets(self) -> int | None: ...


def shape_of(state: State) -> Shape:
    n_outputs = state.n_classes or state.n_targets or 0
    return Shape(state.n_features, n_outputs, regression=state.n_classes is None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """The functions behind one type of config.

    Attributes:
        check: Raises `ValueError` for a config that makes no sense.
        init: `(config, key, shape) -> state`.
        predict: `(state, x, missing) -> output`.
        step: `(state, rows) -> (state, output)`, with the predictions of `predict`.
        grow: `(state, key, shape, config) -> state`, for a shape and sizes that are no smaller.
        regresses: Whether it takes `n_targets`.
        ignores_spares: Whether features that stay 0 and classes that never occur change nothing.
        tunable: The fields in which `jbels.tune` can follow the gradient of the loss.
        step_rows: Gives what a `step` for each row would, for `rows_at_once` rows in one call.
    """

    check: Callable[[Any], None]
    init: Callable[[Any, Array, Shape], Any]
    predict: Callable[[Any, Array, Array], Output]
    step: Callable[[Any, Rows], tuple[Any, Output]]
    grow: Callable[[Any, Array, Shape, Any], Any]
    regresses: bool = False
    ignores_spares: bool = False
    tunable: tuple[str, ...] = ()
    step_rows: Callable[[Any, Rows], tuple[Any, Output]] | None = None
    rows_at_once: int = 1
