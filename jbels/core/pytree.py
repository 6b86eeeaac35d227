"""Immutable records that JAX can trace."""

import dataclasses
import inspect
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jbels.core.tables import html_table, text_table

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is part of the compiled program, such as a size."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen, keyword-only dataclass and a pytree.

    One with a `config` and a `key` is a learner's state, and displays as a table of its parts.
    """
    if {"config", "key"} <= inspect.get_annotations(cls).keys():
        cls.__repr__, cls._repr_html_ = _state_as_text, _state_as_html  # type: ignore
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, kw_only=True)(cls))


def _parts(state: Any) -> list[dict[str, Any]]:
    """List a state's settings, and its arrays without their many values."""
    rows = [{"field": f"config.{k}", "holds": _brief(v)} for k, v in vars(state.config).items()]
    for path, leaf in jax.tree.leaves_with_path(dataclasses.replace(state, config=None)):
        rows.append({"field": jax.tree_util.keystr(path)[1:], "holds": _brief(leaf)})
    return rows


def _brief(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array | np.ndarray) and not isinstance(leaf, jax.core.Tracer):
        return f"{leaf.dtype}{list(leaf.shape)}" if leaf.ndim else leaf.item()
    return leaf


def _state_as_text(state: Any) -> str:
    return f"{type(state).__name__}\n{text_table(_parts(state))}"


def _state_as_html(state: Any) -> str:
    return html_table(_parts(state), type(state).__name__)


def choose(condition: jax.Array, new: T, old: T) -> T:
    """Return `new` where `condition` holds, else `old`, leaf by leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
