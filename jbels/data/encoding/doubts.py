"""What the user should know about values that were read one way, and may mean something else."""

import collections
import re
import shlex
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.features import Features
from jbels.data.encoding.imputation import COVERED_SHARE
from jbels.data.encoding.keys import MIN_IDS
from jbels.data.encoding.roles import listed

# The days from 1900 by which spreadsheets store the dates from 1970 to 2099.
FIRST_SERIAL, LAST_SERIAL = 25_569, 73_050
DATE_NAME = re.compile(r"date|datum|time|day|when|stamp|fecha|(^|[\W_])(t|ts|at)$", re.IGNORECASE)
ID_NAME = re.compile(
    r"(^|[\W_])(id|customer|user|account|card|terminal|merchant|device|product|sku|store)$"
    r"|(?-i:[a-z]I[Dd])$",
    re.IGNORECASE,
)
# A code for "no reading" is this many times further from the other values than their range.
CODE_DISTANCE = 3.0
# For each marker of a missing value, the cells of each column of categories that held it.
MarkedCells = dict[str, dict[str, int]]


def about_numbers(name: str, values: NDArray, is_clock: bool) -> list[str]:
    """Return notices about the first values of a column of numbers."""
    values = values[np.abs(values) <= MAX_MAGNITUDE]
    if len(values) < 2:
        return []
    low, high = values.min(), values.max()
    if FIRST_SERIAL <= low < high <= LAST_SERIAL:
        rising = len(values) > 10 and np.mean(np.diff(values) >= 0) > 0.9
        if is_clock or rising or DATE_NAME.search(name):
            return [
                f"column {name!r} may hold dates as a spreadsheet's serial numbers, and is read as "
                "plain numbers; if so, format it as dates and save it again"
            ]
    for code in low, high:
        if _is_code(float(code), values):
            return [
                f"in column {name!r}, {code:g} is read as a number; if it stands for a missing "
                f"value, use --missing {code:g}"
            ]
    return []


def about_ids(name: str, values: NDArray, timed: bool) -> list[str]:
    """Suggest reading whole numbers as ids, by their name or, in a log, by how they are spread."""
    values = values[np.abs(values) <= MAX_MAGNITUDE]
    distinct = np.unique(values)
    if len(distinct) < MIN_IDS or distinct[0] < 0 or (distinct != np.round(distinct)).any():
        return []
    span, rising = np.ptp(distinct), np.mean(np.diff(values) >= 0) > 0.99
    evenly = np.abs((distinct - distinct[0]) / span - np.linspace(0, 1, len(distinct))).max()
    scattered = span > 4 * len(distinct) > 400 and evenly < 0.07 and not rising
    if not (ID_NAME.search(name) or (timed and scattered)):
        return []
    return [
        f"column {name!r} may hold ids; if so, --categorical {shlex.quote(name)} gives each of "
        "them a history"
    ]


def _is_code(value: float, values: NDArray) -> bool:
    if not (
        re.fullmatch(r"-[1-9]00+|-?99+(\.9+)?", f"{value:.9g}") and np.sum(values == value) > 2
    ):
        return False
    others = np.unique(values[values != value])
    return len(others) > 20 and np.abs(others - value).min() > CODE_DISTANCE * np.ptp(others)


def about_wild_values(features: Features) -> list[str]:
    """Name the columns with a few values in the outermost ring. More are a change of level."""
    counts = features.rings.count[-1]
    wild = (counts > 0) & (counts < (1 - COVERED_SHARE) * features.count)
    slots = {k: f.slot for k, f in features.fields.items() if f.slot is not None and wild[f.slot]}
    if not slots:
        return []
    return [
        f"column {listed([*slots])} has values far from all its usual ones "
        f"({counts[wild].sum():,.0f} in all), which can spoil a learner's scaling; if they are no "
        "readings, mend them or use --missing"
    ]


def about_durations(name: str) -> str:
    return f"column {name!r} holds durations, which are read as seconds"


def about_words(name: str) -> str:
    return f"column {name!r} has words among its numbers, which get a flag (see --categorical)"


def add_marked_cells(cells: MarkedCells, more: MarkedCells) -> None:
    for marker, counts in more.items():
        cells[marker] = dict(collections.Counter(cells.get(marker)) + collections.Counter(counts))


def about_marked_cells(cells: Mapping[str, Mapping[str, int]]) -> list[str]:
    return [
        f"{marker!r} was taken for a missing value in {sum(counts.values()):,} cells of column "
        f"{listed([*counts])}; if it is a value, use --not-missing {shlex.quote(marker)}"
        for marker, counts in cells.items()
    ]


def about_constant_target(names: list[str]) -> str:
    return (
        f"the target, column {listed(names)}, had only one value; to predict another, use --target"
    )
