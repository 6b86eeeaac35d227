"""Prediction intervals at any level, and quantiles, from those that have been calibrated."""

import functools
import statistics
from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.answers.spreads import NORMAL, PROBABILITIES
from jbels.core.checks import check_number
from jbels.core.chunk import INTERVAL_LEVELS, INTERVAL_SIGMAS, sigmas_at
from jbels.data.columns import Columns

Quantiles = float | str | Sequence[float]


def check_level(level: float, outputs: Container[str]) -> None:
    """`outputs` are the names of what the learner gives."""
    check_number("level", level, INTERVAL_LEVELS[0], INTERVAL_LEVELS[-1])
    if "deviation" not in outputs:
        raise ValueError("a level is for intervals, which only KalmanBELS in regression gives")


def read_quantiles(given: Quantiles) -> tuple[float, ...]:
    """Take a probability, several, or a text such as "0.5,0.95"."""
    parts = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
    try:
        return tuple(dict.fromkeys(map(float, parts)))
    except (TypeError, ValueError):
        raise ValueError(f"quantiles must be numbers such as 0.5,0.95, not {given!r}") from None


def check_quantiles(quantiles: Sequence[float], outputs: Container[str]) -> None:
    for probability in quantiles:
        check_number("a quantile", probability, PROBABILITIES[0], PROBABILITIES[-1])
    if quantiles and "deviation" not in outputs:
        raise ValueError("quantiles are for regression, with KalmanBELS or with --series")


def with_bounds(
    answers: Columns, level: float, offset: NDArray, quantiles: Sequence[float] = ()
) -> Columns:
    """Add "lower", "upper" and any "quantiles", to answers that have a "deviation" or "offsets".

    All lack the targets' `offset`, and are not negative unless the "least" target so far was.
    A learner of the user's that gives no "margins" is taken to have normal errors.
    """
    if not answers.keys() & {"deviation", "offsets"}:
        return answers
    answers, prediction = dict(answers), answers["prediction"]
    margins, offsets = answers.pop("margins", None), answers.pop("offsets", None)
    floor = np.where(answers["least"] + offset >= 0, 0 - offset, -np.inf).astype(prediction.dtype)

    def quantile(probability: float) -> NDArray:
        sigmas, weights = _interpolation(probability, offsets is not None)
        if offsets is not None:
            terms = (weights[i] * offsets[:, i, None] for i in np.flatnonzero(weights))
            margin = sum(terms, np.zeros_like(prediction)).astype(prediction.dtype)
        elif margins is not None:
            margin = (margins * weights[:, None].astype(margins.dtype)).sum(axis=1)
        else:
            margin = sigmas * answers["deviation"]
        return np.maximum(prediction + margin, floor)

    lower, upper = quantile((1 - level) / 2), quantile((1 + level) / 2)
    if offsets is not None:
        # The mean of a quantity that is nearly always 0 may lie above such a quantile.
        lower, upper = np.minimum(lower, prediction), np.maximum(upper, prediction)
        grain = np.where(answers["scale"] > 0, 1e-3 * answers["scale"], answers.pop("grain"))
        upper = np.maximum(upper, lower + grain[:, None].astype(upper.dtype))
        answers["deviation"] = (quantile(0.95) - quantile(0.05)) / (2 * INTERVAL_SIGMAS)
    if quantiles:
        answers["quantiles"] = np.stack([*map(quantile, quantiles)], axis=1)
    return answers | {"lower": lower, "upper": upper}


@functools.lru_cache(64)
def _interpolation(probability: float, by_offsets: bool) -> tuple[float, NDArray]:
    """Return a quantile in normal deviations, and its weight on each offset or on each margin."""
    sigmas = statistics.NormalDist().inv_cdf(probability)
    if by_offsets:
        return sigmas, np.array([np.interp(sigmas, NORMAL, row) for row in np.eye(len(NORMAL))])
    knots = np.append(0, sigmas_at(INTERVAL_LEVELS))
    weights = [np.interp(abs(sigmas), knots, row) for row in np.eye(len(knots))[1:]]
    return sigmas, np.sign(sigmas) * np.array(weights)


def hiding_offset(answers: Columns, offset: NDArray) -> Columns:
    """A target's offset comes from labels, so a row that comes before any must not show it."""
    cold, nothing = answers["cold"][:, None], -offset
    shift = np.where(cold, nothing - answers["prediction"], 0)
    moved = {name: answers[name] + shift for name in answers.keys() & {"lower", "upper"}}
    if "quantiles" in answers:
        moved["quantiles"] = answers["quantiles"] + shift[:, None]
    return answers | moved | {"prediction": np.where(cold, nothing, answers["prediction"])}
