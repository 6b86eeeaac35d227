"""A live model's scores and counts. Each answer is scored when its label is learned."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.columns import Columns, take, widened
from jbels.data.encoding.encoder import Encoded
from jbels.engine.results import was_answered
from jbels.engine.runner import Runner
from jbels.evaluation.accumulators import SlidingMean
from jbels.evaluation.metrics import ClassificationMetrics, Figures, new_metrics
from jbels.evaluation.progress import Progress
from jbels.live.course import Course

# Of the warnings and the drifts, so many of the latest are kept.
MAX_DRIFTS = 1000
# So many of the columns that were left out are counted by name.
MAX_NAMED = 20


@dataclasses.dataclass
class LiveMetrics:
    """See `Report` for the counts.

    Attributes:
        course: The scores of the model and its baselines, by the events that they are of.
        baselines: What older checkpoints have in its place: the baselines' sliding windows.
        rows_read: The number of the latest row that has been scored, from 1.
        unscored: The labels of rows that the runner gave no answer.
        unknown_keys: The events that a fleet had no member for.
        unknown_key_labels: Those of them that were learned later.
    """

    progress: Progress
    course: Course = dataclasses.field(default_factory=Course)
    baselines: dict[str, SlidingMean] = dataclasses.field(default_factory=dict)
    rows_read: int = 0
    unscored: int = 0
    expired: int = 0
    unknown_keys: int = 0
    unknown_key_labels: int = 0
    unknown_values: int = 0
    unknown_columns: dict[str, int] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.baselines:
            own = self.progress.metrics.window
            if len(own.rows):
                windows = {"model": own} | self.baselines
                means = {name: np.interp(own.rows, w.rows, w.means) for name, w in windows.items()}
                self.course.add(own.rows.clip(1) - 1, means, own.stride)
            self.baselines = {}

    @staticmethod
    def start(runner: Runner, window: int) -> "LiveMetrics":
        metrics = new_metrics(runner.encoder, window, positive=runner.positive)
        return LiveMetrics(Progress(metrics, runner.rows))

    def restart(self, runner: Runner) -> None:
        """Forget all that will be told again when the first rows are learned anew."""
        old = self.progress
        positive = old.metrics.positive if isinstance(old.metrics, ClassificationMetrics) else None
        metrics = new_metrics(runner.encoder, old.metrics.window.size, positive=positive)
        self.progress = Progress(metrics, 0)
        self.progress.log.compile_seconds = old.log.compile_seconds
        self.course, self.rows_read, self.unscored = Course(), 0, 0

    def add_events(self, runner: Runner, batch: Encoded, answers: Columns) -> None:
        progress = self.progress
        progress.add_diagnostics(answers, runner.rows - len(batch.x) - progress.first_row)
        progress.unusable += int((np.abs(batch.x) > MAX_MAGNITUDE).any(axis=1).sum())
        progress.missing_values += batch.n_missing
        if runner.members:
            progress.members.count_rows(answers["member"], len(runner.queues))
        log = progress.log
        for events in log.warnings, log.drifts, log.drift_members, log.concepts, log.shifts:
            del events[:-MAX_DRIFTS]

    def add_unknown_columns(self, names: Sequence[str]) -> None:
        self.unknown_values += len(names)
        for name in names:
            if name in self.unknown_columns or len(self.unknown_columns) < MAX_NAMED:
                self.unknown_columns[name] = self.unknown_columns.get(name, 0) + 1

    def add_labels(self, runner: Runner, given: Columns, y: NDArray) -> None:
        """`y` has class indices, or targets in the user's units."""
        progress, encoder, answered = self.progress, runner.encoder, was_answered(given, runner)
        self.unscored += int(np.sum(~answered))
        if not answered.any():
            return
        given, y = take(given, answered), y[answered]
        read = np.maximum.accumulate(given["place"] + 1 - progress.first_row).clip(self.rows_read)
        given["rows_read"], self.rows_read = read, int(read[-1])
        given["row"] = given["place"] - progress.first_row
        if runner.alerts is None:
            given.pop("decision", None)
        guesses = {"model": given["prediction"]}
        if encoder.regression:
            scored, guesses["last value"] = ~given["cold"], given["no_change"]
            scores = {k: np.abs(y - guess).mean(axis=1)[scored] for k, guess in guesses.items()}
            self.course.add(given["row"][scored].clip(0), scores)
        else:
            given["proba"] = widened(given["proba"], encoder.n_outputs)
            guesses |= {"no-change": given["no_change"], "majority": given["majority"]}
            self.course.add(given["row"].clip(0), {k: y == guess for k, guess in guesses.items()})
        progress.metrics.add(y, given, 0, encoder.labels)
        if runner.members:
            progress.members.score(y, given, len(runner.queues), encoder.n_outputs)

    def figures(self, runner: Runner, n_held: int) -> Figures:
        """Return the fields of a `Report`, but for its model, its notices and what waits."""
        figures = self.progress.figures(runner, self.progress.log)
        figures["unanswered_rows"] = self.unscored + self.unknown_key_labels
        figures["rows"] += self.unknown_keys - self.unknown_key_labels
        figures["labelled_rows"] += figures["unanswered_rows"] + n_held
        figures["events_without_label"] = figures["rows"] - figures["labelled_rows"]
        names = "expired", "unknown_keys", "unknown_values"
        counts = {name: vars(self)[name] for name in names}
        return figures | counts | {"unknown_columns": dict(self.unknown_columns)}

    def notices(self) -> list[str]:
        if not self.unknown_values:
            return []
        names = ", ".join(repr(name[:60]) for name in [*self.unknown_columns][:5])
        return [
            f"{self.unknown_values:,} values were left out, since the model has no such column: "
            f"{names}{', ...' * (len(self.unknown_columns) > 5)} (see --new-columns)"
        ]
