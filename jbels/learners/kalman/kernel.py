"""Which states the native kernel takes, and in what form. `definition` says what it computes."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np

from jbels import native
from jbels.core.arrays import AnyArray
from jbels.core.chunk import INTERVAL_LEVELS
from jbels.learners.kalman.config import KalmanBELS
from jbels.learners.kalman.heads import HeadFamily
from jbels.learners.kalman.heads.broad import BroadHeads
from jbels.learners.kalman.heads.logistic import LogisticHeads
from jbels.learners.kalman.heads.neighbours import NeighbourHeads
from jbels.learners.kalman.spec import Spec
from jbels.learners.kalman.state import KalmanState

# The families after the trees that have a twin in the kernel, in the order of its `Kind`.
FAMILIES: tuple[type[HeadFamily], ...] = BroadHeads, LogisticHeads, NeighbourHeads


def serves(config: object, spec: object) -> bool:
    """Tell whether the kernel runs such states here. It is for float32 on a CPU."""
    if type(config) is not KalmanBELS or not isinstance(spec, Spec) or config.families:
        return False
    if jax.dtypes.canonicalize_dtype(float) != np.float32 or jax.default_backend() != "cpu":
        return False
    if not all(type(family) in FAMILIES for family in _after_trees(spec)):
        return False
    if not (native.is_built() or native.is_turned_off()):
        warnings.warn(native.NOT_BUILT, stacklevel=1)
    return native.library() is not None


def bound(state: KalmanState) -> Any:
    """Return the kernel's `BoundState`, which changes a state of NumPy's arrays in place."""
    library: Any = native.library()
    return library.BoundState(settings(state), leaves(state))


def settings(state: KalmanState) -> list[float]:
    """Return all that is static in a state, in the order in which the kernel reads it."""
    sizes = state.config.n_enhancement, state.config.max_linear, state.config.window
    return [*map(float, (*state.data_shape, *sizes)), *_numbers_of_spec(state.spec)]


@functools.lru_cache(64)
def _numbers_of_spec(spec: Spec) -> list[float]:
    families = tuple((FAMILIES.index(type(each)), *_numbers(each)) for each in _after_trees(spec))
    return [
        *_numbers(spec.hash_columns),
        *([1.0, *_numbers(spec.trees.heads)] if spec.trees else [0.0]),
        float(len(families)),
        *(float(number) for family in families for number in family),
        *_numbers(spec.combiner),
    ]


def leaves(state: KalmanState) -> list[AnyArray]:
    """Return the arrays that the kernel reads: all but the key, with the heads in order."""
    return jax.tree.leaves(_in_order(state))


def with_leaves(state: KalmanState, new: list[AnyArray]) -> KalmanState:
    ordered = jax.tree.unflatten(jax.tree.structure(_in_order(state)), new)
    heads = dict(zip(dict(state.spec.families), ordered.heads, strict=True))
    return dataclasses.replace(ordered, key=state.key, heads=heads)


def output_shapes(state: KalmanState) -> dict[str, tuple[tuple[int, ...], type]]:
    """Return one row's shape and the type of each field of `Output` that the state gives."""
    (_, n_outputs, regression), combiner = state.data_shape, state.spec.combiner
    n_base = state.spec.n_heads + len(combiner.votes) + len(combiner.stackers)
    shapes: dict[str, tuple[tuple[int, ...], type]]
    if regression:
        shapes = {"prediction": ((n_outputs,), np.float32), "deviation": ((n_outputs,), np.float32)}
        shapes["margins"] = (len(INTERVAL_LEVELS), n_outputs), np.float32
    else:
        shapes = {"prediction": ((), np.int32), "proba": ((n_outputs,), np.float32)}
    issued = (n_base + 3 * regression, n_outputs), np.float32
    return shapes | {"memory": ((), np.float32), "drift": ((), np.bool_), "issued": issued}


def _after_trees(spec: Spec) -> list[HeadFamily]:
    return [family for _, family in spec.families[1 if spec.trees else 0 :]]


def _in_order(state: KalmanState) -> KalmanState:
    unchecked: dict = {"key": None, "heads": [state.heads[name] for name, _ in state.spec.families]}
    return dataclasses.replace(state, **unchecked)


def _numbers(value: AnyArray) -> list[float]:
    """Flatten a record of the spec. A tuple is its length and its items, and `None` is 0."""
    if isinstance(value, tuple):
        return [float(len(value)), *(number for item in value for number in _numbers(item))]
    if dataclasses.is_dataclass(value):
        return [number for field in vars(value).values() for number in _numbers(field)]
    return [float(value or 0)]
