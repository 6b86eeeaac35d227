"""The options of `jbels serve`, and of the commands for its folder."""

from pathlib import Path
from typing import Annotated, Literal

from jbels.cli.options import (
    Deciding,
    Horizon,
    Json,
    Lags,
    Names,
    Season,
    SeriesColumn,
    argument,
    columns,
    option,
    options,
    switch,
)

Served = Annotated[Path, argument("FOLDER", "A folder of `jbels serve`.")]


@options
class Serve(Deciding):
    """Score events over HTTP, and learn from their labels as they come.

    The folder remembers the model and its options. A host other than loopback needs a bearer token
    in JBELS_TOKEN.
    """

    folder: Annotated[Path, argument("FOLDER", "Where all of the server's state is kept.")]
    start_from: Annotated[
        Path | None, option("FILE", "Begin a new folder with the model in a checkpoint.", "--from")
    ] = None
    host: Annotated[str, option("ADDRESS", "Where to listen.  [default: 127.0.0.1]")] = "127.0.0.1"
    port: Annotated[int, option("N", "0 takes a free one.  [default: 8000]", least=0)] = 8000
    accept_loss: Annotated[
        bool, switch("--accept-loss", "Start without the requests that a damaged journal has lost.")
    ] = False
    retain: Annotated[
        Names,
        option(
            "TIME|SIZE",
            "How much to keep for corrections and rollbacks; may be repeated.  [default: 7d,2GB]",
        ),
    ] = None
    max_waiting: Annotated[
        int | None,
        option("N", "Without --expire, the most rows that wait.  [default: 100000]", least=1),
    ] = None
    expire: Annotated[
        str | None, option("TIME|ROWS", "How long a row waits for its label, such as 30d.")
    ] = None
    default_label: Annotated[
        str | None, option("LABEL", "Learn an expired row with this label, rather than drop it.")
    ] = None
    new_classes: Annotated[
        bool | None,
        option(None, "Let a trained model take new classes.", "--new-classes/--no-new-classes"),
    ] = None
    new_columns: Annotated[
        bool | None,
        option(None, "Let a trained model take new columns.", "--new-columns/--no-new-columns"),
    ] = None
    new_keys: Annotated[
        bool | None,
        option(None, "Give a fleet's new key a member at once.", "--new-keys/--no-new-keys"),
    ] = None
    model: Annotated[
        Literal["auto", "kalman", "bels", "aoselm", "bls"],
        option(None, "The learner, as for `jbels run`."),
    ] = "auto"
    settings: Annotated[
        Names, option("FIELD=VALUE", "Set a field of the model; may be repeated.", "--set")
    ] = None
    task: Annotated[
        Literal["classification", "regression"] | None,
        option(None, "Whether a label is a class, the default, or a quantity."),
    ] = None
    target: Annotated[Names, columns("What to call the label; one for each quantity.")] = None
    classes: Annotated[
        Names, option("LABEL", "A class that is known in advance; may be repeated.", "--class")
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
    time: Annotated[str | None, option("COLUMN", "Each event's time, by which rows expire.")] = None
    group: Annotated[str | None, option("COLUMN", "Learn a model for each of its keys.")] = None
    weight: Annotated[str | None, option("COLUMN", "The rows' weights.")] = None
    series: SeriesColumn = None
    lags: Lags = None
    horizon: Horizon = None
    season: Season = None
    seed: Annotated[int | None, option("N", "Fixes the random weights.  [default: 0]")] = None
    max_columns: Annotated[int | None, option("N", "The most features.  [default: 100000]")] = None
    max_classes: Annotated[int | None, option("N", "The most classes.  [default: 1000]")] = None
    max_model_mb: Annotated[int | None, option("N", "The largest model.  [default: 4000]")] = None


@options
class Snapshots:
    """List a server's snapshots, with their scores. The server may be running."""

    folder: Served
    as_json: Json = False


@options
class Rollback:
    """Take a stopped server's model back to an earlier version.

    The labels that came since are forgotten, and the events wait for labels again. A second
    rollback undoes it.
    """

    folder: Served
    to: Annotated[
        str,
        option(
            "VERSION|TIME",
            "The version in an answer or a snapshot; a time, such as 2025-02-10T08:00; or so long "
            "ago, such as 2h.",
        ),
    ]


@options
class Export:
    """Write the events, answers and labels that a server retains. It may be running."""

    folder: Served
    file: Annotated[Path, argument("FILE", "A new .parquet, .csv or .jsonl file.")]
