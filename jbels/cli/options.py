"""The options that the commands share, and what each command is given."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def option(*flags: str, metavar: str | None = None, help: str, **details: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False, **details)


def columns(help: str) -> Any:
    return option(metavar="COLUMN", help=f"{help} May be repeated.")


Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A CSV, Parquet, JSON Lines, ARFF or LIBSVM file, plain or compressed; "
        "- for standard input; or a name from `jbels datasets`.",
    ),
]
Saved = Annotated[Path, typer.Argument(metavar="CHECKPOINT", help="A file from --checkpoint.")]
Json = Annotated[bool, option("--json", help="Print one JSON object in place of the summary.")]
Plot = Annotated[Path | None, option(metavar="FILE", help="Draw the result, as PNG, SVG or PDF.")]

Keep = Annotated[list[str] | None, columns("Copy a column to the predictions file.")]
Probabilities = Annotated[
    bool, option("--probabilities", "--proba", help="Also write each class's probability.")
]
Intervals = Annotated[
    bool, option("--intervals", help="Also write each prediction's deviation and 90% interval.")
]

Format = Annotated[
    Literal["csv", "parquet", "jsonl", "arff", "libsvm"] | None,
    option(help="The source's format. Like the next three, it is told from the content."),
]
Header = Annotated[
    bool | None, option("--header/--no-header", help="Whether the first row names the columns.")
]
Delimiter = Annotated[str | None, option(metavar="CHARACTER", help="What is between the cells.")]
Encoding = Annotated[str | None, option(metavar="NAME", help="The text encoding.")]
SkipBadRows = Annotated[
    bool, option("--skip-bad-rows", help="Count rows that cannot be read, and go on.")
]
MaxColumns = Annotated[
    int | None, option(metavar="N", help="The most columns and features.  [default: 100000]")
]
MaxLine = Annotated[int | None, option(metavar="N", help="The longest line.  [default: 64]")]
