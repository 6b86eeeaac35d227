"""The three ways in which `jbels run` begins: afresh, `--from` a model, or with `--resume`."""

import dataclasses
import math
import time
from collections.abc import Callable

from jbels.cli import options
from jbels.cli.serve_options import Serve
from jbels.cli.settings import (
    answer_options_of,
    config_of,
    forecast_options_of,
    limits_of,
    parse_fields,
    roles_of,
    run_options_of,
)
from jbels.cli.terminal import say
from jbels.data.encoding.encoder import first_rows
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.matching import match_columns
from jbels.data.fingerprint import Fingerprint, digest
from jbels.data.table import Table
from jbels.engine.forecasting import check_same_forecast, read_lags
from jbels.engine.runner import Runner
from jbels.evaluation.run import Run, SavedRun
from jbels.learners.registry import learner_of, name_of, reads_hashes
from jbels.storage.checkpoint import Checkpoint
from jbels.studies import search

# Options that `--resume` takes from the checkpoint. The first kind may not be given otherwise.
FIXED = (
    *("seed", "delay", "labelled", "importances", "shuffle"),
    *options.Writing.__annotations__,
    *options.Deciding.__annotations__,
)
CHANGEABLE = (
    *("limit", "format", "header", "delimiter", "encoding", "sheet", "skip_bad_rows"),
    *("max_columns", "max_classes", "max_line_mb", "max_model_mb", "max_unpacked_mb"),
)


def afresh(given: options.Run, table: Table, announce: Callable[[str], None]) -> tuple[Run, float]:
    """Also return the seconds that BELS's search took."""
    limits, (config, fields) = limits_of(given), config_of(given)
    regresses, extended = learner_of(config).regresses, reads_hashes(config)
    encoder = infer_encoder(table, roles_of(given), limits, regresses, False, extended)
    run_options, warmup, started = run_options_of(given), 0, time.perf_counter()
    can_search = not (given.source == "-" or table.live or given.group or read_lags(given.lags))
    config_of(dataclasses.replace(given, task="regression" if encoder.regression else None))
    if name_of(config) == "bels" and "chunk_size" not in fields and can_search:
        warmup = search.warmup_rows(len(table.peek(min(given.limit or 2000, 2000))))
        announce(f"Choosing settings on the first {warmup:,} rows")
        config = search.search(
            table,
            encoder,
            warmup,
            "accuracy",
            run_options.seed,
            fields,
            limits,
            given.skip_bad_rows,
        )
    seconds = time.perf_counter() - started if warmup else 0.0
    run_options = dataclasses.replace(run_options, warmup=warmup)
    return Run.afresh(config, encoder, table, run_options, limits), seconds


def from_model(given: options.Run, table: Table, runner: Runner) -> Run:
    check_config(given, runner)
    files = [] if table.files else [file for source in runner.sources for file in source.files]
    for source in *runner.sources, *files:
        if source.rows and source.begins(first_rows(table)):
            raise ValueError(
                f"the model has already learned {table.name}: {source.rows:,} rows, read from "
                f"{source.name}. To go on with a file that has grown, use --resume"
            )
    return Run.continued(runner, table, roles_of(given), run_options_of(given))


def inherit(given: options.Run, runner: Runner, saved: SavedRun) -> options.Run:
    """Return the options of a resumed run, or say which of those given is not as it was."""
    check_config(given, runner)
    inherited: dict = {}
    for name in (*FIXED, *CHANGEABLE):
        value = vars(given)[name]
        if value is None or (value is False and name != "header"):
            inherited[name] = saved.options.get(name, value)
        elif name in FIXED and value != (before := saved.options.get(name)):
            was = f"has {before}" if before not in (None, False) else "did not use it"
            flag = name.replace("_", "-")
            raise ValueError(f"--{flag} differs from the run in the checkpoint, which {was}")
    if given.predictions and not saved.writes:
        raise ValueError("--predictions differs from the run in the checkpoint, which wrote none")
    return dataclasses.replace(given, **inherited)


def remembered(given: options.Run) -> dict[str, object]:
    return {name: vars(given)[name] for name in (*FIXED, *CHANGEABLE)} | {"seed": given.seed or 0}


def resumed(given: options.Run, table: Table, saved: Checkpoint) -> tuple[Run, SavedRun]:
    """Read past the rows that the run has learned, and check that they are the same."""
    assert saved.runner and saved.run
    runner, known, sample = saved.runner, saved.runner.sources[-1], first_rows(table)
    replayed = digest(sample[:1]) == known.first
    if replayed and saved.rewound:
        return resumed(given, table, saved.rewound)
    differs = (
        f"the source {table.name} differs from that of the checkpoint, whose run read "
        f"{known.rows:,} rows of {known.name}"
    )
    differs += f" (with the labels in {given.labels} as they were then)" if given.labels else ""
    if not replayed and not (table.live and saved.run.live) and known.rows:
        raise ValueError(f"{differs}; to learn new rows use --from")
    names = match_columns(runner.encoder, table, learning=True, roles=roles_of(given))
    again = Fingerprint.of(table.name, sample)
    if not replayed:
        say("note", f"{table.name} does not begin as before, so its rows are taken as the next")
        runner.sources.append(again)
    while replayed and again.rows < known.rows:
        block = table.take(min(known.rows - again.rows, runner.batch_rows))
        if block is not None:
            again.add(block)
        elif not table.release():
            break
    if replayed and not again.has_rows_of(known):
        raise ValueError(
            f"{differs}: some of them have changed or gone; to start again use --overwrite"
        )
    runner.quantiles = answer_options_of(given).quantiles
    return Run(runner, saved.run.progress, names), saved.run


def check_config(given: options.Run | Serve, runner: Runner) -> None:
    config = runner.config
    check_same_forecast(forecast_options_of(given), runner.lags, runner.encoder)
    if given.model not in ("auto", name_of(config)):
        raise ValueError(f"--model {given.model} differs from the checkpoint's, {name_of(config)}")
    for name, value in parse_fields(type(config), given.settings or []).items():
        kept = vars(config)[name]
        # The state holds its numbers in float32.
        if value != kept and not (
            isinstance(kept, float) and math.isclose(value, kept, rel_tol=1e-6)
        ):
            raise ValueError(f"--set {name}={value} differs from the checkpoint's {name}, {kept}")
