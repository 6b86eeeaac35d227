"""A learner's state as named arrays, free of the padding that its kernels like."""

import dataclasses
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jbels.core.chunk import Shape
from jbels.core.parts import is_record
from jbels.core.pytree import Tree
from jbels.layers import least_squares
from jbels.layers.least_squares import LeastSquares
from jbels.learners.functional import shapes_for
from jbels.learners.protocol import State
from jbels.learners.registry import kind_named, learner_of, learner_of_state, name_of, plain_config
from jbels.storage import configs, records
from jbels.storage.archive import Arrays, Json
from jbels.storage.records import UnknownName
from jbels.storage.schema import ENTRIES
from jbels.storage.schema.entry import Entry


def pack(state: State, arrays: Arrays) -> Json:
    """Add a state, or a batch of them from `vmap`, to `arrays`, and return its description."""
    learner_of_state(state)
    statics: Json = {}

    def store(name: str, leaf: Tree, static: bool, absent: object) -> Tree:
        if not static:
            arrays[name] = np.asarray(leaf)
        elif not name.startswith("state/config/"):
            statics[name] = configs.plain(leaf)
        return leaf

    _map_named(store, "state", jax.device_get(state), rebuild=False)
    return {
        "learner": name_of(state.config),
        **configs.pack(plain_config(state.config)),
        "spec": records.pack(state.spec, "spec", arrays),
        "shape": {name: getattr(state, name) for name in ("n_features", "n_classes", "n_targets")},
        "statics": statics,
    }


def unpack(description: Json, arrays: Arrays) -> State:
    """Build a state, and check each array against what its config and its spec call for."""
    if (kind := kind_named(description["learner"])) is None:
        raise UnknownName(f"the learner {description['learner']!r} (if it is yours, register it)")
    config, counts = configs.unpack(kind, description), description["shape"]
    learner_of(config).check(config)
    n_outputs, regression = counts["n_classes"] or counts["n_targets"], not counts["n_classes"]
    shape, spec = Shape(counts["n_features"], n_outputs, regression), description["spec"]
    template = shapes_for(config, shape, records.unpack(spec, {}))
    batch = arrays["state/key"].shape[:-1]
    numbers: dict[str, object] = {}
    _map_named(lambda name, value, *_: numbers.setdefault(name, value), "state/config", config)

    def restore(name: str, like: Tree, static: bool, absent: Tree) -> Tree:
        if static:
            return configs.hashable(description["statics"].get(name, like))
        absent = numbers.get(name, 0 if like.size == 0 else absent)
        if name not in arrays and absent is not None:
            return np.full(batch + like.shape, absent, like.dtype)
        if arrays[name].shape != batch + like.shape or arrays[name].dtype.kind != like.dtype.kind:
            raise ValueError(f"{name} is {arrays[name].dtype} of shape {arrays[name].shape}")
        return arrays[name].astype(like.dtype, copy=False)

    state = _map_named(restore, "state", template)
    learner_of(config).check_state(state)
    return state


def warn_of_rounding(arrays: Arrays) -> None:
    double = any(a.dtype == np.float64 for name, a in arrays.items() if name.startswith("state/"))
    if double and jnp.result_type(float) != np.float64:
        message = "the checkpoint is in float64 and is rounded to float32; set JAX_ENABLE_X64=1"
        warnings.warn(message, stacklevel=4)


def _map_named(
    function: Callable, name: str, node: Tree, rebuild: bool = True, absent: object = None
) -> Tree:
    """Apply `function(name on disk, value, is_static, absent)` to each array and static field.

    `absent` is what the schema fills an array with if a file lacks it or the record around it.
    """
    if isinstance(node, LeastSquares):
        root, weights = jax.eval_shape(_unpadded, node) if rebuild else _unpadded(node)
        root = function(f"{name}/root", root, False, absent)
        weights = function(f"{name}/weights", weights, False, absent)
        return least_squares.assemble(jnp.asarray(root), jnp.asarray(weights)) if rebuild else node
    if jax.tree_util.all_leaves([node]):
        return function(name, node, False, absent)
    if not is_record(node):
        children, structure = jax.tree.flatten_with_path(
            node, is_leaf=lambda child: child is not node
        )
        named = [(f"{name}/{jax.tree_util.keystr(path, simple=True)}", a) for path, a in children]
        mapped = [_map_named(function, path, child, rebuild, absent) for path, child in named]
        return jax.tree.unflatten(structure, mapped)
    static = {f.name: f.metadata.get("static") for f in dataclasses.fields(node)}
    # A class that is not in the schema is a user's, and is stored under its own names.
    entry, values = ENTRIES.get(type(node)) or Entry(type(node), " ".join(static)), {}
    for key, attribute in entry.attributes.items():
        path, value, filler = f"{name}/{key}", vars(node)[attribute], entry.absent.get(key, absent)
        values[attribute] = (
            function(path, value, True, filler)
            if static[attribute]
            else _map_named(function, path, value, rebuild, filler)
        )
    return dataclasses.replace(node, **values)


def _unpadded(layer: LeastSquares) -> tuple[jax.Array, jax.Array]:
    layer = jax.tree.map(jnp.asarray, layer)
    return layer.root, layer.weights
