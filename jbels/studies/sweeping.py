"""`sweep`: a grid of configs and seeds, with one compiled program for each size of model."""

import collections
import dataclasses
import itertools
import math
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jbels.core.checks import check_choice, check_count, check_number, check_seed
from jbels.data.arguments import Names, Values, roles_for
from jbels.data.table import Data
from jbels.engine.backends import owners
from jbels.engine.backends.batch import on_cpu
from jbels.engine.backends.programs import Layout
from jbels.engine.delays import Delay
from jbels.engine.queue import Queue
from jbels.engine.runner import Runner
from jbels.engine.sizing import size_in_bytes
from jbels.evaluation.metrics import Figures
from jbels.evaluation.run import RunOptions
from jbels.learners.protocol import Config, State
from jbels.learners.registry import learner_of
from jbels.parallel.hosts import Share
from jbels.studies.cache import ResultCache
from jbels.studies.progress import progress_bar
from jbels.studies.recording import Advance, Recording, record
from jbels.studies.results import Sweep
from jbels.studies.scoring import Outcome, checked_metric, figure_names, run_members

# A CPU gains little from more runs at once, and a killed sweep would lose more.
MAX_RUNS_PER_CORE, MIN_SHARING_RUNS = 16, 2


class Trial(NamedTuple):
    point: dict[str, object]
    config: Config
    seed: int


