"""`compare`: jbels's learners, baselines and other libraries' estimators on the same rows."""

import inspect
import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping

import jax
import numpy as np

from jbels.core.checks import check_choice, check_count
from jbels.core.parts import title
from jbels.data import named
from jbels.data.arguments import Names, roles_for
from jbels.data.reading import Stream, read
from jbels.data.table import Data
from jbels.evaluation.accumulators import ratio
from jbels.evaluation.metrics import Figures, new_metrics
from jbels.learners.registry import BUILT_IN, NAMES, default_config, is_config, learner_of
from jbels.runtime.delays import Delay, LabelDelay, label_delay
from jbels.runtime.history import History
from jbels.runtime.runner import Runner
from jbels.studies import peers, refitting, search
from jbels.studies.peers import Estimator
from jbels.studies.progress import progress_bar
from jbels.studies.recording import Advance, Recording, record
from jbels.studies.results import Comparison
from jbels.studies.scoring import Outcome, checked_metric, figure_names, run_members
from jbels.studies.sweeping import seed_list

BASELINES = ("no-change", "majority")
KNOWN = (*BUILT_IN, *BASELINES, *peers.FORESTS, "lightgbm")


def compare(
    learners: Iterable[Estimator] | Mapping[str, Estimator] | None,
    streams: Data,
    *,
    seeds: int | Iterable[int] = 1,
    delay: int = 0,
    metric: str | None = None,
    limit: int | None = None,
    window: int = 1000,
    target: Names = (),
    task: str | None = None,
    categorical: Names = (),
    ignore: Names = (),
    progress: bool | None = None,
) -> Comparison:
    """Test and then train each learner on each stream, under the same label delay.

    >>> import jbels
    >>> result = jbels.compare(["no-change", "majority"], "stagger", limit=500)
    >>> [run["learner"] for run in result.runs]
    ['no-change', 'majority']

    Args:
        learners: A list, or a dict by name. Each is a config; a River estimator; a CapyMOA
            estimator or its class; or one of the names `kalman`, `bels` (with its search),
            `aoselm`, `bls`, `no-change`, `majority`, `river-forest` and `moa-forest`. `None` is
            all of those that are installed. `lightgbm` is fitted again whenever the stream has
            grown by a tenth, on the latest 20,000 labelled rows.
            The estimators that are given stay untrained. In a list, a config is named for its
            class and for the parts that it has swapped.
        streams: One stream, a list, or a dict by name. Each is a name, a path, a stream from
            `jbels.data.read`, a data frame, a tuple `(xs, ys)`, or a function that makes one of
            these from a seed, or from a JAX key if its argument is named `key`. Each is held in
            memory in turn.
        seeds: The seeds, or how many. They also choose the rows of a generator or a function.
        delay: A label arrives just before the row that is this many later.
        metric: The figure to rank by; by default `accuracy`, or `mae`.
        limit: Use only the first rows of each stream.
        progress: Whether to show a progress bar; by default, in a terminal.

    The other arguments are those of `jbels.evaluate`.
    """

    def open_stream(source: Data) -> Recording:
        xs, ys = source if isinstance(source, tuple) else (source, None)
        roles, side_columns = roles_for(xs, ys, target, task, categorical, ignore)
        return record(xs, roles, side_columns, regresses=True, limit=limit)

    return compare_with(open_stream, learners, streams, seeds, delay, metric, window, progress)


def compare_with(
    open_stream: Callable[[Data], Recording],
    learners: Estimator,
    streams: Data,
    seeds: int | Iterable[int],
    delay: Delay,
    metric: str | None,
    window: int,
    progress: bool | None,
) -> Comparison:
    listed = learners if isinstance(learners, list | tuple | Mapping) else [learners]
    entrants = _by_name(_usual() if learners is None else listed, _learner_name)
    several = isinstance(streams, list | Mapping) or (
        isinstance(streams, tuple)
        and all(isinstance(s, str | os.PathLike | tuple) or callable(s) for s in streams)
    )
    sources = _by_name(streams if several else [streams], _stream_name)
    chosen, runs = seed_list(seeds), []
    curves: list[tuple] = []
    for stream, source in sources.items():
        for seed in chosen:
            if (generated := _generated(source, seed)) is not None or seed == chosen[0]:
                recording = open_stream(source if generated is None else generated)
            metric = checked_metric(metric, recording)
            timing = label_delay(recording.encoder, delay, 1, seed)
            for name, learner in entrants.items():
                if learners is None and recording.encoder.regression and not _regresses(learner):
                    continue
                with progress_bar(f"{name} on {stream}", recording.rows, progress) as advance:
                    figures = _figures(learner, recording, timing, window, advance)
                if figures["error"]:
                    warnings.warn(f"{name} failed on {stream}: {figures['error']}", stacklevel=3)
                kept = *figure_names(recording), "rows_per_second", "label_delay"
                runs.append(
                    {"stream": stream, "learner": name, "seed": seed, "rows": recording.rows}
                    | {key: figures.get(key, math.nan) for key in kept}
                    | {"error": figures["error"]}
                )
                values = figures.get("window_accuracy", figures.get("window_mae", np.zeros(0)))
                curves.append((figures.get("window_rows", np.zeros(0, int)), values))
    return Comparison(metric or "", runs, curves)


