"""From a config or a model, and the user's options, to a live model."""

from collections.abc import Iterable
from pathlib import Path

from jbels.data.encoding.categories import key_of
from jbels.data.encoding.roles import Roles
from jbels.engine import sample
from jbels.engine.delays import Delay
from jbels.engine.engine import Engine
from jbels.engine.forecasting import ForecastOptions, LagsGiven, check_same_forecast
from jbels.engine.model import Model, runner_of
from jbels.engine.options import AnswerOptions
from jbels.engine.pending import Pending
from jbels.learners.protocol import Config
from jbels.live.items import MAX_NAME, BadItem, read_cell
from jbels.live.metrics import LiveMetrics
from jbels.live.rules import Rules
from jbels.live.service import Service
from jbels.live.state import LiveState


def start(
    config: Config | Model,
    roles: Roles,
    *,
    classes: Iterable[object] = (),
    seed: int = 0,
    lags: LagsGiven | None = None,
    horizon: Delay | None = None,
    season: Delay | None = None,
    window: int = 1000,
    answer_options: AnswerOptions,
    spill_path: Path | None = None,
) -> Service:
    """For a model, any `roles` and `lags` must be those that it has."""
    if isinstance(classes, str):
        raise ValueError(f"classes must be a list of labels, not the text {classes!r}")
    named = [read_cell("classes", label, MAX_NAME) for label in classes]
    if None in map(key_of, named):
        raise BadItem("classes", "one of them is blank")
    asked = ForecastOptions(lags, horizon, season)
    if isinstance(config, Model):
        check_fits(config, roles, lags)
        check_same_forecast(asked, runner_of(config).lags, runner_of(config).encoder)
        service = Service.of(config, window, spill_path)
        service.set_answer_options(answer_options)
        _check_classifies(named, service.engine.runner.encoder.roles.task)
        for label in named:
            service.engine.make_room_for(service.read_label(label, new_classes=True))
        return service
    runner, first_rows = sample.blank(config, roles, seed, asked, named)
    _check_classifies(named, runner.encoder.roles.task)
    engine = Engine(answer_options.applied_to(runner), Pending(sample=first_rows), spill_path)
    return Service(engine, LiveState(Rules(), LiveMetrics.start(engine.runner, window)))


def check_fits(model: Model, roles: Roles, lags: LagsGiven | None) -> None:
    runner = runner_of(model)
    kept = runner.encoder.roles
    named = [*kept.target, *kept.categorical, *kept.ignore, kept.weight, kept.time, kept.key]
    named += kept.text
    kept.check_repeated_by(roles, [*runner.encoder.columns, *filter(None, named)])
    check_same_forecast(ForecastOptions(lags), runner.lags, runner.encoder)


def _check_classifies(classes: list, task: str | None) -> None:
    if classes and task == "regression":
        raise ValueError("classes are for classification")
