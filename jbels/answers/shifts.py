"""Notice, without labels, that columns or scores have moved.

Rows are counted in periods. For each feature a few shares are kept: of the rows above each of some
quantiles, or of those in a category. The last two periods are tested against all that came before
since the column last moved. A share that swings from period to period anyway, as in a time series,
must move as much further. After the first period, an outage of a column is reported at once.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.answers.outages import Outages
from jbels.data.columns import Columns, scores_of, widened
from jbels.data.encoding.encoder import Encoder
from jbels.data.encoding.features import BUCKETS

PERIOD = 500
# One period sets the quantiles, two are the reference, and two are tested.
FIRST_TESTED_ROW = 5 * PERIOD
# A period of each number is held in memory, so only the first so many columns are watched.
MAX_NUMBERS = 2000
QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9
# The chance of a false warning in a period, from the numbers, the categories or the scores.
FALSE_WARNING_RATE = 1e-4
# A share's usual swing is the median over so many periods. A squared z-score of pure noise has a
# median of 0.45, so only swings above twice that scale the test.
SWING_PERIODS, CHANCE_SWING = 16, 0.9
# The scores of a new model wander, so they are watched only after so many periods with labels.
SETTLING_PERIODS = 3


# How the description of an outage begins.
OUTAGE = "suddenly"


class Shift(NamedTuple):
    """The row after which a column was found to have moved, and how. The scores have no name."""

    row: int
    column: str | None
    change: str


def about_shift(row: int, column: str | None, change: str) -> str:
    moved = "the scores have" if column is None else f"column {column!r} has"
    return f"by row {row + 1:,}, {moved} moved: {change}"


@dataclasses.dataclass
class Shares:
    """Counts of rows, for some features along one axis and their shares along the next.

    Attributes:
        periods: The counts of the latest periods. The last is unfinished.
        reference: Their sum since a feature last moved, but for the last two periods.
        age: The periods that each feature has finished since then.
    """

    periods: NDArray
    reference: NDArray
    age: NDArray

    @staticmethod
    def empty(n_shares: int) -> "Shares":
        periods = np.zeros((SWING_PERIODS, 0, n_shares), np.float32)
        return Shares(periods, np.zeros((0, n_shares)), np.zeros(0, np.int64))

    def extend(self, ages: list[int]) -> None:
        self.periods = np.pad(self.periods, ((0, 0), (0, len(ages)), (0, 0)))
        self.reference = np.pad(self.reference, ((0, len(ages)), (0, 0)))
        self.age = np.append(self.age, np.array(ages, np.int64))

    def end_period(self, n_periods: int) -> dict[int, NDArray]:
        """Return the features that have moved, each with the signed z-scores of its shares."""
        if not len(self.age):
            return {}
        self.age += 1
        recent, n_before = self.periods[-2:].sum(axis=0), PERIOD * np.maximum(self.age - 2, 1)
        z = _z_scores(recent, 2 * PERIOD, self.reference, n_before[:, None])
        z[self.age < 4] = 0
        n_tests = max(int(np.count_nonzero(recent + self.reference)), 1)
        # This bounds the normal law's tail from above.
        limit, moved = math.sqrt(2 * math.log(n_tests / FALSE_WARNING_RATE) - 3), {}
        if suspects := np.flatnonzero((np.abs(z) > limit).any(axis=1)).tolist():
            counts = self.periods[-min(n_periods, SWING_PERIODS) :, suspects].astype(float)
            swings = np.median(_z_scores(counts[1:], PERIOD, counts[:-1], PERIOD) ** 2, axis=0)
            scaled = z[suspects] / np.sqrt(np.maximum(swings / CHANCE_SWING, 1))
            pairs = zip(suspects, scaled, strict=True)
            moved = {i: scores for i, scores in pairs if np.abs(scores).max() > limit}
        self.reference += self.periods[-2] * (self.age >= 2)[:, None]
        self.periods = np.roll(self.periods, -1, axis=0)
        self.periods[-1] = 0
        return moved

    def restart(self, features: NDArray | list[int] | slice) -> None:
        self.reference[features], self.age[features] = 0, 0


@dataclasses.dataclass
class ShiftMonitor:
    """The shares of the numbers, of the categories and of the scores.

    Attributes:
        edges: For each number, minus infinity, above which lies all that is not missing, and then
            its quantiles. They are NaN until it has had a period with values.
        score_range: In regression, the predictions that count as shares of 0 and of 1.
        values: With `score_values`, those of the unfinished period.
        warm_rows: The rows since the model's first label.
    """

    numbers: Shares = dataclasses.field(default_factory=lambda: Shares.empty(len(QUANTILES) + 1))
    flags: Shares = dataclasses.field(default_factory=lambda: Shares.empty(1))
    scores: Shares = dataclasses.field(default_factory=lambda: Shares.empty(1))
    edges: NDArray = dataclasses.field(
        default_factory=lambda: np.zeros((0, len(QUANTILES) + 1), np.float32)
    )
    score_range: NDArray = dataclasses.field(default_factory=lambda: np.zeros((2, 0)))
    values: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, PERIOD), np.float32))
    score_values: NDArray = dataclasses.field(default_factory=lambda: np.zeros((0, PERIOD)))
    rows: int = 0
    warm_rows: int = 0
    outages: Outages = dataclasses.field(default_factory=Outages)
    _layout: "_Layout | None" = dataclasses.field(default=None, init=False, repr=False)

    def add(
        self, x: NDArray, gaps: NDArray | None, answers: Columns, first_row: int, encoder: Encoder
    ) -> list[Shift]:
        """Take encoded rows, the cells that were filled in, and the model's answers."""
        scores = scores_of(answers, encoder.n_outputs)
        layout, shifts = self._fit(encoder, scores.shape[1]), []
        x, scores = widened(x, layout.width).T, widened(scores, len(self.score_values)).T
        with np.errstate(over="ignore"):
            numbers = x[layout.number_slots].astype(np.float32)
        gaps = np.zeros(x.shape, bool) if gaps is None else widened(gaps, layout.width).T
        numbers[gaps[layout.number_slots]] = np.nan
        start = 0
        while start < x.shape[1]:
            at = self.rows % PERIOD
            stop = min(start + PERIOD - at, x.shape[1])
            self.values[:, at : at + stop - start] = numbers[:, start:stop]
            self.score_values[:, at : at + stop - start] = scores[:, start:stop]
            self.flags.periods[-1, :, 0] += x[:, start:stop].sum(axis=1)[layout.flag_slots]
            outages = self._outages(layout, x[:, start:stop], gaps[:, start:stop])
            shifts += [shift._replace(row=first_row + start + shift.row) for shift in outages]
            self.rows += stop - start
            self.warm_rows += stop - start - int(answers["cold"][start:stop].sum())
            if self.rows % PERIOD == 0:
                self._note_familiar(layout)
                changes = self._moved_numbers(layout) | self._moved_categories(layout)
                found = [*changes.items(), *((None, how) for how in self._moved_scores(encoder))]
                shifts += [Shift(first_row + stop - 1, *pair) for pair in found]
            start = stop
        return shifts

    def _outages(self, layout: "_Layout", x: NDArray, gaps: NDArray) -> list[Shift]:
        """Take rows of one period, along the last axis. The shifts count from the first of them."""
        outages, gapped = self.outages, {*np.flatnonzero(gaps.any(axis=1)).tolist()}
        odd = {
            name: gaps[slot]
            for name, slot in layout.gap_slots.items()
            if slot in gapped or name in outages.runs
        }
        for name, slots in layout.category_slots.items():
            if len(slots := slots[outages.familiar[slots]]):
                odd[name] = ~x[slots].any(axis=0)
        shifts = []
        for name, is_odd in odd.items():
            what = "missing" if name in layout.gap_slots else "new or missing"
            for row, n in outages.add(name, is_odd) if name in outages.runs or is_odd.any() else ():
                shifts.append(Shift(row, name, f"{OUTAGE} {what} in {n:,} consecutive rows"))
        return sorted(shifts) if self.rows >= PERIOD else []

    def _note_familiar(self, layout: "_Layout") -> None:
        """The categories of a period become familiar, unless they may be the start of an outage."""
        occurred = np.zeros(layout.width, bool)
        occurred[layout.flag_slots] = self.flags.periods[-2:, :, 0].any(axis=0)
        for name, slots in layout.category_slots.items():
            if not self.outages.is_unreported(name):
                self.outages.familiar[slots] |= occurred[slots]

    def _fit(self, encoder: Encoder, n_scores: int) -> "_Layout":
        """Make room for new features. A new category has had no rows, for as long as its column."""
        if self._layout is None or self._layout.width != encoder.features.width:
            self._layout = layout = _Layout.of(encoder)
            self.outages.familiar = widened(self.outages.familiar, layout.width)
            n_new = len(layout.number_slots) - len(self.edges)
            self.numbers.extend([0] * n_new)
            self.edges, self.values = (_with_nan_rows(a, n_new) for a in (self.edges, self.values))
            ages = dict(zip(layout.flag_names, self.flags.age.tolist(), strict=False))
            new = layout.flag_names[len(self.flags.age) :]
            self.flags.extend([ages.get(name, self.rows // PERIOD) for name in new])
        if (n_new := n_scores - len(self.score_values)) > 0:
            self.scores.extend([int(self.scores.age.max(initial=0))] * n_new)
            self.score_values = np.pad(self.score_values, ((0, n_new), (0, 0)))
        return self._layout

    def _moved_numbers(self, layout: "_Layout") -> dict[str, str]:
        above = self.values[:, None] > self.edges[:, :, None]
        self.numbers.periods[-1] = np.bitwise_count(np.packbits(above, axis=2)).sum(axis=2)
        # The first period only sets the edges.
        moved = self.numbers.end_period(self.rows // PERIOD - 1)
        if len(stale := np.union1d([*moved], np.isnan(self.edges[:, 1]).nonzero()[0]).astype(int)):
            ordered = np.sort(self.values[stale], axis=1)
            indices = (np.sum(~np.isnan(ordered), axis=1, keepdims=True) * QUANTILES).astype(int)
            self.edges[stale, 0] = -np.inf
            self.edges[stale, 1:] = np.take_along_axis(ordered, indices, 1)
            self.numbers.restart(stale)
        return {layout.number_names[i]: _change_of_number(z) for i, z in moved.items()}

    def _moved_categories(self, layout: "_Layout") -> dict[str, str]:
        moved, changes = self.flags.end_period(self.rows // PERIOD), {}
        for i in sorted(moved, key=lambda i: abs(moved[i][0])):
            key = layout.flag_keys[i]
            which = "rare values" if key is None else repr(key[:40])
            changes[layout.flag_names[i]] = f"{'more' if moved[i][0] > 0 else 'less'} of {which}"
        if changes:
            self.flags.restart([i for i, name in enumerate(layout.flag_names) if name in changes])
        return changes

    def _moved_scores(self, encoder: Encoder) -> list[str]:
        """Only the mean score is tested. Its spread grows as a model learns, on any stream."""
        shares = self.score_values
        if encoder.regression and self.score_range.size:
            low, high = self.score_range[:, :, None]
            shares = np.clip((shares - low) / np.where(high > low, high - low, np.inf), 0, 1)
        self.scores.periods[-1, :, 0] = np.nan_to_num(shares).clip(0, 1).sum(axis=1)
        moved = self.scores.end_period(self.rows // PERIOD)
        if moved or self.warm_rows <= SETTLING_PERIODS * PERIOD:
            self.scores.restart(slice(None))
            if encoder.regression:
                self.score_range = np.quantile(self.score_values, [0.02, 0.98], axis=1)
        if not moved:
            return []
        if encoder.regression:
            i = max(moved, key=lambda i: abs(moved[i][0]))
            return [f"{'higher' if moved[i][0] > 0 else 'lower'} {encoder.roles.target[i]!r}"]
        i = max(moved, key=lambda i: moved[i][0])
        label = [*encoder.labels.index, *"?" * len(shares)][i]
        return [f"{'more' if moved[i][0] > 0 else 'less'} of {label[:40]!r}"]


class _Layout(NamedTuple):
    """The features that are watched, in the order of their slots. Times always move."""

    width: int
    number_slots: NDArray
    number_names: list[str]
    flag_slots: NDArray
    flag_names: list[str]
    flag_keys: list[str | None]
    gap_slots: dict[str, int]
    category_slots: dict[str, NDArray]

    @staticmethod
    def of(encoder: Encoder) -> "_Layout":
        numbers: dict[int, str] = {}
        flags: dict[int, tuple[str, str | None]] = {}
        gap_slots, category_slots = {}, {}
        for name, field in encoder.features.fields.items():
            if field.kind != "category" and field.slot is not None:
                gap_slots[name] = field.slot
            if field.kind == "category" and not field.reading:
                flags |= {slot: (name, key) for key, slot in field.categories.items()}
                buckets = () if field.slot is None else range(field.slot, field.slot + BUCKETS)
                flags |= dict.fromkeys(buckets, (name, None))
                category_slots[name] = np.array([*field.categories.values(), *buckets], int)
            elif field.kind == "number" and field.slot is not None and name != encoder.roles.time:
                numbers[field.slot] = name
        numbers, flags = dict(sorted(numbers.items())[:MAX_NUMBERS]), dict(sorted(flags.items()))
        return _Layout(
            encoder.features.width,
            np.array([*numbers], int),
            [*numbers.values()],
            np.array([*flags], int),
            [name for name, _ in flags.values()],
            [key for _, key in flags.values()],
            gap_slots,
            category_slots,
        )


def _z_scores(a: NDArray, n_a: NDArray | int, b: NDArray, n_b: NDArray | int) -> NDArray:
    """Return the signed root of the G statistic for `a` of `n_a` rows against `b` of `n_b`.

    Unlike the usual test of two shares, it holds for a rare category too.
    """
    a, pooled = a.astype(float), (a + b) / (n_a + n_b)
    cells = (a, n_a * pooled), (b, n_b * pooled)
    cells += (n_a - a, n_a * (1 - pooled)), (n_b - b, n_b * (1 - pooled))  # type: ignore[assignment]
    g = sum(seen * np.log(np.maximum(seen, 1e-9) / np.maximum(due, 1e-9)) for seen, due in cells)
    return np.sign(a / n_a - b / n_b) * np.sqrt(2 * np.maximum(g, 0))


def _change_of_number(z: NDArray) -> str:
    present, low, high, strongest = z[0], z[1], z[-1], z[np.abs(z).argmax()]
    if abs(present) >= 0.7 * abs(strongest):
        return f"missing {'less' if present > 0 else 'more'} often"
    if low * high < 0 and min(abs(low), abs(high)) > abs(strongest) / 2:
        return "more spread" if high > 0 else "less spread"
    return "higher" if strongest > 0 else "lower"


def _with_nan_rows(values: NDArray, n_rows: int) -> NDArray:
    return np.pad(values, ((0, n_rows), (0, 0)), constant_values=np.nan)
