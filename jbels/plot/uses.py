"""What is needed to act on a model: its ranking, its reasons and its forecasts."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jbels.core.extras import require
from jbels.core.parts import title
from jbels.data.columns import take
from jbels.data.encoding.categories import key_of
from jbels.engine.model import runner_of
from jbels.evaluation.report import Report
from jbels.plot.parts import (
    PERCENT,
    mark_drifts,
    mark_shifts,
    mark_true_drifts,
    new_axes,
    over_rows,
    safe_text,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def precision_recall(report: Report, ax: "Axes | None" = None) -> "Axes":
    """Draw the precision against the recall at every threshold, and mark the rows flagged.

    >>> import jbels
    >>> ax = precision_recall(jbels.evaluate(jbels.AOSELM(), "stagger", threshold=0.3))
    """
    _check_ranked(report)
    ax, (_, precision, recall) = new_axes(ax, (6, 5)), report.precision_recall.T
    label = f"{safe_text(title(report.config))}, by threshold"
    [line] = ax.step([0, *recall], [precision[0], *precision], linewidth=1.1, label=label)
    if not any(line.get_label() == "Chance" for line in ax.lines):
        ax.axhline(report.positive_share, linestyle=":", color="grey", label="Chance")
    if report.flagged_share > 0:
        point, label = (report.decision_recall, report.decision_precision), "As flagged"
        ax.plot(
            *point,
            "o",
            color=line.get_color(),
            label=f"{label}: {report.flagged_share:.2%} of rows",
        )
    ax.set(xlabel=f"Recall of class {safe_text(report.positive)}", ylabel="Precision", xlim=(0, 1))
    ax.set_ylim(bottom=0)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PERCENT(1, decimals=0))
    ax.grid(linewidth=0.4, alpha=0.5)
    ax.legend(frameon=False)
    return ax


def ranking(report: Report, ax: "Axes | None" = None, *, true_drifts: ArrayLike = ()) -> "Axes":
    """Draw ROC-AUC and average precision along the stream, with drifts and shifts marked.

    >>> import jbels
    >>> ax = ranking(jbels.evaluate(jbels.AOSELM(), "stagger"))
    """
    _check_ranked(report)
    ax = new_axes(ax)
    curves = {
        "ROC-AUC": report.window_roc_auc,
        "Average precision": report.window_average_precision,
    }
    for label, values in curves.items():
        ax.plot(report.ranking_rows, values, ".-", linewidth=1.1, markersize=3, label=label)
    ax.set_ylim(0, 1.02)
    mark_drifts(ax, report.drifts)
    mark_shifts(ax, report)
    mark_true_drifts(ax, true_drifts)
    return over_rows(ax, f"Ranking of class {safe_text(report.positive)}")


def importances(report: Report, ax: "Axes | None" = None, *, n: int = 8) -> "Axes":
    """Draw the `n` leading columns' importances: along the stream if it has them, or else as bars.

    >>> import jbels
    >>> ax = importances(jbels.evaluate(jbels.AOSELM(), "stagger", importances=True))
    """
    ax = new_axes(ax)
    if len(report.importance_rows) < 2:
        shares = [*(report.importances or report.model.importances).items()][:n]
        ax.barh(range(len(shares)), [share for _, share in shares])
        ax.set_yticks(range(len(shares)), [safe_text(name) for name, _ in shares])
        ax.xaxis.set_major_formatter(PERCENT(1, decimals=0))
        ax.set(xlabel="Importance", ylim=(len(shares) - 0.5, -0.5))
        return ax
    for name, values in [*report.window_importances.items()][:n]:
        ax.plot(report.importance_rows, values, linewidth=1.1, label=safe_text(name))
    ax.yaxis.set_major_formatter(PERCENT(1, decimals=0))
    ax.set_ylim(bottom=0)
    return over_rows(ax, "Importance")


def forecast(report: Report, ax: "Axes | None" = None, *, member: object = None) -> "Axes":
    """Draw the last rows' forecasts, with their band, against what happened.

    In a fleet it draws one `member`, which must be among the first six; by default the first.

    >>> import jbels
    >>> ax = forecast(jbels.evaluate(jbels.AOSELM(), {"x": range(200)}, np.arange(200) % 7 / 2))
    """
    if not (rows := report.last_rows):
        raise ValueError("a forecast is drawn for regression")
    ax, label = new_axes(ax), safe_text(runner_of(report.model).encoder.roles.target[0])
    if "member" in rows:
        keys = [*map(key_of, rows["member"].tolist())]
        if (key := keys[0] if member is None else key_of(member)) not in keys:
            raise ValueError(
                f"the last rows are kept of {', '.join(map(str, dict.fromkeys(keys)))}"
            )
        rows, label = take(rows, np.array(keys) == key), f"{label} of {safe_text(key)}"
    at = rows.get("time", rows["row"])
    if "lower" in rows:
        band = f"{100 * report.level:g}% interval"
        ax.fill_between(at, rows["lower"], rows["upper"], alpha=0.25, linewidth=0, label=band)
    ahead = f", {report.horizon:,} ahead" if report.horizon else ""
    ax.plot(at, rows["prediction"], linewidth=1.1, label=f"Forecast{ahead}")
    if "actual" in rows:
        ax.plot(at, rows["actual"], ".", color="0.15", markersize=2.5, label="Actual")
    if at.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set(xlabel="" if "time" in rows else "Rows", ylabel=label)
    ax.grid(linewidth=0.4, alpha=0.5)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _check_ranked(report: Report) -> None:
    if not len(report.precision_recall):
        raise ValueError("this needs two classes, or a positive one that has occurred")
