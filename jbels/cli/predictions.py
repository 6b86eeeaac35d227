"""The predictions file, with one CSV line for each row of the source, and `jbels predict`."""

import contextlib
import csv
import io
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from jbels.cli import options
from jbels.cli.paths import STANDARD_OUTPUT, check_outputs
from jbels.cli.settings import answer_options_of, keep_compiled_programs, open_source
from jbels.cli.terminal import say
from jbels.data.columns import Columns, over_known_classes
from jbels.data.encoding.encoder import SAMPLE_ROWS, Encoded
from jbels.data.encoding.numbers import is_number
from jbels.data.encoding.roles import find
from jbels.data.table import Block, Table, as_text, distinct
from jbels.engine.plan import Log
from jbels.engine.predicting import Predictor
from jbels.engine.runner import Runner
from jbels.storage.archive import replacing
from jbels.storage.checkpoint import load_runner

MAX_SHIFTS_LISTED = 10


def predict_command(given: options.Predict) -> None:
    check_outputs(given.source, {"--predictions": given.predictions}, given.checkpoint)
    keep_compiled_programs()
    runner = answer_options_of(given).applied_to(load_runner(given.checkpoint))
    skipped = missing = 0
    predictor = Predictor(runner if runner.forecasts else runner.drained(Log()), given.explain or 0)
    with (
        open_source(given, given.source) as table,
        contextlib.closing(Writer(given.predictions, given, runner, table)) as writer,
    ):
        for block, rows, answers in predictor.batches(table, given.skip_bad_rows):
            writer.write(block, rows, answers)
            skipped, missing = skipped + int((~rows.kept).sum()), missing + rows.n_missing
    for notice in *table.notices, *predictor.notices():
        say("note", notice)
    for shift in predictor.shifts()[:MAX_SHIFTS_LISTED]:
        say("warning", shift)
    if skipped:
        say("note", f"{skipped:,} rows could not be read, and have no prediction")
    if missing:
        say("note", f"{missing:,} missing values were filled in")


