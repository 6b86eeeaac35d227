"""KalmanBELS beside what a team would run, on logs with ids, text and late labels.

The later half of each log is scored. Runs are kept in `experiments/results/logs.csv`, so a command
that was stopped goes on where it was. Each has a process and a core of its own. Its processor
seconds and its peak memory include reading the file. The peers hold the log in memory, and boosted
trees are fitted only for the half that is scored.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn import metrics

import jbels
from experiments.common import (
    STORED,
    in_new_process,
    keep_to_one_core,
    locate,
    parser,
    peak_megabytes,
    print_table,
    stored_as,
)
from experiments.entrants import NAMED
from experiments.ledger import Ledger

# Each log's figure, and its options beside the time.
LOGS: dict[str, tuple[str, dict[str, Any]]] = {
    "headlines": ("accuracy", {}),
    "returns": ("average_precision", {"label_time": "known", "categorical": "customer"}),
    "flights": ("roc_auc", {"label_time": "landed"}),
    "retail": ("mae", {"task": "regression", "categorical": "customer"}),
    "cards": ("average_precision", {"delay": "7d", "categorical": ["customer", "terminal"]}),
}
FIGURES = {
    "accuracy": ("Accuracy", metrics.accuracy_score),
    "average_precision": ("Average precision", metrics.average_precision_score),
    "roc_auc": ("ROC-AUC", metrics.roc_auc_score),
    "mae": ("MAE", metrics.mean_absolute_error),
}
LEARNERS = ["KalmanBELS", "LightGBM", "LightGBM with history", "CatBoost", "Vowpal Wabbit"]
# The two that learn from the same features.
TIMED = ["KalmanBELS", "LightGBM with history"]
LEDGER = Ledger(STORED, "logs")


def measure(learner: str, log: str, path: Path, y: pd.Series) -> dict[str, Any]:
    (metric, options), half = LOGS[log], len(y) // 2
    started = time.process_time()
    if learner == "KalmanBELS":
        ranks = metric in ("roc_auc", "average_precision")
        report = jbels.evaluate(
            jbels.KalmanBELS(), path, time="time", probabilities=ranks, **options
        )
        seconds, answers = time.process_time() - started, report.predictions
        if ranks and report.proba is not None:
            answers = report.proba[:, report.labels.tolist().index(1)]
        score = FIGURES[metric][1](y[half:], answers[half:])
    else:
        [run] = jbels.compare(NAMED[learner], path, time="time", warmup=half, **options).runs
        if run["error"]:
            raise RuntimeError(run["error"])
        seconds, score = time.process_time() - started, run[metric]
    return {"score": float(score), "seconds": seconds, "megabytes": round(peak_megabytes())}


def measure_apart(learner: str, log: str, path: Path) -> dict[str, Any]:
    return in_new_process(measure, learner, log, path, pd.read_csv(path).iloc[:, -1])


def summarise(store: bool) -> None:
    lines = LEDGER.frame().set_index(["log", "learner"])
    scores, costs = [], []
    for log, (metric, _) in LOGS.items():
        runs = [lines.loc[log, name] if (log, name) in lines.index else None for name in LEARNERS]
        form = "{:.1%}" if metric == "accuracy" else "{:.3f}"
        cells = ["" if run is None else form.format(run.score) for run in runs]
        scores.append([log, FIGURES[metric][0], *cells])
        costs.append([log, *map("{:,.0f}".format, lines.loc[log].seconds.reindex(TIMED))])
    print_table(["Log", "Figure", *LEARNERS], scores, stored_as("logs", store))
    print_table(["Processor seconds", *TIMED], costs, stored_as("logs-costs", store))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--logs", type=Path, default="../shared/logs", help="their folder")
    options.add_argument("--learner", action="append", choices=LEARNERS, help="default: all")
    options.add_argument("--log", action="append", choices=LOGS, help="default: all")
    options.add_argument("--store", action="store_true", help="keep the tables for the manual")
    given = options.parse_args()
    keep_to_one_core()
    for log in given.log or LOGS:
        for learner in given.learner or LEARNERS:
            run = partial(measure_apart, learner, log, locate(given.logs, log))
            LEDGER.once(run, learner=learner, log=log)
    summarise(given.store)
