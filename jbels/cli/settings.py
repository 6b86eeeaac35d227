"""From options to the library's objects, and the process-wide settings that the command owns."""

import contextlib
import dataclasses
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import jax

from jbels.answers.bounds import read_quantiles
from jbels.answers.decisions import Policy
from jbels.cli import options
from jbels.cli.serve_options import Serve
from jbels.data.encoding.roles import Roles
from jbels.data.limits import Limits
from jbels.data.named import cache_folder
from jbels.data.reading import Stream, read
from jbels.data.table import Table
from jbels.engine.forecasting import ForecastOptions
from jbels.engine.options import AnswerOptions
from jbels.evaluation.ordering import shuffled
from jbels.evaluation.run import RunOptions
from jbels.learners.protocol import Config
from jbels.learners.registry import NAMES, default_config, learner_of

# What `--model auto` chooses.
BEST = "kalman"
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_fields(kind: type, settings: list[str]) -> dict:
    """Return the config fields named by `settings`, each with the type of its default."""
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    fields = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes FIELD=VALUE, not {setting!r}")
        if name not in defaults:
            known = ", ".join(defaults)
            raise ValueError(f"{kind.__name__} has no field {name!r}; its fields are {known}")
        wanted: type = type(defaults[name])
        try:
            fields[name] = BOOLEANS[text.lower()] if wanted is bool else wanted(text)
        except (KeyError, ValueError):
            noun = {bool: "true or false", int: "a whole number", float: "a number"}[wanted]
            raise ValueError(f"{name} must be {noun}, not {text!r}") from None
    return fields


def config_of(given: options.OneLearner | Serve) -> tuple[Config, dict]:
    """Return the config that the options ask for, and the fields that they set."""
    name = BEST if given.model == "auto" else given.model
    fields = parse_fields(NAMES[name], given.settings or [])
    config = default_config(name, **fields)
    learner_of(config).check(config)
    if given.task == "regression" and not learner_of(config).regresses:
        raise ValueError(
            f"{type(config).__name__} only classifies; for regression use --model {BEST}"
        )
    return config, fields


def stream_of(given: options.Reading, source: str, seed: int = 0) -> Stream:
    dialect = {"delimiter": given.delimiter, "encoding": given.encoding}
    return read(
        source, format=given.format, header=given.header, seed=seed, sheet=given.sheet, **dialect
    )


def open_source(
    given: options.Reading, source: str, seed: int = 0
) -> AbstractContextManager[Table]:
    return stream_of(given, source, seed).open(limits_of(given))


def limits_of(given: options.Reading) -> Limits:
    return Limits(**_same_fields(given, Limits))


def roles_of(given: options.Learning | Serve) -> Roles:
    return Roles(**_same_fields(given, Roles))


def forecast_options_of(given: options.Learning | Serve) -> ForecastOptions:
    return ForecastOptions(**_same_fields(given, ForecastOptions))


def answer_options_of(given: options.Deciding) -> AnswerOptions:
    budget = None
    if given.budget is not None:
        try:
            budget = float(given.budget.removesuffix("%")) / (100 if "%" in given.budget else 1)
        except ValueError:
            raise ValueError(f"--budget takes a share such as 1%, not {given.budget!r}") from None
    policy = Policy(given.threshold, budget, given.false_alarm_cost, given.miss_cost)
    quantiles = read_quantiles(vars(given).get("quantiles") or ())
    return AnswerOptions(given.positive, policy, given.level, quantiles)


def run_options_of(given: options.Run) -> RunOptions:
    uses: dict = {"forecast": forecast_options_of(given), "answers": answer_options_of(given)}
    return RunOptions(**_same_fields(given, RunOptions) | uses)


def shuffled_if_asked(given: options.Timed, table: Table, seed: int = 0) -> Table:
    timing = (vars(given).get(name) for name in ("time", "lags", "horizon", "season"))
    return shuffled(table, seed, timing) if given.shuffle else table


def _same_fields(given: options.Reading | Serve, kind: type) -> dict:
    """Return the options that are set, and that are named like fields of a dataclass."""
    names = [field.name for field in dataclasses.fields(kind)]
    return {
        name: value for name, value in vars(given).items() if name in names and value is not None
    }


def use_every_core() -> None:
    """Make each core a device, unless the user has chosen their number or JAX has started."""
    if (
        "device_count" not in os.environ.get("XLA_FLAGS", "")
        and "JAX_NUM_CPU_DEVICES" not in os.environ
    ):
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cores)


def keep_compiled_programs() -> None:
    """Turn JAX's compilation cache on, unless there is nowhere to write it."""
    folder = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR") or cache_folder() / "compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