class Writer:
    """Nothing is opened until the first row is written, so a run that is refused destroys nothing.

    Attributes:
        lines: The lines below the header.
        line_column: For reordered rows, the name of a first column with their lines in the source.
        restores_order: Whether the finished file is put in the order of that column.
        known_names: The columns for the classes that the model had at the start.
    """

    def __init__(
        self, path: Path, given: options.Writing, runner: Runner, table: Table, lines: int = 0
    ) -> None:
        encoder = runner.encoder
        self.path, self.encoder, self.lines = path, encoder, lines
        names = list(table.peek(SAMPLE_ROWS).columns) or encoder.columns
        self.keep = [find(name, names) for name in given.keep or []]
        self.line_column = [table.unit] * table.reordered
        self.where = table.where if table.files else int
        self.restores_order = table.reordered and not (table.files or vars(given).get("shuffle"))
        self.quantiles = runner.quantiles
        self.probabilities, self.intervals = given.probabilities, given.intervals
        self.decides, self.n_reasons = runner.alerts is not None, given.explain or 0
        self.file: IO[bytes] | None = None
        if self.probabilities and encoder.regression:
            raise ValueError("--probabilities is for classification; regression has --intervals")
        if self.intervals and not encoder.regression:
            raise ValueError("--intervals is for regression; classification has --probabilities")
        if self.intervals and "deviation" not in runner.outputs:
            raise ValueError("--intervals needs a model from --model kalman")
        self.known_names = self._names()

    @property
    def to_regular_file(self) -> bool:
        return self.path != STANDARD_OUTPUT and self.path.is_file()

    def write(self, block: Block, rows: Encoded, answers: Columns) -> None:
        """Write a block's rows. One that was skipped has an empty prediction."""
        if not len(rows.kept):
            return
        cells = np.full((len(rows.kept), len(self._names())), "", object)
        first = len(self.line_column) + len(self.keep)
        if self.line_column:
            cells[:, 0] = safe_cells([*map(self.where, block.lines[: len(cells)])])
        for i, name in enumerate(self.keep, len(self.line_column)):
            if name in block.columns:
                texts, codes = distinct(as_text(block.columns[name][: len(cells)]))
                cells[:, i] = safe_cells(texts)[codes]
        if answers:
            cells[rows.kept, first:] = self._answers(answers)
        if "unanswered" in answers:
            cells[np.flatnonzero(rows.kept)[answers["unanswered"]], first:] = ""
        text = as_csv(cells.tolist())
        with self._naming_failure():
            self.file = self.file or self._open()
            self.file.write(text)
            self.file.flush()
        self.lines += text.count(b"\n")

    def sync(self) -> None:
        """Make sure that the lines are on disk before a checkpoint counts them."""
        if self.file and self.to_regular_file:
            with self._naming_failure():
                os.fsync(self.file.fileno())

    def check_resumable(self) -> None:
        if (
            self.lines
            and self.path != STANDARD_OUTPUT
            and (self.path.is_file() or not self.path.exists())
        ):
            self._end_of_lines()

    def finish(self) -> None:
        """Give the classes that came late their columns, with probability 0 in earlier rows."""
        if self.probabilities and self.lines and self.to_regular_file:
            self._fit_columns()
        if self.restores_order and self.lines and self.to_regular_file:
            self._sort_lines()

    def close(self) -> None:
        if self.file and self.path != STANDARD_OUTPUT:
            with contextlib.suppress(OSError):
                self.file.close()
        self.file = None

    def _fit_columns(self) -> None:
        """Write the file again with a column for each class. Windows replaces no open file."""
        names = self._names()
        with self.path.open(encoding="utf-8", newline="") as old:
            if next(csv.reader(old)) == names:
                return
        self.close()
        with replacing(self.path) as new, self.path.open(encoding="utf-8", newline="") as old:
            new.write(as_csv([names]))
            for row in itertools.islice(csv.reader(old), 1, None):
                new.write(as_csv([(row + [row[-1] and "0.0"] * len(names))[: len(names)]]))

    def _sort_lines(self) -> None:
        self.close()
        with self.path.open(encoding="utf-8", newline="") as old:
            rows = csv.reader(old)
            lines = [(int(row[0]) if i else -1, as_csv([row])) for i, row in enumerate(rows)]
        if len({number for number, _ in lines}) < len(lines):
            say("warning", f"the source has grown, so the earlier lines in {self.path} have moved")
        with replacing(self.path) as new:
            new.writelines(line for _, line in sorted(lines))

    def _names(self) -> list[str]:
        targets = self.encoder.roles.target
        kinds = ["prediction", *(["deviation", "lower", "upper"] if self.intervals else [])]
        kinds += [f"quantile_{probability:g}" for probability in self.quantiles]
        added = [
            kind if len(targets) == 1 else f"{kind}_{name}" for kind in kinds for name in targets
        ]
        added += ["decision"] * self.decides
        added += [
            f"{kind}_{i + 1}" for i in range(self.n_reasons) for kind in ("reason", "contribution")
        ]
        added += [f"proba_{label}" for label in self.encoder.labels.values if self.probabilities]
        kept = [f"kept_{name}" if name in added + self.line_column else name for name in self.keep]
        return [name.replace("\n", " ") for name in safe_cells([*self.line_column, *kept, *added])]

    def _answers(self, answers: Columns) -> NDArray:
        prediction = answers["prediction"]
        if not self.encoder.regression:
            parts = [safe_cells(self.encoder.labels.values or [None])[prediction][:, None]]
            parts += [answers["decision"][:, None].astype(int).astype(str)] if self.decides else []
            parts += self._reasons(answers)
            if self.probabilities:
                parts.append(
                    over_known_classes(answers["proba"], self.encoder.n_outputs).astype(str)
                )
            return np.hstack(parts)
        parts = [self.encoder.with_offset(prediction)]
        if self.intervals:
            bounds = (self.encoder.with_offset(answers[name]) for name in ("lower", "upper"))
            parts += [answers["deviation"], *bounds]
        parts += [
            self.encoder.with_offset(answers["quantiles"][:, i]) for i in range(len(self.quantiles))
        ]
        return np.hstack([*(part.astype(str) for part in parts), *self._reasons(answers)])

    def _reasons(self, answers: Columns) -> list[NDArray]:
        """A table with fewer columns than were asked for leaves the last cells empty."""
        if not self.n_reasons:
            return []
        cells = np.full((len(answers["reasons"]), 2 * self.n_reasons), "", object)
        for row, leading in zip(cells, answers["reasons"], strict=True):
            row[: 2 * len(leading) : 2] = safe_cells([name.replace("\n", " ") for name in leading])
            row[1 : 2 * len(leading) : 2] = [f"{value:.4g}" for value in leading.values()]
        return [cells]

    def _open(self) -> IO[bytes]:
        if self.lines and self.to_regular_file:
            os.truncate(self.path, self._end_of_lines())
            self.finish()
            return self.path.open("ab")
        file = sys.stdout.buffer if self.path == STANDARD_OUTPUT else self.path.open("wb")
        file.write(b"" if self.lines else as_csv([self._names()]))
        return file

    def _end_of_lines(self) -> int:
        """Return where the lines end that the checkpoint knows of. Later ones are written again."""
        if self.path.is_file():
            with self.path.open("rb") as file:
                header = next(csv.reader([file.readline().decode(errors="replace")]), [])
                whole = sum(line.endswith(b"\n") for line in itertools.islice(file, self.lines))
                # Classes may have come since the header was written, and a half written one gone.
                fits = len(header) <= len(self.known_names) or self.probabilities
                same = all(a == b for a, b in zip(header, self.known_names, strict=False))
                if whole == self.lines and same and fits and header:
                    return file.tell()
        raise ValueError(f"{self.path} does not hold the {self.lines:,} predictions of this run")

    @contextlib.contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OSError(f"cannot write {self.path}: {error.strerror}") from None


def safe_cells(values: Sequence[object]) -> NDArray:
    """Return texts. One that a spreadsheet would run as a formula gets an apostrophe before it."""
    texts = ["" if value is None else str(value) for value in values]
    risky = tuple("=+-@\t\r")
    return np.array(
        [f"'{t}" if t.startswith(risky) and not is_number(t) else t for t in texts], object
    )


def as_csv(rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
