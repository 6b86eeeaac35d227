"""Notice rows that are sorted by their label, and shuffle or sort a table."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_seed
from jbels.data.encoding.encoder import Encoder, first_rows
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.encoding.timestamps import guess_order
from jbels.data.limits import Limits
from jbels.data.table import Block, Table, distinct
from jbels.features.lags import has_label

# Sorted classes change less than so many times for each class, which allows for a few sorted files
# in a row, and at most this share as often as in a random order.
MAX_RUNS_PER_CLASS, MAX_SHARE_OF_CHANCE = 3, 0.1
# Among many rows, a few stray labels may make so many changes.
MAX_STRAY_CHANGES = 30
# A sorted quantity has moved at least so many times, and always the same way.
MIN_MOVES = 20
# At most `STRAY_ROWS` rows that lie `STRAY_GAPS` usual gaps after all others have mistyped times.
STRAY_ROWS, STRAY_GAPS = 3, 30
SORTED = (
    "the rows look sorted by their label, so the figures flatter the learner and its model knows "
    "little but the last label; if their order means nothing, use --shuffle (in Python, "
    "shuffle=True)"
)


@dataclasses.dataclass
class LabelOrder:
    """How often the class, or the first target, rose and fell from one label to the next."""

    last: float | None = None
    rises: int = 0
    falls: int = 0
    counts: NDArray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    def add(self, y: NDArray) -> None:
        if not len(y := y[has_label(y)]):
            return
        values = y if y.ndim == 1 else y[:, 0]
        steps = np.diff(values, prepend=values[0] if self.last is None else self.last)
        self.rises, self.falls = (
            self.rises + int(np.sum(steps > 0)),
            self.falls + int(np.sum(steps < 0)),
        )
        self.last = float(values[-1])
        if y.ndim == 1:
            counts = np.bincount(y, minlength=len(self.counts))
            self.counts = counts + np.pad(self.counts, (0, len(counts) - len(self.counts)))

    def looks_sorted(self, encoder: Encoder, has_lags: bool = False) -> bool:
        """A quantity that only grows is no sign of sorting in a time series."""
        changes, counts = self.rises + self.falls, self.counts.astype(float)
        if encoder.regression:
            has_times = any(field.kind == "date" for field in encoder.features.fields.values())
            is_series = has_lags or has_times or encoder.roles.time is not None
            return changes >= MIN_MOVES and not (self.rises and self.falls) and not is_series
        by_chance = counts.sum() - counts @ counts / max(counts.sum(), 1)
        strays = min(MAX_STRAY_CHANGES, by_chance / 100)
        runs = MAX_RUNS_PER_CLASS * np.count_nonzero(counts)
        most = min(max(runs, strays), MAX_SHARE_OF_CHANCE * by_chance)
        return bool(0 < changes < most)


def shuffled(table: Table, seed: int, timing: Iterable[object]) -> Table:
    """Read a whole table, and return one with its rows in a seeded order.

    `timing` has the options that need the rows in their order, of which none may be set.
    """
    check_seed(seed)
    if any(option is not None for option in timing):
        raise ValueError(
            "shuffled rows have no order in time, so --shuffle does not go with --time, --lags, "
            "--horizon or --season"
        )
    whole = table.whole()
    return _in_order(table, whole, np.random.default_rng(seed).permutation(len(whole)))


def in_time_order(table: Table, roles: Roles, limits: Limits) -> Table:
    """Return the rows of many series in the order of their times. All but a pipe is read whole.

    The first rows cannot tell: a file may hold one region day by day, and then the next.
    """
    if not roles.series or table.live:
        return table
    first = table.replayed([first_rows(table)])
    encoder = infer_encoder(first, roles, limits, regresses=True, infer_task=False)
    time, holds_back = encoder.roles.time or "", table.holds_back
    blocks, field = collections.deque(table.rest()), encoder.role_fields[time]
    if field.day_first is not None and roles.day_first is None:
        # The first rows of many series have too few dates to tell months from days.
        dates = {str(date): None for block in blocks for date in distinct(block.columns[time])[0]}
        day_first, is_proven = guess_order([*dates])
        if is_proven:
            table.day_first = field.day_first = day_first
    times = np.concatenate([encoder.parser(b, table).times(time, field, False) for b in blocks])
    for row in _stray_rows(times):
        # It stays beside its neighbour, where the clock sees the mistake and reports it.
        times[row] = times[abs(row - 1)]
    if not np.any(np.diff(times) < 0):
        table = table.replayed(blocks.popleft() for _ in range(len(blocks)))
        table.holds_back, table.progress = holds_back, Table.progress
        return table
    # A row whose time cannot be read is refused first, before any work is done.
    order = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
    return _in_order(table, table.replayed(blocks).peek(len(times) + 1), order)


def _stray_rows(times: NDArray) -> NDArray:
    """Return the few rows that lie far after all others, as a mistyped year does."""
    distinct = np.unique(times[np.isfinite(times)])
    if len(gaps := np.diff(distinct)) < STRAY_GAPS:
        return np.zeros(0, int)
    far = distinct[1:][gaps > STRAY_GAPS * np.quantile(gaps, 0.9)]
    late = (np.flatnonzero(times >= time) for time in far[-STRAY_ROWS:])
    return next((rows for rows in late if len(rows) <= STRAY_ROWS), np.zeros(0, int))


def _in_order(table: Table, whole: Block, order: NDArray) -> Table:
    columns = {name: column.take(order) for name, column in whole.columns.items()}
    left_out = {name: rows[order] for name, rows in whole.left_out.items()}
    table = table.replayed([Block(columns, whole.lines[order], whole.problems, left_out)])
    # No row is held back as half written, and the share of the file that is read says nothing.
    table.unfinished_line, table.progress = Table.unfinished_line, Table.progress
    table.reordered = True
    return table
