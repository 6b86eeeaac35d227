"""`jbels run`."""

import contextlib
import json
import sys
from collections.abc import Callable

from jbels.cli import pictures, starting
from jbels.cli.paths import check_outputs
from jbels.cli.predictions import STANDARD_OUTPUT
from jbels.cli.session import Session
from jbels.cli.settings import Given, keep_compiled_programs, limits_of, stream_of, use_every_core
from jbels.cli.summary import print_summary
from jbels.cli.terminal import say
from jbels.data.table import Table
from jbels.storage import archive, checkpoint
from jbels.studies.progress import new_bar


def run_command(given: Given) -> int:
    """Return the exit status: 0, or 128 plus the number of a signal that stopped the run."""
    if given["group"]:
        use_every_core()
    saved = _check_options(given)
    given = starting.inherit(given, saved) if saved else given
    _check_writing(given, resuming=saved is not None)
    keep_compiled_programs()
    to_stdout = given["predictions"] == STANDARD_OUTPUT
    # A bar would be drawn over predictions that go to the terminal.
    with new_bar(wanted=False if to_stdout and sys.stdout.isatty() else None) as bar:
        stage = bar.add_task("Reading", total=None)
        with stream_of(given).open(limits_of(given)) as table:
            start = _start(given, table, saved, lambda text: bar.update(stage, description=text))
            with contextlib.closing(Session(given, table, start, saved)) as session:
                for share in session.learn():
                    rows = f"{start.run.rows:,} rows"
                    bar.update(stage, description=rows, completed=share, total=share and 1)
            report = start.run.report(notices=table.notices)

    for notice in start.run.late_notices():
        say("note", notice)
    if given["as_json"]:
        extras = {"seed": given["seed"] or 0, "search_seconds": start.search_seconds}
        print(json.dumps(report.to_dict() | extras))
    else:
        with contextlib.redirect_stdout(sys.stderr if to_stdout else sys.stdout):
            print_summary(table.name, report, start.search_seconds)
    pictures.draw(report, given["plot"])
    return 128 + session.stopped_by if session.stopped_by else 0


def _start(
    given: Given, table: Table, saved: checkpoint.Checkpoint | None, announce: Callable[[str], None]
) -> starting.Start:
    if saved:
        return starting.resumed(given, table, saved)
    if given["start_from"]:
        return starting.from_model(given, table, checkpoint.load_model(given["start_from"]))
    return starting.afresh(given, table, announce)


def _check_options(given: Given) -> checkpoint.Checkpoint | None:
    """Refuse what can be refused without reading the source, and return any run to resume."""
    path = given["checkpoint"]
    if given["resume"] and (not path or given["overwrite"]):
        raise ValueError("--resume needs --checkpoint, and does not go with --overwrite")
    outputs = {"--checkpoint": path, "--predictions": given["predictions"], "--plot": given["plot"]}
    pictures.check_plot(given["plot"])
    check_outputs(given["source"], outputs, given["start_from"])
    if path and given["resume"]:
        archive.remove_drafts(path)
        if path.exists():
            return checkpoint.read(path)
        say("note", f"there is no checkpoint {path} yet, so the run starts from its first row")
    elif path and path.exists() and not given["overwrite"]:
        raise ValueError(f"{path} exists: go on with it by --resume, or replace it by --overwrite")
    if not given["start_from"]:
        starting.config_for(given, given["task"] or "classification")
    return None


def _check_writing(given: Given, resuming: bool) -> None:
    if given["as_json"] and given["predictions"] == STANDARD_OUTPUT:
        raise ValueError("--json and --predictions - would both write to standard output")
    for name in "keep", "probabilities", "intervals":
        if given[name] and not given["predictions"] and not resuming:
            raise ValueError(f"--{name} adds to the predictions file, so it needs --predictions")
