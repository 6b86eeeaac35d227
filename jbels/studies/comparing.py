"""`compare`: jbels's learners, baselines and other libraries' estimators on the same rows."""

import dataclasses
import importlib.util
import inspect
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter

import jax
import numpy as np

from jbels.answers.decisions import RARE_SHARE
from jbels.core.checks import check_choice
from jbels.core.parts import title
from jbels.data import named
from jbels.data.arguments import Names, roles_for
from jbels.data.columns import Columns
from jbels.data.encoding.roles import listed
from jbels.data.reading import Stream, read
from jbels.data.table import Data
from jbels.engine.delays import Delay, label_delay
from jbels.engine.forecasting import ForecastOptions, LagsGiven
from jbels.engine.options import AnswerOptions
from jbels.engine.spreading import spread
from jbels.evaluation.accumulators import ratio
from jbels.evaluation.metrics import Figures, new_metrics
from jbels.evaluation.run import RunOptions
from jbels.learners.registry import BUILT_IN, NAMES, default_config, is_config, learner_of
from jbels.studies import peers, refitting, search
from jbels.studies.peers import Estimator
from jbels.studies.progress import progress_bar
from jbels.studies.recording import Advance, Recording, record
from jbels.studies.replay import Replay, replayed
from jbels.studies.results import Comparison
from jbels.studies.scoring import Outcome, checked_metric, figure_names, run_members
from jbels.studies.sweeping import seed_list

# The baselines, each with its name among a runner's answers.
BASELINES = {"no-change": "no_change", "majority": "majority", "seasonal-naive": "seasonal"}
REFITTED = ("lightgbm", "lightgbm-nightly")
KNOWN = (*BUILT_IN, *BASELINES, *peers.FORESTS, *REFITTED)


