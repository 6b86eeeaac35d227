"""`evaluate`: test-then-train evaluation of whatever the user has."""

import warnings

import numpy as np
from numpy.typing import NDArray

from jbels.answers.bounds import Quantiles, read_quantiles
from jbels.answers.decisions import Policy
from jbels.data.arguments import Names, Values, first_encoder, has_columns, roles_for
from jbels.data.columns import over_known_classes, take
from jbels.data.encoding.encoder import Encoder, by_target
from jbels.data.limits import Limits
from jbels.data.reading import open_table
from jbels.data.table import Data
from jbels.engine.delays import Delay
from jbels.engine.forecasting import ForecastOptions, LagsGiven, read_lags
from jbels.engine.model import Model, runner_of
from jbels.engine.options import AnswerOptions
from jbels.evaluation.ordering import SORTED, in_time_order, shuffled
from jbels.evaluation.report import Report
from jbels.evaluation.run import Run, RunOptions
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of, reads_hashes


def evaluate(
    config: Config | Model,
    xs: Data,
    ys: Data = None,
    *,
    target: Names = (),
    task: str | None = None,
    seed: int = 0,
    window: int = 1000,
    warmup: int = 0,
    categorical: Names = (),
    text: Names = (),
    history: bool = True,
    ignore: Names = (),
    missing: Values = (),
    not_missing: Values = (),
    weight: Data = None,
    delay: Delay = 0,
    labelled: float = 1.0,
    time: Data = None,
    label_time: Data = None,
    group: Data = None,
    series: Data = None,
    lags: LagsGiven | None = None,
    horizon: Delay | None = None,
    season: Delay | None = None,
    level: float | None = None,
    quantiles: Quantiles = (),
    positive: object = None,
    threshold: float | None = None,
    budget: float | None = None,
    false_alarm_cost: float | None = None,
    miss_cost: float | None = None,
    importances: bool = False,
    probabilities: bool = False,
    shuffle: bool = False,
    skip_bad_rows: bool = False,
    limits: Limits | None = None,
) -> Report:
    """Predict each chunk of a stream, then learn from it, and report how that went.

    >>> import jbels
    >>> xs = np.random.default_rng(0).normal(size=(500, 2))
    >>> report = jbels.evaluate(jbels.BLS(), xs, np.where(xs[:, 0] > 0, "up", "down"))
    >>> report.labels.tolist(), report.accuracy > 0.8
    (['down', 'up'], True)

    Args:
        config: A learner's config, or a `Model` to go on learning with.
        xs: An array or a sparse matrix of shape `(rows, n_features)`; a pandas, Polars or Arrow
            table; a dict of columns; any iterable of dicts or of `(dict, label)` pairs, such as a
            River data set; a path; or a stream from `jbels.data.read`.
        ys: Labels of any kind, where -1 is a class like any other; or regression targets, of
            shape `(rows,)` or `(rows, n_targets)`. `None` or NaN in them means no label.
        target: Without `ys`, the column or columns to predict. The default is the last.
        task: `"classification"` or `"regression"`. By default it is regression if the learner
            can do that, and the target has fractions or several columns.
        seed: Fixes the learner's random weights, and which labels are hidden.
        window: The length of the sliding window, in labelled rows.
        warmup: How many first rows to leave out of `accuracy_after_warmup`.
        categorical: Columns whose numbers are codes for categories, or ids.
        text: Columns of free text. Those with several words in a cell are recognised unasked.
        history: Whether ids and categories get features from their earlier rows.
        ignore: Columns to leave out.
        missing: A value, or several, that stand for a missing one in any column, such as -200.
        not_missing: Texts such as `"NA"` that are categories or labels, though they would be taken
            for missing values in a CSV file.
        weight: A column or an array of the weights with which rows are learned. They are
            relative to the median of the first 1,000 rows' positive ones.
        delay: A label arrives just before the row that is this many later. With `time`, it is
            a duration such as `"3d"`, or a number in the time column's units.
        labelled: The share of the labels that the learner is shown. All of them are scored.
        time: A column or an array of times. Rows of one time are all predicted before any of
            them is learned. By default that holds for a table's one column of times of day.
        label_time: A column or an array of the times at which the labels arrive. Those of a class
            that comes much sooner than the others are held until their rows are as old.
        group: A column or an array of keys. Each key gets a learner of its own, a member of a
            fleet, and a delay in rows counts that member's rows.
        series: A column or an array of keys, each of which is a time series. One model forecasts
            them all, from lags that it chooses itself. It needs `time`. Rows that come sorted by
            series are put in the order of time, and reported in their own.
        lags: How many of the latest labels to have arrived are inputs too; by default none. Or a
            list of how many steps back each lies, such as `[1, 24, 168]` or `["1d", "1w"]`. A step
            is a row or, with `time`, the usual gap between rows.
        horizon: Predict each row from the labels that were known so many steps, or so long, before.
        season: The lag of the seasonal naive forecast. With dates it is by default a day, a week or
            a year, and else the horizon or the longest lag.
        level: The share of the targets that intervals cover, from 0.5 to 0.99; by default 0.9.
        quantiles: Probabilities from 0.005 to 0.995, whose quantiles go to `Report.quantiles`.
        positive: The class to rank by and to flag. The default is the second of two, or the first
            if that has under a tenth of the rows.
        threshold: Flag the rows whose probability of `positive` is at least this.
        budget: Flag this share of the rows instead, as they come, those with the highest scores.
        false_alarm_cost: With `miss_cost`, what the two errors cost; one that is left out costs 1.
            Without a threshold or a budget, they set the threshold that costs least.
        importances: Follow `Model.importances` along the stream, as `Report.window_importances`.
        probabilities: Keep each row's probabilities, as `Report.proba`.
        shuffle: Hold the rows in memory, and learn them in an order that `seed` fixes. The report
            has each row's answer in the rows' own order.
        skip_bad_rows: Pass over rows that cannot be read, rather than raise.
        limits: Other bounds than those of `jbels.data.Limits()`.
    """
    policy, limits = Policy(threshold, budget, false_alarm_cost, miss_cost), limits or Limits()
    options = RunOptions(
        delay=delay,
        labelled=labelled,
        seed=seed,
        forecast=ForecastOptions(lags, horizon, season),
        answers=AnswerOptions(positive, policy, level, read_quantiles(quantiles)),
        window=window,
        warmup=warmup,
        importances=importances,
    )
    known = runner_of(config).encoder.roles.target if isinstance(config, Model) else []
    others = {"weight": weight, "time": time, "label_time": label_time, "group": group}
    others |= {"missing": missing, "not_missing": not_missing, "text": text, "history": history}
    others |= {"series": series}
    roles, side_columns = roles_for(xs, ys, target, task, categorical, ignore, known, **others)
    ys = None if isinstance(ys, str) else ys
    with open_table(xs, side_columns, limits) as table:
        if shuffle:
            table = shuffled(table, seed, [time, read_lags(lags) or None, horizon, season])
        kept_roles = runner_of(config).encoder.roles if isinstance(config, Model) else roles
        table = in_time_order(table, kept_roles, limits)
        if isinstance(config, Model):
            run = Run.continued(runner_of(config), table, roles, options)
        else:
            learner_of(config).check(config)
            regresses, extended = learner_of(config).regresses, reads_hashes(config)
            encoder = first_encoder(table, roles, side_columns, limits, regresses, True, extended)
            run = Run.afresh(config, encoder, table, options, limits)
        wanted = "prediction", "deviation", "lower", "upper", "quantiles", "decision", "unanswered"
        kept: dict[str, list[NDArray]] = {name: [] for name in wanted}
        kept |= {"proba": []} if probabilities else {}
        lines = []
        for block, rows, answers in run.batches(table, limits, skip_bad_rows=skip_bad_rows):
            lines += [block.lines[: len(rows.kept)][rows.kept]] if table.reordered and rows else []
            for name in kept.keys() & answers.keys():
                kept[name].append(_compact(answers[name]))
    if not run.runner.encoder.has_labels or run.rows == 0:
        raise ValueError(f"no row of {table.name} has a label")
    by_row = _columns(run.runner.encoder, kept)
    if table.reordered:
        by_row = take(by_row, np.argsort(np.concatenate(lines), kind="stable"))
    # Predictions look like `ys`, but a model may know labels that do not fit their type.
    if isinstance(ys, np.ndarray) and not run.runner.encoder.regression and not known:
        by_row["predictions"] = by_row["predictions"].astype(ys.dtype, copy=False)
    elif has_columns(ys):
        by_row["predictions"] = by_row["predictions"].reshape(run.rows, -1)
    report = run.report(table.notices, by_row)
    if report.sorted_by_label:
        warnings.warn(SORTED, stacklevel=2)
    return report


def _compact(values: NDArray) -> NDArray:
    return values.astype(np.min_scalar_type(values.max())) if values.dtype.kind == "i" else values


def _columns(encoder: Encoder, kept: dict[str, list[NDArray]]) -> dict[str, NDArray]:
    columns = {"predictions": encoder.decode(np.concatenate(kept["prediction"]))}
    if kept["deviation"]:
        columns["deviations"] = by_target(np.concatenate(kept["deviation"]))
        columns |= {k: encoder.decode(np.concatenate(kept[k])) for k in ("lower", "upper")}
    if kept["quantiles"]:
        quantiles = encoder.with_offset(np.concatenate(kept["quantiles"]))
        columns["quantiles"] = quantiles[..., 0] if encoder.n_outputs == 1 else quantiles
    for column in columns.values() if kept["unanswered"] else ():
        column[np.concatenate(kept["unanswered"])] = np.nan
    if kept["decision"]:
        columns["decisions"] = np.concatenate(kept["decision"])
    if kept.get("proba"):
        parts = [over_known_classes(part, encoder.n_outputs) for part in kept["proba"]]
        columns["proba"] = np.concatenate(parts)
    return columns