def sweep(
    config: Config,
    xs: Data,
    ys: Data = None,
    *,
    grid: Mapping[str, Iterable[object]] | None = None,
    seeds: int | Iterable[int] = 1,
    metric: str | None = None,
    delay: Delay = 0,
    choose_on: int | None = None,
    target: Names = (),
    task: str | None = None,
    categorical: Names = (),
    text: Names = (),
    history: bool = True,
    ignore: Names = (),
    missing: Values = (),
    not_missing: Values = (),
    weight: Data = None,
    time: Data = None,
    shuffle: bool = False,
    memory_mb: float = 2000,
    store: str | os.PathLike | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Evaluate every combination of some config fields, with each seed, on all devices.

    Each run gives what `jbels.evaluate` would. The stream is held in memory. Under
    `jax.distributed` the runs are dealt out to the processes, and each gets the figures of all.

    >>> import jbels
    >>> table = {"sky": ["sun", "rain"] * 50, "wet": ["no", "yes"] * 50}
    >>> results = jbels.sweep(jbels.AOSELM(), table, grid={"ridge": [1e9, 1.0]}, metric="brier")
    >>> len(results.runs)
    2

    Args:
        config: A learner's config, which gives the fields that the grid leaves out.
        grid: The values to try for each field.
        seeds: The seeds, or how many.
        metric: The figure that chooses the best config; by default `accuracy`, or `mae`.
        choose_on: Choose on this many first rows, and report on the later ones too.
        memory_mb: About how much the runs that are under way may take on each device.
        store: A folder in which finished runs are kept, and from which they are taken again.
        progress: Whether to show a progress bar; by default, in a terminal.

    The other arguments are those of `jbels.evaluate`.
    """
    trials = plan(config, grid or {}, seeds)
    others = {"missing": missing, "not_missing": not_missing, "weight": weight, "time": time}
    roles, side_columns = roles_for(
        xs, ys, target, task, categorical, ignore, text=text, history=history, **others
    )
    regresses = learner_of(config).regresses
    recording = record(xs, roles, side_columns, regresses=regresses, shuffle=shuffle)
    return run_trials(trials, recording, metric, delay, choose_on, memory_mb, store, progress)


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    chosen = list(seeds) if isinstance(seeds, Iterable) else list(range(seeds))
    if not chosen:
        raise ValueError("there must be at least one seed")
    for seed in chosen:
        check_seed(seed)
    return list(dict.fromkeys(map(int, chosen)))


def plan(
    config: Config, grid: Mapping[str, Iterable[object]], seeds: int | Iterable[int]
) -> list[Trial]:
    learner_of(config)
    axes, chosen = {}, seed_list(seeds)
    for name, values in grid.items():
        check_choice(f"a field of {type(config).__name__}", name, vars(config))
        listed = [] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
        if not listed:
            raise ValueError(f"the grid needs a list of values for {name}, not {values!r}")
        axes[name] = list(
            dict.fromkeys(v.item() if isinstance(v, np.generic | jax.Array) else v for v in listed)
        )
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [Trial(p, _with_floats(config, p), seed) for p in points for seed in chosen]


def run_trials(
    trials: list[Trial],
    recording: Recording,
    metric: str | None,
    delay: Delay,
    choose_on: int | None,
    memory_mb: float,
    store: str | os.PathLike | None,
    progress: bool | None,
) -> Sweep:
    metric, options = checked_metric(metric, recording), RunOptions(delay=delay)
    timing = options.label_delay(recording.first_encoder, recording.table, {})
    check_number("memory_mb", memory_mb, 1e-3)
    if choose_on is not None:
        check_count("choose_on", choose_on)
        if choose_on >= recording.rows:
            raise ValueError(
                f"choose_on must leave some of the {recording.rows:,} rows to report on"
            )
    share = Share.of_this_process()
    digest = recording.for_learner(trials[0].config).digest() if store else ""
    cache = ResultCache(store if share.leads else None, [digest, repr(timing), choose_on])
    found = {i: kept for i, t in enumerate(trials) if (kept := cache.get(t.config, t.seed))}
    topic = f"a sweep of {len(trials):,} runs on {recording.rows:,} rows"
    if share.count > 1:
        topic += f" with the checksum {_checksum(trials, recording, timing, choose_on):08x}"
    found = share.exchange(topic, found)[0]
    groups: dict[object, list[int]] = {}
    # Only runs with one seed can share work, so they go together where there are enough of them.
    alike = collections.Counter((jax.tree.structure(t.config), t.seed) for t in trials)
    by_seed = min(alike.values()) >= MIN_SHARING_RUNS * jax.local_device_count() * share.count
    for i, trial in enumerate(trials):
        try:
            learner_of(trial.config).check(trial.config)
            if i not in found:
                seed = trial.seed if by_seed else None
                groups.setdefault((jax.tree.structure(trial.config), seed), []).append(i)
        except ValueError as error:
            found[i] = {"error": str(error)}

    to_run = [i for group in groups.values() for i in group]
    local = set(to_run[share.local])
    local_groups = ({i: trials[i] for i in group if i in local} for group in groups.values())
    with progress_bar(f"{len(to_run):,} runs", len(local) * recording.rows, progress) as advance:
        settings = recording, options, choose_on, memory_mb, advance
        batches = (done for group in local_groups if group for done in _run_group(group, *settings))
        # Meeting after each batch keeps the store up to date, and every wait short.
        while any(parts := share.exchange("a batch of runs", next(batches, {}))):
            for i, figures in (pair for part in parts for pair in part.items()):
                found[i] = figures
                cache.put(trials[i].config, trials[i].seed, figures)

    errors = [figures["error"] for figures in found.values() if figures["error"]]
    if len(errors) == len(trials):
        raise ValueError(f"every run failed: {errors[0]}")
    if errors:
        warnings.warn(f"{len(errors)} of {len(trials)} runs failed: {errors[0]}", stacklevel=3)
    names = [
        *figure_names(recording),
        *([f"first_{metric}", f"later_{metric}"] if choose_on else []),
    ]
    runs = [
        {**trial.point, "seed": trial.seed}
        | {name: found[i].get(name, math.nan) for name in names}
        | {"error": found[i]["error"]}
        for i, trial in enumerate(trials)
    ]
    return Sweep(trials[0].config, tuple(trials[0].point), metric, runs)


def _checksum(trials: list[Trial], recording: Recording, *settings: object) -> int:
    """It leaves out what may differ between hosts: rounded features, and addresses in a `repr`."""
    values = (value for trial in trials for value in (trial.seed, *vars(trial.config).values()))
    plain = [value for value in values if isinstance(value, int | float | str)]
    return zlib.crc32(repr([plain, settings]).encode() + recording.targets().tobytes())


def _run_group(
    trials: dict[int, Trial],
    recording: Recording,
    options: RunOptions,
    split: int | None,
    memory_mb: float,
    advance: Advance,
) -> Iterator[dict[int, Figures]]:
    """Run trials of one size in batches of one size, and yield each batch's figures by trial."""
    numbers = [*trials]
    recording = recording.for_learner(trials[numbers[0]].config)

    def start(trial: Trial) -> Runner:
        return recording.new_runner(trial.config, dataclasses.replace(options, seed=trial.seed))

    try:
        size = _batch_size(start(trials[numbers[0]]).states.like, len(trials), recording, memory_mb)
    except ValueError as error:
        yield {i: {"error": str(error)} for i in numbers}
        return
    for first in range(0, len(trials), size):
        batch = numbers[first : first + size]
        try:
            runners = [start(trials[i]) for i in batch]
            states = owners.for_runs([runner.states.state for runner in runners], size)
            runner = dataclasses.replace(runners[0], states=states, queues=[Queue() for _ in batch])
            del runners
            outcomes = run_members(runner, recording, advance, options, split)
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            yield {i: {"error": str(error)} for i in batch}
            continue
        yield {i: _figures(result, recording) for i, result in zip(batch, outcomes, strict=True)}


def _figures(outcome: Outcome, recording: Recording) -> Figures:
    if not outcome.finite:
        return {"error": "it left the finite numbers"}
    parts = zip(("", "first_", "later_"), outcome.figures, strict=False)
    figures = {p + name: part[name] for p, part in parts for name in figure_names(recording)}
    return figures | {"error": None}


def _batch_size(state: State, n_runs: int, recording: Recording, memory_mb: float) -> int:
    """A run holds its state about four times over, and a block of rows with their answers."""
    values = recording.encoder.features.width + 8 * recording.encoder.n_outputs
    run_bytes = 4 * size_in_bytes(state) + 16 * Layout.of(state).block_rows * values
    most = max(int(memory_mb * 1e6 // run_bytes), 1)
    most = min(most, MAX_RUNS_PER_CORE) if on_cpu() else most
    # As few batches as fit, and all of one size, so that they share a program.
    per_device = math.ceil(n_runs / jax.local_device_count())
    n_batches = math.ceil(per_device / most)
    return math.ceil(per_device / n_batches) * jax.local_device_count()


def _with_floats(config: Config, point: dict[str, object]) -> Config:
    """A whole number in a numeric field would be traced as another type, and compile again."""
    fields: dict = vars(config) | point
    defaults = vars(type(config)())
    numeric = [k for k, v in fields.items() if type(defaults[k]) is float and _is_number(v)]
    return type(config)(**fields | {name: float(fields[name]) for name in numeric})


def _is_number(value: Data) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
