"""The loop of `jbels run`: learn, write the predictions, save, and stop at a signal."""

import copy
import time
from collections.abc import Iterator

from jbels.answers.shifts import OUTAGE, about_shift
from jbels.cli import options, starting
from jbels.cli.predictions import Writer
from jbels.cli.settings import limits_of
from jbels.cli.stopping import MIN_BATCH_ROWS, Stopper, patient_batch_rows
from jbels.cli.terminal import say
from jbels.data.columns import Columns
from jbels.data.encoding.encoder import Encoded
from jbels.data.table import Block, Table
from jbels.engine.runner import Runner
from jbels.evaluation.run import Run, SavedRun
from jbels.parallel.hosts import Share
from jbels.storage import checkpoint

# However large the model, saving takes at most this share of the time.
SAVING_SHARE = 0.1


class Session:
    """Keeps the predictions file and the checkpoint in step with a run.

    Of several processes only the first writes, and they agree on when to save and to stop.

    Attributes:
        saved_at: The `_position` of the run in the checkpoint, if there is one.
        stopped_by: The number of the signal that stopped the run, or 0.
        rewound: The run before a last row without a line end, whose writer may not have finished.
    """

    def __init__(
        self,
        given: options.Run,
        table: Table,
        run: Run,
        search_seconds: float,
        saved: SavedRun | None,
        share: Share,
    ) -> None:
        self.given, self.table, self.run, self.search_seconds = given, table, run, search_seconds
        self.saved_at = self._position() if saved else None
        self.next_save, self.stopped_by, self.n_notices = 0.0, 0, 0
        self.writer, self.n_shifts = None, len(run.progress.log.shifts)
        self.rewound: tuple[Runner, SavedRun] | None = None
        self.share, self.stopper = share, Stopper()
        # A pipe's rows cannot be read again, and processes can stop only where they meet.
        if share.count == 1 and not table.live:
            run.runner.after_block = self.stopper.abandon_if_long
        if given.predictions and share.leads:
            lines = saved.lines if saved else 0
            self.writer = Writer(given.predictions, given, run.runner, table, lines)
            self.writer.check_resumable()
        elif not given.predictions and saved and saved.writes and self._has_rows_left():
            raise ValueError(
                "the run in the checkpoint writes predictions: give --predictions again"
            )

    def learn(self) -> Iterator[float | None]:
        """Learn to the end, to bad input or to a signal, yielding the share that is done."""
        given, limit = self.given, self.given.limit
        batches = self._batches()
        with self.stopper.listening():
            self._save()
            while not self._agree_to_stop():
                seconds = self.run.progress.log.seconds
                try:
                    block, rows, answers = next(batches)
                except StopIteration:
                    break
                except ValueError as error:
                    raise ValueError(f"{error}{self._salvage()}") from None
                if self.run.runner.members is None and len(block) >= MIN_BATCH_ROWS:
                    seconds = self.run.progress.log.seconds - seconds
                    self.run.max_batch_rows = patient_batch_rows(len(block), seconds)
                if self.writer and rows is not None:
                    self.writer.write(block, rows, answers)
                if rows is None or not rows.failure:
                    self._tell_notices()
                if given.checkpoint and self._agree_to_save():
                    self._save()
                yield self.run.rows / limit if limit else self.table.progress()
            self._tell_notices()
            self._finish()
        if self._agree_to_stop():
            advice = "; go on with --resume" if given.checkpoint else ""
            say("note", f"stopped after {self.run.rows:,} rows{advice}")
        elif not self.run.runner.encoder.has_labels:
            raise ValueError(f"no row of {self.table.name} has a label")

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _agree_to_stop(self) -> bool:
        """A signal to any process stops them all, after the same row."""
        topic = f"row {self.run.runner.rows:,}" + " with a checkpoint" * bool(self.given.checkpoint)
        self.stopped_by = max(self.share.exchange(topic, self.stopper.signal))
        return self.stopped_by != 0

    def _agree_to_save(self) -> bool:
        return self.share.exchange("the time to save", time.monotonic() >= self.next_save)[0]

    def _batches(self) -> Iterator[tuple[Block, Encoded | None, Columns]]:
        settings = limits_of(self.given), self.given.limit, self.given.skip_bad_rows
        yield from self.run.batches(self.table, *settings)
        if self.run.runner.sources[-1].rows != self.given.limit and self.table.release():
            self.rewound = self.run.runner.snapshot(), copy.deepcopy(self._details())
            yield from self.run.batches(self.table, *settings)

    def _has_rows_left(self) -> bool:
        more = len(self.table.peek(1)) > 0 or self.table.unfinished_line() is not None
        return more and self.run.runner.sources[-1].rows != self.given.limit

    def _position(self) -> tuple[int, int]:
        """Return how many sources the run has had, and the rows read of the last."""
        return len(self.run.runner.sources), self.run.runner.sources[-1].rows

    def _tell_notices(self) -> None:
        for notice in self.table.notices[self.n_notices :]:
            say("note", notice)
        self.n_notices, progress = len(self.table.notices), self.run.progress
        # A file's shifts are in its summary, but a pipe may never end.
        for row, column, change in progress.log.shifts[self.n_shifts :]:
            if self.table.live or change.startswith(OUTAGE):
                say("warning", about_shift(row - progress.first_row, column, change))
        self.n_shifts = len(progress.log.shifts)

    def _salvage(self) -> str:
        """Save what can be saved after an error, and return the words that say so."""
        if self.run.consistent:
            self._finish()
        if not (path := self.given.checkpoint):
            return ""
        if self.run.consistent:
            return f"; the {self.run.rows:,} rows before are saved in {path}"
        return f"; {path} stays as it was last saved, for --resume"

    def _finish(self) -> None:
        self._save()
        if self.writer:
            self.writer.finish()

    def _save(self) -> None:
        if not self.given.checkpoint or self.saved_at == self._position():
            return
        started = time.monotonic()
        if self.writer:
            self.writer.sync()
        path = self.given.checkpoint if self.share.leads else None
        checkpoint.write(path, self.run.runner, self._details(), self.rewound)
        self.saved_at = self._position()
        self.next_save = started + max(
            self.given.checkpoint_every, (time.monotonic() - started) / SAVING_SHARE
        )

    def _details(self) -> SavedRun:
        return SavedRun(
            progress=self.run.progress,
            options=starting.remembered(self.given),
            search_seconds=self.search_seconds,
            live=self.table.live,
            writes=self.writer is not None,
            lines=self.writer.lines if self.writer else 0,
        )
