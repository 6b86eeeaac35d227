"""Run jbels's learners over a recording, side by side, and name the figures that come of it."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jbels.core.checks import check_choice
from jbels.evaluation.driver import Driver
from jbels.evaluation.feeder import Log
from jbels.evaluation.held import take
from jbels.evaluation.metrics import METRICS, ratio
from jbels.evaluation.tallies import Tally, new_tally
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
    """A run's figures: over all rows and, if it is split, over the first and the later ones."""

    figures: list[dict[str, Any]]
    finite: bool = True
    label_delay: int = 1
    rows_per_second: float = math.nan


def run_members(
    driver: Driver,
    recording: Recording,
    advance: Advance,
    split: int | None = None,
    window: int = 1000,
) -> list[Outcome]:
    encoder, log = recording.encoder, Log()
    spans = [(0, math.inf), *([(0, split), (split, math.inf)] if split else [])]
    tallies: list[list[Tally]] = [
        [new_tally(encoder, window) for _ in spans] for _ in driver.feeders
    ]
    finite = np.ones(len(tallies), bool)
    for start, batch in recording:
        numbers = start + np.arange(len(batch.x))
        for i, answers in enumerate(driver.feed_all(batch, log, recording.limits)):
            finite[i] &= all(np.isfinite(column).all() for column in answers.values())
            for tally, (first, last) in zip(tallies[i], spans, strict=True):
                rows = np.flatnonzero((numbers >= first) & (numbers < last) & finite[i])
                tally.add(batch.y[rows], take(answers, rows), start, encoder.labels)
        advance(len(batch.x) * len(tallies))
    for leaf in jax.tree.leaves(driver.engine.state):
        finite &= np.isfinite(leaf).reshape(len(tallies), -1).all(axis=1)
    speed = ratio(recording.rows * len(tallies), log.seconds)
    return [
        Outcome(
            [tally.figures(encoder.labels) for tally in own], bool(sound), log.longest_wait, speed
        )
        for own, sound in zip(tallies, finite, strict=True)
    ]
