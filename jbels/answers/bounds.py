"""Prediction intervals at any level, from those that the learner calibrates."""

import functools
from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_number
from jbels.core.chunk import INTERVAL_LEVELS, sigmas_at
from jbels.data.columns import Columns


def check_level(level: float, outputs: Container[str]) -> None:
    """`outputs` are the names of what the learner gives."""
    check_number("level", level, INTERVAL_LEVELS[0], INTERVAL_LEVELS[-1])
    if "deviation" not in outputs:
        raise ValueError("a level is for intervals, which only KalmanBELS in regression gives")


def with_bounds(answers: Columns, level: float, offset: NDArray) -> Columns:
    """Add "lower" and "upper", if there is a "deviation". All lack the targets' `offset`.

    They are not negative unless the "least" target so far was.
    A learner of the user's that gives no "margins" is taken to have normal errors.
    """
    if "deviation" not in answers:
        return answers
    answers, (sigmas, weights) = dict(answers), _interpolation(level)
    if (margins := answers.pop("margins", None)) is None:
        margin = sigmas * answers["deviation"]
    else:
        margin = (margins * weights[:, None].astype(margins.dtype)).sum(axis=1)
    floor = np.where(answers["least"] + offset >= 0, 0 - offset, -np.inf).astype(margin.dtype)
    answers["lower"] = np.maximum(answers["prediction"] - margin, floor)
    answers["upper"] = np.maximum(answers["prediction"] + margin, floor)
    return answers


@functools.lru_cache(16)
def _interpolation(level: float) -> tuple[float, NDArray]:
    """Return a level in normal deviations, and its weight on each of `INTERVAL_LEVELS`."""
    [sigmas], knots = sigmas_at((level,)), sigmas_at(INTERVAL_LEVELS)
    return float(sigmas), np.array([np.interp(sigmas, knots, row) for row in np.eye(len(knots))])


def hiding_offset(answers: Columns, offset: NDArray) -> Columns:
    """A target's offset comes from labels, so a row that comes before any must not show it."""
    cold, nothing = answers["cold"][:, None], -offset
    shift = np.where(cold, nothing - answers["prediction"], 0)
    moved = {name: answers[name] + shift for name in answers.keys() & {"lower", "upper"}}
    return answers | moved | {"prediction": np.where(cold, nothing, answers["prediction"])}
