"""`--labels`: events in one file, and their labels in another."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TypeVar

from jbels.cli import options
from jbels.cli.settings import limits_of, shuffled_if_asked, stream_of
from jbels.data.chaining import Selection
from jbels.data.encoding.encoder import first_rows
from jbels.data.encoding.roles import find, listed
from jbels.data.label_index import LabelIndex
from jbels.data.reading import read
from jbels.data.table import Table
from jbels.engine.runner import Runner

Given = TypeVar("Given", bound=options.Backtest)


@contextlib.contextmanager
def open_joined(
    given: options.Backtest, source: str, seed: int = 0, selection: Selection | None = None
) -> Iterator[tuple[Table, LabelIndex | None]]:
    """Open the source, with the labels' columns if there is a file of them."""
    if (given.labels is None) != (given.id is None):
        raise ValueError("--labels and --id go together: a file, and the column that both have")
    if given.labels == source == "-":
        raise ValueError("the events and the labels cannot both come from standard input")
    with stream_of(given, source, seed).open(limits_of(given), selection) as events:
        if given.labels is None or given.id is None:
            yield shuffled_if_asked(given, events, seed), None
            return
        id, taken = _find(given.id, events), first_rows(events).columns
        with (
            read(given.labels, encoding=given.encoding).open(limits_of(given)) as labels,
            contextlib.closing(_index(given, labels, given.id, [*taken])) as index,
        ):
            if skipped := index.read(given.skip_bad_rows):
                labels.notices.append(f"{skipped:,} rows could not be read, and were skipped")
            events.notices += [f"{labels.name}: {notice}" for notice in labels.notices]
            yield shuffled_if_asked(given, index.attach(events, id), seed), index


def with_roles(given: Given, index: LabelIndex | None, runner: Runner | None) -> Given:
    """Return the options for the joined table. `runner` is the model to go on with, if any."""
    if index is None:
        return given
    id, ignore = index.events_id, given.ignore or []
    if runner is None or (ignore and id in runner.encoder.roles.ignore):
        ignore = [*ignore, id]
    label_time = [*index.names.values()][-1] if given.label_time else None
    return dataclasses.replace(given, target=index.targets, label_time=label_time, ignore=ignore)


def _index(given: options.Backtest, labels: Table, id: str, taken: list[str]) -> LabelIndex:
    """Only the target and its time are joined, since nothing else was known at the event."""
    id, time = _find(id, labels), given.label_time and _find(given.label_time, labels)
    rest = [name for name in first_rows(labels).columns if name not in (id, time)]
    targets = [_find(name, labels) for name in given.target or []] or rest[-1:]
    if not targets or not {*targets} <= {*rest}:
        raise ValueError(f"{labels.name} needs a target beside its id and the label's time")
    if unused := [name for name in rest if name not in targets]:
        advice = "" if time or given.delay else ", so no label is late (see --label-time)"
        labels.notices.append(f"column {listed(unused)} is not used{advice}")
    if replaced := [name for name in targets if name in taken]:
        labels.notices.append(f"its column {listed(replaced)} replaces that of the events")
    others = {time: f"{time} of the label" if time in taken else time} if time else {}
    return LabelIndex(labels, id, targets, others)


def _find(name: str, table: Table) -> str:
    names = [*first_rows(table).columns]
    try:
        return find(name, names)
    except ValueError as error:
        raise ValueError(f"{table.name}: {error}") from None
