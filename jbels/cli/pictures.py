"""`--plot`: one figure for a run, a forecast, a sweep or a comparison."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jbels.core.extras import require
from jbels.data.columns import Columns
from jbels.engine.model import Model
from jbels.evaluation.report import Report, leads_with_ranking
from jbels.storage.archive import replacing
from jbels.studies.results import Comparison, Sweep

FORMATS = ("png", "svg", "pdf")
MAX_STREAMS, MAX_MEMBERS, MAX_SERIES = 6, 3, 4
# What draws, its options, and its height in inches.
Panel = tuple[Callable[..., object], Mapping[str, object], float]


def check_plot(path: Path | None) -> None:
    if path is not None:
        require("matplotlib", "plot")
        if path.suffix[1:].lower() not in FORMATS:
            raise ValueError(f"--plot needs a name that ends in .{', .'.join(FORMATS)}, not {path}")


def draw(
    result: Report | Sweep | Comparison, path: Path | None, true_drifts: ArrayLike = ()
) -> None:
    if path is None:
        return
    from jbels import plot

    panels: list[Panel]
    if isinstance(result, Sweep):
        panels = [(plot.heat_map, {}, 5 if len(result.axes) > 1 else 2.2)]
    elif isinstance(result, Comparison):
        streams, learners = (
            list(dict.fromkeys(r[k] for r in result.runs)) for k in ("stream", "learner")
        )
        height = max(3, 1 + 0.3 * len(learners))
        panels = [(plot.critical_difference, {}, height)] if streams[1:] and learners[1:] else []
        panels += [(plot.accuracy, {"stream": name}, height) for name in streams[:MAX_STREAMS]]
    else:
        marks = {"true_drifts": true_drifts}
        panels = [(plot.accuracy, marks, 3.4)]
        if leads_with_ranking(result) and len(result.precision_recall):
            panels = [(plot.precision_recall, {}, 3.4), (plot.ranking, marks, 3.0)]
        elif result.season and result.last_rows:
            members = dict.fromkeys(result.last_rows.get("member", np.array([None])).tolist())
            panels[:0] = [(plot.forecast, {"member": key}, 3.0) for key in [*members][:MAX_MEMBERS]]
        panels += [(plot.importances, {}, 3.0)] if len(result.importance_rows) else []
        panels += [(plot.memory, marks, 2.4)] if len(result.window_memory) else []
        panels += [(plot.occupancy, marks, 2.4)] if len(result.window_heads) else []
    _save(result, panels, path)


def draw_forecast(model: Model, table: Columns, path: Path | None) -> None:
    if path is None:
        return
    from jbels import plot

    keys = plot.uses.largest_series(model, table)[:MAX_SERIES]
    _save(model, [(plot.outlook, {"table": table, "series": key}, 2.4) for key in keys], path)


def _save(result: object, panels: list[Panel], path: Path) -> None:
    from matplotlib.figure import Figure

    heights = [height for *_, height in panels]
    figure = Figure((9, sum(heights)), layout="constrained")
    axes = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (panel, options, _), ax in zip(panels, axes.flat, strict=True):
        panel(result, ax, **options)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
