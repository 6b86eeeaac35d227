"""Run River's, CapyMOA's and Vowpal Wabbit's online learners, under jbels's label delay."""

import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jbels.core.extras import require
from jbels.data.columns import Columns
from jbels.studies.raw import raw_table
from jbels.studies.recording import Advance
from jbels.studies.replay import Replay

# A learner's name or config, or another library's estimator or its class.
Estimator: TypeAlias = Any


class Peer(NamedTuple):
    """An estimator with its rows at hand. Both functions take a row's number.

    Attributes:
        gives_probabilities: Whether `predict` returns a dict of them, by class.
    """

    predict: Callable[[int], Any]
    learn: Callable[[int], object]
    gives_probabilities: bool = False


def is_peer(learner: Estimator) -> bool:
    return hasattr(learner, "learn_one") or hasattr(learner, "train") or callable(learner)


def prepare(learner: Estimator, replay: Replay, seed: int) -> Peer:
    """Make a fresh estimator like `learner`, which is never changed itself."""
    regression = replay.recording.encoder.regression
    if replay.recording.encoder.n_outputs > 1 and regression:
        raise ValueError("other libraries' estimators are compared on one target only")
    if learner == "vowpal-wabbit":
        return _vowpal_wabbit(replay)
    if learner == "river-forest":
        forest = require("river.forest", "river")
        learner = forest.ARFRegressor() if regression else forest.ARFClassifier()
    elif learner == "moa-forest":
        kind = "Regressor" if regression else "Classifier"
        module = require(f"capymoa.{kind.lower()}", "capymoa")
        learner = getattr(module, f"AdaptiveRandomForest{kind}")
    y = replay.y.ravel().tolist()
    return (_river if hasattr(learner, "learn_one") else _capymoa)(learner, replay, y, seed)


def run(peer: Peer, replay: Replay, advance: Advance) -> tuple[Columns, float]:
    """Return the answers and the seconds.

    An estimator that has no answer yet is given the first class, or 0, as jbels's learners give.
    """
    y, order = replay.y, replay.arrival_order
    known = np.searchsorted(replay.arrives[order], np.arange(len(y)), side="right").tolist()
    outputs, learned, labelled, started = [], 0, order.tolist(), time.perf_counter()
    for row, n_known in enumerate(known):
        for earlier in labelled[learned:n_known]:
            peer.learn(earlier)
        outputs.append(peer.predict(row))
        learned = n_known
        if row % 256 == 255:
            advance(256)
    seconds = time.perf_counter() - started
    if not peer.gives_probabilities:
        return {
            "prediction": np.array([output or 0 for output in outputs], y.dtype).reshape(y.shape)
        }, seconds
    classes = range(replay.recording.encoder.n_outputs)
    best = [max(output, key=output.get) if output else 0 for output in outputs]
    proba = [
        [output.get(i, 0.0) if output else 1 / len(classes) for i in classes] for output in outputs
    ]
    return {"prediction": np.array(best, y.dtype), "proba": np.array(proba)}, seconds


def _river(estimator: Estimator, replay: Replay, y: list, seed: int) -> Peer:
    """An estimator gets nominal columns if it takes them, and else the features that jbels gets.

    Two classes are booleans, which River's binary classifiers need.
    """
    columns, sizes = replay.columns()
    parameters = inspect.signature(type(estimator)).parameters
    if sizes and "nominal_attributes" not in parameters:
        columns, sizes = {str(i): a for i, a in enumerate(replay.features().T)}, {}
    wanted = {"seed": seed} | ({"nominal_attributes": list(sizes)} if sizes else {})
    model = estimator.clone({name: value for name, value in wanted.items() if name in parameters})
    if not replay.recording.encoder.regression and replay.recording.encoder.n_outputs == 2:
        y = [label == 1 for label in y]
    names, table = list(columns), np.column_stack([*columns.values()])

    def row(i: int) -> dict[str, float]:
        return dict(zip(names, table[i].tolist(), strict=True))

    gives_probabilities = _has_probabilities(model, row(0))
    predict = model.predict_proba_one if gives_probabilities else model.predict_one
    return Peer(
        lambda i: predict(row(i)), lambda i: model.learn_one(row(i), y[i]), gives_probabilities
    )


