"""What a team runs already, as entrants of a comparison: a saved model, or a column of scores."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from jbels.data.columns import Columns, widened
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import first_rows
from jbels.data.encoding.fields import Field
from jbels.data.encoding.matching import match_columns
from jbels.data.encoding.roles import Roles, find, listed, plain
from jbels.data.table import Block
from jbels.engine.delays import with_inferred_clock
from jbels.engine.forecasting import with_horizon
from jbels.engine.maturity import Maturity
from jbels.engine.model import Model, runner_of
from jbels.engine.runner import Runner
from jbels.studies.overlap import rows_met
from jbels.studies.recording import Advance, Recording
from jbels.studies.replay import Replay
from jbels.studies.scoring import Outcome, run_answers


@dataclasses.dataclass(frozen=True)
class Scores:
    """A column of answers that were given elsewhere."""

    column: str


@dataclasses.dataclass(frozen=True)
class Answered:
    """The answers in a column.

    Attributes:
        given: Which rows have one.
        unknown: The figures that such answers cannot give.
        reading: What the column was taken for.
    """

    answers: Columns
    given: NDArray[np.bool_]
    reading: str
    labels: Labels | None = None
    unknown: tuple[str, ...] = ()


PROBABILITY_FIGURES = "log_loss", "brier", "calibration_error"
PREDICTION_FIGURES = "accuracy", "kappa", "kappa_temporal", "macro_f1", "balanced_accuracy"


def read_scores(scores: Scores, recording: Recording, positive: object) -> Answered:
    """Read quantities, classes, or numbers that rise with the chance of the `positive` class."""
    from scipy.stats import rankdata

    encoder, name = recording.encoder, find(scores.column, recording.encoder.columns)
    if encoder.regression and encoder.n_outputs > 1:
        raise ValueError("a column of scores is compared on one target only")
    labels = Labels([*encoder.labels.values], dict(encoder.labels.index))
    codes = None if encoder.regression else recording.codes(name, labels)
    n_classes, index = encoder.n_outputs, encoder.labels.find(positive)
    # A few classes that never come true may be answered, but most answers are known ones.
    if codes is not None and np.sum(codes >= n_classes) < 0.01 * np.sum(codes >= 0):
        answers: Columns = {"prediction": np.maximum(codes, 0)}
        answers["proba"] = np.eye(len(labels.values), dtype=np.float32)[answers["prediction"]]
        return Answered(answers, codes >= 0, "predicted classes", labels, PROBABILITY_FIGURES)

    unit = encoder.role_fields[encoder.roles.target[0]].unit if encoder.regression else ""
    parts = []
    for parser, rows in recording.parsers():
        parser.problems.clear()
        parts.append(parser.read(name, Field("number", unit=unit))[rows, 0])
        if problems := sorted({*parser.problems} & {*parser.block.lines[rows].tolist()}):
            where = f"{recording.table.name}, {recording.table.unit} {problems[0]}"
            wanted = "" if encoder.regression else ", nor does the column hold the target's classes"
            raise ValueError(f"{where}{parser.problems[problems[0]]}{wanted}")
    given = np.isfinite(values := np.concatenate(parts))
    values = np.where(given, values, 0)
    if encoder.regression:
        prediction = values[:, None] - encoder.target_offset
        return Answered({"prediction": prediction}, given, "predicted quantities")
    if index < 0:
        raise ValueError(f"say with --positive which class the scores in column {name!r} are for")
    y = recording.targets()
    sides = [values[given & (y >= 0) & ((y == index) == side)] for side in (True, False)]
    is_backwards = all(map(len, sides)) and sides[0].mean() < sides[1].mean()
    whose = f"the class {positive!r}" + ", though that has the lower ones (see --positive)" * bool(
        is_backwards
    )
    is_probability = n_classes == 2 and bool(((values >= 0) & (values <= 1)).all())
    if not is_probability:
        values = rankdata(values) / (len(values) + 1)
    proba = np.where(np.arange(n_classes) == index, values[:, None], 1 - values[:, None])
    answers = {"prediction": proba.argmax(axis=1), "proba": proba}
    if is_probability:
        return Answered(answers, given, f"probabilities of {whose}")
    reading = f"scores that only rank the rows by {whose}"
    return Answered(answers, given, reading, None, PROBABILITY_FIGURES + PREDICTION_FIGURES)


def with_models_roles(roles: Roles, model: Roles, names: Collection[str], delayed: bool) -> Roles:
    """Take the target, the task, the series and the times from a saved model, if not given."""
    if model.series in names and not roles.key:
        roles = dataclasses.replace(roles, series=model.series)
    roles = roles if roles.series else roles.for_export(names)
    time = roles.time or (model.time if model.time in names else None)
    has_label_times = time and not delayed and model.label_time in names
    return dataclasses.replace(
        roles,
        target=roles.target or [name for name in model.target if name in names],
        task=roles.task or model.task,
        time=time,
        label_time=roles.label_time or (model.label_time if has_label_times else None),
    )


@dataclasses.dataclass(frozen=True)
class Continued:
    """A saved model that is ready to go on with a stream, as it would in production.

    It reads the rows with its own encoder, and gets each label when the other learners do.

    Attributes:
        blocks: The stream's blocks, with only the model's columns, under its names for them.
        first: The first row after all that it has met.
    """

    runner: Runner
    replay: Replay
    blocks: list[Block]
    first: int

    def run(self, advance: Advance) -> Outcome:
        stream, runner = self.replay.recording, self.runner.snapshot()
        encoder, maturity = runner.encoder, Maturity.of(stream.first_encoder, stream.table, {})
        own = dataclasses.replace(stream, encoder=encoder, batches=[])
        for (start, batch), block in zip(stream, self.blocks, strict=True):
            label_time = maturity.label_times(batch) if maturity else batch.label_time
            if (skip := max(self.first - start, 0)) >= len(batch.x):
                continue
            cut = np.flatnonzero(batch.kept)[skip]
            rows = encoder.encode(block[cut:], own.table, own.limits, not batch.kept.all())
            if rows.failure or not np.array_equal(rows.kept, batch.kept[cut:]):
                raise ValueError(rows.failure or "it cannot read the same rows as the others")
            own.batches.append(
                dataclasses.replace(
                    rows,
                    event_time=np.full(len(rows.x), np.nan) if rows.time is None else rows.time,
                    time=None if batch.time is None else batch.time[skip:],
                    label_time=None if label_time is None else label_time[skip:],
                )
            )
        advance(self.first)
        outcome = run_answers(runner, own, advance)
        answers = outcome.answers
        if encoder.regression:
            offset = encoder.target_offset - stream.encoder.target_offset
            answers = {"prediction": answers["prediction"] + offset}
        else:
            known = stream.encoder.labels
            outcome.labels = labels = Labels([*known.values], dict(known.index))
            for value in encoder.labels.values:
                labels.add(value if labels.find(value) < 0 else None)
            index = np.array([*map(labels.find, encoder.labels.values)])
            proba = np.zeros((own.rows, len(labels.values)))
            np.add.at(proba.T, index, widened(answers["proba"], len(index)).T)
            answers = {"prediction": index[answers["prediction"]], "proba": proba}
        outcome.answers = {
            name: np.concatenate([np.zeros((self.first, *a.shape[1:]), a.dtype), a])
            for name, a in answers.items()
        }
        return outcome


def continued(model: Model, replay: Replay, scores: Collection[str]) -> Continued:
    """Check a model against a stream, and find the rows that it has met."""
    stream, roles = replay.recording, replay.recording.encoder.roles
    runner, sample = runner_of(model).snapshot(), first_rows(stream.table)
    encoder, target = runner.encoder, runner.encoder.roles.target
    if encoder.roles.task != roles.task:
        raise ValueError(f"it is for {encoder.roles.task}, and not for {roles.task} (see --task)")
    is_same = [*map(plain, target)] == [*map(plain, roles.target)]
    is_another = {*map(plain, target)} & {*map(plain, sample.columns)}
    if not is_same and (is_another or len(target) != len(roles.target)):
        raise ValueError(f"it predicts {listed(target)}, and not {listed(roles.target)}")
    fields = encoder.features.fields
    used = {plain(name) for name, field in fields.items() if field.kind not in ("ignored", "empty")}
    barred = [find(name, stream.encoder.columns) for name in scores]
    barred += filter(None, [roles.label_time])
    if leaks := [name for name in [*barred, *roles.target] if plain(name) in used]:
        raise ValueError(f"it reads column {listed(leaks)}, which must not be a feature here")

    encoder.role_fields.pop(encoder.roles.label_time or "", None)
    barred += filter(None, [encoder.roles.label_time])
    encoder.roles = dataclasses.replace(encoder.roles, label_time=None)
    renamed = dict(zip(roles.target, target, strict=True))
    table = stream.table.replayed([sample.renamed(renamed)])
    names = match_columns(encoder, table, learning=True)
    delay = with_inferred_clock(
        dataclasses.replace(replay.delay, tie_slots=(), horizon=0.0), encoder, table, names
    )
    if not math.isclose(with_horizon(delay, runner.lags).horizon, replay.delay.horizon):
        raise ValueError("it forecasts by another horizon than the others (see --horizon)")
    # Where rows have keys of their own, any new one would become a feature.
    known = {*encoder.columns, *fields} - {*barred}
    blocks = []
    for block in stream.blocks:
        block = block.renamed(renamed | names)
        columns = {name: column for name, column in block.columns.items() if name in known}
        blocks.append(dataclasses.replace(block, columns=columns))
    first = rows_met(model, stream, blocks)
    runner = runner.retimed(with_horizon(delay, runner.lags))
    runner.maturity = None
    return Continued(runner, replay, blocks, first)
