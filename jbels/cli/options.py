"""Each command's options, as a dataclass that Typer reads."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal, TypeVar, dataclass_transform

import typer

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def options(cls: type[T]) -> type[T]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(cls)


def option(metavar: str | None, help: str, *flags: str, least: int | None = None) -> object:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False, min=least)


def switch(flag: str, help: str) -> object:
    return option(None, help, flag)


def columns(help: str) -> object:
    return option("COLUMN", f"{help} May be repeated.")


def argument(metavar: str, help: str) -> object:
    return typer.Argument(metavar=metavar, help=help)


Names = list[str] | None
Source = Annotated[
    str,
    argument(
        "SOURCE",
        "A CSV, Parquet, Arrow, JSON Lines, ARFF, LIBSVM or Excel file, plain or compressed; a "
        "folder of them, or a glob in quotes; - for standard input; or a name from "
        "`jbels datasets`.",
    ),
]
Saved = Annotated[Path, argument("CHECKPOINT", "A file from --checkpoint.")]
Json = Annotated[bool, switch("--json", "Print one JSON object in place of the summary.")]
Plot = Annotated[Path | None, option("FILE", "Draw the result, as PNG, SVG or PDF.")]
Positive = Annotated[str | None, option("LABEL", "The class to rank by, and to flag.")]
Lags = Annotated[
    str | None,
    option("N|A,B,...", "Inputs too: the latest N labels, or those so many steps back: 1,24,168."),
]
SeriesColumn = Annotated[
    str | None, option("COLUMN", "Forecast all of its keys, each a time series, with one model.")
]
Horizon = Annotated[
    str | None,
    option("STEPS|TIME", "Predict this far ahead. A step is a row, or the usual gap in --time."),
]
Season = Annotated[
    str | None, option("STEPS|TIME", "The lag of the seasonal naive forecast, for MASE.")
]
Level = Annotated[
    float | None, option("SHARE", "What intervals cover, from 0.5 to 0.99.  [default: 0.9]")
]
Quantiles = Annotated[
    str | None, option("P,Q,...", "Also write these quantiles, such as 0.5,0.95.")
]


@options
class Reading:
    """How to read a file."""

    format: Annotated[
        Literal["csv", "parquet", "arrow", "jsonl", "arff", "libsvm", "xlsx"] | None,
        option(None, "The source's format. Like the next three, it is told from the content."),
    ] = None
    header: Annotated[
        bool | None, switch("--header/--no-header", "Whether the first row names the columns.")
    ] = None
    delimiter: Annotated[str | None, option("CHARACTER", "What is between the cells.")] = None
    encoding: Annotated[str | None, option("NAME", "The text encoding.")] = None
    sheet: Annotated[
        str | None, option("NAME", "A workbook's sheet, by name or by position from 0.")
    ] = None
    skip_bad_rows: Annotated[
        bool, switch("--skip-bad-rows", "Count rows that cannot be read, and go on.")
    ] = False
    max_columns: Annotated[
        int | None, option("N", "The most columns and features.  [default: 100000]")
    ] = None
    max_line_mb: Annotated[int | None, option("N", "The longest line.  [default: 64]")] = None
    max_unpacked_mb: Annotated[
        int | None, option("N", "The largest workbook or archive, unpacked.  [default: 1000]")
    ] = None


@options
class Learning(Reading):
    """What a file's columns mean, for a command that learns from it."""

    target: Annotated[
        Names, columns("The column to predict, by name or by position from 0; by default the last.")
    ] = None
    task: Annotated[
        Literal["classification", "regression"] | None,
        option(None, "Whether the target is a class, the default, or a quantity."),
    ] = None
    categorical: Annotated[Names, columns("A column whose numbers are categories or ids.")] = None
    text: Annotated[Names, columns("A column of free text.")] = None
    history: Annotated[
        bool | None, switch("--history/--no-history", "Give ids features from their earlier rows.")
    ] = None
    ignore: Annotated[Names, columns("Leave a column out.")] = None
    missing: Annotated[
        Names, option("VALUE", "What stands for a missing value, such as -200. May be repeated.")
    ] = None
    not_missing: Annotated[
        Names, option("VALUE", "A text such as NA that is a category or a label. May be repeated.")
    ] = None
    limit: Annotated[int | None, option("ROWS", "Stop after this many rows.", least=1)] = None
    decimal: Annotated[str | None, option(".|,", "The decimal mark in forms such as 1,234.")] = None
    day_first: Annotated[
        bool | None, switch("--day-first/--month-first", "The order in dates such as 01/02/2024.")
    ] = None
    max_classes: Annotated[int | None, option("N", "The most classes.  [default: 1000]")] = None
    max_model_mb: Annotated[int | None, option("N", "The largest model.  [default: 4000]")] = None
    as_json: Json = False
    plot: Plot = None


