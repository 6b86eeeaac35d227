"""The commands and their options. The work is imported when needed, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import jbels
from jbels.cli import options as shared
from jbels.cli.options import option
from jbels.cli.terminal import say

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jbels {jbels.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn from data streams that drift."""


@app.command()
def run(
    source: shared.Source,
    model: shared.Model = "auto",
    target: shared.Target = None,
    task: shared.Task = None,
    settings: shared.Settings = None,
    seed: Annotated[
        int | None,
        option(metavar="N", help="Fixes the random weights and a generator's rows.  [default: 0]"),
    ] = None,
    limit: shared.Limit = None,
    as_json: shared.Json = False,
    positive: Annotated[
        str | None, option(metavar="LABEL", help="The class for ROC-AUC and average precision.")
    ] = None,
    categorical: shared.Categorical = None,
    ignore: shared.Ignore = None,
    weight: shared.Weight = None,
    predictions: Annotated[
        Path | None,
        option(metavar="FILE", help="Write each row's prediction as CSV; - for standard output."),
    ] = None,
    keep: shared.Keep = None,
    probabilities: shared.Probabilities = False,
    intervals: shared.Intervals = False,
    checkpoint: Annotated[
        Path | None,
        option(metavar="FILE", help="Save the model and the run, often and at the end."),
    ] = None,
    checkpoint_every: Annotated[
        float, option(metavar="SECONDS", min=0, help="How often to save.  [default: 3]")
    ] = 3,
    resume: Annotated[bool, option("--resume", help="Go on with the run in --checkpoint.")] = False,
    overwrite: Annotated[
        bool, option("--overwrite", help="Replace a checkpoint that exists.")
    ] = False,
    start_from: Annotated[
        Path | None,
        option(
            "--from",
            metavar="FILE",
            help="Go on teaching the model in a checkpoint, with new rows.",
        ),
    ] = None,
    delay: shared.Delay = None,
    labelled: Annotated[
        float | None,
        option(metavar="SHARE", help="Show the learner only this share of the labels."),
    ] = None,
    time: shared.Time = None,
    label_time: Annotated[
        str | None, option(metavar="COLUMN", help="When each label arrives.")
    ] = None,
    group: Annotated[
        str | None,
        option(
            "--group", "--group-by", metavar="COLUMN", help="Learn a model for each of its keys."
        ),
    ] = None,
    lags: Annotated[
        int | None, option(metavar="N", min=0, help="Use the latest N labels as inputs too.")
    ] = None,
    plot: shared.Plot = None,
    format: shared.Format = None,
    header: shared.Header = None,
    delimiter: shared.Delimiter = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    day_first: shared.DayFirst = None,
    skip_bad_rows: shared.SkipBadRows = False,
    max_columns: shared.MaxColumns = None,
    max_line_mb: shared.MaxLine = None,
    max_classes: shared.MaxClasses = None,
    max_model_mb: shared.MaxModel = None,
) -> int:
    """Predict each row of a stream, then learn from it, and report how that went."""
    given = dict(locals())
    from jbels.cli.run import run_command

    return run_command(given)


@app.command()
def predict(
    checkpoint: shared.Saved,
    source: shared.Source,
    predictions: Annotated[
        Path, option(metavar="FILE", help="Where to write them.  [default: standard output]")
    ] = Path("-"),
    keep: shared.Keep = None,
    probabilities: shared.Probabilities = False,
    intervals: shared.Intervals = False,
    format: shared.Format = None,
    header: shared.Header = None,
    delimiter: shared.Delimiter = None,
    encoding: shared.Encoding = None,
    skip_bad_rows: shared.SkipBadRows = False,
    max_columns: shared.MaxColumns = None,
    max_line_mb: shared.MaxLine = None,
) -> None:
    """Predict new rows with a saved model, as CSV. Columns are matched by name."""
    given = dict(locals())
    from jbels.cli.predict import predict_command

    predict_command(given)


