"""The status page. It has no script, and loads nothing."""

import asyncio
import contextlib
import math
import time

import jinja2
import numpy as np
from numpy.typing import NDArray
from starlette.concurrency import run_in_threadpool

from jbels.engine import reasons
from jbels.engine.runner import Runner
from jbels.serve import wording
from jbels.serve.calls import Refusal
from jbels.serve.charts import Chart, chart
from jbels.serve.facts import MAX_LISTED, facts_of
from jbels.serve.traffic import MINUTES, Traffic
from jbels.serve.worker import Reading, Worker

# The columns are weighed again, in the background, when the page is asked for so long after.
WEIGH_EVERY_SECONDS = 60
LEAST_ROWS = 20
FILTERS = wording.number, wording.share, wording.ratio, wording.duration, wording.moment


class Page:
    def __init__(self, worker: Worker, traffic: Traffic) -> None:
        self.worker, self.traffic = worker, traffic
        loader, strict = jinja2.PackageLoader("jbels.serve", ""), jinja2.StrictUndefined
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict)
        environment.filters |= {text.__name__: text for text in FILTERS} | {"whole": "{:,}".format}
        self._template = environment.get_template("page.html")
        self._shares: dict[str, float] = {}
        self._weighing: asyncio.Task | None = None
        self._weighed_at = -math.inf
        self._facts = Reading(worker, self._read)

    async def html(self) -> str:
        checkpointer, traffic = self.worker.checkpointer, self.traffic
        stale = time.monotonic() - self._weighed_at > WEIGH_EVERY_SECONDS or not self._shares
        if stale and (self._weighing is None or self._weighing.done()):
            self._weighing = asyncio.create_task(self._weigh())
        facts = await self._facts.latest() or {"report": None, "status": None}
        series = traffic.series()
        totals = {name: np.nansum(counts) for name, counts in series.items()}
        return self._template.render(
            folder=checkpointer.folder.path.resolve().name,
            trouble=self.worker.trouble or checkpointer.save_fault,
            now=time.time(),
            read_at=self._facts.read_at,
            saved_at=checkpointer.saved_at,
            traffic=traffic,
            totals=totals,
            traffic_chart=_traffic_chart(series),
            refusals=traffic.refusals()[:MAX_LISTED],
            shares=[*self._shares.items()][:MAX_LISTED],
            **facts,
        )

    def _read(self) -> dict[str, object]:
        checkpointer = self.worker.checkpointer
        return facts_of(checkpointer.service) | {"status": checkpointer.status()}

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


def _traffic_chart(series: dict[str, NDArray]) -> Chart:
    """A young server's chart is shorter than an hour, and has its start marked."""
    minutes = np.arange(1 - MINUTES, 1)
    first = int(minutes[np.isfinite(series["events"])][0])
    span = next(span for span in (5, 15, MINUTES) if span > -first)
    curves = {name: series[name] for name in ("events", "labels", "refused")}
    ticks, start = {-float(span): f"{span} min ago", 0.0: "now"}, [first] * (first > 1 - MINUTES)
    return chart(minutes, curves, ticks, wording.tick, least_step=1, marks=start)
