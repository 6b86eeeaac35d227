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

Model = Annotated[
    Literal["auto", "kalman", "bels", "aoselm", "bls"],
    option(
        help="'auto', the default, is the best learner for the task. "
        "Its choice may change between releases."
    ),
]
Target = Annotated[
    list[str] | None,
    columns("The column to predict, by name or by place from 0; by default the last."),
]
Task = Annotated[
    Literal["classification", "regression"] | None,
    option(help="Whether the target is a class, the default, or a quantity."),
]
Settings = Annotated[
    list[str] | None,
    option(
        "--set",
        metavar="FIELD=VALUE",
        help="Set a field of the model; may be repeated.",
    ),
]
Limit = Annotated[int | None, option(metavar="ROWS", min=1, help="Stop after this many rows.")]
Categorical = Annotated[list[str] | None, columns("A column whose numbers are categories.")]
Ignore = Annotated[list[str] | None, columns("Leave a column out.")]
Weight = Annotated[str | None, option(metavar="COLUMN", help="The rows' weights.")]
Delay = Annotated[
    str | None,
    option(metavar="ROWS|TIME", help="How late labels come: in rows or, with --time, such as 3d."),
]
Time = Annotated[
    str | None,
    option(
        metavar="COLUMN",
        help="Each row's time. Rows of one time are all predicted before any is learned.",
    ),
]
Decimal = Annotated[
    str | None, option(metavar=".|,", help="The decimal mark in forms such as 1,234.")
]
DayFirst = Annotated[
    bool | None,
    option("--day-first/--month-first", help="The order in dates such as 01/02/2024."),
]
MaxClasses = Annotated[int | None, option(metavar="N", help="The most classes.  [default: 1000]")]
MaxModel = Annotated[int | None, option(metavar="N", help="The largest model.  [default: 4000]")]

Seeds = Annotated[int, option(metavar="N", min=1, help="Run with seeds 0 to N - 1.  [default: 1]")]
Metric = Annotated[
    str | None, option(metavar="NAME", help="The figure to rank by.  [default: accuracy, or mae]")
]
Results = Annotated[Path | None, option(metavar="FILE", help="Write each run's figures as CSV.")]
