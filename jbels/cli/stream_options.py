"""The options of the commands for named streams."""

from pathlib import Path
from typing import Annotated

from jbels.cli.options import Names, argument, option, options


@options
class Generate:
    """Write a generated stream, and its true drift positions to FILE.drifts.json."""

    name: Annotated[str, argument("NAME", "A stream from `jbels datasets`.")]
    file: Annotated[Path, argument("FILE", "A new .csv or .arff file; - for standard output.")]
    seed: Annotated[int, option("N", "Fixes the rows.  [default: 0]")] = 0
    rows: Annotated[int | None, option("N", "How many rows.", least=1)] = None
    concepts: Annotated[
        str | None, option("A,B,...", "The concepts, which take equal turns. One may recur.")
    ] = None
    width: Annotated[
        float | None, option("ROWS", "How long a drift takes; 0 for an abrupt one.", least=0)
    ] = None
    noise: Annotated[
        float | None, option("SHARE", "The share of wrong labels, or friedman's deviation.")
    ] = None
    settings: Annotated[
        Names,
        option("OPTION=VALUE", "Set another of the generator's options; may be repeated.", "--set"),
    ] = None


@options
class Datasets:
    """List the streams that can be run by name, with their credits."""
