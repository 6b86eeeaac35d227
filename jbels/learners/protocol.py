"""What a learner supplies so that the functions in `functional` serve it."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Protocol

import jax
import numpy as np
from jaxtyping import Array

from jbels.core.chunk import Output, Shape
from jbels.core.parts import Part
from jbels.core.pytree import Tree, record, static
from jbels.core.tables import html_table, text_table


class Config(Protocol):
    """A learner's settings: a `record` that builds with no arguments."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

    @property
    def chunk_size(self) -> int: ...


class State:
    """The base of every learner's state, which is a `record` and displays as a table of its parts.

    Attributes:
        key: The raw data of a JAX key.
        spec: Whatever fixes the learner's behaviour beside its config; see `Learner.spec`.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]
    config: Any  # Each learner narrows this to its own type.
    key: Array
    spec: Hashable = None

    @property
    def data_shape(self) -> Shape:
        raise NotImplementedError

    @property
    def n_features(self) -> int:
        return self.data_shape.n_features

    @property
    def n_classes(self) -> int | None:
        return None if self.data_shape.regression else self.data_shape.n_outputs

    @property
    def n_targets(self) -> int | None:
        return self.data_shape.n_outputs if self.data_shape.regression else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{text_table(self._parts())}"

    def _repr_html_(self) -> str:
        return html_table(self._parts(), type(self).__name__)

    def _parts(self) -> list[dict[str, object]]:
        parts = {f"config.{name}": value for name, value in vars(self.config).items()}
        for path, leaf in jax.tree.leaves_with_path(dataclasses.replace(self, config=None)):
            parts[jax.tree_util.keystr(path)[1:]] = leaf
        for name, leaf in parts.items():
            if isinstance(leaf, jax.Array | np.ndarray) and not isinstance(leaf, jax.core.Tracer):
                parts[name] = f"{leaf.dtype}{list(leaf.shape)}" if leaf.ndim else leaf.item()
        return [{"field": name, "holds": value} for name, value in parts.items()]


@record
class RegisteredState(State):
    """The state of a learner from `jbels.extend`, whose own functions work on `learned`."""

    config: Config
    key: Array
    learned: Tree
    made_for: Shape = static()

    @property
    def data_shape(self) -> Shape:
        return self.made_for


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """The functions behind one type of config, and what they can do.

    Attributes:
        check: `(config)`; raises `ValueError` for one that makes no sense.
        init: `(config, key, shape, spec) -> state`.
        predict: `(state, x, missing) -> output`.
        step: `(state, rows) -> (state, output)`, with the predictions of `predict`.
        grow: `(state, key, shape, config) -> state`, for a shape and sizes that are no smaller.
        check_state: `(state)`; raises `ValueError` for one from a file that is not safe to run.
        spec: `(config) -> spec`, for a new state: tables of settings that are no part of the
            config. A checkpoint stores them, so a later release may choose others.
        reads_hashes: `(config) -> bool`: whether the encoder is to give it extended features.
        specialise: `(spec, hash_columns, max_rows) -> spec`, for rows that have the hashes of
            categories in those columns, and for a state that need hold only so many rows.
        longer_specs: `(spec) -> {n_rows: spec}`: the specs with a longer memory that are still
            to come, by the number of rows after which the engine changes to each.
        with_spec: `(state, spec) -> state`, for a spec from either. Nothing learned is lost.
        regresses: Whether it takes `n_targets`.
        ignores_padding: Whether features that stay 0 and classes that never occur change nothing.
        can_be_cropped: `(config) -> bool`: whether, beyond that, the leading corner of each array
            is the state that would have come without such features.
        tunable: The fields in which `jbels.tune` can follow the gradient of the loss.
        step_rows: `(state, rows, issued_at=None) -> (state, output)` gives what a `step` for each
            row would, in one call. If a row was predicted at an earlier index of the same call,
            `issued_at` has that index, and else -1. With it come at most `rows_at_once` rows.
    """

    check: Callable[..., None]
    init: Callable[..., State]
    predict: Callable[..., Output]
    step: Callable[..., tuple[Tree, Output]]
    grow: Callable[..., State]
    check_state: Callable[..., None] = lambda state: None
    spec: Callable[..., Hashable] = lambda config, regression=False: None
    reads_hashes: Callable[..., bool] = lambda config: False
    specialise: Callable[..., Hashable] = lambda spec, hash_columns, max_rows: spec
    longer_specs: Callable[..., dict[int, Hashable]] = lambda spec: {}
    with_spec: Callable[..., State] = lambda state, spec: state
    regresses: bool = False
    ignores_padding: bool = False
    tunable: tuple[str, ...] = ()
    step_rows: Callable[..., tuple[Tree, Output]] | None = None
    rows_at_once: int = 1
    can_be_cropped: Callable[..., bool] = lambda config: False


class Wrapper(Part):
    """The base of a config that adds to what another learner does.

    Attributes:
        learner: That learner's config.
    """

    learner: Config

    def _around(self, inner: Learner) -> Learner:
        """Return this config's functions, given those of `learner`."""
        raise NotImplementedError
