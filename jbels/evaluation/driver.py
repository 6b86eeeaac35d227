"""Route encoded rows to one learner or to the members of a fleet, and grow them as needed."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.categories import Coded, Labels
from jbels.data.encoding.encoder import Encoded
from jbels.data.limits import Limits
from jbels.evaluation import scans
from jbels.evaluation.arrivals import Timing
from jbels.evaluation.engines import Batch, Solo, stacked
from jbels.evaluation.feeder import Feeder, Log, Setting
from jbels.evaluation.held import Held, in_order, join_answers, places_of, take
from jbels.evaluation.history import Lags
from jbels.evaluation.sizing import check_size, fresh_state, larger_sizes
from jbels.learners.growth import grow
from jbels.learners.protocol import shape_of

# A fleet's batch has about so many rows for each member, which hides the cost of serving it.
MEMBER_ROWS = 512


@dataclasses.dataclass
class Driver:
    """States, and a feeder for each.

    Attributes:
        config: The learner's, from which new members start.
        members: The keys of a fleet's members; `None` for a lone learner.
        rows: How many rows have been predicted.
    """

    engine: Solo | Batch
    config: Any
    timing: Timing
    lags: Lags = dataclasses.field(default_factory=Lags)
    feeders: list[Feeder] = dataclasses.field(default_factory=lambda: [Feeder()])
    members: Labels | None = None
    rows: int = 0

    def copy(self) -> "Driver":
        feeders, members = copy.deepcopy((self.feeders, self.members))
        return dataclasses.replace(
            self, engine=self.engine.copy(), feeders=feeders, members=members
        )

    @property
    def batch_rows(self) -> int:
        """The batch size that wastes no work."""
        layout = self.engine.layout
        if self.members is None:
            return math.prod(layout.block(self.timing.late))
        wanted = max(MEMBER_ROWS * len(self.feeders), scans.BLOCK_ROWS)
        return min(wanted, 4 * scans.BLOCK_VALUES // max(layout.n_features, layout.n_outputs))

    def feed(self, batch: Encoded, log: Log, limits: Limits) -> Held:
        """Take a batch of at least one row. A fleet's answers also give each row's "member"."""
        parts = []
        for rows in self._pieces(batch, limits):
            setting = self._setting(log)
            if self.members is None:
                parts.append(self.engine.run({0: self.feeders[0].feed(rows, setting)}, log)[0])
                continue
            places = places_of(rows["member"])
            works = {i: self.feeders[i].feed(take(rows, own), setting) for i, own in places.items()}
            parts.append(in_order(places, self.engine.run(works, log)) | {"member": rows["member"]})
        return join_answers(parts)

    def feed_all(self, batch: Encoded, log: Log, limits: Limits) -> list[Held]:
        """Give every member the same rows, and return the answers of each."""
        parts = []
        for rows in self._pieces(batch, limits):
            works = {i: own.feed(rows, self._setting(log)) for i, own in enumerate(self.feeders)}
            parts.append(self.engine.run(works, log))
        return [join_answers([part[i] for part in parts]) for i in range(len(self.feeders))]

    def finished(self, log: Log) -> "Driver":
        """Return a driver that has learned every row, as if the stream ended here."""
        driver, setting = self.copy(), self._setting(log)
        driver.engine.run({i: own.finish(setting) for i, own in enumerate(driver.feeders)}, log)
        return driver

    def newcomer(self) -> Any:
        """Return the state with which a new member starts. All get the same random weights."""
        return fresh_state(self.config, self.timing.seed, shape_of(self.engine.like))

    def _setting(self, log: Log) -> Setting:
        return Setting(self.engine.layout, self.timing, self.lags, log)

    def _pieces(self, batch: Encoded, limits: Limits) -> Iterator[Held]:
        """Cut a batch where a row needs more room, and grow the states in between."""
        n_rows, start = len(batch.x), 0
        rows = {name: getattr(batch, name) for name in ("x", "y", "weight", "time", "label_time")}
        rows = {"weight": np.ones(n_rows)} | {k: a for k, a in rows.items() if a is not None}
        rows["place"] = self.rows + np.arange(n_rows)
        if self.members is not None and batch.group is not None:
            rows["member"] = self._enrol(self.members, batch.group, limits)
        for row, n_features, n_outputs in batch.sizes:
            has, n_features = shape_of(self.engine.like), n_features + self.lags.n_features
            if sizes := larger_sizes(has, n_features, n_outputs):
                if row > start:
                    yield take(rows, slice(start, row))
                self._grow(sizes, limits)
                start = row
        yield take(rows, slice(start, None))
        self.rows += n_rows

    def _enrol(self, members: Labels, group: Coded, limits: Limits) -> NDArray:
        if keys := group.unknown(members.index):
            assert isinstance(self.engine, Batch)
            check_size(self.engine.like, limits, len(members.values) + len(keys))
            for _, value in keys.values():
                members.add(value)
            # A fleet starts with one member that has no key yet.
            if n_new := len(members.values) - len(self.feeders):
                self.engine.extend(stacked([jax.device_get(self.newcomer())] * n_new))
                self.feeders += [Feeder() for _ in range(n_new)]
        return members.indices(group)

    def _grow(self, sizes: dict[str, int], limits: Limits) -> None:
        like = jax.eval_shape(lambda state: grow(state, **sizes), self.engine.like)
        check_size(like, limits, len(self.feeders))
        self.engine = self.engine.grown(**sizes)
        for feeder in self.feeders:
            feeder.widen(self.engine.layout)
