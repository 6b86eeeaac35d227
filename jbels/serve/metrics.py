"""What a server counts, for Prometheus and for its page."""

import collections
import time
from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jbels.serve.calls import name_of
from jbels.serve.worker import Worker

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
# The figures of a report that are given, where they are defined.
SCORES = {
    "classification": "accuracy no_change_accuracy majority_accuracy kappa log_loss roc_auc "
    "average_precision flagged_share decision_precision decision_recall",
    "regression": "mae last_value_mae rmse coverage mase",
}
MINUTES = 60


class Traffic:
    """The events, labels and refusals of each of the last minutes."""

    def __init__(self) -> None:
        self._minutes: dict[int, collections.Counter[str]] = {}

    def add(self, kind: str, taken: int, refused: int) -> None:
        if (minute := int(time.time() // 60)) not in self._minutes:
            self._minutes = {m: own for m, own in self._minutes.items() if m > minute - MINUTES}
        counts = self._minutes.setdefault(minute, collections.Counter())
        counts["events"] += taken * (kind != "label")
        counts["labels"] += taken * (kind != "predict")
        counts["refused"] += refused

    def series(self) -> dict[str, list[int]]:
        now, none = int(time.time() // 60), collections.Counter[str]()
        minutes = [self._minutes.get(now - age, none) for age in reversed(range(MINUTES))]
        return {name: [own[name] for own in minutes] for name in ("events", "labels", "refused")}


class Metrics:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.traffic = worker, Traffic()
        self._registry = registry = prometheus.CollectorRegistry(auto_describe=False)
        self._items = prometheus.Counter(
            "jbels_items", "Items posted, by their answer.", ["route", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "jbels_request_seconds",
            "The time to answer a POST.",
            ["route"],
            buckets=BUCKETS,
            registry=registry,
        )
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, kind: str, statuses: list[int], seconds: float) -> None:
        for status in set(statuses):
            self._items.labels(kind, status).inc(statuses.count(status))
        self._seconds.labels(kind).observe(seconds)
        self.traffic.add(kind, taken := statuses.count(200), len(statuses) - taken)

    def text(self) -> bytes:
        """Call this on the model's thread."""
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        worker, checkpointer = self.worker, self.worker.checkpointer
        report = checkpointer.service.report()
        moved = max((d["row"] for d in report.column_drifts + report.score_drifts), default=-1)
        for name, about, count in (
            ("rows", "Events predicted.", report.rows),
            ("labelled_rows", "Rows learned and scored.", report.labelled_rows),
            ("expired_rows", "Rows that stopped waiting for a label.", report.expired),
            ("batches", "Groups of requests that the model has taken.", worker.batches),
        ):
            yield CounterMetricFamily(f"jbels_{name}", about, count)
        for name, about, value in (
            ("waiting_rows", "Rows that wait for a label.", report.waiting),
            ("queued_items", "Items that wait for the model.", worker.queued_items),
            ("last_drift_row", "The row of the last drift, or -1.", report.drifts.max(initial=-1)),
            ("last_shift_row", "The row by which a column or the scores last moved, or -1.", moved),
            (
                "checkpoint_timestamp_seconds",
                "When the model was last saved.",
                checkpointer.saved_at,
            ),
            ("write_failing", "1 while the folder cannot be written.", bool(checkpointer.trouble)),
            ("preparing", "1 while the model's next size is compiled.", checkpointer.preparer.busy),
        ):
            yield GaugeMetricFamily(f"jbels_{name}", about, float(value))
        scores = GaugeMetricFamily("jbels_score", "A figure of /report.", labels=["name"])
        figures = {name: getattr(report, name) for name in SCORES[report.task].split()}
        curves = {"window_accuracy": report.window_accuracy, "window_mae": report.window_mae}
        figures |= {name: curve[-1] for name, curve in curves.items() if len(curve)}
        for name, value in figures.items():
            if value == value:
                scores.add_metric([name], value)
        yield scores
        classes = CounterMetricFamily("jbels_class_rows", "Labels, by class.", labels=["label"])
        for label, row in zip(report.labels.tolist(), report.confusion, strict=False):
            classes.add_metric([name_of(label)], row.sum())
        yield classes
