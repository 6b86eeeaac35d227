"""What the status page says of the model. None of it is changed by later items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.evaluation.histories import RankHistory
from jbels.evaluation.report import Report, leads_with_ranking
from jbels.live.metrics import LiveMetrics
from jbels.live.service import Service
from jbels.serve.calls import name_of
from jbels.serve.charts import Chart, chart, round_ticks
from jbels.serve.example import example
from jbels.serve.wording import number, ratio, share, tick

COUNTS = (
    "rows labelled_rows waiting expired held_labels unanswered_rows unknown_keys unknown_values"
)
MAX_LISTED = 10
# A member's score says little before it has so many labels.
LEAST_LABELS = 20
# A chart of errors reaches at most so many times as high as nine in ten of its periods.
WILD = 4


class Figure(NamedTuple):
    """A field of the report, and another that is shown beside it."""

    title: str
    text: Callable[[float], str]
    other: str
    other_title: str


FIGURES = {
    "accuracy": Figure("Accuracy", share, "no_change_accuracy", "no-change"),
    "roc_auc": Figure("ROC-AUC", ratio, "average_precision", "average precision"),
    "mae": Figure("Mean absolute error", number, "last_value_mae", "last value"),
    "r2": Figure("R²", ratio, "last_value_r2", "last value"),
}
RANKING_FIGURES = {
    "average_precision": Figure("Average precision", ratio, "roc_auc", "ROC-AUC"),
    "decision_precision": Figure("Precision of flags", share, "decision_recall", "recall"),
    "accuracy": Figure("Accuracy", share, "majority_accuracy", "majority"),
}


class Score(NamedTuple):
    """The main chart, and its `latest` point in the form of the page's figures."""

    title: str
    about: str
    chart: Chart | None = None
    latest: tuple[tuple[str, str, str, str], ...] = ()


def facts_of(service: Service) -> dict[str, object]:
    report, runner, rules = service.report(), service.engine.runner, service.state.rules
    metrics, fields = service.state.metrics, vars(report)
    counts = [int(row.sum()) for row in report.confusion]
    classes = zip(map(name_of, report.labels.tolist()), counts, report.precision, report.recall)  # noqa: B905
    shifts, ranks = report.column_drifts + report.score_drifts, leads_with_ranking(report)
    return {
        "learner": type(report.config).__name__,
        "target": ", ".join(runner.encoder.roles.target),
        "report": {name: fields[name] for name in ["task", *COUNTS.split()]},
        "example": {} if report.rows else example(runner, rules),
        "positive": name_of(report.positive) if ranks else None,
        "positive_share": report.positive_share,
        "unknown_columns": sorted(report.unknown_columns.items(), key=lambda c: -c[1])[:MAX_LISTED],
        "max_waiting": None if rules.expire else rules.max_waiting,
        "figures": [
            (title, text(fields[name]), other_title, text(fields[other]))
            for name, (title, text, other, other_title) in (
                RANKING_FIGURES if ranks else FIGURES
            ).items()
            if np.isfinite(fields[name])
        ],
        "score": _ranking(report) if ranks else _score(report, metrics),
        "drifts": _drifts(report, metrics),
        "classes": sorted(classes, key=lambda row: -row[1])[:MAX_LISTED],
        "n_classes": len(counts),
        "shifts": sorted(shifts, key=lambda shift: -shift["row"])[:MAX_LISTED],
        "notices": report.notices,
        **_members(report),
    }


def _score(report: Report, metrics: LiveMetrics) -> Score:
    course, regression = metrics.course, report.task == "regression"
    title = "Mean absolute error" if regression else "Accuracy"
    if course.rows < 2:
        return Score(title, "It is drawn once labels come.")
    window = min(metrics.progress.metrics.window.size, max(course.rows // 10, 10))
    n_rows = max(window, course.rows // np.count_nonzero(course.sums[:, 0]))
    about = (
        "By the number of the event, whenever its label came. A point is the mean of about "
        f"{float(f'{n_rows:.2g}'):,.0f} labelled events."
    )
    x, curves = course.curves(window)
    axis, drifts = _event_axis(report), (report.drifts + 1).tolist()
    if regression:
        usual = max(np.quantile(means, 0.9) for means in course.curves(0)[1].values())
        drawn = chart(x, curves, axis, tick, 1e-12, drifts, ceiling=WILD * float(usual) or np.inf)
    else:
        drawn = chart(x, curves, axis, "{:.0%}".format, 0.01, drifts, from_zero=False)
    _, text, _, baseline = FIGURES["mae" if regression else "accuracy"]
    own, other = (text(curves[name][-1]) for name in ("model", baseline))
    latest = "Latest error" if regression else "Latest accuracy", own, baseline, other
    return Score(title, about, drawn, (latest,))


def _ranking(report: Report) -> Score:
    title, least = "Average precision", RankHistory.LEAST_ROWS
    if not len(x := report.ranking_rows):
        return Score(title, f"It is drawn once {least} events of that class have labels.")
    about = (
        f"By the number of the event. A point goes back until it holds {least} events of that "
        "class, and as many others."
    )
    curves = {
        "model": report.window_average_precision,
        "chance": np.full(len(x), report.positive_share),
    }
    drifts = (report.drifts + 1).tolist()
    return Score(title, about, chart(x, curves, _event_axis(report), tick, 0.01, drifts))


def _event_axis(report: Report) -> dict[float, str]:
    return {x: tick(x) for x in round_ticks(0, report.rows, 1)}


def _drifts(report: Report, metrics: LiveMetrics) -> list[tuple[int, str | None]]:
    """Return the latest drifts' events, each with the member that drifted if it is a fleet."""
    progress, keys = metrics.progress, report.members.get("member", np.zeros(0)).tolist()
    # The oldest drifts may be from a checkpoint that did not note their members.
    log = progress.log
    members = dict(zip(log.drifts[::-1], log.drift_members[::-1], strict=False)) if keys else {}
    latest = report.drifts[::-1][:MAX_LISTED].tolist()
    found = (members.get(row + progress.first_row) for row in latest)
    return [
        (row + 1, None if i is None else name_of(keys[i]))
        for row, i in zip(latest, found, strict=True)
    ]


def _members(report: Report) -> dict[str, object]:
    """Return tables of a fleet's worst members and, unless those are all, of its busiest."""
    members, name = report.members, "mae" if report.task == "regression" else "accuracy"
    if name not in members:
        return {"members": {}}
    figure, n_members, n_labels = FIGURES[name], len(members["member"]), members["labelled_rows"]
    values, baselines, keys = members[name], members[figure.other], members["member"].tolist()
    if name == "accuracy":
        badness = _rank(values)
    else:
        # A large error may be a large series's usual one, and a small one worse than no model's.
        badness = np.minimum(_rank(-values), _rank(baselines / np.maximum(values, 1e-30)))
    is_doubtful = n_labels < min(LEAST_LABELS, np.median(n_labels))
    orders = {"worst": np.lexsort([badness, is_doubtful])}
    if n_members > MAX_LISTED:
        orders["busiest"] = np.argsort(-members["rows"], kind="stable")
    tables = {
        which: [
            (name_of(keys[i]), members["rows"][i], *map(figure.text, (values[i], baselines[i])))
            for i in order[:MAX_LISTED]
        ]
        for which, order in orders.items()
    }
    return {"members": tables, "n_members": n_members}


def _rank(values: NDArray) -> NDArray:
    """Return each value's place from the least. NaN comes last."""
    return np.argsort(np.argsort(values, kind="stable"))
