"""`jbels run`."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from jbels.cli import pictures, starting
from jbels.cli.main import say
from jbels.cli.paths import check_outputs
from jbels.cli.predictions import STANDARD_OUTPUT, Writer
from jbels.cli.settings import Given, keep_compiled_programs, limits_of, stream_of, use_every_core
from jbels.cli.summary import print_summary
from jbels.data.table import Table
from jbels.evaluation.model import Model
from jbels.storage import archive, checkpoint

# However large the model, saving takes at most this share of the time.
SAVING_SHARE = 0.1


def run_command(given: Given) -> int:
    """Return the exit status: 0, or 128 plus the number of a signal that stopped the run."""
    if given["group"]:
        use_every_core()
    saved = _check_options(given)
    given = starting.inherit(given, saved) if saved else given
    _check_writing(given, resuming=saved is not None)
    keep_compiled_programs()
    errors = Console(stderr=True)
    quiet = not errors.is_terminal or (
        given["predictions"] == STANDARD_OUTPUT and sys.stdout.isatty()
    )
    columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=errors, transient=True, disable=quiet, redirect_stdout=False)
    with bar:
        stage = bar.add_task("Reading", total=None)
        with stream_of(given).open(limits_of(given)) as table:
            if saved:
                start = starting.resumed(given, table, saved)
            elif given["start_from"]:
                start = starting.from_model(
                    given, table, checkpoint.load_model(given["start_from"])
                )
            else:
                start = starting.afresh(
                    given, table, lambda text: bar.update(stage, description=text)
                )
            with contextlib.closing(Session(given, table, start, saved)) as session:
                for share in session.learn():
                    rows = f"{start.run.rows:,} rows"
                    bar.update(stage, description=rows, completed=share, total=share and 1)
            report = start.run.report(notices=table.notices)

    if given["as_json"]:
        extras = {"seed": given["seed"] or 0, "search_seconds": start.search_seconds}
        print(json.dumps(report.to_dict() | extras))
    else:
        with contextlib.redirect_stdout(
            sys.stderr if given["predictions"] == STANDARD_OUTPUT else sys.stdout
        ):
            print_summary(table.name, report, start.search_seconds)
    pictures.draw(report, given["plot"])
    return session.stopped_by and 128 + session.stopped_by


class Session:
    """Keeps the predictions file and the checkpoint in step with a run."""

    def __init__(
        self, given: Given, table: Table, start: starting.Start, saved: checkpoint.Checkpoint | None
    ) -> None:
        self.given, self.table, self.start, self.run = given, table, start, start.run
        before = (saved and saved.run) or {}
        self.saved_rows = self._rows_read() if saved else None
        self.next_save, self.stopped_by, self.n_notices = 0.0, 0, 0
        self.writer = None
        if given["intervals"] and not hasattr(self.run.driver.engine.like, "spread"):
            raise ValueError("--intervals needs --model kalman")
        if given["predictions"]:
            self.writer = Writer(given, self.run.encoder, table, before.get("lines", 0))
            self.writer.check_resumable()
        elif before.get("writes") and len(table.peek(1)) and self._rows_read()[1] != given["limit"]:
            raise ValueError(
                "the run in the checkpoint writes predictions: give --predictions again"
            )

    def learn(self) -> Iterator[float | None]:
        """Learn to the end, to bad input or to a signal, yielding the share that is done."""
        given, limit = self.given, self.given["limit"]
        batches = self.run.batches(
            self.table, self.start.names, limits_of(given), limit, given["skip_bad_rows"]
        )
        with self._catching_signals():
            self._save()
            while not self.stopped_by:
                try:
                    block, rows, answers = next(batches)
                except StopIteration:
                    break
                except ValueError as error:
                    raise ValueError(f"{error}{self._salvage()}") from None
                if self.writer and rows is not None:
                    self.writer.write(block, rows, answers)
                if rows is None or not rows.failure:
                    self._tell()
                if time.monotonic() >= self.next_save:
                    self._save()
                yield self.run.rows / limit if limit else self.table.progress()
            self._finish()
        if self.stopped_by:
            say(
                "note",
                f"stopped after {self.run.rows:,} rows"
                + "; go on with --resume" * bool(given["checkpoint"]),
            )
        elif self.run.encoder.n_outputs == 0:
            raise ValueError(f"no row of {self.table.name} has a label")

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _rows_read(self) -> tuple[int, int]:
        return len(self.run.sources), self.run.sources[-1].rows

    def _tell(self) -> None:
        for notice in self.table.notices[self.n_notices :]:
            say("note", notice)
        self.n_notices = len(self.table.notices)

    def _salvage(self) -> str:
        """Save what can be saved after an error, and return the words that say so."""
        if self.run.whole:
            self._finish()
        if not (path := self.given["checkpoint"]):
            return ""
        if self.run.whole:
            return f"; the {self.run.rows:,} rows before are saved in {path}"
        return f"; {path} stays as it was last saved, for --resume"

    def _finish(self) -> None:
        self._save()
        if self.writer:
            self.writer.finish()

    def _save(self) -> None:
        if not self.given["checkpoint"] or self.saved_rows == self._rows_read():
            return
        started, run = time.monotonic(), self.run
        if self.writer:
            self.writer.sync()
        details = {
            "progress": run.progress,
            "options": starting.remembered(self.given),
            "search_seconds": self.start.search_seconds,
            "live": self.table.live,
            "writes": self.writer is not None,
            "lines": self.writer.lines if self.writer else 0,
        }
        checkpoint.write(
            self.given["checkpoint"], Model(run.encoder, run.driver, run.sources), details
        )
        self.saved_rows = self._rows_read()
        self.next_save = started + max(
            self.given["checkpoint_every"], (time.monotonic() - started) / SAVING_SHARE
        )

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Let the block at hand finish. A second signal ends the process at once."""

        def stop(number: int, frame: object) -> None:
            self.stopped_by = number
            signal.signal(number, signal.SIG_DFL)

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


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
