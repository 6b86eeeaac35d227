"""Find the table among the rows that people make: its titles, its header, and its totals."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator

from jbels.data.encoding.numbers import is_missing, is_number
from jbels.data.encoding.timestamps import looks_like_date
from jbels.data.table import Block, as_text

Row = list[str]
TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|average|mean", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Header:
    """The names of the columns, and the line on which the rows begin."""

    names: list[str]
    first_line: int
    notices: list[str]


def filled(row: Row) -> int:
    """Return the length of a row without the empty cells at its end."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def find_header(head: dict[int, Row], named: bool | None, end: int) -> Header:
    """`head` has the first rows by their lines, and `end` is the line after them.

    `named` is whether there is a header, if the user has said.
    """
    lines = [*(line for line, row in head.items() if filled(row)), end]
    if not (rows := [[cell.strip() for cell in head[line]] for line in lines[:-1]]):
        raise ValueError("it has no values")
    usual = _usual_length(rows)
    width = max(filled(row) for row in rows if len(row) == usual)
    first = next(
        i for i, row in enumerate(rows) if filled(row) >= width and not _is_remark(row, usual)
    )
    width = max(width, filled(rows[first]))
    body = [row + [""] * width for row in rows[first + 1 :] if len(row) >= width]

    titled = _is_header(rows[first][:width], body)
    if not titled and first and named is not False and _names_all_but_one(rows[first - 1], width):
        # R writes no name over its row names.
        first, titled = first - 1, True
        rows[first] = ["", *rows[first]]
    notices, names = [], [str(i) for i in range(width)]
    if titled if named is None else named:
        names, start = _unique(rows[first][:width]), first + 1
        if named is None and _is_second_header(rows[start : start + 1], body[1:], width):
            notices.append(
                f"line {lines[start]} was taken for units or a second header, and skipped"
            )
            start += 1
    else:
        while first and (_mostly_values(rows[first - 1]) or len(rows[first - 1]) == usual):
            first -= 1
        start = first
        if named is None:
            notices.append("no header was found, so columns are numbered from 0 (see --header)")
    if first:
        notices.append(f"the text above line {lines[first]} was taken for a title, and skipped")
    return Header(names, lines[start], notices)


def noticing_totals(blocks: Iterator[Block], notices: list[str]) -> Iterator[Block]:
    """Pass the blocks on. A last row that is called a total may yet be data, so it is kept."""
    last = None
    for block in blocks:
        last = block if len(block) else last
        yield block
    if last is not None:
        for column in list(last.columns.values())[:2]:
            *others, text = (cell or "" for cell in as_text(column).to_pylist())
            if TOTAL.fullmatch(text.strip(" :")) and text not in others:
                notices.append(
                    f"line {last.lines[-1]} looks like a row of totals, and was read as data; "
                    "delete it, or stop before it with --limit"
                )


def is_value(cell: str) -> bool:
    return is_number(cell, words=False) or looks_like_date(cell)


def _usual_length(rows: list[Row]) -> int:
    """Return the commonest length; the longer wins a tie."""
    return max(collections.Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])[0]


def _is_remark(row: Row, usual: int) -> bool:
    return row[0].startswith("#") and len(row) != usual


def _mostly_values(row: Row) -> bool:
    return 2 * sum(map(is_value, row)) > filled(row)


def _names_all_but_one(row: Row, width: int) -> bool:
    return len(row) == filled(row) == width - 1 > 1 and not any(map(is_value, row))


def _value_columns(body: list[Row], width: int) -> list[int]:
    """Return the columns that hold mostly numbers or dates."""

    def holds_values(i: int) -> bool:
        cells = [row[i] for row in body[:20] if not is_missing(row[i])]
        return 2 * sum(map(is_value, cells)) > len(cells)

    return [i for i in range(width) if holds_values(i)]


def _is_header(row: Row, body: list[Row]) -> bool:
    values = _value_columns(body, len(row))
    if any(not is_value(row[i]) and not is_missing(row[i]) for i in values):
        return True
    texts = sorted(set(range(len(row))) - set(values))
    recurs = any(row[i] == other[i] for i in texts for other in body)
    numbers = [cell for cell in row if is_value(cell)]
    if not numbers:
        return not recurs and not values
    if not all(cell.isascii() and cell.isdigit() for cell in numbers) or recurs:
        return False
    # Names that are numbers count up in even steps, as positions and wavelengths do.
    steps = {float(b) - float(a) for a, b in itertools.pairwise(numbers)}
    if len(numbers) == len(row):
        whole = all(other[i].isdigit() for other in body for i in values)
        return steps == {1} and numbers[0] in "01" and (len(row) > 3 or not whole) and bool(body)
    return len(steps) == 1 and min(steps) > 0 and (len(body) >= 20 or numbers[0] == "0")


def _is_second_header(rows: list[Row], body: list[Row], width: int) -> bool:
    values = _value_columns(body, width)
    cells = [row[i] for row in rows for i in values if i < len(row) and not is_missing(row[i])]
    # One word may be a value among numbers, unless the row has nothing else.
    least = min(2, len(values), sum(bool(cell) for row in rows for cell in row))
    return len(cells) >= least > 0 and not any(re.match(r"\W?\d", c) for c in cells)


def _unique(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for i, name in enumerate(names):
        name = (name.removeprefix("#").strip() if i == 0 else name) or f"Unnamed: {i}"
        candidates = itertools.chain([name], (f"{name}.{n}" for n in itertools.count(1)))
        taken[next(candidate for candidate in candidates if candidate not in taken)] = None
    return list(taken)
