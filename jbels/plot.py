"""Pictures of results. Each function takes an `Axes`, or makes one, and returns it."""

import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jbels.core.chunk import Output
from jbels.core.extras import require
from jbels.core.parts import title
from jbels.core.tables import cell
from jbels.evaluation.report import Report
from jbels.studies.ranking import Ranking, behind_the_best
from jbels.studies.results import Comparison, Sweep
from jbels.studies.scoring import LOWER_IS_BETTER

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ticker = require("matplotlib.ticker", "plot")

__all__ = ["accuracy", "critical_difference", "heat_map", "memory", "occupancy", "reliability"]

MAX_POINTS, MAX_LINES, MAX_LABELS = 2000, 30, 15
TRUE_DRIFT = "True drift"
PERCENT = ticker.PercentFormatter


def accuracy(
    result: Report | Comparison,
    ax: "Axes | None" = None,
    *,
    stream: str | None = None,
    true_drifts: ArrayLike = (),
) -> "Axes":
    """Draw accuracy over a sliding window, or the MAE in regression, with drifts marked.

    For a comparison it draws each learner's first seed on one `stream`, by default the first.
    `true_drifts`, such as those from `jbels.data.drifts`, are drawn beside the learner's signals.

    >>> import jbels
    >>> report = jbels.evaluate(jbels.AOSELM(), "stagger")
    >>> ax = accuracy(report, true_drifts=jbels.data.drifts("stagger"))
    """
    ax = _axes(ax)
    if isinstance(result, Comparison):
        streams = list(dict.fromkeys(run["stream"] for run in result.runs))
        if (stream := stream or streams[0]) not in streams:
            raise ValueError(f"there is no stream {stream!r}; there are {', '.join(streams)}")
        regression = "mae" in result.runs[0]
        for run, curve in zip(result.runs, result.curves, strict=True):
            if (run["stream"], run["seed"]) == (stream, result.runs[0]["seed"]) and not run[
                "error"
            ]:
                style = ":" if run["learner"] in ("no-change", "majority") else "-"
                ax.plot(*_settled(*curve), style, linewidth=1.1, label=_text(run["learner"]))
        ax.set_title(_text(stream, 60))
    else:
        regression = result.task == "regression"
        values = result.window_mae if regression else result.window_accuracy
        name = _text(title(result.config))
        ax.plot(*_settled(result.window_rows, values), linewidth=1.1, label=name)
        _mark(ax, result.drifts)
    _mark_true(ax, true_drifts)
    if not regression:
        ax.yaxis.set_major_formatter(PERCENT(1))
    return _over_rows(ax, f"{'MAE' if regression else 'Accuracy'} over a sliding window")


def memory(report: Report, ax: "Axes | None" = None, *, true_drifts: ArrayLike = ()) -> "Axes":
    """Draw the length of memory that KalmanBELS favours, with its signals and any `true_drifts`.

    >>> import jbels
    >>> ax = memory(jbels.evaluate(jbels.KalmanBELS(trees=False), "stagger"))
    """
    if not len(report.window_memory):
        raise ValueError("only KalmanBELS reports a favoured memory")
    ax = _axes(ax)
    ax.semilogy(report.insight_rows, report.window_memory, linewidth=1.1, label="KalmanBELS")
    _mark(ax, report.drifts)
    _mark_true(ax, true_drifts)
    return _over_rows(ax, "Favoured memory (rows)")


