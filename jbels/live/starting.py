"""From a config or a model, and the user's options, to a live model."""

import dataclasses
from collections.abc import Iterable

from jbels.core.checks import check_choice, check_seed
from jbels.data.encoding.categories import key_of
from jbels.data.encoding.roles import TASKS, Roles
from jbels.engine.delays import Delay, read_delay
from jbels.engine.forecasting import ForecastOptions, LagsGiven, check_same_forecast, read_lags
from jbels.engine.handover import TARGET
from jbels.engine.model import Model, runner_of
from jbels.engine.options import AnswerOptions
from jbels.evaluation.metrics import new_metrics
from jbels.evaluation.progress import Progress
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of
from jbels.live import first_rows
from jbels.live.ids import Ids
from jbels.live.items import MAX_NAME, BadItem, read_cell
from jbels.live.ledger import Ledger, Rules, Sample
from jbels.live.service import Service


def start(
    config: Config | Model,
    roles: Roles,
    *,
    classes: Iterable[object] = (),
    seed: int = 0,
    lags: LagsGiven | None = None,
    window: int = 1000,
    answer_options: AnswerOptions,
) -> Service:
    """For a model, any `roles` and `lags` must be those that it has."""
    if isinstance(classes, str):
        raise ValueError(f"classes must be a list of labels, not the text {classes!r}")
    named = [read_cell("classes", label, MAX_NAME) for label in classes]
    if None in map(key_of, named):
        raise BadItem("classes", "one of them is blank")
    if isinstance(config, Model):
        check_fits(config, roles, lags)
        service = Service.of(config, window)
        service.set_answer_options(answer_options)
        _check_classifies(named, service.engine.runner.encoder.roles.task)
        for label in named:
            service.engine.make_room_for(service.engine.check_label(label))
        return service
    learner_of(config).check(config)
    check_seed(seed)
    task = roles.task or ("regression" if len(roles.target) > 1 else "classification")
    check_choice("task", task, TASKS)
    _check_classifies(named, task)
    if task == "regression" and not learner_of(config).regresses:
        raise ValueError(f"{type(config).__name__} only classifies: use KalmanBELS")
    if task == "classification" and len(roles.target) > 1:
        raise ValueError("classification takes one target")
    roles = dataclasses.replace(roles, target=roles.target or [TARGET], task=task, decimal=".")
    sample, rules, n_lags = Sample(roles, [*named]), Rules(), read_lags(lags)
    if isinstance(n_lags, list):
        sample.lags, n_lags = [*map(_as_stored, n_lags)], 0
    runner = answer_options.applied_to(
        first_rows.blank_runner(config, sample, seed, n_lags, rules.limits)
    )
    progress = Progress(new_metrics(runner.encoder, window, positive=runner.positive), 0)
    return Service(runner, Ledger(rules, progress, sample), Ids())


def check_fits(model: Model, roles: Roles, lags: LagsGiven | None) -> None:
    runner = runner_of(model)
    own = runner.encoder.roles
    named = [*own.target, *own.categorical, *own.ignore, own.weight, own.time, own.group]
    own.check_repeated_by(roles, [*runner.encoder.columns, *filter(None, named)])
    check_same_forecast(ForecastOptions(lags), runner.lags, runner.encoder)


def _as_stored(lag: Delay) -> float | str:
    amount, is_duration = read_delay(lag, "a lag")
    return f"{amount:f}s" if is_duration else amount


def _check_classifies(classes: list, task: str | None) -> None:
    if classes and task == "regression":
        raise ValueError("classes are for classification")
