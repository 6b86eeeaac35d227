"""Sweeps and rankings."""

import math
from typing import TYPE_CHECKING

import numpy as np

from jbels.core.tables import cell
from jbels.plot.parts import (
    new_axes,
    safe_text,
    ticker,
)
from jbels.studies.ranking import Ranking, behind_the_best
from jbels.studies.results import Comparison, Sweep
from jbels.studies.scoring import LOWER_IS_BETTER

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MAX_LABELS = 15


def heat_map(
    sweep: Sweep, ax: "Axes | None" = None, *, x: str | None = None, y: str | None = None
) -> "Axes":
    """Draw a sweep's metric over two of its axes: the mean over seeds, and the best over the rest.

    The default is its first two. The best cell has a frame, and one that failed is blank.

    >>> import jbels
    >>> ax = heat_map(jbels.sweep(jbels.AOSELM(), "stagger", grid={"ridge": [0.1, 10]}))
    """
    if unknown := {x, y} - {None, *sweep.axes}:
        raise ValueError(f"the sweep has no axis {unknown.pop()!r}; it has {', '.join(sweep.axes)}")
    spare = [name for name in sweep.axes if name not in (x, y)]
    x = x or (spare.pop(0) if spare else "")
    y = y or (spare.pop(0) if spare else "")
    xs, ys = (
        list(dict.fromkeys(run.get(a, "") if a else "" for run in sweep.runs)) for a in (x, y)
    )
    name = next(key for key in sweep.summary[0] if key not in sweep.axes)
    values, cells = np.full((len(ys), len(xs)), np.nan), []
    for row in reversed(sweep.summary):
        cells.append((ys.index(row.get(y, "")), xs.index(row.get(x, ""))))
        values[cells[-1]] = row[name]
    ax = new_axes(ax, (7, 4.5 if y else 2.2))
    colours = "viridis_r" if sweep.metric in LOWER_IS_BETTER else "viridis"
    image = ax.imshow(values, colours, aspect="auto", origin="lower")
    ax.figure.colorbar(image, ax=ax, label=name.replace("_", " "))
    for axis, label, ticks in (ax.xaxis, x, xs), (ax.yaxis, y, ys):
        shown = range(0, len(ticks), len(ticks) // MAX_LABELS + 1)
        axis.set_ticks(shown, [safe_text(cell(ticks[i]), 12) for i in shown])
        axis.set_label_text(label)
        axis.set_visible(bool(label))
    ax.tick_params("x", labelrotation=45 if len(xs) > 8 else 0)
    for (i, j), value in np.ndenumerate(values) if max(values.shape) <= 10 else ():
        dark = sum(image.to_rgba(np.array(value))[:3]) < 1.4 and not math.isnan(value)
        ax.text(j, i, cell(float(value)), ha="center", va="center", size=8, c="w" if dark else "k")
    i, j = cells[-1]
    ax.fill(
        j + np.array([-1, 1, 1, -1]) / 2,
        i + np.array([-1, -1, 1, 1]) / 2,
        fill=False,
        lw=2.5,
        ec="red",
        clip_on=False,
    )
    return ax


def critical_difference(result: Comparison | Ranking, ax: "Axes | None" = None) -> "Axes":
    """Draw mean ranks. Learners in grey are significantly behind the best one.

    They lie outside the band, and Friedman's test has found that the learners differ.

    >>> import jbels
    >>> ax = critical_difference(jbels.rank({"a": [0.9, 0.8], "b": [0.7, 0.6]}))
    """
    ranking = result.ranking if isinstance(result, Comparison) else result
    names, ranks = list(ranking.mean_ranks), np.array(list(ranking.mean_ranks.values()))
    ax, edge = new_axes(ax, (7, 1.6 + 0.36 * len(names))), ranks[0] + ranking.critical_difference
    ax.axvspan(ranks[0], edge, color="C0", alpha=0.15, linewidth=0)
    behind = behind_the_best(ranking)
    ax.scatter(
        ranks, range(len(names)), c=["grey" if n in behind else "C0" for n in names], zorder=3
    )
    for index, rank in enumerate(ranks):
        ax.annotate(f"{rank:.2f}", (rank, index), (7, 2), textcoords="offset points", size=8)
    ax.set_yticks(range(len(names)), [safe_text(name) for name in names])
    ax.set(xlim=(0.8, len(names) + 0.6), ylim=(len(names) - 0.5, -0.7), xlabel="Mean rank")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.grid(axis="y", linewidth=0.4)
    heading = f"Critical difference {ranking.critical_difference:.2f} at {ranking.alpha:g}"
    ax.set_title(f"{heading}\nFriedman p = {ranking.p_value:.2g}", size=10)
    return ax
