"""Checks of settings, with messages that name the setting."""

import math
from collections.abc import Collection
from numbers import Integral

import jax
import numpy as np


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_number(name: str, value: object, least: float, most: float = math.inf) -> None:
    """Check a numeric field, unless it is being traced and so has no value yet."""
    if isinstance(value, jax.core.Tracer):
        return
    number = np.asarray(value)
    is_number = number.ndim == 0 and number.dtype.kind in "iuf"
    if not (is_number and np.isfinite(number) and least <= number <= most):
        bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_ridge(value: object) -> None:
    # Below this, squares of the inverse root would overflow float32.
    check_number("ridge", value, 1e-20, 1e20)


def check_seed(value: object) -> None:
    check_count("seed", value, least=0)
    if isinstance(value, Integral) and int(value) >= 2**32:
        raise ValueError(f"seed must be below 2^32, not {value}")
