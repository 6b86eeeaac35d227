"""Progress bars and tables, for a terminal and for a notebook."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from jbels.studies.recording import Advance


@contextlib.contextmanager
def progress_bar(text: str, total: int, wanted: bool | None) -> Iterator[Advance]:
    """By default there is a bar in a terminal, and in a notebook that has widgets."""
    console = Console(stderr=True)
    if wanted is None:
        wanted = console.is_terminal or (console.is_jupyter and "ipywidgets" in sys.modules)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not wanted) as bar:
        task = bar.add_task(text, total=total)
        yield lambda rows: bar.advance(task, rows)


def as_text(rows: list[dict[str, Any]]) -> str:
    """Return rows as aligned columns under their keys."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "".join(c if c.isprintable() else "?" for c in str(value))
