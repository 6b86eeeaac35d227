"""Keep what was said of a row, give it to the caller, and score it when its label comes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jbels.core.columns import Columns, count, over_known_classes, widened
from jbels.data.encoding.encoder import Encoder, by_target
from jbels.engine.runner import Runner
from jbels.evaluation.accumulators import SlidingMean
from jbels.live.ids import UNDECIDED
from jbels.live.items import Answer
from jbels.live.ledger import Ledger

# Of the warnings and the drifts, so many of the latest are kept.
MAX_DRIFTS = 1000


def as_said(answers: Columns, first_place: int, encoder: Encoder) -> Columns:
    """Return a runner's answers in the user's units, with the classes that were "known"."""
    n_rows = count(answers)
    said = {name: answers[name] for name in ("prediction", "no_change", "cold")}
    said["place"] = first_place + np.arange(n_rows)
    said["member"] = answers.get("member", np.zeros(n_rows)).astype(np.int32)
    if encoder.regression:
        names = "prediction", "no_change", "lower", "upper", "seasonal"
        said |= {k: answers[k] + encoder.target_offset for k in names if k in answers}
        return said | {k: answers[k] for k in ("deviation", "time") if k in answers}
    said["decision"] = answers.get("decision", np.full(n_rows, UNDECIDED)).astype(np.int8)
    proba = over_known_classes(answers["proba"], encoder.n_outputs).astype(answers["proba"].dtype)
    said |= {"proba": proba, "known": np.ones(proba.shape, bool), "majority": answers["majority"]}
    return said | {k: said[k].astype(np.int32) for k in ("prediction", "no_change", "majority")}


def reordered(said: Columns, old_index: list[int]) -> Columns:
    """Return what was said, for classes in a new order. `old_index` has their earlier places."""
    if not old_index:
        return said
    new_index = np.argsort(old_index).astype(np.int32)
    columns = {k: widened(said[k], len(old_index))[:, old_index] for k in ("proba", "known")}
    # Before any class was known, the first stood for none.
    any_known = said["known"].any(axis=1)
    names = "prediction", "no_change", "majority"
    return said | columns | {k: new_index[said[k]] * any_known for k in names}


def as_answers(ids: list[object], said: Columns, labels: list[Any]) -> list[Answer]:
    if "proba" not in said:
        names = "prediction", "deviation", "lower", "upper"
        fields = {name: by_target(said[name]).tolist() for name in names if name in said}
        return [Answer(id, **{k: own[i] for k, own in fields.items()}) for i, id in enumerate(ids)]
    answers = []
    columns = (said[name].tolist() for name in ("prediction", "proba", "known", "decision"))
    for id, best, proba, known, decision in zip(ids, *columns, strict=True):
        shares = {labels[i]: share for i, share in enumerate(proba) if known[i]}
        flagged = None if decision == UNDECIDED else bool(decision)
        answers.append(Answer(id, labels[best] if shares else None, shares, decision=flagged))
    return answers


def score(ledger: Ledger, runner: Runner, said: Columns, y: NDArray) -> None:
    """Add rows to the metrics. `y` has class indices, or targets in the user's units."""
    progress, encoder = ledger.progress, runner.encoder
    read = np.maximum.accumulate(said["place"] + 1 - progress.first_row).clip(ledger.rows_read)
    said, ledger.rows_read = said | {"rows_read": read}, int(read[-1])
    said["row"] = said["place"] - progress.first_row
    if runner.alerts is None:
        said.pop("decision", None)
    if encoder.regression:
        scored = ~said["cold"]
        baselines = {"last value": np.abs(y - said["no_change"]).mean(axis=1)[scored]}
        read = read[scored]
    else:
        proba = widened(said["proba"], encoder.n_outputs)
        # Before any class was known, all were alike.
        said["proba"] = np.where(proba.any(axis=1, keepdims=True), proba, 1 / encoder.n_outputs)
        baselines = {"no-change": y == said["no_change"], "majority": y == said["majority"]}
    progress.metrics.add(y, said, 0, encoder.labels)
    for name, values in baselines.items():
        window = ledger.baselines.setdefault(name, SlidingMean(progress.metrics.window.size))
        window.add(values, read)
    if runner.members:
        progress.members.score(y, said, len(runner.queues), encoder.n_outputs)
    log = progress.log
    for events in log.warnings, log.drifts, log.concepts, log.shifts:
        del events[:-MAX_DRIFTS]
