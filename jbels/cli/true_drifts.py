"""The score of a run on a generated stream, whose drifts are known."""

import math
import os

from jbels.cli import options
from jbels.data import named
from jbels.drift.scoring import Score, score
from jbels.evaluation.report import Report


def score_of(given: options.Run, report: Report) -> Score | None:
    """Return `None` unless one model has learned a generator's own target through a drift."""
    is_file = os.path.exists(given.source) and not os.path.isdir(given.source)
    is_changed = given.target or given.shuffle or report.members
    if is_file or given.source not in named.GENERATED or is_changed:
        return None
    width = named.options_of(given.source)["width"]
    result = score(report, named.drifts(given.source), width=width)
    return result if len(result.drifts) else None


def summary_lines(result: Score | None, report: Report) -> list[tuple[str, str]]:
    if result is None:
        return []
    lines = [("True drifts", ", ".join(f"row {row}" for row in result.drifts))]
    if len(report.window_memory) or vars(report.config).get("detect_drift"):
        lines.append(("Drift score", repr(result).splitlines()[0]))
    times = ("none" if math.isnan(rows) else f"{rows:,.0f} rows" for rows in result.recoveries)
    return [*lines, ("Recovery", ", ".join(times)), ("", "")]
