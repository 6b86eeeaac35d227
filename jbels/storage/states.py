"""A learner's state as named arrays, free of the padding that its kernels like."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbels.evaluation.model import plain_config
from jbels.layers import least_squares
from jbels.layers.least_squares import LeastSquares
from jbels.learners.functional import init
from jbels.learners.registry import NAMES, learner_of_state, name_of
from jbels.storage.archive import Arrays


class UnknownField(Exception):
    """The checkpoint is sound, but comes from a release that has more to it."""


def pack(state: Any, arrays: Arrays) -> dict[str, Any]:
    """Add a state, or a batch of them from `vmap`, to `arrays`, and return its description."""
    learner_of_state(state)
    statics: dict[str, Any] = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, LeastSquares):
            visit(f"{name}/root", node.root)
            visit(f"{name}/weights", node.weights)
        elif dataclasses.is_dataclass(node):
            for field in dataclasses.fields(node):
                if field.metadata.get("static"):
                    statics[f"{name}/{field.name}"] = getattr(node, field.name)
                else:
                    visit(f"{name}/{field.name}", getattr(node, field.name))
        elif not jax.tree_util.all_leaves([node]):
            for path, child in _children(node)[0]:
                visit(f"{name}/{jax.tree_util.keystr(path, simple=True)}", child)
        else:
            arrays[name] = np.asarray(node)

    visit("state", jax.device_get(state))
    fields = vars(plain_config(state.config))
    return {
        "learner": name_of(state.config),
        "config": {name: _plain(value) for name, value in fields.items()},
        "shape": {name: getattr(state, name) for name in ("n_features", "n_classes", "n_targets")},
        "statics": {k: _plain(v) for k, v in statics.items() if not k.startswith("state/config/")},
    }


def unpack(description: dict[str, Any], arrays: Arrays) -> Any:
    """Build a state. A config field that the file lacks takes its default."""
    if description["learner"] not in NAMES:
        raise UnknownField(f"the learner {description['learner']!r} (if it is yours, register it)")
    kind = NAMES[description["learner"]]
    defaults = vars(kind())
    if unknown := description["config"].keys() - defaults.keys():
        raise UnknownField(f"the field {min(unknown)!r}")
    # Numbers come from the arrays, which hold one for each member of a batch.
    leaves = [f.name for f in dataclasses.fields(kind) if not f.metadata.get("static")]
    numbers = [name for name in leaves if isinstance(defaults[name], float)]
    sizes = {k: _hashable(v) for k, v in description["config"].items() if k not in numbers}
    config, shape = kind(**sizes), description["shape"]
    template = jax.eval_shape(lambda: init(config, jax.random.key(0), **shape))
    batch = arrays["state/key"].shape[:-1]

    def leaf(name: str, like: Any) -> Any:
        if name.startswith("state/config/") and name not in arrays:
            return jnp.full(batch, defaults[name.rpartition("/")[2]], like.dtype)
        if arrays[name].shape != batch + like.shape or arrays[name].dtype.kind != like.dtype.kind:
            raise ValueError(f"{name} is {arrays[name].dtype} of shape {arrays[name].shape}")
        return jnp.array(arrays[name].astype(like.dtype, copy=False))

    def build(name: str, like: Any) -> Any:
        if isinstance(like, LeastSquares):
            shapes = jax.eval_shape(lambda layer: (layer.root, layer.weights), like)
            return least_squares.assemble(*map(leaf, (f"{name}/root", f"{name}/weights"), shapes))
        if jax.tree_util.all_leaves([like]):
            return leaf(name, like)
        if not dataclasses.is_dataclass(like) or isinstance(like, type):
            children, structure = _children(like)
            names = (f"{name}/{jax.tree_util.keystr(path, simple=True)}" for path, _ in children)
            return structure.unflatten(map(build, names, (child for _, child in children)))
        values = {}
        for field in dataclasses.fields(like):
            path, value = f"{name}/{field.name}", getattr(like, field.name)
            if field.metadata.get("static"):
                values[field.name] = _hashable(description["statics"].get(path, value))
            else:
                values[field.name] = build(path, value)
        return dataclasses.replace(like, **values)

    return build("state", template)


def warn_of_rounding(arrays: Arrays) -> None:
    double = any(a.dtype == np.float64 for name, a in arrays.items() if name.startswith("state/"))
    if double and jnp.result_type(float) != np.float64:
        message = "the checkpoint is in float64 and is rounded to float32; set JAX_ENABLE_X64=1"
        warnings.warn(message, stacklevel=4)


def _children(container: Any) -> tuple[list, Any]:
    """Flatten a dict, a tuple or `None` by one level."""
    return jax.tree.flatten_with_path(container, is_leaf=lambda node: node is not container)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _hashable(value: Any) -> Any:
    """JSON has made lists of a static field's tuples."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