@app.command()
def sweep(
    source: shared.Source,
    grid: Annotated[
        list[str] | None,
        option(metavar="FIELD=A,B,...", help="Values to try for a field; may be repeated."),
    ] = None,
    seeds: shared.Seeds = 1,
    model: shared.Model = "auto",
    settings: shared.Settings = None,
    metric: shared.Metric = None,
    choose_on: Annotated[
        int | None,
        option(metavar="ROWS", help="Choose on the first rows, and report on the later ones."),
    ] = None,
    delay: shared.Delay = None,
    time: shared.Time = None,
    weight: shared.Weight = None,
    as_json: shared.Json = False,
    results: shared.Results = None,
    plot: shared.Plot = None,
    store: Annotated[
        Path | None,
        option(metavar="FOLDER", help="Where finished runs are kept.  [default: jbels's cache]"),
    ] = None,
    fresh: Annotated[bool, option("--fresh", help="Neither use nor keep finished runs.")] = False,
    memory_mb: Annotated[
        int, option(metavar="N", min=1, help="Memory for the runs on each device.  [default: 2000]")
    ] = 2000,
    target: shared.Target = None,
    task: shared.Task = None,
    categorical: shared.Categorical = None,
    ignore: shared.Ignore = None,
    limit: shared.Limit = None,
    format: shared.Format = None,
    header: shared.Header = None,
    delimiter: shared.Delimiter = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    day_first: shared.DayFirst = None,
    skip_bad_rows: shared.SkipBadRows = False,
    max_columns: shared.MaxColumns = None,
    max_line_mb: shared.MaxLine = None,
    max_classes: shared.MaxClasses = None,
    max_model_mb: shared.MaxModel = None,
) -> None:
    """Try a grid of settings and seeds, on every core. A sweep that was stopped resumes."""
    given = dict(locals())
    from jbels.cli.studies import sweep_command

    sweep_command(given)


@app.command()
def compare(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files or names, as for `jbels run`.")
    ],
    model: Annotated[
        list[str] | None,
        option(
            metavar="NAME",
            help="kalman, bels, aoselm, bls, no-change, majority, river-forest or moa-forest; "
            "may be repeated.  [default: all that are installed]",
        ),
    ] = None,
    seeds: shared.Seeds = 1,
    metric: shared.Metric = None,
    delay: Annotated[int | None, option(metavar="ROWS", help="How late labels come.")] = None,
    as_json: shared.Json = False,
    results: shared.Results = None,
    windows: Annotated[
        Path | None, option(metavar="FILE", help="Write each run's sliding window as CSV.")
    ] = None,
    plot: shared.Plot = None,
    target: shared.Target = None,
    task: shared.Task = None,
    categorical: shared.Categorical = None,
    ignore: shared.Ignore = None,
    limit: shared.Limit = None,
    format: shared.Format = None,
    header: shared.Header = None,
    delimiter: shared.Delimiter = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    day_first: shared.DayFirst = None,
    skip_bad_rows: shared.SkipBadRows = False,
    max_columns: shared.MaxColumns = None,
    max_line_mb: shared.MaxLine = None,
    max_classes: shared.MaxClasses = None,
    max_model_mb: shared.MaxModel = None,
) -> None:
    """Run jbels's learners, baselines and River's and MOA's forests on the same rows."""
    given = dict(locals())
    from jbels.cli.studies import compare_command

    compare_command(given)


@app.command()
def generate(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A stream from `jbels datasets`.")],
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A new .csv or .arff file; - for standard output."),
    ],
    seed: Annotated[int, option(metavar="N", help="Fixes the rows.  [default: 0]")] = 0,
    rows: Annotated[int | None, option(metavar="N", min=1, help="How many rows.")] = None,
) -> None:
    """Write a generated stream, and its true drift positions to FILE.drifts.json."""
    from jbels.cli.generate import generate_command

    generate_command(name, file, seed, rows)


@app.command()
def info(checkpoint: shared.Saved, as_json: shared.Json = False) -> None:
    """Say what a checkpoint holds."""
    from jbels.cli.info import describe_checkpoint

    describe_checkpoint(checkpoint, as_json)


@app.command()
def datasets() -> None:
    """List the streams that can be run by name, with their credits."""
    from jbels.cli.info import list_data_sets

    list_data_sets()


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends it with one line and status 2."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Importing JAX and tracing make objects that last. Searching them for cycles, as they are
        # made and again at exit, takes most of a second.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            status = app(arguments or ["--help"], prog_name="jbels", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (ValueError, OSError, ImportError, typer.TyperException) as error:
        say("error", error.format_message() if hasattr(error, "format_message") else error)
        status = 2
    sys.exit(status or 0)
