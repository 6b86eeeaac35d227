"""`jbels forecast`."""

import contextlib
import sys

import numpy as np

from jbels.answers.bounds import read_quantiles
from jbels.cli import options, pictures
from jbels.cli.paths import STANDARD_OUTPUT, check_outputs
from jbels.cli.predictions import as_csv, safe_cells
from jbels.cli.settings import keep_compiled_programs, open_source
from jbels.cli.terminal import say
from jbels.data.columns import Columns, count
from jbels.engine.model import Model
from jbels.engine.options import AnswerOptions
from jbels.engine.outlook import outlook
from jbels.engine.plan import Log
from jbels.storage.checkpoint import load_runner

ROWS_AT_ONCE = 2**14


def forecast_command(given: options.Forecast) -> None:
    pictures.check_plot(given.plot)
    outputs = {"--predictions": given.predictions, "--plot": given.plot}
    check_outputs(given.future or str(given.checkpoint), outputs, given.checkpoint)
    keep_compiled_programs()
    asked = AnswerOptions(level=given.level, quantiles=read_quantiles(given.quantiles or ()))
    runner = asked.applied_to(load_runner(given.checkpoint))
    with open_source(given, given.future) if given.future else contextlib.nullcontext() as future:
        table, notices = outlook(runner if runner.forecasts else runner.drained(Log()), future)
    for notice in notices:
        say("note", notice)
    try:
        _write(table, given)
    finally:
        pictures.draw_forecast(Model(runner), table, given.plot)


def _write(table: Columns, given: options.Forecast) -> None:
    path = given.predictions
    with (
        contextlib.nullcontext(sys.stdout.buffer)
        if path == STANDARD_OUTPUT
        else path.open("wb") as file
    ):
        file.write(as_csv([safe_cells([*table]).tolist()]))
        for start in range(0, count(table), ROWS_AT_ONCE):
            cells = [_cells(column[start : start + ROWS_AT_ONCE]) for column in table.values()]
            file.write(as_csv(np.column_stack(cells).tolist()))
        file.flush()


def _cells(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "f":
        return np.where(np.isnan(column), "", column.astype(str))
    return column.astype(str) if column.dtype.kind in "iM" else safe_cells(column.tolist())
