"""KalmanBELS's probabilities, its ranking of a rare class, and its regression intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from river import forest, linear_model, preprocessing
from sklearn.metrics import average_precision_score

import jbels
from experiments.common import locate, parser, print_table, stored_as
from experiments.entrants import REGRESSORS, entrant
from jbels.data.arguments import roles_for
from jbels.studies.recording import record


def calibration(data: Path) -> Iterator[list[Any]]:
    for name, delay in ("electricity", 0), ("weather", 0), ("covertype", 0), ("electricity", 336):
        report = jbels.evaluate(jbels.KalmanBELS(), locate(data, name), delay=delay)
        figures = report.calibration_error, report.log_loss, report.brier
        yield [name, report.label_delay, 100 * report.accuracy, *(f"{v:.3f}" for v in figures)]


def rare_stream(seed: int, n_rows: int = 200_000) -> tuple[np.ndarray, np.ndarray]:
    """Five noisy hyperplanes in turn, of whose positive rows enough are dropped to leave 0.2%."""
    x, y = map(np.asarray, jbels.data.hyperplane(jax.random.key(seed), 2 * n_rows, (0, 1, 2, 3, 4)))
    kept = (y == 0) | (np.random.default_rng(seed).random(len(y)) < 0.002)
    return x[kept], y[kept]


def rare(data: Path) -> Iterator[list[Any]]:
    for seed in range(3):
        xs, ys = rare_stream(seed)
        ours = jbels.evaluate(jbels.KalmanBELS(), xs, ys, probabilities=True).proba[:, 1]
        model, theirs = preprocessing.StandardScaler() | linear_model.LogisticRegression(), []
        for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
            theirs.append(model.predict_proba_one(dict(enumerate(x)))[True])
            model.learn_one(dict(enumerate(x)), y == 1)
        scores = (f"{average_precision_score(ys, p):.4f}" for p in (ours, theirs))
        yield [seed, f"{ys.mean():.2%}", *scores]


def regression(data: Path) -> Iterator[list[Any]]:
    """All get the features that jbels's encoder makes."""
    linear = preprocessing.StandardScaler() | linear_model.LinearRegression()
    for name in "bike_sharing_hourly", "metro_traffic":
        frame = pd.read_csv(locate(data, name), keep_default_na=False)
        if name == "metro_traffic":
            pair = frame[["date_time", frame.columns[-1]]]
            frame = frame[(pair != pair.shift()).any(axis=1)]
        xs, ys = record(frame, *roles_for(frame, None, task="regression"), regresses=True).arrays()
        report = jbels.evaluate(jbels.KalmanBELS(), xs, ys, task="regression")
        learners = [forest.ARFRegressor(), linear, *map(entrant, REGRESSORS)]
        peers = jbels.compare(learners, (xs, ys), task="regression").runs
        errors = report.mae, *(run["mae"] for run in peers), report.last_value_mae
        yield [name, *(f"{error:,.4g}" for error in errors), f"{report.coverage:.1%}"]


TABLES = {
    "calibration": (calibration, "Stream|Label delay|Accuracy|Calibration error|Log loss|Brier"),
    "rare": (rare, "Seed|Positives|KalmanBELS|River's scaled logistic regression"),
    "regression": (
        regression,
        "Stream|KalmanBELS|ARFRegressor|Scaled linear|SOKNL|SGBR|Last value|Coverage",
    ),
}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("table", choices=TABLES)
    options.add_argument("--store", action="store_true", help="replace the manual's results")
    given = options.parse_args()
    rows, header = TABLES[given.table]
    print_table(header.split("|"), rows(given.data), stored_as(given.table, given.store))
