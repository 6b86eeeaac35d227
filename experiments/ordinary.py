"""KalmanBELS on ordinary tables, beside refitted LightGBM and MOA's ensembles.

Runs are kept in `experiments/results/ordinary.csv`, so a command that was stopped goes on where it
was. Seconds are those of the processor, over all threads.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import jbels
from experiments.common import STORED, keep_to_one_core, locate, parser, print_table, stored_as
from experiments.entrants import REGRESSORS, entrant
from experiments.ledger import Ledger
from jbels.data.arguments import roles_for
from jbels.engine.delays import label_delay
from jbels.engine.forecasting import ForecastOptions
from jbels.studies import refitting
from jbels.studies.recording import record
from jbels.studies.replay import replayed

CLASSES = ["adult", "agrawal", "bank", "churn", "hypothyroid", "letter", "phoneme", "random_tree"]
CLASSES += ["splice", "telescope"]
QUANTITIES = ["california", "diamonds", "friedman", "pol", "puma32"]
OURS = {"KalmanBELS": jbels.KalmanBELS()}
LEARNERS = [*OURS, "LightGBM", "SRP", "SGBT", *REGRESSORS]
LEDGER = Ledger(STORED, "ordinary")


def measure(learner: str, path: Path, regression: bool) -> dict[str, Any]:
    task, coverage = "regression" if regression else "classification", ""
    if learner in OURS:
        started, report = time.process_time(), jbels.evaluate(OURS[learner], path, task=task)
        figures, coverage = vars(report), f"{100 * report.coverage:.1f}" if regression else ""
    else:
        peer = entrant(learner)
        started, [figures] = time.process_time(), jbels.compare(peer, path, task=task).runs
        if figures["error"]:
            raise RuntimeError(figures["error"])
    score = figures["mae"] if regression else 100 * figures["accuracy"]
    return {"score": score, "coverage": coverage, "seconds": time.process_time() - started}


def payments(folder: Path) -> Iterator[list[Any]]:
    """Score the last 20 days. Labels come when they really did, and LightGBM is fitted nightly."""
    events, labels = (pd.read_csv(locate(folder, name)) for name in ("events", "labels"))
    frame = events.merge(labels, on="txn_id").drop(columns="txn_id")
    days = pd.to_datetime(frame.ts).dt.normalize()
    scored = days >= days.unique()[-20]

    def ours(config: jbels.KalmanBELS) -> np.ndarray:
        roles: dict[str, Any] = {"target": "fraud", "time": "ts", "label_time": "label_ts"}
        report = jbels.evaluate(config, frame, probabilities=True, **roles)
        assert report.proba is not None
        return report.proba[:, report.labels.tolist().index(1)]

    def refitted(name: str) -> np.ndarray:
        roles = roles_for(frame, None, "fraud", time="ts", label_time="label_ts")
        recording = record(frame, *roles, regresses=False)
        replay = replayed(recording, label_delay(recording.encoder, 0, 1, 0), ForecastOptions())
        peer = refitting.PEERS[entrant(name)]._replace(nightly=True)
        answers, _ = refitting.run(peer, replay, int, first=int(scored.argmax()))
        return answers["proba"][:, recording.encoder.labels.find(1)]

    runs: dict[str, Callable] = {name: partial(ours, config) for name, config in OURS.items()}
    runs |= {name: partial(refitted, name) for name in ("LightGBM", "LightGBM with history")}
    for name, run in runs.items():
        pair = frame.fraud[scored], run()[scored]
        yield [name, f"{roc_auc_score(*pair):.3f}", f"{average_precision_score(*pair):.3f}"]


def summarise(store: bool) -> None:
    lines = LEDGER.frame()
    score, seconds, coverage = (
        lines.pivot(index="table", columns="learner", values=name).reindex(columns=LEARNERS)
        for name in ("score", "seconds", "coverage")
    )

    def show(name: str, table: pd.DataFrame) -> None:
        rows = table.fillna("").reset_index().to_numpy()
        print_table(["Table", *table.columns], rows, stored_as(f"ordinary-{name}", store))

    for name, learners in ("classes", LEARNERS[:2]), ("moa", LEARNERS[:4]):
        classes = score.reindex(CLASSES)[learners].dropna()
        typical = seconds.loc[classes.index, learners].median()
        classes.loc["Mean"], classes.loc["Processor seconds, median"] = classes.mean(), typical
        show(name, classes)
    errors = score.reindex(QUANTITIES)[LEARNERS[:2]]
    ratios = np.exp(np.log(errors.div(errors.LightGBM, axis=0)).mean())
    quantities = (
        errors.map("{:.5g}".format)
        .astype(object)
        .assign(Coverage=coverage.KalmanBELS.dropna().map("{:.1f}%".format))
    )
    quantities.loc["Geometric mean, over LightGBM's"] = ratios
    quantities.loc["Processor seconds, median"] = seconds.reindex(QUANTITIES).median()
    show("quantities", quantities)
    errors = score.reindex(QUANTITIES)[[*LEARNERS[:2], *REGRESSORS]].dropna()
    if len(errors):
        show("moa-quantities", errors.map("{:.5g}".format))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--tables", type=Path, default="../shared/tables", help="their folder")
    options.add_argument("--learner", action="append", choices=LEARNERS, help="default: all")
    options.add_argument("--table", action="append", choices=CLASSES + QUANTITIES)
    options.add_argument("--payments", action="store_true", help="run on payments instead")
    options.add_argument("--store", action="store_true", help="keep the tables for the manual")
    given = options.parse_args()
    keep_to_one_core()
    if given.payments:
        header, stored = ["Learner", "ROC-AUC", "Average precision"], "ordinary-payments"
        print_table(header, payments(given.tables / "payments"), stored_as(stored, given.store))
    else:
        for learner in given.learner or LEARNERS:
            # Each of MOA's ensembles is for one task.
            own = QUANTITIES if learner in REGRESSORS else CLASSES
            for table in CLASSES + QUANTITIES if learner in LEARNERS[:2] else own:
                regression = table in QUANTITIES
                path = locate(given.tables / ("quantities" if regression else "classes"), table)
                if table in (given.table or [table]):
                    run = partial(measure, learner, path, regression)
                    LEDGER.once(run, learner=learner, table=table)
        summarise(given.store)
