"""A recording's lags and late labels as jbels's learners meet them, for other libraries' too."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jbels.core.columns import Columns, group_rows, join, take, ungroup
from jbels.data.encoding.categories import Labels
from jbels.engine.delays import LabelDelay
from jbels.engine.forecasting import ForecastOptions, new_lags, with_horizon
from jbels.engine.plan import Log
from jbels.engine.queue import Queue
from jbels.features.lags import Lags, has_label
from jbels.studies.recording import Recording


@dataclasses.dataclass(frozen=True)
class Replay:
    """All rows of a recording at once.

    Attributes:
        arrives: For each row, the first row that is predicted with its label known, or the number
            of rows if none is.
        lagged: The features that the lags take.
        members: In a fleet, whose each row is.
    """

    recording: Recording
    delay: LabelDelay
    lags: Lags
    y: NDArray
    arrives: NDArray
    lagged: NDArray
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

    def columns(self) -> tuple[dict[str, NDArray], dict[str, int]]:
        """Return `Recording.columns`, with the lags and a fleet's groups."""
        columns, sizes = self.recording.columns()
        columns |= {f"(lag {i})": column for i, column in enumerate(self.lagged.T)}
        if self.members is not None:
            columns["(group)"], sizes["(group)"] = self.members, int(self.members.max()) + 1
        return columns, sizes

    def features(self) -> NDArray:
        """Return the same as jbels encodes them, for learners that take no categories."""
        parts = [self.recording.arrays()[0], self.lagged]
        if self.members is not None:
            parts.append(self.members[:, None] == np.arange(self.members.max() + 1))
        return np.hstack(parts)


def replayed(recording: Recording, delay: LabelDelay, forecast_options: ForecastOptions) -> Replay:
    """Pass the rows through the queues of a runner, without a learner."""
    encoder, y, shape = recording.encoder, recording.targets(), recording.start
    width = shape.n_outputs if shape.regression else max(shape.n_outputs, 2)
    lags = new_lags(forecast_options, encoder, recording.table, delay.delay, width)
    delay, places, keys = with_horizon(delay, lags), np.arange(len(y)), Labels()
    rows = {"x": np.zeros((len(y), 0)), "y": y, "weight": np.ones(len(y)), "place": places}
    timed = [{k: vars(b)[k] for k in ("time", "label_time")} for b in recording.batches]
    rows |= join(*({name: a for name, a in own.items() if a is not None} for own in timed))
    members = [np.zeros(len(y), int)] * (encoder.roles.group is None)
    for group in filter(None, (batch.group for batch in recording.batches)):
        for _, value in group.unknown(keys.index).values():
            keys.add(value)
        members.append(keys.indices(group))
    groups, seen, arrives = (
        group_rows(member := np.concatenate(members)),
        {},
        np.full(len(y), len(y)),
    )
    for i, own in groups.items():
        new, arriving, baselines = Queue().observe(take(rows, own), delay, lags, {}, Log())
        seen[i], arrived = baselines | {"x": new["x"]}, np.arange(arriving.n_known[-1])
        arrives[own[arriving.order[arrived]]] = own[
            np.searchsorted(arriving.n_known, arrived, "right")
        ]
    baselines = ungroup(groups, seen)
    lagged = baselines.pop("x")
    return Replay(
        recording, delay, lags, y, arrives, lagged, member if keys.values else None, baselines
    )
