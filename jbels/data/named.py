"""Streams that have a name: generated ones, and public data sets that are downloaded once."""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
import numpy as np
from numpy.typing import NDArray

from jbels.core.checks import check_choice, check_count, check_seed
from jbels.data.drawing import Stream, turn_length
from jbels.data.generators import (
    friedman,
    hyperplane,
    led,
    random_rbf,
    random_tree,
    sea,
    sine,
    stagger,
    waveform,
)
from jbels.data.loans import agrawal

# The BELS paper does not say how long its incremental drifts take.
_INCREMENTAL: dict[str, Any] = {"noise": 0.2, "width": 5000}
GENERATED: dict[str, tuple[Callable, str]] = {
    "sea": (sea, "The same as sea-abrupt-01210"),
    "sea-abrupt-01210": (sea, "SEA with abrupt drifts and 10% noise"),
    "sea-abrupt-13123": (partial(sea, concepts=(1, 3, 1, 2, 3)), "The same with smaller drifts"),
    "sea-incremental-01210": (partial(sea, **_INCREMENTAL), "SEA with slow drifts and 20% noise"),
    "sea-incremental-13123": (
        partial(sea, concepts=(1, 3, 1, 2, 3), **_INCREMENTAL),
        "The same with smaller drifts",
    ),
    "led-drift": (partial(led, concepts=(3,)), "Seven segments of a digit, out of order"),
    "waveform": (waveform, "Blends of three waves"),
    "waveform-noisy": (partial(waveform, n_irrelevant=19), "The same with 19 columns of noise"),
    "stagger": (stagger, "Three logical rules in turn"),
    "hyperplane": (hyperplane, "A rotating hyperplane with 5% noise"),
    "random-rbf": (random_rbf, "Fifty moving clouds in five classes"),
    "agrawal": (agrawal, "Five rules for granting a loan, in turn"),
    "random-tree": (random_tree, "Three random decision trees in turn"),
    "sine": (sine, "Two sine curves, each followed by its reverse"),
    "friedman": (friedman, "A quantity whose inputs change roles, and change back"),
}


class DataSet(NamedTuple):
    """`blob` is the file's id in git, which is a hash of its content."""

    path: str
    blob: str
    credit: str


HOST = "https://raw.githubusercontent.com"
_DRIFT = (
    "ogozuacik/concept-drift-datasets-scikit-multiflow/fcbad97fe3df0e6d31020a6a74e3b456fd3a8377"
)
_REAL, _MADE = f"{_DRIFT}/real-world", f"{_DRIFT}/artificial"
_MOAFS = "mbdemoraes/moafs/e996d8beeb3809cc3e03399604295289d1c4b2c9/sample datasets"
_ADANEN = "PouyaGhahramanian/AdaNEN/6c1ab0fe92b0d1239ce446f8c1fcff4bfc760b2e/data"
_KATAKIS, _LOSING = "Katakis, Tsoumakas and Vlahavas", "Losing, Hammer and Wersing"
DATA_SETS = {
    "electricity": DataSet(
        f"{_REAL}/elec.csv", "790fe07a32b2120cee2c154da1b3a9627729daad", "Harries"
    ),
    "phishing": DataSet(
        f"{_REAL}/phishing.csv",
        "3604b2b25b9e393e88df5b4828d51f38b9a63173",
        "UCI, as cut by Sethi and Kantardzic",
    ),
    "weather": DataSet(
        f"{_REAL}/weather.csv",
        "670545928c96fe9bd09f419497c98ee181228b5a",
        "Elwell and Polikar, from NOAA",
    ),
    "spam": DataSet(
        f"{_REAL}/spam.csv",
        "555837ba302b543b79669b58bf8be5cb27155a85",
        f"{_KATAKIS}, as cut by Sethi and Kantardzic",
    ),
    "covertype": DataSet(
        f"{_REAL}/covtype.csv",
        "16d1dd45bd302b98effa954f521d96d150b7d347",
        "Blackard, Dean and Anderson",
    ),
    "poker": DataSet(
        f"{_REAL}/poker.csv", "c1f5c99d55b75ae244256bc493cdf80e9e48d2b7", "UCI's Poker Hand"
    ),
    "airlines": DataSet(
        f"{_REAL}/airlines2.csv",
        "df3915805a5f165e31a0b2fd7928b0b802d00a23",
        "Ikonomovska, from the 2009 Data Expo",
    ),
    "interchanging_rbf": DataSet(
        f"{_MADE}/interchangingRBF.csv", "f9b64fbdcae95dd3f6c3dd7fcf7177f885128166", _LOSING
    ),
    "moving_squares": DataSet(
        f"{_MADE}/moving_squares.csv", "cf6a11b9940666475dc7dd73ba78e30dfd32fcdd", _LOSING
    ),
    "rotating_hyperplane": DataSet(
        f"{_MADE}/rotatingHyperplane.csv", "de5d1ddb1b4adae97cf4aa978425a6ab8d45679d", _LOSING
    ),
    "usenet": DataSet(
        f"{_MOAFS}/usenet1.arff", "7de529996429a162796f3400091d34d3069c06ed", _KATAKIS
    ),
    "email": DataSet(
        f"{_MOAFS}/emailing_list.arff", "f8d56cc4b570ca1c40fb5dfd77688397faa7bb5a", _KATAKIS
    ),
    "mg_2c_2d": DataSet(
        f"{_ADANEN}/MG_2C_2D.txt",
        "4c5c8f46ed7a4f3a5d40c03f3c36814ac7620fd1",
        "Dyer, Capo and Polikar; Souza and others",
    ),
}


