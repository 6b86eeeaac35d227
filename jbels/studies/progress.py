"""A progress bar for a terminal and for a notebook."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from jbels.studies.recording import Advance


def new_bar(wanted: bool | None) -> Progress:
    """By default there is a bar in a terminal, and in a notebook that has widgets."""
    console = Console(stderr=True)
    if wanted is None:
        wanted = console.is_terminal or (console.is_jupyter and "ipywidgets" in sys.modules)
    # Before version 14.3, rich ends even a disabled bar with an empty line.
    console.quiet = not wanted
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    return Progress(
        *columns, console=console, transient=True, disable=not wanted, redirect_stdout=False
    )


@contextlib.contextmanager
def progress_bar(text: str, total: int, wanted: bool | None) -> Iterator[Advance]:
    with new_bar(wanted) as bar:
        task = bar.add_task(text, total=total)
        yield lambda rows: bar.advance(task, rows)