@options
class Timed(Learning):
    delay: Annotated[
        str | None,
        option("ROWS|TIME", "How late labels come: in rows or, with --time, such as 3d."),
    ] = None
    time: Annotated[
        str | None,
        option(
            "COLUMN", "Each row's time. Rows of one time are all predicted before any is learned."
        ),
    ] = None
    shuffle: Annotated[
        bool, switch("--shuffle", "Hold the rows in memory, and learn them in a seeded order.")
    ] = False


@options
class Backtest(Timed):
    """When labels come, and what is known of a series when a row is predicted."""

    labels: Annotated[
        str | None, option("FILE", "Take the target and --label-time from another file, by --id.")
    ] = None
    id: Annotated[str | None, option("COLUMN", "What names an event in both files.")] = None
    label_time: Annotated[str | None, option("COLUMN", "When each label arrives.")] = None
    group: Annotated[str | None, option("COLUMN", "Learn a model for each of its keys.")] = None
    series: SeriesColumn = None
    lags: Lags = None
    horizon: Horizon = None
    season: Season = None


@options
class Deciding:
    """What is made of the scores. A saved model keeps these."""

    positive: Positive = None
    threshold: Annotated[
        float | None, option("P", "Flag the rows whose probability of --positive is at least this.")
    ] = None
    budget: Annotated[
        str | None, option("SHARE", "Flag this share of the rows as they come, such as 1%.")
    ] = None
    false_alarm_cost: Annotated[
        float | None, option("COST", "What a wrong flag costs.  [default: 1]")
    ] = None
    miss_cost: Annotated[
        float | None, option("COST", "What a miss costs. The two costs imply a threshold.")
    ] = None
    level: Level = None


@options
class OneLearner(Timed):
    source: Source
    model: Annotated[
        Literal["auto", "kalman", "bels", "aoselm", "bls"],
        option(
            None,
            "'auto', the default, is the best learner for the task. "
            "Its choice may change between releases.",
        ),
    ] = "auto"
    settings: Annotated[
        Names, option("FIELD=VALUE", "Set a field of the model; may be repeated.", "--set")
    ] = None
    weight: Annotated[str | None, option("COLUMN", "The rows' weights.")] = None


@options
class Writing:
    """What the predictions file holds."""

    keep: Annotated[Names, columns("Copy a column to the predictions file.")] = None
    probabilities: Annotated[
        bool, switch("--probabilities", "Also write each class's probability.")
    ] = False
    intervals: Annotated[
        bool, switch("--intervals", "Also write each prediction's deviation and interval.")
    ] = False
    quantiles: Quantiles = None
    explain: Annotated[
        int | None,
        option("N", "Also write each row's N leading columns, with their contributions.", least=1),
    ] = None


@options
class Studying:
    seeds: Annotated[int, option("N", "Run with seeds 0 to N - 1.  [default: 1]", least=1)] = 1
    metric: Annotated[
        str | None,
        option(
            "NAME",
            "The figure to rank by.  [default: by the task]",
        ),
    ] = None
    results: Annotated[Path | None, option("FILE", "Write each run's figures as CSV.")] = None


@options
class Hosts:
    """Run the same command in several processes, each with its own runs or members."""

    coordinator: Annotated[
        str | None, option("HOST:PORT", "Join a job of several processes. Process 0 listens here.")
    ] = None
    processes: Annotated[int | None, option("N", "How many processes the job has.", least=1)] = None
    process_id: Annotated[
        int | None, option("I", "Which this one is, from 0. Only 0 prints and writes.", least=0)
    ] = None