def generate(name: str, seed: int = 0, n_rows: int | None = None, **options: object) -> Stream:
    check_seed(seed)
    rows = [] if n_rows is None else [n_rows]
    return GENERATED[name][0](jax.random.key(seed), *rows, **options)


def options_of(stream: str | Callable) -> dict[str, Any]:  # Numbers, switches and the concepts.
    """Return a generator's arguments after its key, with their defaults."""
    if not callable(stream):
        check_choice("a generated stream", stream, GENERATED)
    parameters = inspect.signature(stream if callable(stream) else GENERATED[stream][0]).parameters
    return {name: given.default for name, given in list(parameters.items())[1:]}


def drifts(
    stream: str | Callable, n_rows: int | None = None, concepts: tuple[int, ...] | None = None
) -> NDArray[np.int64]:
    """Return the first row of each new concept of a generated stream, counted from 0.

    For a gradual drift it is the row at which both concepts are equally likely. The steady motion
    of `hyperplane` and `random_rbf` has no such row.

    >>> import jbels
    >>> drifts("sea").tolist(), drifts(jbels.data.sine, 900, (0, 0, 3)).tolist()
    ([20000, 40000, 60000, 80000], [600])

    Args:
        stream: A generator, or a name from `jbels datasets`.
        n_rows: As given to the generator; by default its own.
        concepts: Likewise.
    """
    defaults = options_of(stream)
    if not {"n_rows", "concepts"} <= defaults.keys():
        raise ValueError(f"{stream!r} is no generator: it takes no n_rows and concepts")
    n_rows = defaults["n_rows"] if n_rows is None else n_rows
    turns = tuple(defaults["concepts"] if concepts is None else concepts)
    check_count("n_rows", n_rows)
    check_count("the number of concepts", len(turns))
    changes = (1 + np.flatnonzero(np.diff(turns))) * turn_length(n_rows, turns)
    return changes[changes < n_rows].astype(np.int64)


def find(name: str) -> Path | None:
    """Return a data set's file if it is on this machine."""
    original = Path(DATA_SETS[name].path).name
    if folder := os.environ.get("JBELS_DATA"):
        files = Path(folder, original), *sorted(Path(folder).glob(f"{name}.*"))
    else:
        files = (_cache() / original,)
    return next((file for file in files if file.is_file()), None)


def fetch(name: str) -> Path:
    """Return the path of a named data set, which is downloaded on its first use.

    If the environment variable `JBELS_DATA` names a folder, the file is taken from there, under
    its original name or as `NAME.*`, and nothing is downloaded. `JBELS_MIRROR` replaces the host.

    >>> path = fetch("electricity")  # doctest: +SKIP
    """
    import pooch

    if name not in DATA_SETS:
        raise ValueError(f"there is no data set {name!r}; there are {', '.join(DATA_SETS)}")
    if found := find(name):
        return found
    path, blob, _ = DATA_SETS[name]
    url, original = f"{os.environ.get('JBELS_MIRROR', HOST)}/{quote(path)}", Path(path).name
    if folder := os.environ.get("JBELS_DATA"):
        raise ValueError(f"{name} is not in JBELS_DATA: fetch {url} and put it in {folder}")

    def download(url: str, file: str, owner: Any) -> None:
        pooch.HTTPDownloader(timeout=30)(url, file, owner)
        if blob_id(Path(file)) != blob:
            raise ValueError("the download does not have the right hash")

    try:
        _cache().mkdir(parents=True, exist_ok=True)
        pooch.core.stream_download(url, _cache() / original, None, download)
    except (OSError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else type(error).__name__
        raise ValueError(
            f"could not download {name} ({cause}): fetch {url} and put it in {_cache()}, "
            "or in a folder that JBELS_DATA names"
        ) from None
    return _cache() / original


def blob_id(path: Path) -> str:
    with path.open("rb") as file:
        header = b"blob %d\0" % path.stat().st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jbels")


def _cache() -> Path:
    return cache_folder() / "data"
