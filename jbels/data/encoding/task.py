"""Decide from the first rows whether the target is a class or a quantity, or refuse it."""

import shlex

import numpy as np

from jbels.data.encoding import numbers
from jbels.data.encoding.categories import Coded
from jbels.data.encoding.dates import looks_like_date
from jbels.data.encoding.roles import Roles
from jbels.data.table import Block, Table

# Past so many different numbers in the first rows, or so many with fractions, it is a quantity.
MANY_WHOLE, MANY_FRACTIONS = 100, 20


def choose_task(table: Table, sample: Block, roles: Roles, regresses: bool, eager: bool) -> str:
    """Return the task.

    Args:
        regresses: Whether the learner can do regression.
        eager: Take a target with fractions for a quantity unasked. Otherwise only a source
            that declares its target to be a number can make it one.
    """
    name = roles.target[0]
    if len(roles.target) > 1 and roles.task == "classification":
        raise ValueError("classification takes one target")
    if roles.task == "regression" or len(roles.target) > 1:
        return "regression"
    declared = table.kinds.get(name)
    if name in roles.categorical or declared == "category":
        return "classification"
    keys = {key for key in Coded.of(sample.columns[name]).keys if key is not None}
    if declared == "date" or (keys and all(map(looks_like_date, keys))):
        raise ValueError(
            f"the target, column {name!r}, holds dates, which cannot be predicted; "
            "name another with --target"
        )
    unit = numbers.common_unit(list(keys))
    values = np.array([numbers.read_number(key, roles.decimal or ".", unit) for key in keys], float)
    mostly_new = len(keys) > max(MANY_WHOLE, len(sample) / 2)
    if np.isnan(values).sum() > len(keys) / 20:
        if mostly_new and len(keys) > 0.9 * len(sample):
            raise ValueError(
                f"the target, column {name!r}, looks like an id or free text; "
                "name another with --target"
            )
        return "classification"

    fractions = bool((np.floor(values) < values).any())
    many = len(keys) > (MANY_FRACTIONS if fractions or declared else MANY_WHOLE)
    if roles.task is None and regresses and ((eager and fractions) or (declared and many)):
        return "regression"
    if (many and (fractions or not eager) and roles.task is None) or (mostly_new and not eager):
        raise ValueError(
            f"the target, column {name!r}, has {len(keys):,} different numbers in its first "
            f"{len(sample):,} rows; if it is a quantity use --task regression, and if they are "
            f"classes, --categorical {shlex.quote(name)}"
        )
    return "classification"
