"""The shape with which a state starts and to which it grows, within the memory limit."""

import itertools
import math
from collections.abc import Hashable

import jax
import numpy as np

from jbels.core.arrays import floats
from jbels.core.chunk import Shape
from jbels.core.pytree import Tree
from jbels.data.encoding.encoder import Encoder
from jbels.data.limits import Limits
from jbels.learners.functional import grow, init_with_spec, shapes_for
from jbels.learners.kalman import kernel
from jbels.learners.kalman.panel_spec import spec_for_series
from jbels.learners.kalman.spec import Spec
from jbels.learners.protocol import Config, State
from jbels.learners.registry import learner_of, learner_of_state

# A new state's width is a multiple of this. Past `MAX_ROUNDED`, compiling is the smaller cost.
FEATURE_STEP, MAX_ROUNDED = 8, 512
USUAL_SIZES = {"n_features": (32, 128, 512, 2048), "n_classes": (8, 32, 128)}
MAX_USUAL_MB = 256


def runs_on_host(config: Config, spec: Hashable) -> bool:
    """Tell whether the runner calls the native kernel directly, with states of NumPy's arrays."""
    return config.chunk_size == 1 and kernel.serves(config, spec)


def fresh_state(
    config: Config, seed: int, shape: Shape, limits: Limits, for_series: bool = False
) -> State:
    learner = learner_of(config)
    learner.check(config)
    if shape.regression and not learner.regresses:
        raise ValueError(f"{type(config).__name__} only classifies: use KalmanBELS for regression")
    shape = Shape(max(shape.n_features, 1), max(shape.n_outputs, 1), shape.regression)
    spec = learner.spec(config, shape.regression)
    spec = spec_for_series(spec) if for_series and isinstance(spec, Spec) else spec
    check_size(shapes_for(config, shape, spec), limits)
    return state_with_spec(config, seed, shape, spec)


def state_with_spec(config: Config, seed: int, shape: Shape, spec: Hashable) -> State:
    if runs_on_host(config, spec):
        key = np.array([0, seed], np.uint32)
        return learner_of(config).init(jax.tree.map(floats, config), key, shape, spec)
    return init_with_spec(config, jax.random.key(seed), shape, spec)


def grown(state: State, sizes: dict[str, int]) -> State:
    if not runs_on_host(state.config, state.spec):
        return grow(state, **sizes)
    return learner_of_state(state).grow(state, state.key, _with_sizes(state, sizes), state.config)


def with_room(config: Config, shape: Shape, encoder: Encoder) -> Shape:
    """Return the shape to start with, for data of the given one.

    Where it is compiled for, it has room for categories that come late, and is also rounded up,
    unless each of a fleet's many members would pay for that.
    """
    if runs_on_host(config, learner_of(config).spec(config)):
        return shape
    if encoder.features.hash_slots:
        shape = shape._replace(n_features=8 * (shape.n_features * 9 // 64 + 2))
    if encoder.roles.group:
        return shape
    return shape._replace(n_features=_rounded(config, shape.n_features))


def cropped(state: State, config: Config, n_features: int) -> State:
    """Return a state without the spare features, if those come of rounding `n_features` up."""
    if not n_features < state.n_features == _rounded(config, n_features):
        return state
    shape = state.data_shape._replace(n_features=n_features)
    like = shapes_for(config, shape, state.spec)
    return jax.tree.map(
        lambda narrow, wide: np.asarray(wide)[*map(slice, narrow.shape)], like, state
    )


def _rounded(config: Config, n_features: int) -> int:
    """Files of nearly the same width get one shape, and so share a cached program.

    Classes are not rounded: spare ones would get a share of the predictions before the first label.
    """
    if n_features > MAX_ROUNDED or not learner_of(config).can_be_cropped(config):
        return n_features
    return round_up(n_features, FEATURE_STEP)


def round_up(count: int, step: int) -> int:
    return max(-(-count // step), 1) * step


def is_outgrown(has: Shape, n_features: int, n_outputs: int) -> bool:
    return n_features > has.n_features or n_outputs > has.n_outputs


def larger_sizes(
    like: State, n_features: int, n_outputs: int, limits: Limits, n_members: int, fleet: bool
) -> dict[str, int]:
    """Return what to `grow` to, if anything, or raise if that would pass the limit.

    Under JAX each shape is a new compile, so there is a margin. It reaches to the next of a few
    usual sizes if it changes no result, and costs little memory.
    """
    has, sizes = like.data_shape, {}
    if runs_on_host(like.config, like.spec) and is_outgrown(has, n_features, n_outputs):
        # Growing only copies the state there, while spare room costs time in every row.
        if n_features > has.n_features:
            sizes["n_features"] = round_up(n_features + n_features // 8, FEATURE_STEP)
        if n_outputs > has.n_outputs:
            sizes["n_classes"] = n_outputs + n_outputs // 8
        check_size(_grown(like, sizes), limits, n_members)
        return sizes
    if n_features > has.n_features:
        sizes["n_features"] = max(n_features, has.n_features + max(has.n_features // 2, 16))
    if n_outputs > has.n_outputs:
        sizes["n_classes"] = max(n_outputs, 2 * has.n_outputs, 8)
    if not sizes:
        return {}
    if learner_of_state(like).ignores_padding and not fleet:
        needs = {"n_features": n_features, "n_classes": n_outputs}
        usual = {
            name: next((n for n in USUAL_SIZES[name] if n >= needs[name]), size)
            for name, size in sizes.items()
        }
        # Classes that have been arriving too, and fill half of their room, grow at the same time.
        next_size = dict(itertools.pairwise(USUAL_SIZES["n_classes"])).get(has.n_outputs)
        if next_size and has.n_outputs / 2 < n_outputs < has.n_outputs:
            usual["n_classes"] = next_size
        megabytes = size_in_bytes(_grown(like, usual)) / 1e6
        if megabytes <= min(limits.max_model_mb / n_members, MAX_USUAL_MB):
            return usual
    check_size(_grown(like, sizes), limits, n_members)
    return sizes


def _with_sizes(state: State, sizes: dict[str, int]) -> Shape:
    n_features, n_outputs, regression = state.data_shape
    return Shape(sizes.get("n_features", n_features), sizes.get("n_classes", n_outputs), regression)


def _grown(like: State, sizes: dict[str, int]) -> State:
    if runs_on_host(like.config, like.spec):
        return shapes_for(like.config, _with_sizes(like, sizes), like.spec)
    return jax.eval_shape(lambda state: grow(state, **sizes), like)


def check_size(like: State, limits: Limits, n_members: int = 1) -> None:
    megabytes = n_members * size_in_bytes(like) / 1e6
    owner = "the model" if n_members == 1 else f"{n_members:,} models"
    subject = f"{owner} would take {math.ceil(megabytes):,} MB, which is over {{}} MB"
    limits.enforce("max_model_mb", megabytes, subject, "make it smaller, or ")


def size_in_bytes(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def shapes_of(state: Tree, skip: int = 0) -> Tree:
    """Return a state's shapes and types, without the first `skip` axes."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[skip:], leaf.dtype), state)
