"""Run River's and CapyMOA's estimators over a recording, under the label delay that jbels has."""

import importlib.util
import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jbels.core.extras import require
from jbels.runtime.history import has_label
from jbels.studies.recording import Advance, Recording

FORESTS = ("river-forest", "moa-forest")
# A learner's name or config, or another library's estimator or its class.
Estimator: TypeAlias = Any


class Peer(NamedTuple):
    """An estimator with its rows at hand. Both functions take a row's number."""

    predict: Callable[[int], object]
    learn: Callable[[int], object]


def installed_forests() -> list[str]:
    packages = "river", "capymoa"
    return [n for n, p in zip(FORESTS, packages, strict=True) if importlib.util.find_spec(p)]


def is_peer(learner: Estimator) -> bool:
    return hasattr(learner, "learn_one") or hasattr(learner, "train") or callable(learner)


def prepare(learner: Estimator, recording: Recording, seed: int) -> Peer:
    """Make a fresh estimator like `learner`, which is never changed itself."""
    regression = recording.encoder.regression
    if recording.encoder.n_outputs > 1 and regression:
        raise ValueError("other libraries' estimators are compared on one target only")
    if learner == "river-forest":
        forest = require("river.forest", "river")
        learner = forest.ARFRegressor() if regression else forest.ARFClassifier()
    elif learner == "moa-forest":
        kind = "Regressor" if regression else "Classifier"
        module = require(f"capymoa.{kind.lower()}", "capymoa")
        learner = getattr(module, f"AdaptiveRandomForest{kind}")
    y = recording.targets().ravel().tolist()
    return (_river if hasattr(learner, "learn_one") else _capymoa)(learner, recording, y, seed)


def run(peer: Peer, y: NDArray, known: NDArray, advance: Advance) -> tuple[NDArray, float]:
    """Return the predictions and the seconds. Before row `i`, the first `known[i]` labels are in.

    An estimator that has no answer yet is given the first class, or 0, as jbels's learners give.
    """
    usable = has_label(y).tolist()
    predictions, learned, started = [], 0, time.perf_counter()
    for row, n_known in enumerate(known.tolist()):
        for earlier in range(learned, n_known):
            if usable[earlier]:
                peer.learn(earlier)
        predictions.append(peer.predict(row) or 0)
        learned = n_known
        if row % 256 == 255:
            advance(256)
    return np.array(predictions, y.dtype).reshape(y.shape), time.perf_counter() - started


def _river(estimator: Estimator, recording: Recording, y: list, seed: int) -> Peer:
    """An estimator gets nominal columns if it takes them, and else the features that jbels gets.

    Two classes are booleans, which River's binary classifiers need.
    """
    columns, sizes = recording.columns()
    parameters = inspect.signature(type(estimator)).parameters
    if sizes and "nominal_attributes" not in parameters:
        columns, sizes = {str(i): a for i, a in enumerate(recording.arrays()[0].T)}, {}
    own = {"seed": seed} | ({"nominal_attributes": list(sizes)} if sizes else {})
    model = estimator.clone({name: value for name, value in own.items() if name in parameters})
    if not recording.encoder.regression and recording.encoder.n_outputs == 2:
        y = [label == 1 for label in y]
    names, table = list(columns), np.column_stack([*columns.values()])

    def row(i: int) -> dict[str, float]:
        return dict(zip(names, table[i].tolist(), strict=True))

    return Peer(lambda i: model.predict_one(row(i)), lambda i: model.learn_one(row(i), y[i]))


def _capymoa(make: Estimator, recording: Recording, y: list, seed: int) -> Peer:
    """`make` is an estimator, or makes one from `schema=` and perhaps `random_seed=`."""
    core, streams = require("capymoa.core", "capymoa"), require("capymoa.stream", "capymoa")
    (columns, sizes), regression = recording.columns(), recording.encoder.regression
    names = {name: f"x{i}" for i, name in enumerate(columns)}
    counts = {names[name]: size for name, size in sizes.items()}
    counts |= {} if regression else {"y": recording.encoder.n_outputs}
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
