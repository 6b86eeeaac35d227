"""Which columns matter to a model: how far its answers move when one is shuffled among the rows."""

import numpy as np
from numpy.typing import NDArray

from jbels.data.encoding.categories import Coded, key_of
from jbels.data.encoding.features import BUCKETS
from jbels.data.encoding.fields import Field
from jbels.runtime.columns import widened
from jbels.runtime.runner import Runner

# The rows that are predicted in all, and the fewest for each column.
BUDGET_ROWS, MIN_ROWS = 10_000, 20


def column_shares(runner: Runner, rows: list[tuple[int, NDArray]]) -> dict[str, float]:
    """Return each column's share of the movement, the largest first.

    `rows` has members and features. The result is empty with too few rows or too many columns.
    """
    features = runner.encoder.features
    slots = {name: own for name, field in features.fields.items() if (own := _slots(field))}
    rows = rows[len(rows) - min(len(rows), BUDGET_ROWS // (len(slots) + 1)) :]
    if len(rows) < MIN_ROWS:
        return {}
    x = np.stack([widened(own, features.width) for _, own in rows])
    order = np.random.default_rng(0).permutation(len(x))
    variants = np.tile(x, (len(slots) + 1, 1, 1))
    for variant, own in zip(variants, slots.values(), strict=False):
        variant[:, own] = x[order][:, own]
    group = None
    if runner.members:
        members = np.tile([member for member, _ in rows], len(variants))
        group = Coded(runner.members.values, [*map(key_of, runner.members.values)], members)
    answers = runner.predict(variants.reshape(-1, features.width), group)
    values = answers.get("proba", answers["prediction"]).reshape(len(variants), -1).astype(float)
    moves = np.nan_to_num(np.abs(values[:-1] - values[-1])).mean(axis=1)
    shares = dict(zip(slots, (moves / moves.sum()).tolist(), strict=True)) if moves.any() else {}
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _slots(field: Field) -> list[int]:
    slots = [*field.categories.values(), field.hash_slot, field.gap_slot]
    if field.slot is not None:
        width = BUCKETS if field.kind == "category" else field.width
        slots += range(field.slot, field.slot + width)
    return [slot for slot in slots if slot is not None]