def occupancy(
    result: Report | Output, ax: "Axes | None" = None, *, true_drifts: ArrayLike = ()
) -> "Axes":
    """Draw how many of BELS's heads vote and wait, from a report or the outputs of `scan`.

    >>> import jbels
    >>> ax = occupancy(jbels.evaluate(jbels.BELS(n_enhancement=1, chunk_size=50), "stagger"))
    """
    if isinstance(result, Report) and len(result.window_heads):
        rows, counts = result.insight_rows, [result.window_heads, result.window_pooled]
    elif isinstance(result, Output) and result.n_heads is not None and result.n_heads.ndim == 1:
        n_chunks, size = result.prediction.shape
        kept = np.arange(0, n_chunks, n_chunks // MAX_POINTS + 1)
        rows, counts = kept * size, [np.asarray(a)[kept] for a in (result.n_heads, result.n_pooled)]
    else:
        raise ValueError(
            "only BELS has an ensemble and a pool: give its report, or a scan's output"
        )
    ax = _axes(ax)
    for label, values in zip(("Ensemble", "Pool"), counts, strict=True):
        ax.plot(rows, values, linewidth=1.1, label=label)
    ax.set_ylim(bottom=0)
    _mark_true(ax, true_drifts)
    return _over_rows(ax, "Heads")


def reliability(report: Report, ax: "Axes | None" = None) -> "Axes":
    """Draw accuracy against confidence. A dot's area shows its share of the rows.

    >>> import jbels
    >>> ax = reliability(jbels.evaluate(jbels.AOSELM(), "stagger"))
    """
    if report.task == "regression":
        raise ValueError("a reliability diagram is for classification")
    ax, (rows, confidence, right) = (
        _axes(ax, (6, 5)),
        report.reliability[report.reliability[:, 0] > 0].T,
    )
    if not any(line.get_label() == "Calibrated" for line in ax.lines):
        ax.plot([0, 1], [0, 1], ":", color="grey", label="Calibrated")
    label = f"{_text(title(report.config))}, error {report.calibration_error:.3f}"
    [line] = ax.plot(confidence, right, linewidth=1.1, label=label)
    ax.scatter(
        confidence, right, 8 + 400 * rows / rows.sum(), color=line.get_color(), clip_on=False
    )
    ax.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PERCENT(1))
    ax.legend(loc="lower right", frameon=False)
    return ax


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
    values, places = np.full((len(ys), len(xs)), np.nan), []
    for row in reversed(sweep.summary):
        places.append((ys.index(row.get(y, "")), xs.index(row.get(x, ""))))
        values[places[-1]] = row[name]
    ax = _axes(ax, (7, 4.5 if y else 2.2))
    colours = "viridis_r" if sweep.metric in LOWER_IS_BETTER else "viridis"
    image = ax.imshow(values, colours, aspect="auto", origin="lower")
    ax.figure.colorbar(image, ax=ax, label=name.replace("_", " "))
    for axis, label, ticks in (ax.xaxis, x, xs), (ax.yaxis, y, ys):
        shown = range(0, len(ticks), len(ticks) // MAX_LABELS + 1)
        axis.set_ticks(shown, [_text(cell(ticks[i]), 12) for i in shown])
        axis.set_label_text(label)
        axis.set_visible(bool(label))
    ax.tick_params("x", labelrotation=45 if len(xs) > 8 else 0)
    for (i, j), value in np.ndenumerate(values) if max(values.shape) <= 10 else ():
        dark = sum(image.to_rgba(np.array(value))[:3]) < 1.4 and not math.isnan(value)
        ax.text(j, i, cell(float(value)), ha="center", va="center", size=8, c="w" if dark else "k")
    i, j = places[-1]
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
    ax, edge = _axes(ax, (7, 1.6 + 0.36 * len(names))), ranks[0] + ranking.critical_difference
    ax.axvspan(ranks[0], edge, color="C0", alpha=0.15, linewidth=0)
    behind = behind_the_best(ranking)
    ax.scatter(
        ranks, range(len(names)), c=["grey" if n in behind else "C0" for n in names], zorder=3
    )
    for place, rank in enumerate(ranks):
        ax.annotate(f"{rank:.2f}", (rank, place), (7, 2), textcoords="offset points", size=8)
    ax.set_yticks(range(len(names)), [_text(name) for name in names])
    ax.set(xlim=(0.8, len(names) + 0.6), ylim=(len(names) - 0.5, -0.7), xlabel="Mean rank")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.grid(axis="y", linewidth=0.4)
    heading = f"Critical difference {ranking.critical_difference:.2f} at {ranking.alpha:g}"
    ax.set_title(f"{heading}\nFriedman p = {ranking.p_value:.2g}", size=10)
    return ax


def _axes(ax: "Axes | None", size: tuple[float, float] = (9, 3.6)) -> "Axes":
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def _text(name: object, width: int = 28) -> str:
    """Keep a user's name from being read as a formula, or hidden from the legend, and wrap it."""
    wrapped = textwrap.fill(cell(name), width, max_lines=2, placeholder="...")
    return "\N{ZERO WIDTH SPACE}" * wrapped.startswith("_") + wrapped.replace("$", r"\$")


def _settled(rows: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """Leave out the very first points, whose windows hold so few rows that they set the scale."""
    kept = rows >= min(100, rows.max(initial=0) // 10)
    return rows[kept], values[kept]


def _mark(ax: "Axes", drifts: NDArray) -> None:
    """A few drifts are lines, and many are ticks at the foot, which hide nothing."""
    if len(drifts):
        top, place = 1 if len(drifts) <= MAX_LINES else 0.03, ax.get_xaxis_transform()
        style: dict = {"color": "C3", "linewidth": 0.8, "alpha": 0.6, "zorder": 1}
        ax.vlines(drifts, 0, top, transform=place, label="Drift signal", **style)


def _mark_true(ax: "Axes", drifts: ArrayLike) -> None:
    """A triangle at the top shows a true drift even where a signal covers its line."""
    rows = np.asarray(drifts)
    if len(rows := rows[rows <= ax.dataLim.x1]):
        place, is_first = (
            ax.get_xaxis_transform(),
            TRUE_DRIFT not in ax.get_legend_handles_labels()[1],
        )
        if len(rows) <= MAX_LINES:
            ax.vlines(rows, 0, 1, "0.3", "dashed", transform=place, linewidth=0.7, zorder=0.9)
        style: dict = {"marker": "v", "color": "0.3", "s": 25, "clip_on": False}
        ax.scatter(rows, np.ones(len(rows)), transform=place, label=TRUE_DRIFT * is_first, **style)


def _over_rows(ax: "Axes", label: str) -> "Axes":
    ax.set(xlabel="Rows", ylabel=label)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    ax.grid(linewidth=0.4, alpha=0.5)
    if ax.lines:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
