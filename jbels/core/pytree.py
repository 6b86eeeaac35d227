"""Immutable records that JAX can trace."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

T = TypeVar("T")
# Arrays in any nest of containers, for which Python has no type.
Tree: TypeAlias = Any


def static(*, default: Any = dataclasses.MISSING) -> Any:  # Typed as `dataclasses.field` is.
    """Declare a field of a `record` that is part of the compiled program, such as a size.

    >>> @record
    ... class Settings:
    ...     size: int = static(default=3)
    >>> jax.tree.leaves(Settings())
    []
    """
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen, keyword-only dataclass and a pytree.

    >>> @record
    ... class Settings:
    ...     rate: float = 0.5
    >>> jax.tree.map(lambda leaf: 2 * leaf, Settings())
    Settings(rate=1.0)
    """
    shows_itself = hasattr(cls, "_repr_html_")
    frozen = dataclasses.dataclass(frozen=True, kw_only=True, repr=not shows_itself)(cls)
    _register(frozen)
    return frozen


def _register(cls: Any) -> None:
    """Do as `jax.tree_util.register_dataclass` does, but keep classes apart.

    Its tree structures are equal for two classes with equal static values and as many leaves, so
    `jit` now and then runs one class's program for the other.
    """
    fields = [field for field in dataclasses.fields(cls) if field.init]
    statics = [field.name for field in fields if field.metadata.get("static")]
    children = [field.name for field in fields if field.name not in statics]
    keys = [*map(jax.tree_util.GetAttrKey, children)]
    names = statics + children

    def flatten(node: object) -> tuple[list, tuple]:
        values = vars(node)
        return [values[name] for name in children], tuple(values[name] for name in statics)

    def flatten_with_keys(node: object) -> tuple[list, tuple]:
        values, static_values = flatten(node)
        return [*zip(keys, values, strict=True)], static_values

    def unflatten(static_values: tuple, values: Iterable) -> object:
        return cls(**dict(zip(names, (*static_values, *values), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def choose(condition: jax.Array, new: T, old: T) -> T:
    """Return `new` where `condition` holds, else `old`, leaf by leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
