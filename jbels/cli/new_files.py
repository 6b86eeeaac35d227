"""What `jbels run` reads of a folder or a glob, given what its model has learned."""

import os

from jbels.cli import options
from jbels.cli.settings import limits_of, roles_of, stream_of
from jbels.data import intake, listing
from jbels.data.chaining import Selection
from jbels.data.encoding.encoder import first_rows
from jbels.data.encoding.matching import match_columns
from jbels.data.fingerprint import Fingerprint
from jbels.data.table import Table
from jbels.engine.runner import Runner
from jbels.evaluation.run import Run, SavedRun
from jbels.storage.checkpoint import Checkpoint

SKIPPED_ROWS = 4096


def choose(given: options.Run, runner: Runner | None) -> Selection | None:
    """Return the files to learn, or `None` if the source is a single one."""
    if not listing.is_many(given.source):
        return None
    paths = stream_of(given, given.source).paths()
    selection = _new_files(given, paths, runner.sources if runner else [])
    if not selection.paths:
        raise ValueError(f"the model has already learned every file of {given.source}")
    return selection


def choose_to_resume(given: options.Run, saved: Checkpoint) -> tuple[Selection | None, Checkpoint]:
    """Also return the run to go on with, which is a row earlier if its last was half written."""
    assert saved.runner
    sources = saved.runner.sources
    is_one_more = sources[-1].files and os.path.isfile(given.source)
    is_one_more = is_one_more and not reads_all(given, saved)
    if not (is_one_more or listing.is_many(given.source)):
        return None, saved
    paths = [given.source] if is_one_more else listing.files_of(given.source)
    if _were_sorted(saved):
        return _new_files(given, paths, sources[:-1]), saved
    try:
        selection = _new_files(given, paths, sources)
    except intake.ChangedFile:
        if saved.rewound is None:
            raise
        return choose_to_resume(given, saved.rewound)
    return _new_files(given, paths, sources[:-1]) if reads_all(given, saved) else selection, saved


def reads_all(given: options.Run, saved: Checkpoint) -> bool:
    """Tell whether a resumed run must read the files that it has learned again, to check them.

    A label may have come for one of their events, and shuffled or sorted rows are of all files at
    once.
    """
    return bool(given.labels or given.shuffle) or _were_sorted(saved)


def _were_sorted(saved: Checkpoint) -> bool:
    """Rows of many series that had to be sorted by time are counted for no file."""
    assert saved.runner
    source = saved.runner.sources[-1]
    in_files = sum(file.rows for file in source.files)
    return bool(saved.runner.encoder.roles.series) and source.rows > in_files


def resumed(
    given: options.Run, table: Table, saved: Checkpoint, selection: Selection
) -> tuple[Run, SavedRun]:
    """Go on with a table that has only the files which are left."""
    assert saved.runner and saved.run
    runner, sample, last = saved.runner, table.peek(1), saved.runner.sources[-1]
    names = match_columns(runner.encoder, table, True, roles_of(given)) if len(sample) else {}
    if len(sample) and last.rows and not last.files:
        runner.sources.append(Fingerprint.of(table.name, first_rows(table)))
    table.notices.insert(0, _about(selection, table.name))
    skip_learned_rows(table, selection)
    return Run(runner, saved.run.progress, names), saved.run


def skip_learned_rows(table: Table, selection: Selection | None) -> None:
    left = selection.begun.rows if selection and selection.begun else 0
    while left and (block := table.take(min(left, SKIPPED_ROWS))):
        left -= len(block)


def _about(selection: Selection, name: str) -> str:
    match selection.paths:
        case []:
            return f"{name} has nothing new"
        case [path]:
            return f"reading {'the new rows of ' * bool(selection.begun)}{path}"
    first, *_, last = selection.paths
    return f"reading {len(selection.paths):,} files, from {first} to {last}"


def _new_files(given: options.Run, paths: list[str], sources: list[Fingerprint]) -> Selection:
    opener = stream_of(given, given.source).opener(limits_of(given))
    return intake.new_files(paths, sources, opener)
