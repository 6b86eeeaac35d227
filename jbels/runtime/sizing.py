"""The shape with which a state starts and to which it grows, within the memory limit."""

import math

import jax

from jbels.core.chunk import Shape
from jbels.core.pytree import Tree
from jbels.data.encoding.encoder import Encoder
from jbels.data.limits import Limits
from jbels.learners.functional import init
from jbels.learners.protocol import Config, State


def fresh_state(config: Config, seed: int, shape: Shape, limits: Limits) -> State:
    n_features, n_outputs = max(shape.n_features, 1), max(shape.n_outputs, 1)

    def make(key: jax.Array) -> State:
        if shape.regression:
            return init(config, key, n_features, n_targets=n_outputs)
        return init(config, key, n_features, n_outputs)

    check_size(jax.eval_shape(make, jax.random.key(seed)), limits)
    return make(jax.random.key(seed))


def with_room(shape: Shape, encoder: Encoder) -> Shape:
    """Leave room for categories that come late, where a second compile would cost the most."""
    if not encoder.features.hash_slots:
        return shape
    return shape._replace(n_features=8 * (shape.n_features * 9 // 64 + 2))


def larger_sizes(has: Shape, n_features: int, n_outputs: int) -> dict[str, int]:
    """Return what to `grow` to, if anything. The margin is wide, as each shape is a new compile."""
    sizes = {}
    if n_features > has.n_features:
        sizes["n_features"] = max(n_features, has.n_features + max(has.n_features // 2, 16))
    if n_outputs > has.n_outputs:
        sizes["n_classes"] = max(n_outputs, 2 * has.n_outputs, 8)
    return sizes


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
