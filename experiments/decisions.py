"""Alert budgets, reasons, warnings without labels, and forecasts with their intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import jbels
from experiments.common import locate, parser, print_table, stored_as
from experiments.ordinary import CLASSES, QUANTITIES

Rows = Iterator[list[Any]]
# The columns in the rules of some of Agrawal's concepts.
RULES = {1: "age salary", 2: "age education", 6: "salary commission loan", 0: "age"}
AGRAWAL = ["salary", "commission", "age", "education", "car", "zip", "house", "years", "loan"]


def payments(tables: Path, data: Path) -> Rows:
    events, labels = (pd.read_csv(locate(tables / "payments", n)) for n in ("events", "labels"))
    frame = events.merge(labels, on="txn_id").drop(columns="txn_id")
    roles: dict[str, Any] = {"target": "fraud", "time": "ts", "label_time": "label_ts"}
    report = jbels.evaluate(jbels.KalmanBELS(), frame, budget=0.01, probabilities=True, **roles)
    day = pd.factorize(frame.ts.str[:10])[0]
    rows = pd.DataFrame({"flag": report.decisions, "score": report.proba[:, 1], "day": day})
    shares = rows[day >= 5].groupby("day").flag.mean()
    yield ["Flagged on each day after the fifth", f"{shares.min():.2%} to {shares.max():.2%}"]
    best = rows.groupby("day").score.rank(ascending=False, pct=True) <= 0.01
    for name, flags in ("the flags", rows.flag), ("each day's top 1%, known at its end", best):
        yield [
            f"Precision in the last 20 days of {name}",
            f"{frame.fraud[flags & (day >= 20)].mean():.1%}",
        ]
    shifts = [f"`{shift['column']}` by row {shift['row'] + 1:,}" for shift in report.column_drifts]
    yield ["Columns that moved; amounts rise at row 25,000", ", ".join(shifts)]
    yield [
        "The five most important columns",
        ", ".join(f"`{n}`" for n in [*report.model.importances][:5]),
    ]
    leading, others = _moves(report.model, frame[-2000:].drop(columns=["fraud", "label_ts"]))
    yield ["Move of the probability when a row's 3 leading columns are replaced", f"{leading:.4f}"]
    yield ["The same for 3 other columns", f"{others:.4f}"]


def _moves(model: jbels.Model, frame: pd.DataFrame, n_rows: int = 300) -> list[float]:
    """Columns are replaced by those of a row drawn at random."""
    rng, rows = np.random.default_rng(0), frame[:n_rows].to_dict("records")
    donors = frame.sample(n_rows, random_state=0).to_dict("records")
    # A reason from an id's history is no column that could be replaced.
    leading = [[name for name in own if name in frame][:3] for own in model.explain(rows, 20)]
    others = [rng.choice([name for name in frame if name not in own], 3, False) for own in leading]
    moves = []
    for names in leading, [own.tolist() for own in others]:
        triples = zip(rows, donors, names, strict=True)
        changed = [row | {name: donor[name] for name in own} for row, donor, own in triples]
        moves.append(np.abs(model.predict_proba(changed) - model.predict_proba(rows))[:, 1].mean())
    return moves


def concepts(tables: Path, data: Path) -> Rows:
    xs, ys = jbels.data.agrawal(jax.random.key(0), 5000 * len(RULES), concepts=tuple(RULES))
    frame = pd.DataFrame(np.asarray(xs), columns=AGRAWAL).assign(y=np.asarray(ys))
    report = jbels.evaluate(jbels.KalmanBELS(), frame, importances=True)
    shares = pd.DataFrame(report.window_importances, report.importance_rows)
    for i, rule in enumerate(RULES.values(), 1):
        leading = shares.loc[5000 * i].nlargest(4)
        yield [
            f"{5000 * i:,}",
            ", ".join(rule.split()),
            ", ".join(f"{k} {v:.0%}" for k, v in leading.items()),
        ]


def calm(tables: Path, data: Path) -> Rows:
    """Every table is shuffled, so that each warning is a false one."""
    for folder, names in ("classes", CLASSES), ("quantities", QUANTITIES):
        counts, task = np.zeros(3, int), "regression" if names is QUANTITIES else "classification"
        for name in names:
            frame = pd.read_csv(locate(tables / folder, name)).sample(frac=1, random_state=0)
            report = jbels.evaluate(jbels.KalmanBELS(), frame, task=task)
            counts += report.rows, len(report.column_drifts), len(report.score_drifts)
        yield [f"{len(names)} of {folder}", *(f"{count:,}" for count in counts)]


def demand(tables: Path, data: Path) -> Rows:
    by_row = pd.read_csv(locate(data, "bike_sharing_hourly"))
    by_time = by_row.assign(dteday=pd.to_datetime(by_row.dteday) + pd.to_timedelta(by_row.hr, "h"))
    runs: list[dict[str, Any]] = [
        {"time": "dteday", "horizon": 24, "lags": "24,168"},
        {"horizon": 24, "lags": "24,168"},
        {"horizon": 24, "lags": 24},
        {"delay": 24, "lags": 24},
    ]
    for options in runs:
        frame = by_time if "time" in options else by_row
        report = jbels.evaluate(jbels.KalmanBELS(), frame, task="regression", **options)
        [peer] = jbels.compare("lightgbm", frame, task="regression", **options).runs
        covered = (report.lower <= frame.target) & (frame.target <= report.upper)
        by_hour = covered[report.cold_start_rows :].groupby(frame.hr).mean()
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        errors = (f"{mae:.1f}" for mae in (report.mae, peer["mae"], report.seasonal_naive_mae))
        coverage = f"{report.coverage:.1%}", f"{by_hour.min():.1%} to {by_hour.max():.1%}"
        yield [f"`{flags}`", *errors, *coverage]


EXPERIMENTS = {
    payments: ["On payments, with a budget of 1%", "Result"],
    concepts: ["After row", "Columns of the rule", "Importances"],
    calm: ["Shuffled tables", "Rows", "Warnings of columns", "Warnings of scores"],
    demand: ["Options", "KalmanBELS", "LightGBM", "Seasonal naive", "Coverage", "By the hour"],
}

if __name__ == "__main__":
    by_name = {experiment.__name__: experiment for experiment in EXPERIMENTS}
    options = parser(__doc__)
    options.add_argument("names", nargs="+", choices=by_name)
    options.add_argument("--tables", type=Path, default="../shared/tables", help="their folder")
    options.add_argument("--store", action="store_true", help="keep the tables for the manual")
    given = options.parse_args()
    for name in given.names:
        rows = by_name[name](given.tables, given.data)
        print_table(EXPERIMENTS[by_name[name]], rows, stored_as(f"decisions-{name}", given.store))
