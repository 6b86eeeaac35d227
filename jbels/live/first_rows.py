"""Give a new live model the encoder and the shape that `evaluate` would.

`evaluate` looks at the first 1,000 rows before it answers any. A live model has to answer at once,
so it keeps those rows and their labels, and at a few fixed counts tells the kinds of the columns
again and learns everything anew. What it said of them in the meantime stands.
"""

import dataclasses

import numpy as np

from jbels.answers.decisions import Policy
from jbels.core.chunk import Shape
from jbels.data.encoding.categories import Labels
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoder
from jbels.data.encoding.features import Features
from jbels.data.encoding.inference import infer_encoder
from jbels.data.encoding.offsets import offset_of
from jbels.data.encoding.rows import Row
from jbels.data.formats.memory import open_data
from jbels.data.limits import Limits
from jbels.data.table import Table
from jbels.engine.delays import LabelDelay
from jbels.engine.forecasting import ForecastOptions, new_lags
from jbels.engine.options import AnswerOptions
from jbels.engine.runner import Runner
from jbels.engine.sizing import with_room
from jbels.evaluation.metrics import ClassificationMetrics, new_metrics
from jbels.evaluation.progress import Progress
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of, reads_hashes
from jbels.live import scoring
from jbels.live.engine import Engine
from jbels.live.ids import Ids
from jbels.live.ledger import Ledger, Sample
from jbels.live.packing import unpacked

# The kinds are told before the first row, and again after each of these.
STAGES = 10, 100, SAMPLE_ROWS
# Until the last stage a state has spare room, so that one compiled program serves them all.
FEATURE_STEP, SPARE_CATEGORIES, SPARE_CLASSES = 64, 128, 8


def blank_runner(config: Config, sample: Sample, seed: int, n_lags: int, limits: Limits) -> Runner:
    """Return the runner of a model that has seen no row."""
    roles, labels = sample.roles, Labels()
    labels.add_sorted(sample.classes)
    encoder = Encoder(roles, [], Features(extended=reads_hashes(config)), labels, {})
    encoder.enforce_classes(encoder.n_outputs, limits)
    encoder.target_offsets = [None] * len(roles.target) if encoder.regression else []
    delay = LabelDelay(seed=seed, gates_time=roles.time is not None, by_id=True)
    forecast_options = ForecastOptions(sample.lags or n_lags)
    return _new_runner(config, encoder, None, delay, forecast_options, limits, room=0)


def learned_again(engine: Engine, coming: list[Row]) -> Engine:
    """Return an engine for the kinds that the rows so far tell, with those that are `coming`.

    Raises `ValueError` if a row does not fit those kinds. The given engine stays as it is.
    """
    engine.settle()
    old, ledger, sample = engine.runner, engine.ledger, engine.ledger.sample
    assert sample is not None
    rows = [step[2] for step in sample.steps if step[0] == "event"] + coming
    encoder, table = _infer(old, sample, rows, engine.limits)
    ledger.rules.lifetime(encoder)
    room = old.states.layout.n_features if old.rows else 0
    last = len(rows) >= SAMPLE_ROWS
    forecast_options, known = (
        ForecastOptions(sample.lags or old.lags.count),
        table if len(rows) > 1 else None,
    )
    runner = _new_runner(
        old.config,
        encoder,
        known,
        old.delay,
        forecast_options,
        engine.limits,
        None if last else room,
    )
    policy = old.alerts.policy if old.alerts else Policy()
    runner = dataclasses.replace(
        AnswerOptions(old.positive, policy).applied_to(runner), level=old.level
    )
    metrics = ledger.progress.metrics
    positive = metrics.positive if isinstance(metrics, ClassificationMetrics) else None
    progress = Progress(new_metrics(encoder, metrics.window.size, positive=positive), 0)
    kept = Ledger(ledger.rules, progress, None if last else sample, position=ledger.position)
    new = Engine(runner, kept, Ids())
    if said := unpacked(engine.ids.first_answers):
        old_index = [old.encoder.labels.index[key] for key in encoder.labels.index]
        new.said_before = scoring.reordered(said, old_index)
    new.reader.read_dates(rows)
    for kind, id, given, detail in sample.steps:
        if kind == "event":
            new.add_event(id, new.reader.event(given, needs_known_column=False), detail)
        else:
            new.close(id, None if given is None else new.check_label(given), detail)
    new.settle()
    new.said_before, kept.notices = {}, table.notices
    progress.log.compile_seconds += ledger.progress.log.compile_seconds
    return new


def _infer(old: Runner, sample: Sample, rows: list[Row], limits: Limits) -> tuple[Encoder, Table]:
    roles = sample.roles
    named = [roles.weight, roles.time, roles.group, *roles.categorical, *roles.ignore]
    names = dict.fromkeys([*(name for row in rows for name in row), *filter(None, named)])
    columns = {name: [row.get(name) for row in rows] for name in names if name not in roles.target}
    table = open_data(columns | {name: [None] * len(rows) for name in roles.target}, {})
    regresses, extended = learner_of(old.config).regresses, old.encoder.features.extended
    encoder = infer_encoder(table, roles, limits, regresses, False, extended)
    encoder.labels.add_sorted(old.encoder.labels.values)
    targets = [step[2] for step in sample.steps if step[0] == "close" and step[2] is not None]
    if encoder.regression and targets:
        encoder.target_offsets = [*map(offset_of, np.array(targets).T)]
    return encoder, table


def _new_runner(
    config: Config,
    encoder: Encoder,
    table: Table | None,
    delay: LabelDelay,
    forecast_options: ForecastOptions,
    limits: Limits,
    room: int | None,
) -> Runner:
    """`room` is the features of the state before, or `None` at the last stage."""
    n_outputs = encoder.n_outputs if encoder.regression else max(encoder.n_outputs, 2)
    lags = new_lags(forecast_options, encoder, table, 0, n_outputs)
    n_features = encoder.features.width + lags.n_features
    shape = with_room(config, Shape(n_features, n_outputs, encoder.regression), encoder)
    if room is not None and learner_of(config).ignores_padding:
        n_categorical = [field.kind for field in encoder.features.fields.values()].count("category")
        wanted = n_features + SPARE_CATEGORIES * min(n_categorical, 3)
        n_features = room if n_features < room else (wanted // FEATURE_STEP + 1) * FEATURE_STEP
        n_outputs = n_outputs if encoder.regression else max(n_outputs, SPARE_CLASSES)
        shape = Shape(n_features, n_outputs, encoder.regression)
    runner = dataclasses.replace(Runner.start(config, encoder, shape, delay, limits), lags=lags)
    if runner.members is None:
        runner.specialise(limits)
    return runner.retimed(delay)
