"""The commands and their options. The work is imported when needed, so that `--help` is quick."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jbels.cli import options as shared
from jbels.cli.options import columns, option

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def overview() -> None:
    """Learn from data streams that drift."""


@app.command()
def run(
    source: shared.Source,
    model: Annotated[
        Literal["auto", "kalman", "bels", "aoselm", "bls"],
        option(
            help="'auto', the default, is the best learner for the task. "
            "Its choice may change between releases."
        ),
    ] = "auto",
    target: Annotated[
        list[str] | None,
        columns("The column to predict, by name or by place from 0; by default the last."),
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        option(help="Whether the target is a class, the default, or a quantity."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        option(
            "--set",
            metavar="FIELD=VALUE",
            help="Set a field of the model; may be repeated. chunk_size skips BELS's search.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        option(metavar="N", help="Fixes the random weights and a generator's rows.  [default: 0]"),
    ] = None,
    limit: Annotated[
        int | None, option(metavar="ROWS", min=1, help="Stop after this many rows.")
    ] = None,
    as_json: shared.Json = False,
    positive: Annotated[
        str | None, option(metavar="LABEL", help="The class for ROC-AUC and average precision.")
    ] = None,
    categorical: Annotated[
        list[str] | None, columns("A column whose numbers are categories.")
    ] = None,
    ignore: Annotated[list[str] | None, columns("Leave a column out.")] = None,
    weight: Annotated[str | None, option(metavar="COLUMN", help="The rows' weights.")] = None,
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
    delay: Annotated[
        str | None,
        option(
            metavar="ROWS|TIME", help="How late labels come: in rows or, with --time, such as 3d."
        ),
    ] = None,
    labelled: Annotated[
        float | None,
        option(metavar="SHARE", help="Show the learner only this share of the labels."),
    ] = None,
    time: Annotated[
        str | None,
        option(
            metavar="COLUMN",
            help="Each row's time. Rows of one time are all predicted before any is learned.",
        ),
    ] = None,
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
    decimal: Annotated[
        str | None, option(metavar=".|,", help="The decimal mark in forms such as 1,234.")
    ] = None,
    day_first: Annotated[
        bool | None,
        option("--day-first/--month-first", help="The order in dates such as 01/02/2024."),
    ] = None,
    skip_bad_rows: shared.SkipBadRows = False,
    max_columns: shared.MaxColumns = None,
    max_line_mb: shared.MaxLine = None,
    max_classes: Annotated[
        int | None, option(metavar="N", help="The most classes.  [default: 1000]")
    ] = None,
    max_model_mb: Annotated[
        int | None, option(metavar="N", help="The largest model.  [default: 4000]")
    ] = None,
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
def info(checkpoint: shared.Saved, as_json: shared.Json = False) -> None:
    """Say what a checkpoint holds."""
    from jbels.cli.info import describe_checkpoint

    describe_checkpoint(checkpoint, as_json)


@app.command()
def datasets() -> None:
    """List the streams that can be run by name, with their credits."""
    from jbels.cli.info import list_data_sets

    list_data_sets()


def say(kind: str, message: Any) -> None:
    """Print one line to standard error. Text from a file cannot steer the terminal."""
    line = "".join(c if c.isprintable() else " " for c in " ".join(str(message).split()))
    print(f"jbels: {kind}: {line}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends it with one line and status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    getattr(sys.stdout, "reconfigure", dict)(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            status = app(arguments or ["--help"], prog_name="jbels", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (ValueError, OSError, typer.TyperException) as error:
        say("error", error.format_message() if hasattr(error, "format_message") else error)
        status = 2
    sys.exit(status or 0)
