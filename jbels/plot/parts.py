"""What the pictures share: axes, labels and marks."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jbels.core.extras import require
from jbels.core.tables import cell
from jbels.evaluation.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ticker = require("matplotlib.ticker", "plot")

MAX_LINES, MAX_SHIFTS = 30, 8
TRUE_DRIFT = "True drift"
PERCENT = ticker.PercentFormatter


def new_axes(ax: "Axes | None", size: tuple[float, float] = (9, 3.6)) -> "Axes":
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def safe_text(name: object, width: int = 28) -> str:
    """Keep a user's name from being read as a formula, or hidden from the legend, and wrap it."""
    wrapped = textwrap.fill(cell(name), width, max_lines=2, placeholder="...")
    return "\N{ZERO WIDTH SPACE}" * wrapped.startswith("_") + wrapped.replace("$", r"\$")


def settled(rows: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """Leave out the very first points, whose windows hold so few rows that they set the scale."""
    kept = rows >= min(100, rows.max(initial=0) // 10)
    return rows[kept], values[kept]


def mark_drifts(ax: "Axes", drifts: NDArray) -> None:
    """A few drifts are lines, and many are ticks at the foot, which hide nothing."""
    if len(drifts):
        top, transform = 1 if len(drifts) <= MAX_LINES else 0.03, ax.get_xaxis_transform()
        style: dict = {"color": "C3", "linewidth": 0.8, "alpha": 0.6, "zorder": 1}
        ax.vlines(drifts, 0, top, transform=transform, label="Drift signal", **style)


def mark_shifts(ax: "Axes", report: Report) -> None:
    """Name the columns that moved, if they are few."""
    names: dict[int, list[str]] = {}
    for shift in report.column_drifts:
        names.setdefault(shift["row"], []).append(shift["column"])
    if 0 < len(names) <= MAX_SHIFTS:
        transform, style = ax.get_xaxis_transform(), {"color": "C2", "linewidth": 0.8, "zorder": 1}
        ax.vlines([*names], 0, 1, transform=transform, label="A column moved", **style)  # type: ignore[arg-type]
        for row, columns in names.items():
            text = safe_text(", ".join(columns), 20)
            ax.text(
                row, 0.02, text, transform=transform, rotation=90, ha="right", va="bottom", size=8
            )


def mark_true_drifts(ax: "Axes", drifts: ArrayLike) -> None:
    """A triangle at the top shows a true drift even where a signal covers its line."""
    rows = np.asarray(drifts)
    if len(rows := rows[rows <= ax.dataLim.x1]):
        transform, is_first = (
            ax.get_xaxis_transform(),
            TRUE_DRIFT not in ax.get_legend_handles_labels()[1],
        )
        if len(rows) <= MAX_LINES:
            ax.vlines(rows, 0, 1, "0.3", "dashed", transform=transform, linewidth=0.7, zorder=0.9)
        style: dict = {"marker": "v", "color": "0.3", "s": 25, "clip_on": False}
        ax.scatter(
            rows, np.ones(len(rows)), transform=transform, label=TRUE_DRIFT * is_first, **style
        )


def over_rows(ax: "Axes", label: str) -> "Axes":
    ax.set(xlabel="Rows", ylabel=label)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    ax.grid(linewidth=0.4, alpha=0.5)
    if ax.lines:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
