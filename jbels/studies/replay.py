"""A recording's lags and late labels as jbels's learners meet them, for other libraries' too."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, group_rows, join, take, ungroup
from jbels.data.encoding.categories import Labels
from jbels.engine.backends.programs import for_device
from jbels.engine.delays import LabelDelay, with_inferred_clock
from jbels.engine.forecasting import ForecastOptions, new_lags, with_horizon
from jbels.engine.maturity import Maturity
from jbels.engine.packing import stacked
from jbels.engine.panel_queue import PanelQueue
from jbels.engine.plan import Log
from jbels.engine.queue import Queue
from jbels.features.lags import Lags, has_label
from jbels.features.panel import Panel
from jbels.studies.recording import Recording


@dataclasses.dataclass(frozen=True)
class Replay:
    """All rows of a recording at once.

    Attributes:
        arrives: For each row, the first row that is predicted with its label known, or the number
            of rows if none is.
        x: The features as a learner gets them, with the lags first.
        members: In a fleet, whose each row is.
    """

    recording: Recording
    delay: LabelDelay
    lags: Lags
    y: NDArray
    arrives: NDArray
    x: NDArray
    members: NDArray | None
    baselines: Columns

    @property
    def arrival_order(self) -> NDArray:
        """The rows that have a label, by its arrival."""
        order = np.argsort(self.arrives, kind="stable")
        return order[has_label(self.y)[order]]

    @property
    def longest_wait(self) -> int:
        waits = (self.arrives - np.arange(len(self.y)))[has_label(self.y)]
        return int(waits.max(initial=1))

    def columns(self, raw: bool = False) -> tuple[dict[str, NDArray], dict[str, int]]:
        """Return `Recording.columns`, with the lags and a fleet's groups."""
        columns, sizes = self.recording.columns(raw)
        columns |= {
            f"(lag {i})": column for i, column in enumerate(self.x.T[: self.lags.n_features])
        }
        if self.members is not None:
            columns["(group)"], sizes["(group)"] = self.members, int(self.members.max()) + 1
        return columns, sizes

    def features(self) -> NDArray:
        """Return the same as jbels encodes them, for learners that take no categories."""
        parts = [self.x[:, self.lags.n_features :], self.x[:, : self.lags.n_features]]
        if self.members is not None:
            parts.append(self.members[:, None] == np.arange(self.members.max() + 1))
        return np.hstack(parts)


def replayed(recording: Recording, delay: LabelDelay, forecast_options: ForecastOptions) -> Replay:
    """Pass the rows through the queues of a runner, without a learner."""
    encoder, y, first = recording.encoder, recording.targets(), recording.first_encoder
    width = first.n_outputs if first.regression else max(first.n_outputs, 2)
    lags = new_lags(forecast_options, first, recording.table, delay.delay, width)
    delay, keys = (
        with_horizon(with_inferred_clock(delay, first, recording.table, {}), lags),
        Labels(),
    )
    rows = {"x": for_device(recording.arrays()[0]), "y": y, "place": np.arange(len(y))}
    rows |= {"weight": np.ones(len(y))} | stacked([batch.keys for batch in recording.batches])
    timed = [{k: vars(b)[k] for k in ("time", "label_time")} for b in recording.batches]
    rows |= join(*({name: a for name, a in part.items() if a is not None} for part in timed))
    if maturity := Maturity.of(first, recording.table, {}):
        rows["label_time"] = np.concatenate([*map(maturity.label_times, recording.batches)])
    members = [np.zeros(len(y), int)] * (encoder.roles.key is None)
    for group in filter(None, (batch.group for batch in recording.batches)):
        respelled = group.respelled(keys.index, np.inf)
        for _, value in respelled.unknown(keys.index).values():
            keys.add(value)
        members.append(keys.indices(respelled))
    groups = group_rows(member := np.concatenate(members))
    new_queue: Callable[[], Queue] = Queue
    if lags.panel:
        panel, groups, rows["series"] = Panel(keys), {0: np.arange(len(y))}, member.astype(int)
        panel.make_room(lags.panel.depth, len(lags.panel.amounts))
        keys, new_queue = Labels(), functools.partial(PanelQueue, panel=panel)
    seen, arrives = {}, np.full(len(y), len(y))
    for i, among in groups.items():
        new, arriving, baselines = new_queue().observe(
            take(rows, among), delay, lags, encoder.features.history, {}, Log()
        )
        seen[i], arrived = baselines | {"x": new["x"]}, np.arange(arriving.n_known[-1])
        first_use = np.searchsorted(arriving.n_known, arrived, "right")
        arrives[among[arriving.order[arrived]]] = among[first_use]
    baselines = ungroup(groups, seen)
    x = baselines.pop("x")
    return Replay(recording, delay, lags, y, arrives, x, member if keys.values else None, baselines)