def compare(
    learners: Iterable[Estimator] | Mapping[str, Estimator] | None,
    streams: Data,
    *,
    seeds: int | Iterable[int] = 1,
    delay: Delay = 0,
    metric: str | None = None,
    limit: int | None = None,
    window: int = 1000,
    target: Names = (),
    task: str | None = None,
    categorical: Names = (),
    text: Names = (),
    history: bool = True,
    ignore: Names = (),
    time: Data = None,
    label_time: Data = None,
    group: Data = None,
    series: Data = None,
    lags: LagsGiven | None = None,
    horizon: Delay | None = None,
    season: Delay | None = None,
    positive: object = None,
    shuffle: bool = False,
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
            `aoselm`, `bls`, `no-change`, `majority`, `seasonal-naive`, `lightgbm`, `river-forest`
            and `moa-forest`. `None` is all of those that apply and are installed. `lightgbm` is
            fitted again whenever the stream has grown by a tenth or by 1,000 rows, on the latest
            20,000 labels to have arrived; `lightgbm-nightly`, at each new day of `time`.
            The estimators that are given stay untrained. In a list, a config is named for its
            class and for the parts that it has swapped.
        streams: One stream, a list, or a dict by name. Each is a name, a path, a stream from
            `jbels.data.read`, a data frame, a tuple `(xs, ys)`, or a function that makes one of
            these from a seed, or from a JAX key if its argument is named `key`. Each is held in
            memory in turn.
        seeds: The seeds, or how many. They also choose the rows of a generator or a function.
        metric: The figure to rank by; by default `mae`, `average_precision` where the positive
            class is rare, and else `accuracy`.
        limit: Use only the first rows of each stream.
        progress: Whether to show a progress bar; by default, in a terminal.

    The other arguments are those of `jbels.evaluate`. Other libraries' estimators get the same lags
    and the same labels at the same rows. With `group` they learn one model, with that as a column.
    """

    def open_stream(source: Data) -> Recording:
        xs, ys = source if isinstance(source, tuple) else (source, None)
        columns = {"time": time, "label_time": label_time, "group": group, "series": series}
        roles, side_columns = roles_for(
            xs, ys, target, task, categorical, ignore, text=text, history=history, **columns
        )
        return record(
            xs, roles, side_columns, regresses=True, limit=limit, shuffle=shuffle, forecast=forecast
        )

    forecast, answers = ForecastOptions(lags, horizon, season), AnswerOptions(positive)
    options = RunOptions(delay=delay, forecast=forecast, answers=answers, window=window)
    return compare_with(open_stream, learners, streams, seeds, options, metric, progress)


def compare_with(
    open_stream: Callable[[Data], Recording],
    learners: Estimator,
    streams: Data,
    seeds: int | Iterable[int],
    options: RunOptions,
    metric: str | None,
    progress: bool | None,
) -> Comparison:
    given = learners if isinstance(learners, list | tuple | Mapping) else [learners]
    entrants = _by_name(_usual() if learners is None else given, _learner_name)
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
            timing = label_delay(recording.encoder, options.delay, 1, seed)
            replay = replayed(recording, timing, options.forecast)
            rare = _has_rare_class(replay, options) and len(sources) == 1
            metric = checked_metric(metric or ("average_precision" if rare else None), recording)
            for name, learner in entrants.items():
                if learners is None and not _applies(learner, replay):
                    continue
                with progress_bar(f"{name} on {stream}", recording.rows, progress) as advance:
                    figures = _figures(learner, replay, options, advance)
                if figures["error"]:
                    warnings.warn(f"{name} failed on {stream}: {figures['error']}", stacklevel=3)
                kept = *figure_names(recording), *_further_figures(replay, rare)
                kept += "rows_per_second", "label_delay"
                runs.append(
                    {"stream": stream, "learner": name, "seed": seed, "rows": recording.rows}
                    | {key: figures.get(key, math.nan) for key in kept}
                    | {"error": figures["error"]}
                )
                values = figures.get("window_accuracy", figures.get("window_mae", np.zeros(0)))
                curves.append((figures.get("window_rows", np.zeros(0, int)), values))
    return Comparison(metric or "", runs, curves)


def _figures(learner: Estimator, replay: Replay, options: RunOptions, advance: Advance) -> Figures:
    is_ours = is_config(learner) or (isinstance(learner, str) and learner in NAMES)
    try:
        if replay.recording.encoder.regression and not _regresses(learner):
            raise ValueError("it only classifies")
        outcome = (_run_own if is_ours else _run_other)(learner, replay, options, advance)
    # Another library may raise anything, and the other runs are still worth having.
    except Exception as error:
        return {"error": str(error) or type(error).__name__}
    if not outcome.finite:
        return {"error": "it left the finite numbers"}
    costs = {"rows_per_second": outcome.rows_per_second, "label_delay": outcome.label_delay}
    return outcome.figures[0] | costs | {"error": None}


def _run_own(config: Estimator, replay: Replay, options: RunOptions, advance: Advance) -> Outcome:
    recording, seed = replay.recording, replay.delay.seed
    if config == "bels" and not (replay.lags.count or recording.encoder.roles.group):
        x, y = (a[: search.warmup_rows(recording.rows)] for a in recording.arrays())
        config = search.best(x, y, recording.encoder.n_outputs, "accuracy", seed, {})
    elif isinstance(config, str):
        config = default_config(config)
    recording = recording.for_learner(config)
    runner = spread(recording.new_runner(config, dataclasses.replace(options, seed=seed)))
    return run_members(runner, recording, advance, options)[0]


def _run_other(
    learner: Estimator, replay: Replay, options: RunOptions, advance: Advance
) -> Outcome:
    encoder, answers, seconds = replay.recording.encoder, dict(replay.baselines), 0.0
    if isinstance(learner, str) and learner in BASELINES:
        if BASELINES[learner] not in answers:
            raise ValueError("it is for regression with lags, a horizon or a season")
        answers["prediction"] = answers[BASELINES[learner]]
    elif learner in REFITTED:
        started = perf_counter()
        nights = refitting.nights(replay) if learner == "lightgbm-nightly" else None
        fitted = refitting.run(replay, advance, nights)
        seconds, unfitted = perf_counter() - started, np.isnan(fitted)
        if not encoder.regression:
            answers["proba"] = np.where(unfitted, 1 / encoder.n_outputs, fitted)
            fitted, unfitted = fitted.argmax(axis=1), unfitted[:, 0]
        answers["prediction"] = np.where(unfitted, answers["no_change"], fitted)
    else:
        outputs, seconds = peers.run(
            peers.prepare(learner, replay, replay.delay.seed), replay, advance
        )
        answers |= outputs
    speed = ratio(len(replay.y), seconds)
    return Outcome([_scored(answers, replay, options)], True, replay.longest_wait, speed)


def _scored(answers: Columns, replay: Replay, options: RunOptions) -> Figures:
    encoder = replay.recording.encoder
    metrics = new_metrics(encoder, options.window, positive=options.answers.positive)
    metrics.add(replay.y, answers, 0, encoder.labels)
    return metrics.figures(encoder.labels)


def _has_rare_class(replay: Replay, options: RunOptions) -> bool:
    """This also checks the window and the positive class."""
    answers = replay.baselines | {"prediction": replay.baselines["no_change"]}
    figures, positive = _scored(answers, replay, options), options.answers.positive
    if positive is not None and figures["positive"] is None:
        known = listed([*replay.recording.encoder.labels.index])
        raise ValueError(f"the positive label {positive!r} never occurs; the labels are {known}")
    return bool(0 < figures.get("positive_share", 0) < RARE_SHARE)


def _further_figures(replay: Replay, rare: bool) -> tuple[str, ...]:
    return ("mase",) * ("seasonal" in replay.baselines) + ("later_average_precision",) * rare


def _usual() -> list[str]:
    refitted = ["lightgbm"] if importlib.util.find_spec("lightgbm") else []
    return [*BUILT_IN, *BASELINES, *refitted, *peers.installed_forests()]


def _applies(learner: str, replay: Replay) -> bool:
    if learner in BASELINES:
        return BASELINES[learner] in replay.baselines
    return _regresses(learner) or not replay.recording.encoder.regression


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
