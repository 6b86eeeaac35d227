"""The geometry of the page's charts, in percent of the plot from its top left corner."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Chart:
    """`lines` has the points of each curve. A tick is a place and its text.

    Attributes:
        peak: The highest value, if that is above the plot.
    """

    lines: dict[str, str]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[float]
    peak: float | None


def chart(
    x: NDArray,
    curves: dict[str, NDArray],
    x_ticks: dict[float, str],
    y_text: Callable[[float], str],
    least_step: float,
    marks: Sequence[float] = (),
    from_zero: bool = True,
    ceiling: float = math.inf,
) -> Chart:
    """The first and the last of `x_ticks` are the ends of the plot. NaN is not drawn.

    Args:
        ceiling: Values above it do not stretch the plot, and are drawn along its top.
    """
    values = np.concatenate([*curves.values()])
    values = values[np.isfinite(values)]
    peak = float(values.max(initial=0))
    high = values.max(initial=0, where=values <= ceiling) or min(peak, ceiling)
    ticks = round_ticks(0 if from_zero else values.min(initial=high), high, least_step)
    ends = [min(x_ticks), max(x_ticks)]

    def across(x: Sequence[float] | NDArray) -> list[float]:
        return np.interp(np.asarray(x), ends, [0, 100]).round(2).tolist()

    def down(y: Sequence[float] | NDArray) -> list[float]:
        return np.interp(np.asarray(y), [ticks[0], ticks[-1]], [100, 0]).round(2).tolist()

    lines = {}
    for name, y in curves.items():
        points = [f"{a},{b}" for a, b in zip(across(x), down(y), strict=True) if b == b]
        # A line from a lone point to itself shows as a dot.
        lines[name] = " ".join(points * 2 if len(points) == 1 else points)
    return Chart(
        lines,
        [*zip(across([*x_ticks]), x_ticks.values(), strict=True)],
        [*zip(down(ticks), map(y_text, ticks), strict=True)],
        sorted({round(place, 1) for place in across(marks)}),
        peak if peak > ticks[-1] * (1 + 1e-6) else None,
    )


def round_ticks(low: float, high: float, least_step: float) -> list[float]:
    """Return a few round numbers that span a range."""
    rough = max((high - low) / 5, least_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    last = max(math.ceil(high / step - 1e-9), 1)
    return [i * step for i in range(min(math.floor(low / step + 1e-9), last - 1), last + 1)]