@options
class Run(Hosts, Writing, Deciding, Backtest, OneLearner):
    """Predict each row of a stream, then learn from it, and report how that went."""

    predictions: Annotated[
        Path | None, option("FILE", "Write each row's prediction as CSV; - for standard output.")
    ] = None
    seed: Annotated[
        int | None, option("N", "Fixes the random weights and a generator's rows.  [default: 0]")
    ] = None
    importances: Annotated[
        bool, switch("--importances", "Follow the columns' importances along the stream.")
    ] = False
    labelled: Annotated[
        float | None, option("SHARE", "Show the learner only this share of the labels.")
    ] = None
    checkpoint: Annotated[
        Path | None, option("FILE", "Save the model and the run, often and at the end.")
    ] = None
    checkpoint_every: Annotated[
        float, option("SECONDS", "How often to save.  [default: 3]", least=0)
    ] = 3
    resume: Annotated[
        bool, switch("--resume", "Go on with the run in --checkpoint, and take up new files.")
    ] = False
    overwrite: Annotated[bool, switch("--overwrite", "Replace a checkpoint that exists.")] = False
    start_from: Annotated[
        Path | None,
        option("FILE", "Go on teaching the model in a checkpoint, with new rows.", "--from"),
    ] = None


@options
class Predict(Writing, Deciding, Reading):
    """Predict new rows with a saved model, as CSV. Columns are matched by name."""

    checkpoint: Saved
    source: Source
    predictions: Annotated[
        Path, option("FILE", "Where to write them.  [default: standard output]")
    ] = Path("-")


@options
class Forecast(Reading):
    """Forecast every series with a saved model, for each step up to its horizon, as CSV."""

    checkpoint: Saved
    future: Annotated[
        str | None,
        argument("[FUTURE]", "Columns that are known in advance, if the model has any."),
    ] = None
    predictions: Annotated[
        Path, option("FILE", "Where to write it.  [default: standard output]")
    ] = Path("-")
    level: Level = None
    quantiles: Quantiles = None
    plot: Annotated[Path | None, option("FILE", "Draw the largest series, as PNG, SVG or PDF.")] = (
        None
    )


@options
class Sweep(Hosts, Studying, OneLearner):
    """Try a grid of settings and seeds, on every core. A sweep that was stopped resumes."""

    grid: Annotated[
        Names, option("FIELD=A,B,...", "Values to try for a field; may be repeated.")
    ] = None
    choose_on: Annotated[
        int | None, option("ROWS", "Choose on the first rows, and report on the later ones.")
    ] = None
    store: Annotated[
        Path | None, option("FOLDER", "Where finished runs are kept.  [default: jbels's cache]")
    ] = None
    fresh: Annotated[bool, switch("--fresh", "Neither use nor keep finished runs.")] = False
    memory_mb: Annotated[
        int, option("N", "Memory for the runs on each device.  [default: 2000]", least=1)
    ] = 2000


@options
class Compare(Studying, Backtest):
    """Run jbels's learners, your saved models and other libraries' learners on the same rows."""

    sources: Annotated[list[str], argument("SOURCE...", "Files or names, as for `jbels run`.")]
    model: Annotated[
        Names,
        option(
            "NAME|FILE",
            "A saved model, or kalman, bels, aoselm, bls, no-change, majority, seasonal-naive, "
            "lightgbm, lightgbm-history, lightgbm-nightly, catboost, vowpal-wabbit, river-forest "
            "or moa-forest; may be repeated. Differences are from the first.  "
            "[default: all that apply and are installed, but for lightgbm-nightly]",
        ),
    ] = None
    scores: Annotated[
        Names, columns("Your own answers, to compare all others with. They are no feature.")
    ] = None
    warmup: Annotated[
        int, option("ROWS", "Learn so many first rows, but score only the rest.", least=0)
    ] = 0
    refits: Annotated[
        int | None, option("N", "Fit boosted trees at least so many times.", least=1)
    ] = None
    positive: Positive = None
    windows: Annotated[Path | None, option("FILE", "Write each run's sliding window as CSV.")] = (
        None
    )


@options
class Info:
    """Say what a checkpoint holds or, without one, how jbels is installed."""

    checkpoint: Annotated[Path | None, argument("CHECKPOINT", "A file from --checkpoint.")] = None
    as_json: Json = False
