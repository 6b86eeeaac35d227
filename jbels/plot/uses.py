"""What is needed to act on a model: its ranking, its reasons and its forecasts."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jbels.core.extras import require
from jbels.core.parts import title
from jbels.data.columns import Columns, take
from jbels.data.encoding.categories import key_of
from jbels.engine.model import Model, runner_of
from jbels.engine.outlook import last_labels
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

    Of a fleet or many series it draws one `member` among the first six; by default the first.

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
    return _over_time(ax, at, "" if "time" in rows else "Rows", label)


def outlook(
    model: Model, ax: "Axes | None" = None, *, table: Columns | None = None, series: object = None
) -> "Axes":
    """Draw one series' forecast after its last labels; by default that of the largest.

    `table` is one from `model.forecast`, which is otherwise called here.

    >>> import jbels
    >>> table = {"day": np.arange(120) // 2, "shop": ["a", "b"] * 60, "sold": np.arange(120) % 14}
    >>> report = jbels.evaluate(jbels.KalmanBELS(), table, time="day", series="shop", horizon=7)
    >>> ax = outlook(report.model)
    """
    runner, table = runner_of(model), model.forecast() if table is None else table
    roles, ax = runner.encoder.roles, new_axes(ax)
    label, ending = safe_text(roles.target[0]), f"_{roles.target[0]}" * (len(roles.target) > 1)
    if roles.key:
        key = key_of(largest_series(model, table)[0] if series is None else series)
        keys, rows = np.unique(table[roles.key].astype(str), return_inverse=True)
        table, label = (
            take(table, np.isin(rows, [i for i, k in enumerate(keys) if key_of(k) == key])),
            f"{label} of {safe_text(key)}",
        )
        if not len(table[roles.key]):
            raise ValueError(f"the forecast has no series {series!r}")
    at = _wall_clock(table[roles.time or ""])
    if runner.lags.panel:
        n_steps = max(4 * runner.lags.time.lead, 3 * runner.lags.recipe.short, 24)
        times, [labels] = last_labels(runner, table[roles.key or ""][:1], n_steps)
        ax.plot(_wall_clock(times), labels, ".-", color="0.15", linewidth=0.6, label="Actual")
    if f"lower{ending}" in table:
        bounds = table[f"lower{ending}"], table[f"upper{ending}"]
        band = f"{100 * runner.level:g}% interval"
        ax.fill_between(at, *bounds, alpha=0.25, linewidth=0, label=band)
    ax.plot(at, table[f"prediction{ending}"], ".-", linewidth=1.1, label="Forecast")
    for name in (name for name in table if name.startswith("quantile_") and name.endswith(ending)):
        ax.plot(at, table[name], "--", linewidth=0.8, label=f"Quantile {name.split('_')[1]}")
    return _over_time(ax, at, "" if at.dtype.kind == "M" else safe_text(roles.time), label)


def largest_series(model: Model, table: Columns) -> list:
    """Return the keys of a forecast by the size of their predictions, or `[None]` for no keys."""
    if (key := runner_of(model).encoder.roles.key) is None:
        return [None]
    _, first, rows = np.unique(table[key].astype(str), return_index=True, return_inverse=True)
    prediction = next(table[name] for name in table if name.startswith("prediction"))
    sizes = np.bincount(rows, np.abs(np.nan_to_num(prediction)))
    return table[key][first[np.argsort(-sizes, kind="stable")]].tolist()


def _wall_clock(times: NDArray) -> NDArray:
    return times.astype("U19").astype("datetime64[s]") if times.dtype.kind == "U" else times


def _over_time(ax: "Axes", at: NDArray, xlabel: str, ylabel: str) -> "Axes":
    if at.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.grid(linewidth=0.4, alpha=0.5)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _check_ranked(report: Report) -> None:
    if not len(report.precision_recall):
        raise ValueError("this needs two classes, or a positive one that has occurred")
