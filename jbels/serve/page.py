"""The status page. It has no script, and loads nothing."""

import asyncio
import contextlib
import math
import time

import jinja2
import numpy as np
from starlette.concurrency import run_in_threadpool

from jbels.engine import reasons
from jbels.engine.runner import Runner
from jbels.evaluation.report import Report, leads_with_ranking
from jbels.live.service import Service
from jbels.serve.calls import Refusal, name_of
from jbels.serve.charts import Chart, chart, round_ticks
from jbels.serve.metrics import MINUTES, Traffic
from jbels.serve.worker import Reading, Worker

# The columns are weighed again, in the background, when the page is asked for so long after.
WEIGH_EVERY_SECONDS = 60
COUNTS = (
    "rows labelled_rows waiting expired held_labels unanswered_rows unknown_keys unknown_values"
)
MAX_LISTED, LEAST_ROWS = 10, 20
FIGURES = {
    "accuracy": ("Accuracy", ".1%", "no_change_accuracy", "no-change"),
    "roc_auc": ("ROC-AUC", ".3f", "average_precision", "average precision"),
    "mae": ("Mean absolute error", ",.5g", "last_value_mae", "last value"),
    "r2": ("R²", ".3f", "last_value_r2", "last value"),
}
RANKING_FIGURES = {
    "average_precision": ("Average precision", ".3f", "roc_auc", "ROC-AUC"),
    "decision_precision": ("Precision of flags", ".1%", "decision_recall", "recall"),
}


class Page:
    def __init__(self, worker: Worker, traffic: Traffic) -> None:
        self.worker, self.traffic = worker, traffic
        loader, strict = jinja2.PackageLoader("jbels.serve", ""), jinja2.StrictUndefined
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict)
        environment.filters["shown"] = _shown
        self._template = environment.get_template("page.html")
        self._shares: dict[str, float] = {}
        self._weighing: asyncio.Task | None = None
        self._weighed_at = -math.inf
        self._facts = Reading(worker, lambda: _facts(worker.checkpointer.service))

    async def html(self) -> str:
        checkpointer, series = self.worker.checkpointer, self.traffic.series()
        stale = time.monotonic() - self._weighed_at > WEIGH_EVERY_SECONDS or not self._shares
        if stale and (self._weighing is None or self._weighing.done()):
            self._weighing = asyncio.create_task(self._weigh())
        facts = await self._facts.latest() or {"report": None}
        minutes, ticks = np.arange(1 - MINUTES, 1), {1.0 - MINUTES: "an hour ago", 0.0: "now"}
        curves = {name: (minutes, np.array(counts)) for name, counts in series.items()}
        return self._template.render(
            folder=checkpointer.folder.path.resolve().name,
            trouble=self.worker.trouble or checkpointer.save_fault,
            read_ago=time.time() - self._facts.read_at,
            saved_ago=time.time() - checkpointer.saved_at,
            totals={name: sum(counts) for name, counts in series.items()},
            traffic=chart(curves, ticks, ",.0f", least_step=1),
            shares=[*self._shares.items()][:MAX_LISTED],
            **facts,
        )

    async def _weigh(self) -> None:
        def snapshot() -> Runner:
            (engine := self.worker.checkpointer.service.engine).settle()
            return engine.runner.snapshot()

        with contextlib.suppress(Refusal):
            runner = await self.worker.between_requests(snapshot)
            if runner.recent.count >= LEAST_ROWS and reasons.importances_are_quick(runner):
                # The program that learns is compiled already, so this needs no other.
                predict = runner.predict_by_steps
                shares = await run_in_threadpool(reasons.importances, runner, predict)
                self._shares = shares if any(shares.values()) else {}
        self._weighed_at = time.monotonic()


def _facts(service: Service) -> dict[str, object]:
    """Return what the page says of the model. It holds nothing that later items change."""
    report, runner, rules = service.report(), service.engine.runner, service.state.rules
    counts = [int(row.sum()) for row in report.confusion]
    classes = zip(map(name_of, report.labels.tolist()), counts, report.precision, report.recall)  # noqa: B905
    members, figure = report.members, "mae" if report.task == "regression" else "accuracy"
    busiest = np.argsort(-members["rows"] if figure in members else [], kind="stable")
    shifts = report.column_drifts + report.score_drifts
    columns = "member", "rows", figure, FIGURES[figure][2]
    return {
        "learner": type(report.config).__name__,
        "target": ", ".join(runner.encoder.roles.target),
        "report": {name: vars(report)[name] for name in ["task", *COUNTS.split()]},
        "unknown_columns": sorted(report.unknown_columns.items(), key=lambda c: -c[1])[:MAX_LISTED],
        "max_waiting": None if rules.expire else rules.max_waiting,
        "figures": [
            (title, format(value, style), other_title, _shown(vars(report)[other], style))
            for name, (title, style, other, other_title) in _figures_for(report).items()
            if math.isfinite(value := vars(report)[name])
        ],
        "figure": FIGURES[figure],
        "window": service.state.metrics.progress.metrics.window.size,
        "score": _score_chart(service, report),
        "drifts": report.drifts[::-1][:MAX_LISTED].tolist(),
        "classes": sorted(classes, key=lambda row: -row[1])[:MAX_LISTED],
        "shifts": sorted(shifts, key=lambda shift: -shift["row"])[:MAX_LISTED],
        "n_classes": len(counts),
        "members": [[members[name][i] for name in columns] for i in busiest[:MAX_LISTED]],
        "n_members": len(busiest),
        "notices": report.notices,
    }


def _figures_for(report: Report) -> dict[str, tuple[str, str, str, str]]:
    return (
        RANKING_FIGURES | {"accuracy": FIGURES["accuracy"]}
        if leads_with_ranking(report)
        else FIGURES
    )


def _score_chart(service: Service, report: Report) -> Chart | None:
    if len(report.window_rows) < 2:
        return None
    regression = report.task == "regression"
    curves = {
        "model": (report.window_rows, report.window_mae if regression else report.window_accuracy)
    }
    curves |= {name: window.curve() for name, window in service.state.metrics.baselines.items()}
    # A mean of the first few rows swings too widely to draw beside the rest.
    first = min(len(report.window_rows) // 50, 40)
    curves = {name: (x[first:], y[first:]) for name, (x, y) in curves.items()}
    ticks = {x: f"{x:,.0f}" for x in round_ticks(0, report.window_rows[-1], 1)}
    style, step = (",.6g", 1e-12) if regression else (".0%", 0.01)
    return chart(curves, ticks, style, step, report.drifts.tolist(), from_zero=regression)


def _shown(value: float, style: str = ",") -> str:
    return format(value, style) if math.isfinite(value) else "\N{EN DASH}"