def _figures(
    learner: Estimator, recording: Recording, timing: LabelDelay, window: int, advance: Advance
) -> Figures:
    check_count("window", window)
    own = is_config(learner) or (isinstance(learner, str) and learner in NAMES)
    try:
        if recording.encoder.regression and not _regresses(learner):
            raise ValueError("it only classifies")
        outcome = (_run_own if own else _run_other)(learner, recording, timing, window, advance)
    # Another library may raise anything, and the other runs are still worth having.
    except Exception as error:
        return {"error": str(error) or type(error).__name__}
    if not outcome.finite:
        return {"error": "it left the finite numbers"}
    speed_and_delay = {
        "rows_per_second": outcome.rows_per_second,
        "label_delay": outcome.label_delay,
    }
    return outcome.figures[0] | speed_and_delay | {"error": None}


def _run_own(
    config: Estimator, recording: Recording, timing: LabelDelay, window: int, advance: Advance
) -> Outcome:
    if config == "bels":
        x, y = (a[: search.warmup_rows(recording.rows)] for a in recording.arrays())
        config = search.best(x, y, recording.encoder.n_outputs, "accuracy", timing.seed, {})
    elif isinstance(config, str):
        config = default_config(config)
    recording = recording.for_learner(config)
    runner = Runner.start(config, recording.encoder, recording.start, timing, recording.limits)
    return run_members(runner, recording, advance, window=window)[0]


def _run_other(
    learner: Estimator, recording: Recording, timing: LabelDelay, window: int, advance: Advance
) -> Outcome:
    y, delay = recording.targets(), max(int(timing.delay), 1)
    known = np.maximum(np.arange(len(y)) + 1 - delay, 0)
    answers, seconds = History().add(y, known, 0)[0], 0.0
    if learner in BASELINES:
        # Before the first label a baseline has no answer, and is wrong.
        guess = answers[learner.replace("-", "_")]
        answers["prediction"] = guess if y.ndim == 2 else np.where(guess < 0, y == 0, guess)
    elif learner == "lightgbm":
        started = time.perf_counter()
        fitted = refitting.run(recording, np.arange(len(y)) + delay, advance)
        seconds, unfitted = time.perf_counter() - started, np.isnan(fitted)
        if y.ndim == 1:
            fitted, unfitted = fitted.argmax(axis=1), unfitted[:, 0]
        answers["prediction"] = np.where(unfitted, answers["no_change"], fitted)
    else:
        peer = peers.prepare(learner, recording, timing.seed)
        answers["prediction"], seconds = peers.run(peer, y, known, advance)
    metrics = new_metrics(recording.encoder, window)
    metrics.add(y, answers, 0, recording.encoder.labels)
    figures = metrics.figures(recording.encoder.labels)
    return Outcome([figures], label_delay=delay, rows_per_second=ratio(len(y), seconds))


def _usual() -> list[str]:
    return [*BUILT_IN, *BASELINES, *peers.installed_forests()]


def _regresses(learner: Estimator) -> bool:
    config = NAMES[learner]() if isinstance(learner, str) and learner in NAMES else learner
    return learner_of(config).regresses if is_config(config) else learner != "majority"


def _generated(source: Data, seed: int) -> Data:
    """Return a seed's own rows, or `None` if all seeds have the same."""
    if callable(source):
        takes_key = list(inspect.signature(source).parameters)[:1] == ["key"]
        if (rows := source(jax.random.key(seed) if takes_key else seed)) is None:
            raise ValueError(f"{_stream_name(source)} must return its rows, such as (xs, ys)")
        return rows
    name = source.source if isinstance(source, Stream) and source.seed == 0 else source
    is_generated = isinstance(name, str) and name in named.GENERATED and not os.path.isfile(name)
    return read(name, seed=seed) if is_generated else None


def _by_name(items: Estimator, name_of: Callable[[Estimator], str]) -> dict[str, Estimator]:
    pairs = items.items() if isinstance(items, Mapping) else [(None, item) for item in items]
    found: dict[str, Estimator] = {}
    for given, item in pairs:
        default = name_of(item)
        name = base = default if given is None else str(given)
        while name in found:
            name = f"{base} {len(found) + 1}" if name == base else name + "'"
        found[name] = item
    if not found:
        raise ValueError("a comparison needs at least one learner and one stream")
    return found


def _learner_name(learner: Estimator) -> str:
    if isinstance(learner, str):
        check_choice("a learner", learner, KNOWN)
        return learner
    if not peers.is_peer(learner):
        learner_of(learner).check(learner)
        return title(learner)
    return getattr(learner, "__name__", type(learner).__name__)


def _stream_name(source: Data) -> str:
    if callable(source):
        name = getattr(getattr(source, "func", source), "__name__", "")
        return name if name.isidentifier() else "stream"
    source = source.source if isinstance(source, Stream) else source
    is_path = isinstance(source, str | os.PathLike)
    return os.path.basename(source).partition(".")[0] or str(source) if is_path else "stream"
