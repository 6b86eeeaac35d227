"""Read a source as the learners would get it, without running one."""

from types import SimpleNamespace

import numpy as np

from jbels.data.columns import widened
from jbels.data.encoding import doubts
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.roles import Roles
from jbels.data.encoding.rows import RowEncoder, plain_row
from jbels.data.limits import Limits
from jbels.data.reading import open_table


def encoded(source, *, size=4096, skip=False, limits=None, extended=False, **roles):
    limits = limits or Limits()
    with open_table(source, {}, limits) as table:
        encoder, parts = infer_encoder(table, Roles(**roles), limits, True, False, extended), []
        while (block := table.take(size)) is not None:
            parts.append(encoder.encode(block, table, limits, skip))
            if parts[-1].failure:
                raise ValueError(parts[-1].failure)
    y, labels = np.concatenate([part.y for part in parts]), encoder.labels.values
    marked = {}
    for part in parts:
        doubts.add_marked_cells(marked, part.marked)
    return SimpleNamespace(
        x=np.concatenate([widened(part.x, encoder.features.width) for part in parts]),
        y=y if encoder.regression else [None if i < 0 else labels[i] for i in y],
        missing=sum(part.n_missing for part in parts),
        kinds={name: field.kind for name, field in encoder.features.fields.items()},
        encoder=encoder,
        notices=[*table.notices, *doubts.about_marked_cells(marked)],
        labels=encoder.labels.array(),
    )


def encoded_by_rows(source, rows, *, extended=False, **roles):
    """Return the features of `rows`, one at a time, and the encoder, which begins as `source`'s."""
    with open_table(source, {}, Limits()) as table:
        encoder = infer_encoder(table, Roles(**roles), Limits(), True, False, extended)
    reader = RowEncoder(encoder, Limits(), lambda *_: None)
    xs = [np.array([reader.encode(plain_row(row), learn=True).x]) for row in rows]
    reader.flush()
    return np.concatenate([widened(x, encoder.features.width) for x in xs]), encoder


def as_csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header.split(","), *rows])
