"""The shape with which a state starts and to which it grows, within the memory limit."""

import math
from typing import Any

import jax

from jbels.data.limits import Limits
from jbels.evaluation import devices
from jbels.learners.functional import init
from jbels.learners.protocol import Shape


def fresh_state(config: Any, seed: int, shape: Shape, limits: Limits | None = None) -> Any:
    outputs: dict[str, Any] = {
        "n_targets" if shape.regression else "n_classes": max(shape.n_outputs, 1)
    }

    def make(key: jax.Array) -> Any:
        return init(config, key, max(shape.n_features, 1), **outputs)

    if limits:
        check_size(jax.eval_shape(make, jax.random.key(seed)), limits)
    return make(jax.random.key(seed))


def larger_sizes(has: Shape, n_features: int, n_outputs: int) -> dict[str, int]:
    """Return what to `grow` to, if anything. The margin is wide, as each shape is a new compile."""
    sizes = {}
    if n_features > has.n_features:
        sizes["n_features"] = max(n_features, has.n_features + max(has.n_features // 2, 16))
    if n_outputs > has.n_outputs:
        sizes["n_classes"] = max(n_outputs, 2 * has.n_outputs, 8)
    return sizes


def check_size(like: Any, limits: Limits, n_members: int = 1) -> None:
    megabytes = n_members * devices.size_in_bytes(like) / 1e6
    owner = "the model" if n_members == 1 else f"{n_members:,} models"
    subject = f"{owner} would take {math.ceil(megabytes):,} MB, which is over {{}} MB"
    limits.enforce("max_model_mb", megabytes, subject, "make it smaller, or ")
