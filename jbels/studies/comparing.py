"""`compare`: jbels's learners, baselines and other libraries' estimators on the same rows."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax

from jbels.core.checks import check_count
from jbels.data import named
from jbels.data.arguments import Names, roles_for
from jbels.data.encoding.roles import Roles
from jbels.data.reading import Stream, read
from jbels.data.table import Data
from jbels.engine.delays import Delay, label_delay, read_delay
from jbels.engine.forecasting import ForecastOptions, LagsGiven
from jbels.engine.model import Model, runner_of
from jbels.engine.options import AnswerOptions
from jbels.evaluation.run import RunOptions
from jbels.studies import entrants
from jbels.studies.contest import Contest, Terms
from jbels.studies.incumbents import Scores, with_models_roles
from jbels.studies.peers import Estimator
from jbels.studies.recording import Recording, record
from jbels.studies.replay import replayed
from jbels.studies.results import Comparison
from jbels.studies.sweeping import seed_list

# Opens a source, and has its roles filled in as `record` does.
Opener = Callable[[Data, Callable[[Roles, list[str]], Roles]], Recording]


def compare(
    learners: Iterable[Estimator] | Mapping[str, Estimator] | None,
    streams: Data,
    *,
    scores: str | Sequence[str] = (),
    warmup: int = 0,
    refits: int | None = None,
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
        learners: A list, or a dict by name. Each is a config; a `Model` or its file; a River
            estimator; a CapyMOA estimator or its class; or one of the names `kalman`, `bels` (with
            its search), `aoselm`, `bls`, `no-change`, `majority`, `seasonal-naive`, `lightgbm`,
            `lightgbm-history`, `lightgbm-nightly`, `catboost`, `vowpal-wabbit`, `river-forest` and
            `moa-forest`. `None` is all of those that apply and are installed, but the nightly one.
            A saved model goes on learning in a copy, and no learner is scored on the rows that it
            has met. The estimators that are given stay untrained. In a list, a config is named for
            its class and for the parts that it has swapped.
        streams: One stream, a list, or a dict by name. Each is a name, a path, a stream from
            `jbels.data.read`, a data frame, a tuple `(xs, ys)`, or a function that makes one of
            these from a seed, or from a JAX key if its argument is named `key`. Each is held in
            memory in turn.
        scores: Columns of answers from elsewhere: quantities, classes, or scores for `positive`.
            They come before the learners, and are no features. Differences are from the first
            entrant of all.
        warmup: How many first rows are learned, but not scored.
        refits: How many times at least boosted trees are fitted, evenly over the stream. The
            default is 20, or every 1,000 rows if that is less often.
        seeds: The seeds, or how many. They also choose the rows of a generator or a function.
        metric: The figure to rank by; by default `mae`, `average_precision` where the positive
            class is rare, and else `accuracy`.
        limit: Use only the first rows of each stream.
        progress: Whether to show a progress bar; by default, in a terminal.

    The other arguments are those of `jbels.evaluate`. Other libraries' estimators get the same lags
    and the same labels at the same rows. With `group` they learn one model, with that as a column.
    """

    def open_stream(source: Data, complete: Callable) -> Recording:
        xs, ys = source if isinstance(source, tuple) else (source, None)
        columns = {"time": time, "label_time": label_time, "group": group, "series": series}
        roles, side_columns = roles_for(
            xs, ys, target, task, categorical, ignore, text=text, history=history, **columns
        )
        return record(
            xs,
            roles,
            side_columns,
            regresses=True,
            limit=limit,
            shuffle=shuffle,
            forecast=forecast,
            complete=complete,
        )

    forecast, answers = ForecastOptions(lags, horizon, season), AnswerOptions(positive)
    options = RunOptions(
        delay=delay, forecast=forecast, answers=answers, window=window, warmup=warmup
    )
    terms = Terms(options, metric, refits, shuffle, progress)
    named_scores = [scores] if isinstance(scores, str) else scores
    return compare_with(open_stream, learners, named_scores, streams, seeds, terms)


def compare_with(
    open_stream: Opener,
    learners: Estimator,
    scores: Sequence[str],
    streams: Data,
    seeds: int | Iterable[int],
    terms: Terms,
) -> Comparison:
    check_count("warmup", terms.options.warmup, least=0)
    check_count("refits", 1 if terms.refits is None else terms.refits)
    given = learners if isinstance(learners, list | tuple | Mapping) else [learners]
    others = _by_name(entrants.USUAL if learners is None else given, entrants.name_of)
    entered: dict[str, Estimator] = {
        f"column {name}" if name in others else name: Scores(name) for name in scores
    }
    entered |= {name: entrants.loaded(learner) for name, learner in others.items()}
    several = isinstance(streams, list | Mapping) or (
        isinstance(streams, tuple)
        and all(isinstance(s, str | os.PathLike | tuple) or callable(s) for s in streams)
    )
    sources = _by_name(streams if several else [streams], _stream_name)
    if not (entered and sources):
        raise ValueError("a comparison needs at least one learner and one stream")

    def complete(roles: Roles, names: list[str]) -> Roles:
        for model in [entrant for entrant in entered.values() if isinstance(entrant, Model)][:1]:
            delayed = bool(read_delay(terms.options.delay)[0])
            roles = with_models_roles(roles, runner_of(model).encoder.roles, names, delayed)
        return dataclasses.replace(roles, ignore=[*roles.ignore, *scores])

    chosen, contest = seed_list(seeds), Contest(terms, alone=len(sources) == 1)
    for stream, source in sources.items():
        for seed in chosen:
            if (generated := _generated(source, seed)) is not None or seed == chosen[0]:
                recording = open_stream(source if generated is None else generated, complete)
            timing = label_delay(recording.encoder, terms.options.delay, 1, seed)
            replay, present = replayed(recording, timing, terms.options.forecast), dict(entered)
            for name in others if learners is None else ():
                if not entrants.applies(name, replay):
                    del present[name]
                elif package := entrants.lacking_package(name):
                    del present[name]
                    contest.notes.append(f"{name}: did not run; install the extra {package}")
            contest.hold(stream, replay, present)
    return contest.result()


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
    return found


def _stream_name(source: Data) -> str:
    if callable(source):
        name = getattr(getattr(source, "func", source), "__name__", "")
        return name if name.isidentifier() else "stream"
    source = source.source if isinstance(source, Stream) else source
    is_path = isinstance(source, str | os.PathLike)
    return os.path.basename(source).partition(".")[0] or str(source) if is_path else "stream"
