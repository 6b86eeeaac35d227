"""What a learner supplies so that `init`, `predict`, `update`, `step` and `scan` serve it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from jaxtyping import Array

from jbels.core.chunk import Output, Rows


class State(Protocol):
    """What every learner's state has."""

    @property
    def config(self) -> Any: ...

    @property
    def n_features(self) -> int: ...

    @property
    def n_classes(self) -> int: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """The functions behind one type of config.

    Attributes:
        check: Raises `ValueError` for a config that makes no sense.
        init: `(config, key, n_features, n_classes) -> state`.
        predict: `(state, x, missing) -> output`.
        step: `(state, rows) -> (state, output)`, where the output is that of `predict`.
    """

    check: Callable[[Any], None]
    init: Callable[[Any, Array, int, int], Any]
    predict: Callable[[Any, Array, Array], Output]
    step: Callable[[Any, Rows], tuple[Any, Output]]
