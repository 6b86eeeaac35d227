"""How well alarms match the true drifts of a stream, and how soon a learner recovers from them."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jbels.core.checks import check_count, check_number
from jbels.core.tables import cell, html_table, text_table
from jbels.evaluation.accumulators import ratio
from jbels.evaluation.report import Report, as_json


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Score:
    """What `jbels.drift.score` returns. All figures are in rows, and an undefined one is NaN.

    Attributes:
        drifts: The true drifts within the stream.
        delays: For each, the rows from it to the first alarm in its span; NaN if it was missed. It
            is negative for an alarm in the first half of a gradual drift.
        recoveries: For each, the rows until the learner's sliding window was as good as before:
            0 if it never got worse, and NaN if it was not by the next drift, or without a report.
        false_alarms: The alarms outside every span.
        repeated_alarms: Those in a span after its first, which count neither way.
        calm_rows: How many rows lie outside every span; `None` if the stream's length is unknown.
    """

    drifts: NDArray[np.int64]
    delays: NDArray[np.float64]
    recoveries: NDArray[np.float64]
    false_alarms: NDArray[np.int64]
    repeated_alarms: NDArray[np.int64]
    calm_rows: int | None

    @property
    def missed(self) -> NDArray[np.int64]:
        """The drifts without an alarm."""
        return self.drifts[np.isnan(self.delays)]

    @property
    def n_found(self) -> int:
        return len(self.drifts) - len(self.missed)

    @property
    def mean_delay(self) -> float:
        """The mean over the drifts that were found."""
        return _mean(self.delays)

    @property
    def mean_recovery(self) -> float:
        """The mean over the drifts from which the learner recovered."""
        return _mean(self.recoveries)

    @property
    def false_alarm_rate(self) -> float:
        """False alarms for each calm row."""
        return ratio(len(self.false_alarms), self.calm_rows or 0)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain JSON values; NaN becomes `None`."""
        names = *vars(self), "missed", "n_found", "mean_delay", "mean_recovery", "false_alarm_rate"
        return {name: as_json(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        return self._summary() + (f"\n\n{text_table(self._lines())}" if len(self.drifts) else "")

    def _repr_html_(self) -> str:
        return html_table(self._lines(), self._summary())

    def _summary(self) -> str:
        delay = f" after {cell(self.mean_delay)} rows on average" if self.n_found else ""
        calm = "" if self.calm_rows is None else f" in {self.calm_rows:,} calm rows"
        false = f"{len(self.false_alarms):,} false alarm{'s' * (len(self.false_alarms) != 1)}"
        return f"{self.n_found} of {len(self.drifts)} drifts found{delay}; {false}{calm}"

    def _lines(self) -> list[dict[str, object]]:
        columns = self.drifts.tolist(), self.delays.tolist(), self.recoveries.tolist()
        names = "drift", "delay", "recovery"
        return [dict(zip(names, line, strict=True)) for line in zip(*columns, strict=True)]


def score(
    alarms: Report | ArrayLike,
    drifts: ArrayLike,
    *,
    within: int = 1000,
    width: float = 0,
    n_rows: int | None = None,
    tolerance: float = 0.02,
) -> Score:
    """Match alarms with true drifts, for delays, misses, false alarms and recovery times.

    A drift's span runs from `width` rows before it to `width + within` rows after it, or until the
    next drift's begins. The first alarm in the span finds the drift.

    >>> result = score([1040, 1100, 2500], [1000, 4000], n_rows=6000)
    >>> result.delays.tolist(), result.missed.tolist(), result.false_alarms.tolist()
    ([40.0, nan], [4000], [2500])

    Args:
        alarms: A report, or the rows of the alarms, such as those from `detect`.
        drifts: The first row of each new concept, as from `jbels.data.drifts`.
        within: The longest delay that counts.
        width: That of a gradual drift, as given to its generator.
        n_rows: The stream's length, if `alarms` is no report.
        tolerance: A learner has recovered once its accuracy is within this share of its mean over
            the second half of the previous concept. In regression, its MAE. The report's window
            blurs this by up to its length.
    """
    check_count("within", within, least=0)
    check_number("width", width, 0)
    check_number("tolerance", tolerance, 0, 1)
    report = alarms if isinstance(alarms, Report) else None
    found = _rows("alarms", report.drifts if report else alarms)
    n_rows = report.rows if report else n_rows
    if n_rows is not None:
        check_count("n_rows", n_rows, least=int(found.max(initial=0)) + 1)
    true, end = np.unique(_rows("drifts", drifts)), math.inf if n_rows is None else n_rows
    true = true[true < end]
    starts = np.maximum(np.ceil(true - width), 0)
    stops = np.minimum(np.floor(true + width) + within + 1, np.append(starts[1:], end))

    delays, is_calm, is_first = np.full(len(true), np.nan), *np.zeros((2, len(found)), bool)
    is_calm[:] = True
    for i, span in enumerate(zip(starts, stops, strict=True)):
        first, last = np.searchsorted(found, span)
        if first < last:
            delays[i], is_first[first], is_calm[first:last] = found[first] - true[i], True, False
    return Score(
        drifts=true,
        delays=delays,
        recoveries=_recoveries(report, true, stops, tolerance),
        false_alarms=found[is_calm],
        repeated_alarms=found[~is_calm & ~is_first],
        calm_rows=None if n_rows is None else n_rows - int(np.sum(stops - starts)),
    )


def _recoveries(
    report: Report | None, drifts: NDArray, stops: NDArray, tolerance: float
) -> NDArray:
    """Follow the sliding window from its worst point in each drift's span."""
    recoveries = np.full(len(drifts), np.nan)
    if report is None:
        return recoveries
    rows, edges = report.window_rows, [0, *drifts, report.rows]
    merit = -report.window_mae if report.task == "regression" else report.window_accuracy
    for i, drift in enumerate(drifts):
        before = merit[(rows > (edges[i] + drift) / 2) & (rows <= drift)]
        after = np.flatnonzero((rows > drift) & (rows <= edges[i + 2]))
        in_span = after[rows[after] <= stops[i]]
        if len(before) and len(in_span):
            worst = in_span[merit[in_span].argmin()]
            is_good = merit >= before.mean() - tolerance * abs(before.mean())
            if len(back := after[(after >= worst) & is_good[after]]):
                recoveries[i] = 0 if is_good[worst] else rows[back[0]] - drift
    return recoveries


def _rows(name: str, values: object) -> NDArray[np.int64]:
    rows = np.asarray(values)
    is_numeric = rows.ndim == 1 and rows.dtype.kind in "iuf"
    if not (is_numeric and np.all(np.isfinite(rows) & (rows >= 0) & (rows == np.floor(rows)))):
        hint = "; for a mask, give np.flatnonzero(mask)" if rows.dtype == bool else ""
        raise ValueError(f"{name} must be a list of row numbers, counted from 0{hint}")
    return np.sort(rows.astype(np.int64))


def _mean(values: NDArray) -> float:
    known = values[~np.isnan(values)]
    return float(ratio(known.sum(), len(known)))
