"""The three ways in which `jbels run` begins: afresh, `--from` a model, or with `--resume`."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from jbels.cli.settings import Given, limits_of, parse_fields, roles_of
from jbels.cli.terminal import say
from jbels.data.encoding.encoder import first_rows
from jbels.data.encoding.inference import infer_encoder
from jbels.data.fingerprint import Fingerprint, digest
from jbels.data.table import Table
from jbels.evaluation import search
from jbels.evaluation.arrivals import timing_for
from jbels.evaluation.engines import Solo
from jbels.evaluation.model import Model
from jbels.evaluation.run import Run, check_same_lags, new_model
from jbels.learners.registry import NAMES, default_config, learner_of, name_of
from jbels.storage.checkpoint import Checkpoint

WINDOW = 1000
BEST = "kalman"
# Options that `--resume` takes from the checkpoint. The first kind may not be given otherwise.
FIXED = ("seed", "delay", "labelled", "positive", "keep", "probabilities", "intervals")
CHANGEABLE = (
    *("limit", "format", "header", "delimiter", "encoding", "skip_bad_rows"),
    *("max_columns", "max_classes", "max_line_mb", "max_model_mb"),
)
SHORT_BATCHES = 4


@dataclasses.dataclass
class Start:
    """A run, what its encoder calls the table's columns, and the time spent choosing settings."""

    run: Run
    names: dict[str, str]
    search_seconds: float = 0.0


def config_for(given: Given, task: str) -> tuple[Any, dict[str, Any]]:
    """Return the config that the options ask for, and the fields that they set."""
    name = BEST if given["model"] == "auto" else given["model"]
    fields = parse_fields(NAMES[name], given["settings"] or [])
    config = default_config(name, **fields)
    learner_of(config).check(config)
    if task == "regression" and not learner_of(config).regresses:
        raise ValueError(
            f"{type(config).__name__} only classifies; for regression use --model {BEST}"
        )
    return config, fields


def afresh(given: Given, table: Table, announce: Callable[[str], None]) -> Start:
    limits = limits_of(given)
    regresses = given["model"] == "auto" or learner_of(NAMES[given["model"]]()).regresses
    encoder = infer_encoder(table, roles_of(given), limits, regresses, eager=False)
    config, fields = config_for(given, encoder.roles.task or "")
    timing = timing_for(encoder, given["delay"] or 0, _labelled(given), given["seed"] or 0)
    model = new_model(config, encoder, table, timing, given["lags"] or 0, limits)
    warmup, started = 0, time.perf_counter()
    if (
        name_of(config) == "bels"
        and "chunk_size" not in fields
        and given["source"] != "-"
        and not (table.live or given["group"] or given["lags"])
    ):
        warmup = search.warmup_rows(len(table.peek(min(given["limit"] or 2000, 2000))))
        announce(f"Choosing settings on the first {warmup:,} rows")
        config = search.search(
            table, encoder, warmup, "accuracy", timing.seed, fields, limits, given["skip_bad_rows"]
        )
        model = new_model(config, encoder, table, timing, given["lags"] or 0, limits)
    seconds = time.perf_counter() - started if warmup else 0.0
    run = Run.begin(model, table, timing, WINDOW, warmup, given["positive"])
    # Other learners can turn a difference in rounding into one in accuracy.
    if name_of(config) == "kalman" and isinstance(run.driver.engine, Solo):
        run.driver.engine.hasty = _is_a_glance(given, table, SHORT_BATCHES * run.driver.batch_rows)
    return Start(run, {}, seconds)


def _is_a_glance(given: Given, table: Table, n_rows: int) -> bool:
    """Is the file so short that compiling is most of the wait, and no last digit of it kept?"""
    if table.live or given["predictions"] or given["checkpoint"] or given["as_json"]:
        return False
    return len(table.peek(min(given["limit"] or n_rows, n_rows))) < n_rows


def from_model(given: Given, table: Table, model: Model) -> Start:
    _check_config(given, model)
    names = model._encoder.match(table, learning=True, roles=roles_of(given))
    for source in model._sources:
        if source.rows and source.begins(first_rows(table)):
            raise ValueError(
                f"the model has already learned {table.name}: {source.rows:,} rows, read from "
                f"{source.name}. To go on with a file that has grown, use --resume"
            )
    timing = timing_for(model._encoder, given["delay"] or 0, _labelled(given), given["seed"] or 0)
    return Start(Run.begin(model, table, timing, WINDOW, 0, given["positive"]), names)


def inherit(given: Given, checkpoint: Checkpoint) -> Given:
    """Return the options of a resumed run, or say which of those given is not as it was."""
    if checkpoint.run is None or checkpoint.model is None:
        raise ValueError(
            f"{given['checkpoint']} holds no run to resume; use --from to teach it more"
        )
    _check_config(given, checkpoint.model)
    saved, merged = checkpoint.run["options"], dict(given)
    for name in (*FIXED, *CHANGEABLE):
        if given[name] is None or (given[name] is False and name != "header"):
            merged[name] = saved.get(name, given[name])
        elif name in FIXED and given[name] != saved[name]:
            was = f"has {saved[name]}" if saved[name] not in (None, False) else "did not use it"
            raise ValueError(f"--{name} differs from the run in the checkpoint, which {was}")
    if given["predictions"] and not checkpoint.run["writes"]:
        raise ValueError("--predictions differs from the run in the checkpoint, which wrote none")
    return merged


def remembered(given: Given) -> dict[str, Any]:
    return {name: given[name] for name in (*FIXED, *CHANGEABLE)} | {"seed": given["seed"] or 0}


def resumed(given: Given, table: Table, checkpoint: Checkpoint) -> Start:
    """Read past the rows that the run has learned, and check that they are the same."""
    model, saved = checkpoint.model, checkpoint.run
    assert model is not None and saved is not None
    run = Run(model._encoder, model._driver, model._sources, saved["progress"])
    known, sample = run.sources[-1], first_rows(table)
    different = ValueError(
        f"the source {table.name} differs from that of the checkpoint, whose run read "
        f"{known.rows:,} rows of {known.name}; to learn new rows use --from"
    )
    replayed = digest(sample[:1]) == known.first
    if not replayed and not (table.live and saved["live"]) and known.rows:
        raise different
    names = run.encoder.match(table, learning=True, roles=roles_of(given))
    if not replayed:
        say("note", f"{table.name} does not begin as before, so its rows are taken as the next")
        run.sources.append(Fingerprint.of(table.name, sample))
        return Start(run, names, saved["search_seconds"])
    again = Fingerprint.of(table.name, sample)
    while again.rows < known.rows:
        block = table.take(min(known.rows - again.rows, run.driver.batch_rows))
        if block is None:
            raise different
        again.add(block)
    if again.sums != known.sums:
        raise different
    return Start(run, names, saved["search_seconds"])


def _labelled(given: Given) -> float:
    return 1.0 if given["labelled"] is None else given["labelled"]


def _check_config(given: Given, model: Model) -> None:
    config = model.config
    check_same_lags(model, given["lags"])
    if given["model"] not in ("auto", name_of(config)):
        raise ValueError(
            f"--model {given['model']} differs from the checkpoint's, {name_of(config)}"
        )
    for name, value in parse_fields(type(config), given["settings"] or []).items():
        own = getattr(config, name)
        # The state holds its numbers in float32.
        if value != own and not (isinstance(own, float) and abs(value - own) <= 1e-6 * abs(own)):
            raise ValueError(f"--set {name}={value} differs from the checkpoint's {name}, {own}")
