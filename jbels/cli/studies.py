"""`jbels sweep` and `jbels compare`."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path

from jbels.cli import job, label_file, options, pictures
from jbels.cli.paths import check_outputs
from jbels.cli.predictions import as_csv, safe_cells
from jbels.cli.settings import (
    config_of,
    forecast_options_of,
    keep_compiled_programs,
    limits_of,
    open_source,
    parse_fields,
    roles_of,
    shuffled_if_asked,
    stream_of,
    use_every_core,
)
from jbels.cli.terminal import say
from jbels.data.named import cache_folder
from jbels.data.reading import Stream
from jbels.data.table import Table
from jbels.engine.options import AnswerOptions
from jbels.evaluation.report import as_json
from jbels.evaluation.run import RunOptions
from jbels.learners.registry import learner_of, name_of
from jbels.storage.archive import replacing
from jbels.studies import comparing, results, sweeping
from jbels.studies.contest import Terms
from jbels.studies.recording import Recording, record


def sweep_command(given: options.Sweep) -> None:
    use_every_core()
    with job.joined(given) as share:
        _sweep(
            given
            if share.leads
            else dataclasses.replace(given, fresh=True, results=None, plot=None)
        )


def _sweep(given: options.Sweep) -> None:
    _prepare(given, [given.source], None)
    config, _ = config_of(given)
    trials = sweeping.plan(config, _grid(type(config), given.grid or []), given.seeds)
    with open_source(given, given.source) as table:
        recording = _record(shuffled_if_asked(given, table), given, learner_of(config).regresses)
    store = None if given.fresh else given.store or _default_store()
    settings = given.metric, given.delay or 0, given.choose_on, given.memory_mb
    sweep = sweeping.run_trials(trials, recording, *settings, store, None)
    if given.as_json:
        best = {"model": name_of(config), "best_config": vars(sweep.best_config)}
        facts = best | {"metric": sweep.metric, "summary": sweep.summary, "runs": sweep.runs}
        text = json.dumps(as_json(facts))
    else:
        chosen = "".join(f" --set {name}={sweep.summary[0][name]}" for name in sweep.axes)
        text = f"{sweep!r}\n\nBest: --model {name_of(config)}{chosen}"
    try:
        print(text)
    finally:
        # The files are wanted even if the reader of the table has gone, as `head` does.
        _write(sweep.runs, given.results)
        pictures.draw(sweep, given.plot)


def compare_command(given: options.Compare) -> None:
    names = [
        name.strip()
        for listed in given.model or []
        for name in ([listed] if os.path.isfile(listed) else listed.split(","))
    ]
    inputs = [*given.sources, *filter(None, [given.labels]), *filter(os.path.isfile, names)]
    _prepare(given, inputs, given.windows)
    streams = [stream_of(given, source) for source in given.sources]
    if given.labels and len(streams) > 1:
        raise ValueError("--labels belongs to one source")

    def open_stream(stream: Stream, complete: Callable) -> Recording:
        if given.labels is None and given.id is None:
            with stream.open(limits_of(given)) as table:
                return _record(shuffled_if_asked(given, table), given, True, complete)
        with label_file.open_joined(given, given.sources[0]) as (table, labels):
            return _record(table, label_file.with_roles(given, labels, None), True, complete)

    answers, forecast = AnswerOptions(given.positive), forecast_options_of(given)
    run_options = RunOptions(
        delay=given.delay or 0, forecast=forecast, answers=answers, warmup=given.warmup
    )
    terms = Terms(run_options, given.metric, given.refits, given.shuffle)
    entered = names or None, given.scores or []
    comparison = comparing.compare_with(open_stream, *entered, streams, given.seeds, terms)
    if given.as_json:
        facts: dict[str, object] = {
            "metric": comparison.metric,
            "summary": comparison.summary,
            "runs": comparison.runs,
            "differences": comparison.differences,
            "notes": comparison.notes,
        }
        if len(streams) > 1 and len(comparison.summary) > len(streams):
            facts["ranking"] = dataclasses.asdict(comparison.ranking)
        text = json.dumps(as_json(facts))
    else:
        text = repr(comparison)
    try:
        print(text)
    finally:
        _write(comparison.runs, given.results)
        _write(results.window_rows(comparison) if given.windows else [], given.windows)
        pictures.draw(comparison, given.plot)


def _prepare(
    given: options.Sweep | options.Compare, sources: list[str], windows: Path | None
) -> None:
    outputs = {"--results": given.results, "--windows": windows, "--plot": given.plot}
    for source in sources:
        check_outputs(source, outputs, None)
    pictures.check_plot(given.plot)
    keep_compiled_programs()


def _record(
    table: Table, given: options.Learning, regresses: bool, complete: Callable | None = None
) -> Recording:
    return record(
        table,
        roles_of(given),
        {},
        regresses=regresses,
        infer_task=False,
        limits=limits_of(given),
        limit=given.limit,
        forecast=forecast_options_of(given),
        skip_bad_rows=given.skip_bad_rows,
        tell=functools.partial(say, "note"),
        complete=complete,
    )


def _grid(kind: type, axes: list[str]) -> dict[str, list[object]]:
    grid: dict[str, list[object]] = {}
    for axis in axes:
        name, equals, values = (part.strip() for part in axis.partition("="))
        if not equals:
            raise ValueError(f"--grid takes FIELD=VALUE,VALUE,... and not {axis!r}")
        parsed = [parse_fields(kind, [f"{name}={value}"])[name] for value in values.split(",")]
        grid.setdefault(name, []).extend(parsed)
    return grid


def _default_store() -> Path | None:
    try:
        (cache_folder() / "sweeps").mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return cache_folder() / "sweeps"


def _write(rows: list[results.Row], path: Path | None) -> None:
    if path is not None:
        lines: list[list] = [
            list(rows[0]) if rows else [],
            *([*map(as_json, row.values())] for row in rows),
        ]
        with replacing(path) as file:
            file.write(as_csv([safe_cells(line).tolist() for line in lines]))
