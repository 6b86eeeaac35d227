"""How a learner fared along a stream."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jbels.core.chunk import Output
from jbels.core.parts import title
from jbels.evaluation.report import Report
from jbels.plot.parts import (
    PERCENT,
    mark_drifts,
    mark_true_drifts,
    new_axes,
    over_rows,
    safe_text,
    settled,
)
from jbels.studies.results import Comparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MAX_POINTS = 2000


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
    ax = new_axes(ax)
    if isinstance(result, Comparison):
        streams = list(dict.fromkeys(run["stream"] for run in result.runs))
        if (stream := stream or streams[0]) not in streams:
            raise ValueError(f"there is no stream {stream!r}; there are {', '.join(streams)}")
        regression = "mae" in result.runs[0]
        for run, curve in zip(result.runs, result.curves, strict=True):
            if (run["stream"], run["seed"]) == (stream, result.runs[0]["seed"]) and not run[
                "error"
            ]:
                style = (
                    ":" if run["learner"] in ("no-change", "majority", "seasonal-naive") else "-"
                )
                ax.plot(*settled(*curve), style, linewidth=1.1, label=safe_text(run["learner"]))
        ax.set_title(safe_text(stream, 60))
    else:
        regression = result.task == "regression"
        values = result.window_mae if regression else result.window_accuracy
        name = safe_text(title(result.config))
        ax.plot(*settled(result.window_rows, values), linewidth=1.1, label=name)
        mark_drifts(ax, result.drifts)
    mark_true_drifts(ax, true_drifts)
    if not regression:
        ax.yaxis.set_major_formatter(PERCENT(1))
    return over_rows(ax, f"{'MAE' if regression else 'Accuracy'} over a sliding window")


def memory(report: Report, ax: "Axes | None" = None, *, true_drifts: ArrayLike = ()) -> "Axes":
    """Draw the length of memory that KalmanBELS favours, with its signals and any `true_drifts`.

    >>> import jbels
    >>> ax = memory(jbels.evaluate(jbels.KalmanBELS(trees=False), "stagger"))
    """
    if not len(report.window_memory):
        raise ValueError("only KalmanBELS reports an effective memory")
    ax = new_axes(ax)
    ax.semilogy(report.insight_rows, report.window_memory, linewidth=1.1, label="KalmanBELS")
    mark_drifts(ax, report.drifts)
    mark_true_drifts(ax, true_drifts)
    return over_rows(ax, "Effective memory (rows)")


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
    ax = new_axes(ax)
    for label, values in zip(("Ensemble", "Pool"), counts, strict=True):
        ax.plot(rows, values, linewidth=1.1, label=label)
    ax.set_ylim(bottom=0)
    mark_true_drifts(ax, true_drifts)
    return over_rows(ax, "Heads")


def reliability(report: Report, ax: "Axes | None" = None) -> "Axes":
    """Draw accuracy against confidence. A dot's area shows its share of the rows.

    >>> import jbels
    >>> ax = reliability(jbels.evaluate(jbels.AOSELM(), "stagger"))
    """
    if report.task == "regression":
        raise ValueError("a reliability diagram is for classification")
    ax, (rows, confidence, right) = (
        new_axes(ax, (6, 5)),
        report.reliability[report.reliability[:, 0] > 0].T,
    )
    if not any(line.get_label() == "Calibrated" for line in ax.lines):
        ax.plot([0, 1], [0, 1], ":", color="grey", label="Calibrated")
    label = f"{safe_text(title(report.config))}, error {report.calibration_error:.3f}"
    [line] = ax.plot(confidence, right, linewidth=1.1, label=label)
    ax.scatter(
        confidence, right, 8 + 400 * rows / rows.sum(), color=line.get_color(), clip_on=False
    )
    ax.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PERCENT(1))
    ax.legend(loc="lower right", frameon=False)
    return ax
