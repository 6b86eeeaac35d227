"""What can be told of a stream only at its end, and makes its figures mean less than they seem."""

import contextlib
import datetime
import math

import numpy as np

from jbels.data.encoding import doubts
from jbels.data.encoding.dates import EPOCH
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.roles import listed
from jbels.engine.clock import Disorder
from jbels.engine.maturity import Maturity
from jbels.engine.runner import Runner
from jbels.evaluation.metrics import ClassificationMetrics, Metrics

# A clock that stands still for so many rows, and this share of all, is worth a notice.
STALL_ROWS, STALL_SHARE = 50, 0.1
# So is an error that has grown this many times, beside that of repeating the last value.
MAX_DECLINE = 3.0
# Over fewer rows, a learner's start outweighs the rest of its log loss.
MIN_SCORED_ROWS = 100


def about_metrics(metrics: Metrics, encoder: Encoder) -> list[str]:
    notices = []
    if isinstance(metrics, ClassificationMetrics):
        constant = np.count_nonzero(metrics.scores.confusion.sum(axis=1)) == 1
        if metrics.positive is not None and encoder.labels.find(metrics.positive) < 0:
            known = listed([*map(str, encoder.labels.values)])
            notices.append(
                f"the positive label never occurred, so nothing is ranked; the labels are {known}"
            )
        scored, base = metrics.probabilities, metrics.scores.base_rate_log_loss
        # Rows that came before any label gave every class the same share, and say nothing of it.
        n_warm, n_classes = scored.rows - metrics.cold_rows, max(encoder.n_outputs, 1)
        loss = (scored.log_loss - metrics.cold_rows * math.log(n_classes)) / max(n_warm, 1)
        if n_warm >= MIN_SCORED_ROWS and not constant and loss >= base:
            notices.append(
                f"the log loss of {loss:.4g}, once labels had come, does not beat the {base:.4g} "
                "of giving each class its base rate, so the probabilities should not be trusted"
            )
    else:
        # Rounding gives a constant a little scatter, but never an error to its last value.
        constant = metrics.baseline.rows > 0 and not metrics.baseline.absolute.any()
        if (factor := metrics.decline.factor) > MAX_DECLINE:
            notices.append(
                f"the error ends {factor:,.0f} times as large as earlier rows and the last value "
                "suggest: the model has not recovered from a spike, a trend or a change of unit"
            )
    return [doubts.about_constant_target(encoder.roles.target)] * bool(constant) + notices


def about_series(runner: Runner) -> list[str]:
    queue, roles = runner.panel_queue, runner.encoder.roles
    if not (queue and queue.panel.n_repeated):
        return []
    return [
        f"{queue.panel.n_repeated:,} rows have the {roles.series!r} and the step of {roles.time!r} "
        "of an earlier row, and replaced it in the history; if both count, sum them first"
    ]


def about_maturity(maturity: Maturity | None, encoder: Encoder) -> list[str]:
    if not (maturity and maturity.n_held):
        return []
    age = f"{maturity.age:.4g}"
    if encoder.role_fields[encoder.roles.time or ""].kind == "date":
        age = str(datetime.timedelta(seconds=round(min(maturity.age, 1e12))))
    kind = "low or of high values" if encoder.regression else "one class"
    return [
        f"the labels of {kind} come sooner than the others, so {maturity.n_held:,} were held "
        f"until their rows had reached an age of {age}"
    ]


def about_disorder(disorder: Disorder, encoder: Encoder, first_row: int, n_rows: int) -> list[str]:
    name, notices = encoder.roles.time, []
    if name and disorder.first_setback:
        row, time = disorder.first_setback
        shown = f"{time:.12g}"
        if encoder.role_fields[name].kind == "date":
            with contextlib.suppress(OverflowError):
                shown = str(EPOCH + datetime.timedelta(seconds=time))
        more = f", and {disorder.setbacks - 1:,} more times" if disorder.setbacks > 1 else ""
        notices.append(
            f"in column {name!r}, {shown} lies far ahead of the rows after it, so the clock was "
            f"set back at row {row - first_row + 1:,}{more}; mend that time, or sort the rows"
        )
    if disorder.longest_stall > max(STALL_ROWS, STALL_SHARE * n_rows):
        notices.append(
            f"the rows are not in the order of column {name!r}, so no label arrived during "
            f"{disorder.longest_stall:,} of them; sort them by it"
        )
    return notices
