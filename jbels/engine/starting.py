"""Make the runner of a new model, from what its first rows have shown."""

import numpy as np

from jbels.core.chunk import Shape
from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoder, first_rows
from jbels.data.limits import Limits
from jbels.data.table import Table
from jbels.engine import sizing
from jbels.engine.delays import LabelDelay
from jbels.engine.forecasting import ForecastOptions, new_lags, with_horizon
from jbels.engine.runner import Runner
from jbels.learners.protocol import Config
from jbels.learners.registry import learner_of

# A few first rows show little, and a compiled learner that grew later would hold its answers up.
SPARE_CLASSES, SPARE_CATEGORIES, SPARE_STEP = 8, 16, 64


def new_runner(
    config: Config,
    encoder: Encoder,
    table: Table | None,
    delay: LabelDelay,
    forecast_options: ForecastOptions,
    limits: Limits,
    provisional: bool = False,
) -> Runner:
    """`table` has the first rows, if there are several. More may come, if it is `provisional`."""
    n_features, n_outputs = encoder.features.width, encoder.n_outputs
    width = n_outputs if encoder.regression else max(n_outputs, 2)
    lags = new_lags(forecast_options, encoder, table, delay.delay, width, delay.by_id)
    limits.enforce("max_columns", lags.n_features, "the lags make over {} features")
    if (
        table
        and n_features + lags.n_features == 0
        and not (table.ragged or encoder.features.fields)
    ):
        raise ValueError(f"{table.name} has no column left to learn from (see --lags)")
    learner, n_features = learner_of(config), n_features + lags.n_features
    if delay.by_id:
        n_outputs = width
    slow_pipe = table and table.live and len(first_rows(table)) < SAMPLE_ROWS and not table.ended
    compiled = not sizing.runs_on_host(config, learner.spec(config))
    if compiled and (slow_pipe or (provisional and learner.ignores_padding)):
        kinds = [field.kind for field in encoder.features.fields.values()]
        n_features += SPARE_CATEGORIES * kinds.count("category") + kinds.count("empty")
        n_features = sizing.round_up(n_features, SPARE_STEP) if provisional else n_features
        n_outputs = n_outputs if encoder.regression else max(n_outputs, SPARE_CLASSES)
    shape = sizing.with_room(config, Shape(n_features, n_outputs, encoder.regression), encoder)
    runner = Runner.start(config, encoder, shape, with_horizon(delay, lags), limits)
    runner.lags = lags
    if table and encoder.roles.weight:
        runner.weight_scale = _weight_scale(encoder, encoder.roles.weight, table)
    return runner


def _weight_scale(encoder: Encoder, name: str, table: Table) -> float:
    """Return the median of the first rows' positive weights, so that a common factor cancels."""
    weights = encoder.parser(first_rows(table), table).weights(name)
    weights = weights[(weights > 0) & (weights <= MAX_MAGNITUDE)]
    return float(np.quantile(weights, 0.5, method="lower")) if len(weights) else 0.0
