"""A learner's state as named arrays, free of the padding that its kernels like."""

import dataclasses
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jbels.core.chunk import Shape
from jbels.core.pytree import Tree
from jbels.layers import least_squares
from jbels.layers.least_squares import LeastSquares
from jbels.learners.functional import init_with_spec
from jbels.learners.protocol import State
from jbels.learners.registry import NAMES, learner_of, learner_of_state, name_of, plain_config
from jbels.storage import records
from jbels.storage.archive import Arrays, Json
from jbels.storage.records import UnknownName
from jbels.storage.schema import STATES

ENTRIES = {entry.kind: entry for entry in STATES}


def pack(state: State, arrays: Arrays) -> Json:
    """Add a state, or a batch of them from `vmap`, to `arrays`, and return its description."""
    learner_of_state(state)
    statics: Json = {}

    def store(name: str, leaf: Tree, static: bool) -> Tree:
        if not static:
            arrays[name] = np.asarray(leaf)
        elif not name.startswith("state/config/"):
            statics[name] = _plain(leaf)
        return leaf

    _map_named(store, "state", jax.device_get(state), rebuild=False)
    return {
        "learner": name_of(state.config),
        "config": {name: _plain(value) for name, value in vars(plain_config(state.config)).items()},
        "spec": records.pack(state.spec, "spec", arrays),
        "shape": {name: getattr(state, name) for name in ("n_features", "n_classes", "n_targets")},
        "statics": statics,
    }


def unpack(description: Json, arrays: Arrays) -> State:
    """Build a state, and check each array against what its config and its spec call for."""
    if description["learner"] not in NAMES:
        raise UnknownName(f"the learner {description['learner']!r} (if it is yours, register it)")
    kind = NAMES[description["learner"]]
    # Only a registered learner, which has no schema, falls back on its defaults.
    absent: Json = ENTRIES[kind].absent if kind in ENTRIES else vars(kind())
    if unknown := description["config"].keys() - absent.keys():
        raise UnknownName(f"the field {min(unknown)!r}")
    # Numbers come from the arrays, which hold one for each member of a batch.
    leaves = [f.name for f in dataclasses.fields(kind) if not f.metadata.get("static")]
    numbers = [name for name in leaves if isinstance(absent[name], float)]
    sizes = {k: _hashable(v) for k, v in description["config"].items() if k not in numbers}
    config, counts = kind(**{**absent, **sizes}), description["shape"]
    learner_of(config).check(config)
    n_outputs, regression = counts["n_classes"] or counts["n_targets"], not counts["n_classes"]
    shape, spec = Shape(counts["n_features"], n_outputs, regression), description["spec"]
    template = init_with_spec.eval_shape(config, jax.random.key(0), shape, records.unpack(spec, {}))
    batch = arrays["state/key"].shape[:-1]

    def restore(name: str, like: Tree, static: bool) -> Tree:
        if static:
            return _hashable(description["statics"].get(name, like))
        if name not in arrays and (name.startswith("state/config/") or like.size == 0):
            return jnp.full(batch + like.shape, absent.get(name.rpartition("/")[2], 0), like.dtype)
        if arrays[name].shape != batch + like.shape or arrays[name].dtype.kind != like.dtype.kind:
            raise ValueError(f"{name} is {arrays[name].dtype} of shape {arrays[name].shape}")
        return jnp.array(arrays[name].astype(like.dtype, copy=False))

    return _map_named(restore, "state", template)


def warn_of_rounding(arrays: Arrays) -> None:
    double = any(a.dtype == np.float64 for name, a in arrays.items() if name.startswith("state/"))
    if double and jnp.result_type(float) != np.float64:
        message = "the checkpoint is in float64 and is rounded to float32; set JAX_ENABLE_X64=1"
        warnings.warn(message, stacklevel=4)


def _map_named(function: Callable, name: str, node: Tree, rebuild: bool = True) -> Tree:
    """Apply `function(name on disk, value, is_static)` to each array and static field."""
    if isinstance(node, LeastSquares):
        parts = jax.eval_shape(_unpadded, node) if rebuild else _unpadded(node)
        root, weights = map(function, (f"{name}/root", f"{name}/weights"), parts, (False, False))
        return least_squares.assemble(root, weights) if rebuild else node
    if jax.tree_util.all_leaves([node]):
        return function(name, node, False)
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda own: own is not node)
        return jax.tree.unflatten(
            structure,
            [
                _map_named(
                    function, f"{name}/{jax.tree_util.keystr(path, simple=True)}", own, rebuild
                )
                for path, own in children
            ],
        )
    static = {f.name: f.metadata.get("static") for f in dataclasses.fields(node)}
    # A class that is not in the schema is a user's, and is stored under its own names.
    entry, values = ENTRIES.get(type(node)), {}
    for key, own in (entry.attributes if entry else {own: own for own in static}).items():
        path, value = f"{name}/{key}", vars(node)[own]
        values[own] = (
            function(path, value, True)
            if static[own]
            else _map_named(function, path, value, rebuild)
        )
    return dataclasses.replace(node, **values)


def _unpadded(layer: LeastSquares) -> tuple[jax.Array, jax.Array]:
    layer = jax.tree.map(jnp.asarray, layer)
    return layer.root, layer.weights


def _plain(value: object) -> Json:
    return value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value


def _hashable(value: Json) -> object:
    """JSON has made lists of a static field's tuples."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
