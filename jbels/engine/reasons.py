"""Which columns matter to a model, and to one prediction.

Both put other recent rows' values in a column's place, and see how the model's final answer moves.
So they serve every learner, and follow whichever of its heads is leading.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, scores_of, widened
from jbels.data.encoding.encoder import Encoded
from jbels.data.encoding.features import slots_of
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES
from jbels.engine.plan import Log
from jbels.engine.runner import Runner

# Importances take about so many predictions in all, and at least so many for each column.
IMPORTANCE_PREDICTIONS, LEAST_ROWS = 8000, 32
# An explanation takes about so many, and between these numbers for each column.
ROW_PREDICTIONS, LEAST_STAND_INS, MOST_STAND_INS = 256, 2, 16
# A model that is learning explains so many rows at a time.
EXPLAINED_ROWS = 64
# Takes the learner's features and each row's member, and returns its answers.
Predict = Callable[[NDArray, NDArray], Columns]
# A row's leading columns, each with its contribution.
Explanation = dict[str, float]


def importances(
    runner: Runner, predict: Predict | None = None, n_predictions: int = IMPORTANCE_PREDICTIONS
) -> dict[str, float]:
    """Return each column's share of how far answers move when it is shuffled, the largest first."""
    columns, (x, members) = column_slots(runner), _recent_rows(runner)
    n_rows = max(min(n_predictions, IMPORTANCE_PREDICTIONS) // (len(columns) + 1), LEAST_ROWS)
    x, members, predict = x[:n_rows], members[:n_rows], predict or runner.predict_features
    # A row takes the value of the next one of its own member, where there is one.
    order = np.argsort(members, kind="stable")
    donors, moves = np.empty_like(order), []
    donors[order] = np.roll(order, -1)
    variants = [[], *columns.values()]
    per_call = max(2 * BLOCK_VALUES // x.size, 1)
    for start in range(0, len(variants), per_call):
        part = variants[start : start + per_call]
        rows = np.tile(x, (len(part), 1, 1))
        for changed, slots in zip(rows, part, strict=True):
            changed[:, slots] = x[np.ix_(donors, np.array(slots, int))]
        answers = predict(np.vstack([*rows]), np.tile(members, len(part)))
        values = scores_of(answers, runner.encoder.n_outputs)
        # By the root of a probability, a move from 0.1% to 1% is no longer next to nothing.
        values = values if runner.encoder.regression else np.sqrt(np.maximum(values, 0))
        moves.append(values.reshape(len(part), len(x), -1).astype(float))
    values = np.concatenate(moves)
    if runner.encoder.regression:
        values /= np.where((unit := values[0].std(axis=0)) > 0, unit, 1)
    sizes = np.nan_to_num(np.abs(values[1:] - values[0])).mean(axis=(1, 2))
    shares = zip(columns, (sizes / (sizes.sum() or 1)).tolist(), strict=True)
    return dict(sorted(shares, key=lambda pair: -pair[1]))


def importances_are_quick(runner: Runner) -> bool:
    return LEAST_ROWS * len(column_slots(runner)) <= IMPORTANCE_PREDICTIONS


def explained_rows(runner: Runner) -> int:
    """Return the batch size for `run_explained`."""
    return max(runner.batch_rows // EXPLAINED_ROWS if runner.members else 0, EXPLAINED_ROWS)


def run_explained(runner: Runner, batch: Encoded, log: Log, limits: Limits, n: int) -> Columns:
    """Do `Runner.run`, and add "reasons" from the states before it, which lack the labels."""
    before = dataclasses.replace(runner, states=runner.states.copy(), queues=[*runner.queues])
    answers = runner.run(batch, log, limits)
    return answers | {"reasons": explain(before, answers, n)}


def explain(runner: Runner, answers: Columns, n_leading: int) -> NDArray[np.object_]:
    """Return each row's `Explanation`: how far each column lifts the answer over its usual values.

    In regression the answer is the first target.
    """
    columns, background = column_slots(runner), _recent_rows(runner)[0]
    output = 0 if runner.encoder.regression else runner.positive_class
    n_stand_ins = np.clip(ROW_PREDICTIONS // max(len(columns), 1), LEAST_STAND_INS, MOST_STAND_INS)
    x = widened(answers["x"], background.shape[1]).clip(-1e30, 1e30).astype(np.float32)
    members = answers.get("member", np.zeros(len(x), int))
    outputs = answers["prediction"] if output is None else np.full(len(x), output)

    def answer(variants: NDArray, rows: NDArray) -> NDArray:
        given = runner.predict_features(variants, members[rows])
        values = widened(scores_of(given, runner.encoder.n_outputs), outputs.max() + 1)
        return values[np.arange(len(rows)), outputs[rows]].astype(float)

    actual, contributions = answer(x, np.arange(len(x))), np.zeros((len(x), len(columns)))
    stand_ins = [_spread_evenly(background[:, slots], n_stand_ins) for slots in columns.values()]
    cells, slots = np.indices(contributions.shape).reshape(2, -1), [*columns.values()]
    per_call = max(BLOCK_VALUES // (n_stand_ins * x.shape[1]), 1)
    for start in range(0, cells.shape[1], per_call):
        rows, changed = cells[:, start : start + per_call]
        variants = np.repeat(x[rows, None], n_stand_ins, axis=1)
        for column in np.unique(changed).tolist():
            index = np.ix_(np.flatnonzero(changed == column), np.arange(n_stand_ins), slots[column])
            variants[index] = stand_ins[column]
        values = answer(variants.reshape(-1, x.shape[1]), rows.repeat(n_stand_ins))
        contributions[rows, changed] = actual[rows] - values.reshape(len(rows), -1).mean(axis=1)
    contributions *= answers["scale"][:, None] if "scale" in answers else 1
    names, leading = [*columns], np.argsort(-np.abs(contributions), kind="stable")[:, :n_leading]
    pairs = zip(contributions, leading.tolist(), strict=True)
    return np.array([{names[i]: float(row[i]) for i in order} for row, order in pairs], object)


def column_slots(runner: Runner) -> dict[str, list[int]]:
    """Return the learner's features by the user's column. Lags and histories count as columns."""
    lags, series, target = runner.lags, runner.lags.series, ", ".join(runner.encoder.roles.target)
    columns: dict[str, list[int]] = {}
    steps = [*map(series.nearest, series.lags)] if series and series.lags else []
    for i, name in enumerate(_panel_names(runner, target)):
        columns.setdefault(name, []).append(i)
    for i in range(0 if lags.panel else lags.count):
        name = f"{target} (lag {steps[i]})" if steps else f"{target} (latest {i + 1})"
        columns.setdefault(name, []).extend(range(i * lags.width, (i + 1) * lags.width))
    for name, field in runner.encoder.features.fields.items():
        if slots := slots_of(field):
            columns.setdefault(name, []).extend(lags.n_features + slot for slot in slots)
    for name, history in runner.encoder.features.history_by_name(target).items():
        columns.setdefault(name, []).extend(lags.n_features + slot for slot in history)
    return columns


def _panel_names(runner: Runner, target: str) -> list[str]:
    if (recipe := runner.lags.panel) is None:
        return []
    encoder = runner.encoder
    named = {f"amount {f.slot}": name for name, f in encoder.features.fields.items()}
    named |= {part: f"{encoder.roles.time} ({part})" for part in recipe.calendar}
    return [named.get(name, f"{target} ({name})") for name in recipe.names]


def _recent_rows(runner: Runner) -> tuple[NDArray, NDArray]:
    x, members = runner.recent.rows()
    if not len(x):
        raise ValueError(
            "this model holds no recent rows to tell its reasons by: let it learn some more, "
            "with evaluate or jbels run --from"
        )
    width = runner.lags.n_features + runner.encoder.features.width
    return widened(x, max(width, runner.states.layout.n_features)), members


def _spread_evenly(values: NDArray, count: int) -> NDArray:
    """Return rows at even steps of their sorted order: quantiles, or categories by their shares."""
    order = np.lexsort(values.T[::-1])
    return values[order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]]
