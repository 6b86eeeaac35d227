"""What a server counts, for Prometheus."""

import collections
from collections.abc import Iterator, Sequence

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jbels.evaluation.report import Report
from jbels.serve.calls import name_of
from jbels.serve.status import Status
from jbels.serve.traffic import Traffic
from jbels.serve.worker import Reading, Worker

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
# The figures of a report that are given, where they are defined.
SCORES = {
    "classification": "accuracy no_change_accuracy majority_accuracy kappa log_loss roc_auc "
    "average_precision flagged_share decision_precision decision_recall",
    "regression": "mae last_value_mae rmse coverage mase",
}
# The counts of a report that only rise, and those that also fall.
COUNTERS = {
    "rows": ("rows", "Events predicted."),
    "labelled_rows": ("labelled_rows", "Rows learned with a label."),
    "expired_rows": ("expired", "Rows that stopped waiting for a label."),
    "unanswered_rows": ("unanswered_rows", "Labelled rows whose prediction was null."),
    "unknown_keys": ("unknown_keys", "Events whose key the fleet had no member for."),
    "unknown_values": ("unknown_values", "Values left out, since the model has no such column."),
}
GAUGES = {
    "waiting_rows": ("waiting", "Rows that wait for a label."),
    "held_labels": ("held_labels", "Labels held until the rows before them have theirs."),
}


class Metrics:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.traffic = worker, Traffic()
        self._registry = registry = prometheus.CollectorRegistry(auto_describe=False)
        self._items = collections.Counter[tuple[str, int]]()
        self._repeats = collections.Counter[str]()
        seconds = prometheus.Histogram(
            "jbels_request_seconds",
            "The time to answer a POST.",
            ["route"],
            buckets=BUCKETS,
            registry=registry,
        )
        self._seconds = {kind: seconds.labels(kind) for kind in ("predict", "label", "learn")}
        self._reading = Reading(worker, self._read)
        self._of_model: list[Metric] = []
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

    def count(
        self, kind: str, answers: Sequence[dict], seconds: float, void: Sequence[int] = ()
    ) -> None:
        """`void` has the indices of the items that changed nothing: refusals and repeats."""
        for answer in answers:
            self._items[kind, answer.get("status", 200)] += 1
        self._repeats[kind] += (repeats := sum("error" not in answers[i] for i in void))
        self._seconds[kind].observe(seconds)
        self.traffic.add(kind, answers, repeats)

    async def text(self) -> bytes:
        self._of_model = await self._reading.latest() or []
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        worker, checkpointer = self.worker, self.worker.checkpointer
        about = "Items posted, by their answer."
        items = CounterMetricFamily("jbels_items", about, labels=["route", "status"])
        for (kind, status), count in self._items.items():
            items.add_metric([kind, str(status)], count)
        yield items
        about = "Those with status 200 that had been posted before, and changed nothing."
        repeats = CounterMetricFamily("jbels_repeated_items", about, labels=["route"])
        for kind, count in self._repeats.items():
            repeats.add_metric([kind], count)
        yield repeats
        about = "Groups of requests that the model has taken."
        yield CounterMetricFamily("jbels_batches", about, worker.batches)
        is_failing = bool(checkpointer.fault or checkpointer.save_fault)
        for name, about, value in (
            ("queued_items", "Items that wait for the model.", worker.queued_items),
            ("busy_seconds", "How long the model has been at one job.", worker.busy_seconds),
            ("report_timestamp_seconds", "When the model was last read.", self._reading.read_at),
            ("checkpoint_timestamp_seconds", "When it was last saved.", checkpointer.saved_at),
            ("write_failing", "1 while the folder cannot be written.", is_failing),
            ("preparing", "1 while the model's next size is compiled.", checkpointer.preparer.busy),
        ):
            yield GaugeMetricFamily(f"jbels_{name}", about, float(value))
        yield from self._of_model

    def _read(self) -> list[Metric]:
        checkpointer = self.worker.checkpointer
        return [*_of_report(checkpointer.service.report()), *_of_status(checkpointer.status())]


def _of_status(status: Status) -> Iterator[Metric]:
    for name, about, value in (
        ("version", "The model's version.", status.version),
        ("corrections", "Corrected labels that the model has learned.", status.corrections),
        ("pending_corrections", "Those that wait for a rebuild.", status.pending_corrections),
        ("rebuild_failing", "1 if the last rebuild failed.", bool(status.rebuild_fault)),
    ):
        yield GaugeMetricFamily(f"jbels_{name}", about, float(value))


def _of_report(report: Report) -> Iterator[Metric]:
    for family, names in (CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES):
        for name, (field, about) in names.items():
            yield family(f"jbels_{name}", about, getattr(report, field))
    moved = max((d["row"] for d in report.column_drifts + report.score_drifts), default=-1)
    for name, about, row in (
        ("last_drift_row", "The row of the last drift, or -1.", report.drifts.max(initial=-1)),
        ("last_shift_row", "The row by which a column or the scores last moved, or -1.", moved),
    ):
        yield GaugeMetricFamily(f"jbels_{name}", about, float(row))
    scores = GaugeMetricFamily("jbels_score", "A figure of /report.", labels=["name"])
    figures = {name: getattr(report, name) for name in SCORES[report.task].split()}
    curves = {"window_accuracy": report.window_accuracy, "window_mae": report.window_mae}
    figures |= {name: curve[-1] for name, curve in curves.items() if len(curve)}
    for name, value in figures.items():
        if value == value:
            scores.add_metric([name], value)
    yield scores
    classes = CounterMetricFamily("jbels_class_rows", "Scored rows, by class.", labels=["label"])
    for label, counts in zip(report.labels.tolist(), report.confusion, strict=False):
        classes.add_metric([name_of(label)], counts.sum())
    yield classes
    about = "Values left out, by the first columns that the model lacked."
    columns = CounterMetricFamily("jbels_unknown_column_values", about, labels=["column"])
    for name, count in report.unknown_columns.items():
        columns.add_metric([name], count)
    yield columns
