"""Settings that are values of a type of their own, such as a vote or a drift detector.

A part is a `record` inside a config. As text it is spelled as the call that builds it, such as
`SoftVote(temperature=0.5)`, on the command line and in JSON. No text is ever run as code.
"""

import ast
import dataclasses
from typing import ClassVar, TypeVar

import jax
import numpy as np

from jbels.core.checks import check_choice
from jbels.core.pytree import Tree

T = TypeVar("T")
# Every part and every learner's config, by its class's name and by `stored_name`. The latest
# class of a name has it, so that a notebook's cell can be run again.
KINDS: dict[str, type] = {}


class Part:
    """The base of parts, and of the configs that hold them. A part may be given as its text."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

    def __init_subclass__(cls) -> None:
        add_kind(cls)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, str) and is_record(self.__dataclass_fields__[name].default):
                vars(self)[name] = parse(value)

    def __str__(self) -> str:
        return spell(self)


def add_kind(kind: type) -> None:
    KINDS[kind.__name__] = KINDS[stored_name(kind)] = kind


def stored_name(kind: type) -> str:
    """Return a name by which no class of a user's can stand in for one of ours."""
    return f"jbels.{kind.__name__}" if kind.__module__.startswith("jbels.") else kind.__name__


def is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def parts_of(config: object) -> dict[str, Tree]:
    """Return the fields that are parts, or other learners' configs."""
    statics = {k for k, field in _fields(config).items() if field.metadata.get("static")}
    return {k: v for k, v in vars(config).items() if is_record(v) and k not in statics}


def check_part(name: str, value: object, base: type) -> None:
    """Check that a field holds a part that can be compiled."""
    if not isinstance(value, base):
        hint = f": write {value.__name__}()" if isinstance(value, type) else ""
        raise ValueError(f"{name} must be a {base.__name__}, not {value!r}{hint}")
    kind = type(value).__name__
    if jax.tree_util.all_leaves([value]):
        raise ValueError(f"{kind} must be decorated with jbels.extend.record")
    for path, leaf in jax.tree.leaves_with_path(value):
        if not isinstance(leaf, jax.Array) and np.asarray(leaf).dtype.kind not in "iuf":
            field = jax.tree_util.keystr(path)
            raise ValueError(f"{kind}{field} must be a number, or be declared static")


def fields_by_path(config: object) -> dict[str, Tree]:
    """Return a config's fields, and those of its parts under names such as `vote.temperature`."""
    inner = parts_of(config).items()
    paths = {f"{name}.{k}": v for name, part in inner for k, v in fields_by_path(part).items()}
    return vars(config) | paths


def with_fields(config: T, values: dict[str, Tree]) -> T:
    """Return a config with other values for some of `fields_by_path`. Whole parts go in first."""
    changed: Tree = config
    for path in sorted(values, key=lambda path: path.count(".")):
        check_choice(f"a field of {type(config).__name__}", path, fields_by_path(changed))
        name, dot, rest = path.partition(".")
        value = with_fields(vars(changed)[name], {rest: values[path]}) if dot else values[path]
        changed = dataclasses.replace(changed, **{name: value})
    return changed


def title(config: object) -> str:
    """Return a config's name, with the kinds of its parts where they are not the default's."""
    swapped = [
        f"{name}={title(part)}"
        for name, part in parts_of(config).items()
        if title(part) != type(_fields(config)[name].default).__name__
    ]
    return type(config).__name__ + (f"({', '.join(swapped)})" if swapped else "")


def spell(config: object) -> str:
    """Return the text from which `parse` builds a config again. Defaults are left out."""

    def spelled(value: object) -> str:
        if isinstance(value, np.generic | np.ndarray | jax.Array):
            return str(value)
        return spell(value) if is_record(value) else repr(value)

    texts = {name: spelled(value) for name, value in vars(config).items()}
    given = [f"{k}={v}" for k, v in texts.items() if v != spelled(_fields(config)[k].default)]
    return f"{type(config).__name__}({', '.join(given)})"


def parse(text: str) -> Tree:
    """Build a part or a config from `NAME`, or from `NAME(FIELD=VALUE, ...)`."""
    try:
        return _build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"cannot read {text!r} as NAME(FIELD=VALUE, ...): {cause}") from None


def _build(node: ast.expr) -> Tree:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    usable = {name: kind for name, kind in KINDS.items() if dataclasses.is_dataclass(kind)}
    if (name := ast.unparse(call.func)) not in usable:
        known = ", ".join(sorted(filter(str.isidentifier, usable)))
        raise ValueError(f"there is no {name}; there are {known}")
    if call.args:
        raise ValueError("each value needs the name of its field")
    return usable[name](**{str(given.arg): _value(given.value) for given in call.keywords})


def _value(node: ast.expr) -> object:
    if isinstance(node, ast.Name) and node.id == "inf":
        return float("inf")
    return _build(node) if isinstance(node, ast.Call | ast.Name) else ast.literal_eval(node)


def _fields(config: Tree) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(config)}
