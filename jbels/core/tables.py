"""Rows of figures as text for a terminal, and as HTML for a notebook."""

import html
import math
from collections.abc import Mapping, Sequence


def text_table(rows: Sequence[Mapping[str, object]]) -> str:
    lines = _lines(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_table(rows: Sequence[Mapping[str, object]], caption: str = "") -> str:
    head, *body = ([html.escape(text) for text in line] for line in _lines(rows))
    lines = [f"<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead>"]
    lines += [f"<tr><td>{'</td><td>'.join(line)}</td></tr>" for line in body]
    return f"<table><caption>{html.escape(caption)}</caption>{''.join(lines)}</table>"


def _lines(rows: Sequence[Mapping[str, object]]) -> list[list[str]]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [[*map(cell, names)], *([cell(row.get(name)) for name in names] for row in rows)]


def cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return "".join(c if c.isprintable() else "?" for c in str(value))