def _has_probabilities(model: Estimator, row: dict[str, float]) -> bool:
    """Every River classifier and pipeline has the method, but not all can answer."""
    try:
        model.clone().predict_proba_one(row)
    except (AttributeError, NotImplementedError):
        return False
    return True


def _capymoa(make: Estimator, replay: Replay, y: list, seed: int) -> Peer:
    """`make` is an estimator, or makes one from `schema=` and perhaps `random_seed=`."""
    core, streams = require("capymoa.core", "capymoa"), require("capymoa.stream", "capymoa")
    (columns, sizes), regression = replay.columns(), replay.recording.encoder.regression
    names = {name: f"x{i}" for i, name in enumerate(columns)}
    counts = {names[name]: size for name, size in sizes.items()}
    counts |= {} if regression else {"y": replay.recording.encoder.n_outputs}
    categories = {name: [*map(str, range(size))] for name, size in counts.items()}
    schema = streams.Schema.from_custom([*names.values(), "y"], "y", categories)
    if callable(make):
        seeded = "random_seed" in inspect.signature(make).parameters
        model = make(schema=schema, **({"random_seed": seed} if seeded else {}))
    else:
        model = make.from_params(schema, make.get_params(), seed)
    kind = core.RegressionInstance if regression else core.LabeledInstance
    x = np.column_stack([*columns.values()]).astype(float)
    rows = [kind.from_array(schema, row, label) for row, label in zip(x, y, strict=True)]
    for row in rows:
        row.java_instance  # noqa: B018  (It is built on first use, which is no part of learning.)
    return Peer(lambda i: model.predict(rows[i]), lambda i: model.train(rows[i]))


def _vowpal_wabbit(replay: Replay) -> Peer:
    """Its linear model, on numbers, categories and words, with the hour and weekday as categories.

    Its steps suit targets near 1, so a quantity is scaled by the labels that it has learned.
    """
    library, encoder = require("vowpalwabbit", "vowpalwabbit"), replay.recording.encoder
    x, y, n_classes = raw_table(replay), replay.y.ravel().tolist(), max(encoder.n_outputs, 2)
    task = "--link logistic" if n_classes == 2 else f"--oaa {n_classes} --probabilities"
    task = "" if encoder.regression else f"--loss_function logistic {task}"
    model = library.Workspace(f"--quiet --bit_precision {24 - n_classes.bit_length()} {task}")
    forms = [
        "c{}={:.0f}" if i in x.nominal + x.cycles else "x{}:{:g}" for i in range(x.values.shape[1])
    ]
    count, mean, spread = 0, 0.0, 0.0

    def line(row: int) -> str:
        cells = enumerate(x.values[row].tolist())
        words = x.words.indices[x.words.indptr[row] : x.words.indptr[row + 1]].tolist()
        terms = " ".join([forms[i].format(i, value) for i, value in cells if abs(value) < 1e30])
        return f"|columns {terms} |words {' '.join(map(str, words))}"

    def predict(row: int) -> Any:
        answer = model.predict(line(row))
        if encoder.regression:
            return mean + spread * answer
        shares = [1 - answer, answer] if n_classes == 2 else answer
        return dict(enumerate(shares[: encoder.n_outputs]))

    def learn(row: int) -> None:
        nonlocal count, mean, spread
        label = 2 * y[row] - 1 if n_classes == 2 else y[row] + 1
        if encoder.regression:
            count += 1
            mean += (y[row] - mean) / count
            spread += (abs(y[row] - mean) - spread) / count
            label = (y[row] - mean) / (spread or 1)
        model.learn(f"{label} {line(row)}")

    return Peer(predict, learn, not encoder.regression)
