"""Measure the forecasts of many series with one model: docs/forecasts.md has the results.

`accuracy` sets them beside a global LightGBM and AutoETS, and `laws` does so on generated panels.
`steps`, `newcomers` and `quantile` test the intervals, and `scale` times 30,000 series.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import jbels
from experiments import generated_panels
from experiments.common import in_new_process, locate, megabytes, parser, print_table, stored_as

FILES, HORIZON, N_FITS = ("births", "products"), 14, 8
Rows = Iterator[list[object]]


def read(given: argparse.Namespace, name: str) -> pd.DataFrame:
    return pd.read_csv(locate(given.logs, name), parse_dates=["time"])


def backtest(frame: pd.DataFrame, model: Any = None, **options: Any) -> jbels.Report:
    usual: dict[str, Any] = {"time": "time", "series": "series", "horizon": HORIZON}
    return jbels.evaluate(model or jbels.KalmanBELS(), frame, **usual | options)


def later(frame: pd.DataFrame, **columns: NDArray) -> pd.DataFrame:
    """Return the rows of the later half that have a value in each of some new columns."""
    return frame.assign(**columns)[len(frame) // 2 :].dropna()


def relative_rmse(frame: pd.DataFrame, forecast: NDArray, lag: int = HORIZON) -> float:
    """The mean over series of the RMSE, over that of repeating the row so many before."""
    naive = frame.groupby("series", observed=True).y.shift(lag)
    rows = later(frame, ours=(forecast - frame.y) ** 2, naive=(naive - frame.y) ** 2)
    errors = rows.groupby("series", observed=True)[["ours", "naive"]].mean().query("naive > 0")
    return float(np.sqrt(errors.ours / errors.naive).mean())


def covered(rows: pd.DataFrame) -> pd.Series:
    return (rows.lower <= rows.y) & (rows.y <= rows.upper)


def global_lightgbm(
    frame: pd.DataFrame,
    horizon: int = HORIZON,
    seasons: tuple[int, int] = (7, 364),
    **settings: Any,
) -> NDArray:
    """Fit 300 trees eight times over the later half, with each series over its recent mean."""
    import lightgbm

    wide = frame.pivot(index="time", columns="series", values="y")
    cells = wide.index.get_indexer(frame.time), wide.columns.get_indexer(frame.series)
    known, (short, long) = wide.shift(horizon), seasons
    nearest = -(-horizon // short) * short
    lags = sorted({horizon, horizon + 1, long, *(nearest + short * np.arange(5))})
    means = [known.rolling(n * short, min_periods=1).mean() for n in (1, 4, 8)]
    level = known.abs().rolling(8 * short, min_periods=1).mean().to_numpy()[cells] + 1
    x = [part.to_numpy()[cells] / level for part in (*map(wide.shift, lags), *means)]
    x += [level, frame.time.dt.day_of_week, frame.time.dt.day_of_year]
    x += [frame.time.dt.hour] * (frame.time.dt.hour.nunique() > 1)
    others = pd.get_dummies(frame.drop(columns=["time", "series", "y"]).assign(one=1))
    inputs, forecast = np.column_stack([*x, others.astype(float)]), np.full(len(frame), np.nan)
    settings = {"objective": "tweedie" if frame.y.min() >= 0 else "l2", "verbose": -1} | settings
    settings |= {"n_estimators": 300, "learning_rate": 0.05, "min_child_samples": 50, "n_jobs": 1}
    for rows in np.array_split(np.arange(len(frame) // 2, len(frame)), N_FITS):
        past = (cells[0] <= cells[0][rows[0]] - horizon) & np.isfinite(level)
        model = lightgbm.LGBMRegressor(**settings).fit(inputs[past], (frame.y / level)[past])
        forecast[rows] = model.predict(inputs[rows]) * level[rows]
    return forecast


def auto_ets(frame: pd.DataFrame) -> NDArray:
    """Choose each series' model on the first half, and run it on to each later origin."""
    from statsforecast.models import AutoETS

    wide = frame.pivot(index="time", columns="series", values="y")
    # It takes no gaps, so a day without a row repeats the one before.
    y, forecast = wide.ffill().fillna(0).to_numpy(float), np.full(wide.shape, np.nan)
    for i, series in enumerate(y.T):
        model = AutoETS(season_length=7).fit(series[: len(y) // 2 - HORIZON + 1])
        for day in range(len(y) // 2, len(y)):
            forecast[day, i] = model.forward(series[: day - HORIZON + 1], HORIZON)["mean"][-1]
    cells = wide.index.get_indexer(frame.time), wide.columns.get_indexer(frame.series)
    return forecast[cells].clip(0)


def accuracy(given: argparse.Namespace) -> Rows:
    """Each cell is the relative RMSE, and the forecasts' sum over the truth's."""
    methods: dict[str, Callable[[pd.DataFrame], NDArray]] = {
        "`--series`": lambda frame: backtest(frame).predictions,
        "A global LightGBM": global_lightgbm,
        "AutoETS, for each series": auto_ets,
    }
    for name, method in methods.items():
        cells = []
        for frame in (read(given, name) for name in FILES):
            rows = later(frame, forecast=(forecast := method(frame)))
            ratio = rows.forecast.sum() / rows.y.sum()
            cells += [f"{relative_rmse(frame, forecast):.3f}", f"{ratio:.3f}"]
        yield [name, *cells]


def laws(given: argparse.Namespace) -> Rows:
    seasons = {"hourly": (24, 168), "weekly": (4, 52), "monthly": (3, 12)}
    for make, horizon in generated_panels.PANELS.items():
        report, name = backtest(frame := make(seed=1), horizon=horizon), make.__name__
        peer = global_lightgbm(frame, horizon, seasons.get(name, (7, 364)))
        scores = (f"{relative_rmse(frame, a, horizon):.3f}" for a in (report.predictions, peer))
        coverage = covered(later(frame, lower=report.lower, upper=report.upper)).mean()
        yield [name, horizon, *scores, f"{coverage:.1%}"]


def steps(given: argparse.Namespace) -> Rows:
    """Forecast from every third day of the later half, and set step 14 beside the backtest."""
    for name in FILES:
        frame, model = read(given, name), None
        parts: list[pd.DataFrame] = []
        days, start = frame.time.unique(), frame.time.min() - pd.Timedelta(days=1)
        for end in days[len(days) // 2 : -HORIZON : 3]:
            model = backtest(frame[(frame.time > start) & (frame.time <= end)], model).model
            parts, start = [*parts, pd.DataFrame(model.forecast())], end
        rows = pd.concat(parts).astype({"time": frame.time.dtype})
        rows = rows.merge(frame.assign(backtest=backtest(frame).predictions))
        by_step = covered(rows).groupby(rows.step).mean()
        errors = (rows.prediction - rows.y).abs().groupby(rows.step).mean()
        last = rows[rows.step == HORIZON]
        yield [
            name,
            f"{covered(rows).mean():.1%}",
            f"{by_step.min():.1%} to {by_step.max():.1%}",
            f"{errors.iloc[0]:.2f}, {errors.iloc[-1]:.2f}",
            int((rows.upper <= rows.lower).sum()),
            f"{(last.prediction - last.backtest).abs().max():g}",
        ]


def newcomers(given: argparse.Namespace) -> Rows:
    """A fifth of the series are held out until the last 120 days."""
    for name in FILES:
        frame = read(given, name)
        first = frame.time.max() - pd.Timedelta(days=119)
        is_held = frame.series.isin(frame.series.unique()[2::5])
        frame = frame.assign(age=(frame.time - first).dt.days + 1, full=backtest(frame).predictions)
        rows = frame[~is_held | (frame.age > 0)]
        report = backtest(rows[["time", "series", "y"]])
        rows = rows.assign(young=report.predictions, lower=report.lower, upper=report.upper)
        rows = rows[is_held[rows.index] & (rows.age > HORIZON)]
        errors = rows[["young", "full"]].sub(rows.y, axis=0).pow(2).groupby(rows.series).mean()
        ratio = np.sqrt(errors.young / errors.full).mean()
        shares = (covered(part).mean() for part in (rows, rows[rows.age <= 3 * HORIZON]))
        yield [name, len(errors), f"{ratio:.2f}", *(f"{share:.1%}" for share in shares)]


def quantile(given: argparse.Namespace) -> Rows:
    for name in FILES:
        report = backtest(frame := read(given, name), quantiles=0.95)
        peer = global_lightgbm(frame, objective="quantile", alpha=0.95)
        rows = later(
            frame, ours=report.quantiles[:, 0], peer=peer, lower=report.lower, upper=report.upper
        )
        errors = rows.y - rows.ours, rows.y - rows.peer
        losses = (f"{np.maximum(0.95 * e, -0.05 * e).mean():.3f}" for e in errors)
        yield [name, f"{covered(rows).mean():.1%}", *losses]


def write_shops(path: Path, n_series: int) -> None:
    generated_panels.shops(n_series, 300).to_csv(path, index=False)


def with_mlforecast(path: Path) -> tuple[float, float]:
    """Refit LightGBM every 30 days on all of the past, and forecast the 30 days after each fit."""
    import lightgbm
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import LocalStandardScaler

    started = time.process_time()
    frame = pd.read_csv(path, parse_dates=["time"], dtype={"series": "category", "y": "float32"})
    forecaster = MLForecast(
        lightgbm.LGBMRegressor(n_jobs=1, verbose=-1),
        freq="D",
        lags=[14, 15, 21, 28],
        lag_transforms={14: [RollingMean(n, min_samples=1) for n in (7, 28, 56)]},
        date_features=["dayofweek", "dayofyear"],
        target_transforms=[LocalStandardScaler()],
    )
    names: dict[str, Any] = {"id_col": "series", "time_col": "time", "target_col": "y"}
    forecaster.cross_validation(frame, n_windows=9, h=30, step_size=30, **names)
    return time.process_time() - started, megabytes(resource.getrusage(resource.RUSAGE_SELF))


def scale(given: argparse.Namespace) -> Rows:
    """Each runs from a CSV file, in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_shops, path := Path(folder) / "shops.csv", given.series)
        options = ["--task=regression", "--time=time", "--series=series", f"--horizon={HORIZON}"]
        command = [sys.executable, "-m", "jbels", "run", str(path), *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            _, status, usage = os.wait4(run.pid, 0)
        assert status == 0
        size = f"{given.series:,}"
        yield ["`jbels run`", size, round(usage.ru_utime + usage.ru_stime), round(megabytes(usage))]
        yield ["mlforecast", size, *map(round, in_new_process(with_mlforecast, path))]


EXPERIMENTS = {
    accuracy: ["", "births", "Its sum", "products", "Its sum"],
    laws: ["Generated panel", "Horizon", "`--series`", "LightGBM", "Coverage"],
    steps: ["Panel", "Coverage", "By step", "MAE at 1, 14", "Width 0", "Step 14 less the backtest"],
    newcomers: ["Panel", "Series", "Error over that with history", "Coverage", "Days 15 to 42"],
    quantile: ["Panel", "Coverage", "Pinball loss at 0.95", "LightGBM's"],
    scale: ["", "Series", "Processor seconds", "Peak MB"],
}

if __name__ == "__main__":
    by_name = {experiment.__name__: experiment for experiment in EXPERIMENTS}
    options = parser(__doc__)
    options.add_argument("names", nargs="+", choices=by_name)
    options.add_argument("--logs", type=Path, default="../shared/logs", help="the panels' folder")
    options.add_argument("--series", type=int, default=30_000, help="how many, for `scale`")
    options.add_argument("--store", action="store_true", help="keep the tables for the manual")
    given = options.parse_args()
    warnings.simplefilter("ignore")
    for name in given.names:
        table = by_name[name](given)
        print_table(EXPERIMENTS[by_name[name]], table, stored_as(f"panels-{name}", given.store))
