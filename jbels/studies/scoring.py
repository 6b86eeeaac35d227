"""Run jbels's learners over a recording, side by side, and name the figures that come of it."""

import dataclasses
import math

import jax
import numpy as np

from jbels.core.checks import check_choice
from jbels.data.columns import Columns, join, take
from jbels.data.encoding.categories import Labels
from jbels.engine.plan import Log
from jbels.engine.runner import Runner
from jbels.evaluation.accumulators import METRICS, ratio
from jbels.evaluation.metrics import Figures, Metrics, new_metrics
from jbels.evaluation.run import RunOptions
from jbels.studies.recording import Advance, Recording

CLASS_FIGURES = (*METRICS, "log_loss", "brier", "calibration_error", "roc_auc", "average_precision")
QUANTITY_FIGURES = ("mae", "rmse", "r2")
LOWER_IS_BETTER = ("log_loss", "brier", "calibration_error", "mae", "rmse")


def figure_names(recording: Recording) -> tuple[str, ...]:
    return QUANTITY_FIGURES if recording.encoder.regression else CLASS_FIGURES


def checked_metric(metric: str | None, recording: Recording) -> str:
    check_choice("metric", metric or figure_names(recording)[0], figure_names(recording))
    return metric or figure_names(recording)[0]


def merit(metric: str, value: float) -> float:
    """Return a number that is higher for a better figure, and lowest for an undefined one."""
    return -math.inf if math.isnan(value) else -value if metric in LOWER_IS_BETTER else value


@dataclasses.dataclass
class Outcome:
    """A run's figures: over all rows and, if it is split, over the first and the later ones.

    Attributes:
        answers: In a comparison, which scores them itself, each row's answers.
        labels: The classes that those refer to, if they are more than the stream's.
        note: What a reader should know of how it ran.
    """

    figures: list[Figures]
    finite: bool = True
    label_delay: int = 1
    rows_per_second: float = math.nan
    answers: Columns = dataclasses.field(default_factory=dict)
    labels: Labels | None = None
    note: str = ""


def run_answers(runner: Runner, recording: Recording, advance: Advance) -> Outcome:
    """Run one state or one fleet, and keep its answers."""
    log = Log()
    parts: list[Columns] = []
    for batch in recording.batches:
        [answers] = runner.run_each(batch, log, recording.limits)
        parts.append({k: answers[k] for k in ("prediction", "proba", "cold") if k in answers})
        advance(len(batch.x))
    answers = join(*parts)
    arrays = [*answers.values(), *jax.tree.leaves(runner.states.state)]
    finite = runner.share.exchange("the states' health", all(np.isfinite(a).all() for a in arrays))
    return Outcome([], all(finite), log.longest_wait, ratio(recording.rows, log.seconds), answers)


def run_members(
    runner: Runner,
    recording: Recording,
    advance: Advance,
    options: RunOptions,
    split: int | None = None,
) -> list[Outcome]:
    """Return an outcome for each of the runner's states, or one for a whole fleet."""
    encoder, log, n_runs = recording.encoder, Log(), runner.n_members
    spans = [(0, math.inf), *([(0, split), (split, math.inf)] if split else [])]
    metrics: list[list[Metrics]] = [
        [new_metrics(encoder, options.window, 0, options.answers.positive) for _ in spans]
        for _ in range(n_runs)
    ]
    finite = np.ones(len(metrics), bool)
    for start, batch in recording:
        numbers = start + np.arange(len(batch.x))
        for i, answers in enumerate(runner.run_each(batch, log, recording.limits)):
            finite[i] &= all(np.isfinite(column).all() for column in answers.values())
            for part, (first, last) in zip(metrics[i], spans, strict=True):
                rows = np.flatnonzero((numbers >= first) & (numbers < last) & finite[i])
                part.add(batch.y[rows], take(answers, rows), start, encoder.labels)
        advance(len(batch.x) * len(metrics))
    for leaf in jax.tree.leaves(runner.states.state):
        finite &= np.isfinite(leaf).reshape(n_runs, -1).all(axis=1)
    finite = np.all(runner.share.exchange("the states' health", finite), axis=0)
    speed = ratio(recording.rows * len(metrics), log.seconds)
    return [
        Outcome(
            [part.figures(encoder.labels) for part in parts],
            bool(is_finite),
            log.longest_wait,
            speed,
        )
        for parts, is_finite in zip(metrics, finite, strict=True)
    ]
