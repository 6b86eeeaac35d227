"""Enforce the shape annotations, and no others: bad arguments must get jbels's own messages."""

import dataclasses
import typing

import beartype
import jaxtyping


def has_shape(annotation):
    """Tell whether an annotation is, or holds, one such as `Float[Array, "rows features"]`."""
    if isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray):
        return True
    return any(map(has_shape, typing.get_args(annotation)))


def check_shapes(function):
    """Records are also built around batches and placeholders, so `check_fields` checks those."""
    shaped = {k: v for k, v in function.__annotations__.items() if has_shape(v)}
    function.__annotations__ = {} if function.__name__ == "__init__" else shaped
    return beartype.beartype(function)


def check_fields(record):
    """Check the arrays of a record, and of those inside it, against their annotations."""
    with jaxtyping.jaxtyped("context"):
        for field in dataclasses.fields(record):
            value = getattr(record, field.name)
            assert not has_shape(field.type) or isinstance(value, field.type), (field, value)
    for value in vars(record).values():
        inner = value.values() if isinstance(value, dict) else [value]
        for part in (part for own in inner for part in (own if type(own) is tuple else [own])):
            if dataclasses.is_dataclass(part):
                check_fields(part)
