"""A runner's answers as they are given to the caller, and kept until their labels come."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, over_known_classes, scores_of, widened
from jbels.data.encoding.encoder import by_target
from jbels.engine.runner import Runner

# The decision for a row that was answered while the model had no policy.
UNDECIDED = -1
CLASS_COLUMNS = "prediction", "no_change", "majority"
QUANTITY_COLUMNS = "prediction", "no_change", "lower", "upper", "seasonal"


class Prediction(NamedTuple):
    """One row's answer in the user's labels and units. See `jbels.live.items.Answer`."""

    prediction: Any
    probabilities: dict[Any, float] | None = None
    deviation: Any = None
    lower: Any = None
    upper: Any = None
    decision: bool | None = None


def as_given(answers: Columns, runner: Runner) -> Columns:
    """Return answers in the user's units, or with the classes that were "known" then."""
    encoder, given = runner.encoder, {"cold": answers["cold"]}
    if encoder.regression:
        offset = encoder.target_offset
        given |= {name: answers[name] + offset for name in QUANTITY_COLUMNS if name in answers}
        return given | {
            name: answers[name] for name in ("deviation", "time", "series") if name in answers
        }
    scores = scores_of(answers, encoder.n_outputs)
    given["proba"] = proba = over_known_classes(scores, encoder.n_outputs).astype(scores.dtype)
    given["known"] = np.ones(proba.shape, bool)
    given["decision"] = answers.get("decision", np.full(len(proba), UNDECIDED)).astype(np.int8)
    return given | {k: answers[k].astype(np.int32) for k in CLASS_COLUMNS if k in answers}


def withhold(given: Columns, rows: list[int]) -> None:
    """Turn some answers into none."""
    if "known" in given:
        given["known"][rows], given["decision"][rows] = False, given["decision"][rows].clip(max=0)
    else:
        given["prediction"][rows] = np.nan


def was_answered(given: Columns, runner: Runner) -> NDArray:
    """An answer is none if withheld, if no class is known, or if its key has had no label."""
    answered: Any = (given["known"] if "known" in given else ~np.isnan(given["prediction"])).any(1)
    return answered if not runner.encoder.roles.key else answered & ~given["cold"]


def no_prediction(runner: Runner) -> Prediction:
    if runner.encoder.regression:
        return Prediction(None)
    return Prediction(None, {}, decision=False if runner.alerts else None)


def as_predictions(given: Columns, classes: list, runner: Runner) -> list[Prediction]:
    if "proba" in given:
        columns = (given[name].tolist() for name in ("prediction", "proba", "known", "decision"))
        found = [
            Prediction(
                classes[best] if any(known) else None,
                {classes[i]: share for i, share in enumerate(proba) if known[i]},
                decision=None if decision == UNDECIDED else bool(decision),
            )
            for best, proba, known, decision in zip(*columns, strict=True)
        ]
    else:
        names = [name for name in ("prediction", "deviation", "lower", "upper") if name in given]
        rows = zip(*(by_target(given[name]).tolist() for name in names), strict=True)
        found = [Prediction(row[0], None, *row[1:]) for row in rows]
    pairs = zip(found, was_answered(given, runner).tolist(), strict=True)
    return [answer if answered else no_prediction(runner) for answer, answered in pairs]


def reordered(given: Columns, old_index: list[int]) -> Columns:
    """Return answers for classes in a new order. `old_index` has the earlier index of each."""
    if not (old_index and given):
        return given
    new_index = np.argsort(old_index).astype(np.int32)
    columns = {k: widened(given[k], len(old_index))[:, old_index] for k in ("proba", "known")}
    # Before any class was known, the first stood for none.
    any_known = given["known"].any(axis=1)
    return given | columns | {k: new_index[given[k]] * any_known for k in CLASS_COLUMNS}
