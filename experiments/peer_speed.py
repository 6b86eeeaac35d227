"""Time KalmanBELS beside quick online learners and a refitted LightGBM, on one core.

Each learner gets the same rows, already read. The online peers are called row by row from Python,
which is how they are used, with their inputs prepared beforehand. KalmanBELS's time is that of a
whole `evaluate`, with its encoding and scoring.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import jbels
from experiments.common import keep_to_one_core, locate, parser, print_table, stored_as
from experiments.ordinary import CLASSES, QUANTITIES
from jbels.data.arguments import roles_for
from jbels.studies.recording import record

# The seconds that a learner took, and its accuracy or mean absolute error.
Result = tuple[float, float]
USUAL = ["electricity", "telescope", "letter", "adult", "california"]


def score(predictions: Any, y: NDArray) -> float:
    if y.dtype.kind == "f":
        return float(np.mean(np.abs(np.array(predictions, float) - y)))
    return 100 * float(np.mean(np.array(predictions, object) == y))


def row_by_row(model: Any, x: NDArray, y: NDArray) -> Result:
    rows = [{f"x{i}": value for i, value in enumerate(row)} for row in x.tolist()]
    predictions, started = [], time.perf_counter()
    for row, label in zip(rows, y.tolist(), strict=True):
        predictions.append(model.predict_one(row))
        model.learn_one(row, label)
    return time.perf_counter() - started, score(predictions, y)


def river_forest(x: NDArray, y: NDArray) -> Result:
    from river.forest import ARFClassifier, ARFRegressor

    return row_by_row((ARFRegressor if y.dtype.kind == "f" else ARFClassifier)(seed=0), x, y)


def samlb_forest(x: NDArray, y: NDArray) -> Result:
    from samlb.framework.base import ARFClassifier, ARFRegressor

    return row_by_row((ARFRegressor if y.dtype.kind == "f" else ARFClassifier)(), x, y)


def vowpal_wabbit(x: NDArray, y: NDArray) -> Result:
    """Its linear model with its defaults, one class against all. Labels count from 1."""
    import vowpalwabbit

    quantity = y.dtype.kind == "f"
    model = vowpalwabbit.Workspace("--quiet" + f" --oaa {y.max() + 1}" * (not quantity))
    cells = (" ".join(f"x{i}:{v:g}" for i, v in enumerate(row) if v) for row in x.tolist())
    lines = [f"{label} | {row}" for label, row in zip(y + (not quantity), cells, strict=True)]
    predictions, started = [], time.perf_counter()
    for line in lines:
        # An example holds what was predicted for it before its label was learned.
        example = model.parse(line)
        model.learn(example)
        predictions.append(example.get_prediction())
        model.finish_example(example)
    return time.perf_counter() - started, score(np.array(predictions) - (not quantity), y)


def timed(task: str | None, run: Callable[[], dict[str, Any]]) -> Result:
    started, figures = time.perf_counter(), run()
    return time.perf_counter() - started, figures["mae"] if task else 100 * figures["accuracy"]


def lines(name: str, path: Path, limit: int | None, rounds: int) -> Iterator[list[Any]]:
    frame, task = pd.read_csv(path, nrows=limit), "regression" if name in QUANTITIES else None
    roles = roles_for(frame, None, task=task or "classification")
    x, y = record(frame, *roles, regresses=True, tell=lambda _: None).arrays()
    y = y.ravel()
    learners: dict[str, Callable[[], Result]] = {
        "River's forest": lambda: river_forest(x, y),
        "KalmanBELS": lambda: timed(
            task, lambda: vars(jbels.evaluate(jbels.KalmanBELS(), frame, task=task))
        ),
        "samlb's forest": lambda: samlb_forest(x, y),
        "Vowpal Wabbit": lambda: vowpal_wabbit(x, y),
        "Refitted LightGBM": lambda: timed(
            task, lambda: jbels.compare("lightgbm", frame, task=task).runs[0]
        ),
    }
    turns = [[run() for run in learners.values()] for _ in range(rounds)]
    best = [*map(min, zip(*turns, strict=True))]
    for learner, (seconds, figure) in zip(learners, best, strict=True):
        shown = f"{figure:,.5g}" if task else figure
        yield [name, learner, f"{len(y) / seconds:,.0f}", best[0][0] / seconds, shown]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--tables", type=Path, default="../shared/tables", help="their folder")
    options.add_argument("--table", action="append", choices=[USUAL[0], *CLASSES, *QUANTITIES])
    options.add_argument("--rounds", type=int, default=1)
    options.add_argument("--limit", type=int, help="use only the first rows of each table")
    options.add_argument("--store", action="store_true", help="keep the table for the manual")
    given = options.parse_args()
    keep_to_one_core()
    folders = dict.fromkeys(CLASSES, given.tables / "classes") | {USUAL[0]: given.data}
    rows = (
        line
        for name in given.table or USUAL
        for path in [locate(folders.get(name, given.tables / "quantities"), name)]
        for line in lines(name, path, given.limit, given.rounds)
    )
    header = ["Table", "Learner", "Rows/s", "Ratio", "Accuracy, or MAE"]
    print_table(header, rows, stored_as("peer-speed", given.store))
