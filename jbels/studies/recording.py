"""A stream that is encoded once and held in memory, to be run many times."""

import copy
import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_count
from jbels.data.arguments import first_encoder
from jbels.data.columns import widened
from jbels.data.encoding import doubts
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.dates import DAY, YEAR
from jbels.data.encoding.encoder import Encoded, Encoder
from jbels.data.encoding.fields import Field
from jbels.data.encoding.matching import check_order
from jbels.data.encoding.parsing import Parser
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Block, Data, Table
from jbels.engine.backends.programs import BLOCK_ROWS
from jbels.engine.clock import Clock, Disorder
from jbels.engine.delays import LabelDelay, with_inferred_clock
from jbels.engine.forecasting import ForecastOptions, first_steps, read_lags
from jbels.engine.maturity import Maturity
from jbels.engine.runner import Runner
from jbels.engine.starting import new_runner
from jbels.evaluation.notices import about_disorder
from jbels.evaluation.ordering import SORTED, LabelOrder, in_time_order, shuffled
from jbels.evaluation.run import RunOptions
from jbels.features.lags import has_label
from jbels.learners.protocol import Config
from jbels.learners.registry import reads_hashes

# Is told how many rows have just been run.
Advance = Callable[[int], object]


@dataclasses.dataclass
class Recording:
    """A stream's batches. A learner starts on the first rows, and grows as in `evaluate`.

    Attributes:
        first_encoder: The encoder as it was before any row was encoded.
        table: The first rows, and what is known of their source.
        blocks: The rows as they were read, which give `batches`.
        encode_extended: Makes the recording for the learners that read extended features.
    """

    encoder: Encoder
    first_encoder: Encoder
    limits: Limits
    table: Table
    encode_extended: Callable[[], "Recording"] | None = None
    batches: list[Encoded] = dataclasses.field(default_factory=list)
    blocks: list[Block] = dataclasses.field(default_factory=list)

    def for_learner(self, config: Config) -> "Recording":
        return self.encode_extended() if self.encode_extended and reads_hashes(config) else self

    def new_runner(self, config: Config, options: RunOptions) -> Runner:
        """Return the runner that `evaluate` would start with."""
        first, table = self.first_encoder, self.table
        delay = options.label_delay(first, table, {})
        runner = new_runner(config, first, table, delay, options.forecast, self.limits)
        runner.encoder, runner.maturity = self.encoder, Maturity.of(first, table, {})
        return runner

    @property
    def rows(self) -> int:
        return sum(len(batch.x) for batch in self.batches)

    def __iter__(self) -> Iterator[tuple[int, Encoded]]:
        """Yield each batch with the number of its first row."""
        starts = np.cumsum([0, *(len(batch.x) for batch in self.batches)]).tolist()
        return zip(starts, self.batches, strict=False)

    def arrays(self) -> tuple[NDArray, NDArray]:
        width = max(self.encoder.features.width, 1)
        x = np.concatenate([widened(batch.x, width) for batch in self.batches])
        return x, self.targets()

    def targets(self) -> NDArray:
        return np.concatenate([batch.y for batch in self.batches])

    def notices(self, has_lags: bool) -> list[str]:
        """Return those of a report on these rows that do not depend on the learner."""
        # This adds the notice of an inferred clock to the table.
        with_inferred_clock(
            LabelDelay(by_clock=bool(self.encoder.roles.time)), self.first_encoder, self.table, {}
        )
        marked: doubts.MarkedCells = {}
        clock, disorder, order = Clock(), Disorder(), LabelOrder()
        for start, batch in self:
            doubts.add_marked_cells(marked, batch.marked)
            order.add(batch.y)
            if batch.time is not None:
                clock.advance(batch.time, start + np.arange(len(batch.time)), disorder)
        labels = (y := self.targets())[has_label(y)]
        constant = [doubts.about_constant_target(self.encoder.roles.target)]
        return [
            *[SORTED] * order.looks_sorted(self.encoder, has_lags),
            *self.table.notices,
            *doubts.about_marked_cells(marked),
            *about_disorder(disorder, self.encoder, 0, self.rows),
            *(constant if (labels == labels[:1]).all() else []),
        ]

    def digest(self) -> str:
        first = self.first_encoder
        digest = hashlib.sha256(repr([first.features.width, first.n_outputs]).encode())
        for batch in self.batches:
            digest.update(repr((batch.x.shape, batch.sizes)).encode())
            for values in (
                batch.x,
                batch.y,
                batch.weight,
                batch.time,
                batch.label_time,
                *batch.keys.values(),
            ):
                digest.update(b"-" if values is None else values.tobytes())
        return digest.hexdigest()

    def parsers(self) -> Iterator[tuple[Parser, NDArray]]:
        """Yield a parser for each block, with the numbers of its rows that were kept."""
        for block, batch in zip(self.blocks, self.batches, strict=True):
            yield self.encoder.parser(block, self.table), np.flatnonzero(batch.kept)

    def codes(self, name: str, known: Labels) -> NDArray:
        """Return each row's index among `known`, which gains the new values; -1 for none."""
        codes = []
        for parser, rows in self.parsers():
            coded = parser.categories(name)[rows]
            for _, value in coded.unknown(known.index).values():
                known.add(value)
            codes.append(known.indices(coded))
        return np.concatenate(codes)

    def columns(self, raw: bool = False) -> tuple[dict[str, NDArray], dict[str, int]]:
        """Return numbers and category codes by name, and how many categories each has.

        This is the form for learners that split on categories. A missing one is a category too.
        Ids and texts that mostly come only once are left out. If they are to be `raw`, all texts
        are, a missing number is NaN, and a date is given by its parts and not by their harmonics.
        """
        columns, sizes = {}, {}
        for name, field in self.encoder.features.fields.items():
            if field.kind == "category" and not (raw and field.reading == "text"):
                codes = self.codes(name, known := Labels())
                if not field.reading or len(known.values) <= self.rows / 2:
                    sizes[name] = len(known.values) + int(codes.min() < 0)
                    columns[name] = codes % sizes[name]
            elif field.kind == "date" and raw:
                columns |= self._date_parts(name, field)
            elif field.slot is not None and field.kind != "category":
                for i in range(field.width):
                    parts = [_feature(batch, field.slot + i, raw) for batch in self.batches]
                    columns[name if field.width == 1 else f"{name}.{i}"] = np.concatenate(parts)
        return columns, sizes

    def _date_parts(self, name: str, field: Field) -> dict[str, NDArray]:
        """A date that rises with the rows only names them, and trees would overfit it. So the day
        itself is given only if it is out of order, and that of the year only if it recurs."""
        local = np.concatenate([field.times(p.column(name))[0][rows] for p, rows in self.parsers()])
        parts = {f"{name}.hour": local % DAY / 3600} if field.clock else {}
        if field.calendar:
            parts[f"{name}.weekday"] = (local // DAY + 3) % 7
            if np.fmax.reduce(local) - np.fmin.reduce(local) > 1.5 * YEAR:
                parts[f"{name}.season"] = local % YEAR // DAY
            if (np.diff(local) < -DAY).mean() > 0.1:
                parts[f"{name}.day"] = local // DAY
        return parts


def _feature(batch: Encoded, slot: int, with_gaps: bool) -> NDArray:
    if slot >= batch.x.shape[1]:
        return np.zeros(len(batch.x))
    if with_gaps and batch.filled_in is not None:
        return np.where(batch.filled_in[:, slot], np.nan, batch.x[:, slot])
    return batch.x[:, slot]


def record(
    source: Data,
    roles: Roles,
    side_columns: dict[str, Data],
    *,
    regresses: bool,
    infer_task: bool = True,
    limit: int | None = None,
    limits: Limits | None = None,
    shuffle: bool = False,
    forecast: ForecastOptions = ForecastOptions(),  # noqa: B008
    skip_bad_rows: bool = False,
    tell: Callable[[str], object] | None = None,
    complete: Callable[[Roles, list[str]], Roles] | None = None,
) -> Recording:
    """Read a source, or its first `limit` rows. Notices go to `tell`, or else are warnings.

    `complete` fills the roles in, given the names of the columns.
    """
    limits = limits or Limits()
    if limit is not None:
        check_count("limit", limit)
    opened = (
        nullcontext(source)
        if isinstance(source, Table)
        else open_table(source, side_columns, limits)
    )
    series = [read_lags(forecast.lags) or None, forecast.horizon, forecast.season, roles.series]
    with opened as table:
        table = shuffled(table, 0, [roles.time, *series]) if shuffle else table
        table = in_time_order(table, roles, limits)
        # The kinds of the columns are told from the same first rows whatever the limit.
        sample, blocks, left = first_steps(table, roles), [], limit or 2**62
        while left and (block := table.take(min(BLOCK_ROWS, left))) is not None:
            blocks += [block] if len(block) else []
            left -= len(block)
    roles = complete(roles, [*sample.columns]) if complete else roles

    def encoded(extended: bool) -> Recording:
        start = table.replayed([sample])
        encoder = first_encoder(start, roles, side_columns, limits, regresses, infer_task, extended)
        check_order(encoder, start, {})
        recording = Recording(encoder, copy.deepcopy(encoder), limits, start)
        for block in blocks:
            rows = encoder.encode(block, start, limits, skip_bad_rows)
            if rows.failure:
                raise ValueError(rows.failure)
            if len(rows.x):
                recording.batches.append(rows)
                recording.blocks.append(block)
        if not encoder.has_labels or not recording.batches:
            raise ValueError(f"no row of {table.name} has a label")
        return recording

    # A recording that referred to itself would hold its rows until a full garbage collection.
    plain = encoded(False)
    plain.encode_extended = functools.cache(functools.partial(encoded, True))
    for notice in plain.notices(has_lags=any(option is not None for option in series)):
        tell(notice) if tell else warnings.warn(notice, stacklevel=3)
    return plain
