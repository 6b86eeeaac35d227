"""The command's options. The work is imported only when needed, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def overview() -> None:
    """Learn from data streams that drift."""


@app.command()
def run(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A CSV or CSV.gz file, or the generator 'sea'.")
    ],
    model: Annotated[
        Literal["auto", "bels", "aoselm", "bls"],
        typer.Option(
            help="'auto' is the best learner for the task; its choice may change between releases."
        ),
    ] = "auto",
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to predict.  [default: the last]"),
    ] = None,
    task: Annotated[
        Literal["classification", "regression"],
        typer.Option(help="Whether the target is a class or a quantity."),
    ] = "classification",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="Set a field of the model; may be repeated. chunk_size skips BELS's search.",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Fixes the random weights and a generator's rows.")
    ] = 0,
    limit: Annotated[
        int | None, typer.Option(metavar="ROWS", min=1, help="Stop after this many rows.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object in place of the summary.")
    ] = False,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's prediction to a CSV file.")
    ] = None,
) -> None:
    """Predict each chunk of a stream, then learn from it, and report how that went."""
    from jbels.cli.run import run_command

    run_command(
        source=source,
        model=model,
        target=target,
        task=task,
        settings=settings or [],
        seed=seed,
        limit=limit,
        as_json=as_json,
        predictions=predictions,
    )


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends it with one line and status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        status = app(arguments or ["--help"], prog_name="jbels", standalone_mode=False)
    except (ValueError, OSError, typer.TyperException) as error:
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        message = "".join(c if c.isprintable() else " " for c in " ".join(message.split()))
        print(f"jbels: error: {message}", file=sys.stderr)
        status = 2
    sys.exit(status or 0)
