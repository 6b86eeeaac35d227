"""Who can enter a comparison, by which names, and how each is run on a stream."""

import dataclasses
import importlib.util
import os
from time import perf_counter

from jbels.core.checks import check_choice
from jbels.core.parts import title
from jbels.engine.model import Model
from jbels.engine.spreading import spread
from jbels.evaluation.accumulators import ratio
from jbels.evaluation.run import RunOptions
from jbels.learners.registry import BUILT_IN, NAMES, default_config, is_config, learner_of
from jbels.storage.checkpoint import load_model
from jbels.studies import peers, refitting, search
from jbels.studies.incumbents import Answered, Continued
from jbels.studies.peers import Estimator
from jbels.studies.recording import Advance
from jbels.studies.replay import Replay
from jbels.studies.scoring import Outcome, run_answers

# The baselines, each with its name among a runner's answers.
BASELINES = {"no-change": "no_change", "majority": "majority", "seasonal-naive": "seasonal"}
# The peers that run unasked, each with its package, after which its extra is named.
PACKAGES = {
    "lightgbm": "lightgbm",
    "lightgbm-history": "lightgbm",
    "catboost": "catboost",
    "vowpal-wabbit": "vowpalwabbit",
    "river-forest": "river",
    "moa-forest": "capymoa",
}
USUAL = (*BUILT_IN, *BASELINES, *PACKAGES)
KNOWN = (*USUAL, "lightgbm-nightly")


def name_of(learner: Estimator) -> str:
    if _is_path(learner):
        return os.fspath(learner)
    if isinstance(learner, str):
        check_choice("a learner that is no saved model's file", learner, KNOWN)
        return learner
    if isinstance(learner, Model):
        return "saved model"
    if not peers.is_peer(learner):
        learner_of(learner).check(learner)
        return title(learner)
    return getattr(learner, "__name__", type(learner).__name__)


def loaded(learner: Estimator) -> Estimator:
    return load_model(learner) if _is_path(learner) else learner


def applies(name: str, replay: Replay) -> bool:
    """Tell whether one of the `USUAL` has anything to show on a stream."""
    encoder = replay.recording.encoder
    if name in BASELINES:
        return BASELINES[name] in replay.baselines
    if name == "lightgbm-history":
        return bool(encoder.features.history)
    return _regresses(name) or not encoder.regression


def lacking_package(name: str) -> str | None:
    package = PACKAGES.get(name)
    return package if package and not importlib.util.find_spec(package) else None


def run(
    learner: Estimator,
    replay: Replay,
    options: RunOptions,
    advance: Advance,
    first: int,
    refits: int | None,
) -> Outcome:
    """See `refitting.run` for `first` and `refits`."""
    name = learner if isinstance(learner, str) else None
    if isinstance(learner, Continued):
        return learner.run(advance)
    if isinstance(learner, Answered):
        note = f"read as {learner.reading}"
        return Outcome(
            [], True, replay.longest_wait, answers=learner.answers, labels=learner.labels, note=note
        )
    if replay.recording.encoder.regression and not _regresses(learner):
        raise ValueError("it only classifies")
    if name in NAMES or is_config(learner):
        return _run_own(learner, replay, options, advance)
    note, started = "", perf_counter()
    if name in BASELINES:
        if BASELINES[name] not in replay.baselines:
            raise ValueError("it is for regression with lags, a horizon or a season")
        answers, seconds = {"prediction": replay.baselines[BASELINES[name]]}, 0.0
    elif name in refitting.PEERS:
        answers, note = refitting.run(refitting.PEERS[name], replay, advance, first, refits)
        seconds = perf_counter() - started
    else:
        peer = peers.prepare(learner, replay, replay.delay.seed)
        answers, seconds = peers.run(peer, replay, advance)
    return Outcome([], True, replay.longest_wait, ratio(len(replay.y), seconds), answers, note=note)


def _run_own(config: Estimator, replay: Replay, options: RunOptions, advance: Advance) -> Outcome:
    recording, seed = replay.recording, replay.delay.seed
    if config == "bels" and not (replay.lags.count or recording.encoder.roles.group):
        x, y = (a[: search.warmup_rows(recording.rows)] for a in recording.arrays())
        config = search.best(x, y, recording.encoder.n_outputs, "accuracy", seed, {})
    elif isinstance(config, str):
        config = default_config(config)
    recording = recording.for_learner(config)
    runner = spread(recording.new_runner(config, dataclasses.replace(options, seed=seed)))
    return run_answers(runner, recording, advance)


def _regresses(learner: Estimator) -> bool:
    config = NAMES[learner]() if isinstance(learner, str) and learner in NAMES else learner
    return learner_of(config).regresses if is_config(config) else learner != "majority"


def _is_path(learner: Estimator) -> bool:
    if isinstance(learner, str):
        return learner not in KNOWN and (learner.endswith(".npz") or os.path.isfile(learner))
    return isinstance(learner, os.PathLike)
