"""The geometry of the page's charts, in percent of the plot from its top left corner."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MAX_POINTS = 400


@dataclasses.dataclass(frozen=True)
class Chart:
    """`lines` has the points of each curve. A tick is a place and its text."""

    lines: dict[str, str]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[float]


def chart(
    curves: dict[str, tuple[NDArray, NDArray]],
    x_ticks: dict[float, str],
    y_format: str,
    least_step: float,
    marks: Sequence[float] = (),
    from_zero: bool = True,
) -> Chart:
    """The first and the last of `x_ticks` are the ends of the plot."""
    values = np.concatenate([y for _, y in curves.values()])
    values = values[np.isfinite(values)]
    high = values.max(initial=0)
    ticks = round_ticks(0 if from_zero else values.min(initial=high), high, least_step)

    def across(x: float) -> float:
        return round(float(np.interp(x, [min(x_ticks), max(x_ticks)], [0, 100])), 2)

    def down(y: float) -> float:
        return round(float(np.interp(y, [ticks[0], ticks[-1]], [100, 0])), 2)

    lines = {}
    for name, (x, y) in curves.items():
        kept = np.unique(np.linspace(0, len(x) - 1, MAX_POINTS).round().astype(int))
        lines[name] = " ".join(f"{across(x[i])},{down(y[i])}" for i in kept if np.isfinite(y[i]))
    return Chart(
        lines,
        [(across(x), text) for x, text in x_ticks.items()],
        [(down(y), format(y, y_format)) for y in ticks],
        sorted({round(across(x), 1) for x in marks}),
    )


def round_ticks(low: float, high: float, least_step: float) -> list[float]:
    """Return a few round numbers that span a range."""
    rough = max((high - low) / 5, least_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    last = max(math.ceil(high / step - 1e-9), 1)
    return [i * step for i in range(min(math.floor(low / step + 1e-9), last - 1), last + 1)]
