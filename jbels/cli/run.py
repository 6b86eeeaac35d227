"""`jbels run`."""

import csv
import json
import os
import time
from pathlib import Path

import jax
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jbels.cli.settings import keep_compiled_programs, parse_fields
from jbels.cli.summary import print_summary
from jbels.core.checks import check_seed
from jbels.data.arrays import Stream, as_stream
from jbels.data.csv_file import read_csv
from jbels.data.generators import sea
from jbels.evaluation import prequential, search
from jbels.learners.aoselm import AOSELM
from jbels.learners.bels import BELS
from jbels.learners.bls import BLS
from jbels.learners.registry import learner_of

MODELS: dict[str, type] = {"bels": BELS, "aoselm": AOSELM, "bls": BLS}
BEST = {"classification": "bels", "regression": "aoselm"}


def run_command(
    *,
    source: str,
    model: str,
    target: str | None,
    task: str,
    settings: list[str],
    seed: int,
    limit: int | None,
    as_json: bool,
    predictions: Path | None,
) -> None:
    kind, regression = MODELS[BEST[task] if model == "auto" else model], task == "regression"
    fields = parse_fields(kind, settings)
    config = AOSELM(**{"detect_drift": True, **fields}) if kind is AOSELM else kind(**fields)
    learner_of(config).check(config)
    if regression and not learner_of(config).regresses:
        raise ValueError(f"{kind.__name__} only classifies; for regression use --model aoselm")
    check_seed(seed)
    if predictions is not None:
        _check_writable(predictions, Path(source))
    keep_compiled_programs()

    errors = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        stage = bar.add_task("Reading", total=None)
        stream = _open(source, target, regression, seed, limit)
        warmup, started = 0, time.perf_counter()
        if isinstance(config, BELS) and "chunk_size" not in fields:
            warmup = search.warmup_rows(stream.n_rows)
            bar.update(stage, description=f"Choosing settings on the first {warmup:,} rows")
            config = search.search(stream, warmup, "accuracy", seed, fields)
        search_seconds = time.perf_counter() - started if warmup else 0.0
        bar.remove_task(stage)
        stage = bar.add_task("Learning", total=stream.n_rows)
        report = prequential.run(
            config, stream, seed=seed, warmup=warmup, advance=lambda rows: bar.advance(stage, rows)
        )

    if as_json:
        print(json.dumps({**report.to_dict(), "seed": seed, "search_seconds": search_seconds}))
    else:
        print_summary(source, report, search_seconds)
    if predictions is not None:
        _write_predictions(predictions, report.predictions)


def _open(
    source: str, target: str | None, regression: bool, seed: int, limit: int | None
) -> Stream:
    path = Path(source)
    if path.is_dir() and source != "sea":
        raise ValueError(f"{source} is a folder, not a file")
    if path.is_file():
        return as_stream(*read_csv(path, target, regression, limit), regression=regression)
    if source == "-" or (path.exists() and not path.is_dir()):
        raise ValueError(f"{source} is a pipe or a device; give a regular file")
    if source != "sea":
        raise ValueError(f"there is no file {source!r}, and the only generator is 'sea'")
    if target is not None:
        raise ValueError("--target is for files; a generator has its own")
    return as_stream(*sea(jax.random.key(seed)), regression=regression, limit=limit)


def _check_writable(output: Path, source: Path) -> None:
    """Fail before the run, rather than after it."""
    if output.exists() and source.exists() and output.samefile(source):
        raise ValueError(f"--predictions would overwrite the input, {source}")
    if output.is_dir():
        raise ValueError(f"--predictions needs a file, and {output} is a folder")
    if not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise ValueError(f"cannot write {output}: permission denied")


def _write_predictions(path: Path, predictions: NDArray) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["prediction"])
        writer.writerows([label] for label in predictions)
