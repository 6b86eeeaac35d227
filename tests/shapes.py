"""Enforce the shape annotations, and no others: bad arguments must get jbels's own messages."""

import dataclasses
import inspect
import typing

import beartype
import jaxtyping
from jaxtyping import jaxtyped


def has_shape(annotation):
    """Tell whether an annotation is, or holds, one such as `Float[Array, "rows features"]`."""
    if isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray):
        return True
    return any(map(has_shape, typing.get_args(annotation)))


def check_shapes(function):
    function.__annotations__ = {k: v for k, v in function.__annotations__.items() if has_shape(v)}
    return beartype.beartype(function)


def where_shaped(typechecker):
    """Like `jaxtyped`, which is slow, but leave alone what has no shape to check.

    Records are also built around batches and placeholders, so `check_fields` checks those.
    """

    def decorate(target):
        shaped = inspect.isfunction(target) and any(map(has_shape, target.__annotations__.values()))
        return jaxtyped(target, typechecker=typechecker) if shaped else target

    return decorate


def checked(*packages):
    """Return a context in which these packages are imported with checks of their shapes."""
    # The hook puts this name on every function and class, and on an inner one at each call.
    jaxtyping.jaxtyped = where_shaped
    return jaxtyping.install_import_hook(packages, "tests.shapes.check_shapes")


def check_fields(record):
    """Check the arrays of a record, and of those inside it, against their annotations."""
    with jaxtyped("context"):
        for field in dataclasses.fields(record):
            value = getattr(record, field.name)
            assert not has_shape(field.type) or isinstance(value, field.type), (field, value)
    for value in vars(record).values():
        inner = value.values() if isinstance(value, dict) else [value]
        for part in (part for own in inner for part in (own if type(own) is tuple else [own])):
            if dataclasses.is_dataclass(part):
                check_fields(part)
