"""Any iterable of dicts or of `(dict, label)` pairs, such as a generator or a River data set."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jbels.data.formats.memory import as_column, beside, is_frame, is_sparse, rows_per_block
from jbels.data.formats.typed import plain_column
from jbels.data.limits import Limits
from jbels.data.table import Block, Data, Table, add_names, left_out_of

# What the label of a pair is called.
TARGET = "ys"
MAX_BLOCK_ROWS = 4096


def are_records(data: Data) -> bool:
    """A list of dicts is whole already, and is opened as a frame is."""
    if isinstance(data, list | tuple):
        return bool(data) and _is_pair(data[0])
    arrays = isinstance(data, Mapping) or hasattr(data, "__array__") or is_sparse(data)
    return isinstance(data, Iterable) and not arrays and not is_frame(data)


def read(data: Iterable[Data], side_columns: Mapping[str, Data], limits: Limits) -> Table:
    items = iter(data)
    first = [*itertools.islice(items, 1)]
    targets = [*_label_columns(first[0][1])] if first and _is_pair(first[0]) else []
    blocks = beside(_blocks(itertools.chain(first, items), bool(targets), limits), side_columns)
    return Table(blocks, unit="row", textual=False, ragged=True, targets=targets)


def _is_pair(item: Data) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], Mapping)


def _label_columns(label: Data) -> dict[str, Data]:
    """River gives several targets as a dict."""
    if isinstance(label, Mapping):
        return {f"{TARGET}.{name}": value for name, value in label.items()}
    return {TARGET: label}


def _row(item: Data, number: int, pairs: bool) -> dict[str, Data]:
    """Return a copy, since a generator may fill one dict again and again."""
    if not (_is_pair(item) if pairs else isinstance(item, Mapping)):
        raise ValueError(
            f"row {number} is {str(item)[:40]!r}, but an iterable must give only dicts, or only "
            "(dict, label) pairs"
        )
    features, labels = (item[0], _label_columns(item[1])) if pairs else (item, {})
    row = {str(name): value for name, value in features.items()}
    if taken := row.keys() & labels.keys():
        raise ValueError(f"row {number} has a feature {taken.pop()!r}, which is the label's name")
    return row | labels


def _blocks(items: Iterator[Data], pairs: bool, limits: Limits) -> Iterator[Block]:
    rows: dict[int, dict[str, Data]] = {}
    names: dict[str, Data] = {}
    for number, item in enumerate(items):
        rows[number] = _row(item, number, pairs)
        add_names(names, rows[number])
        if len(rows) >= min(rows_per_block(len(names)), MAX_BLOCK_ROWS):
            yield _block(rows, names, limits)
            rows, names = {}, {}
    if rows:
        yield _block(rows, names, limits)


def _block(rows: dict[int, dict[str, Data]], names: dict[str, Data], limits: Limits) -> Block:
    limits.enforce_columns(len(names))
    columns = {name: as_column([row.get(name) for row in rows.values()]) for name in names}
    plain = {name: plain_column(column) for name, column in columns.items()}
    return Block(plain, np.array([*rows]), left_out=left_out_of(rows.values(), names))
