"""Tell from the first lines of a CSV file its separator, its header and where its rows begin."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator

from jbels.data.encoding.dates import looks_like_date
from jbels.data.encoding.numbers import is_missing, is_number
from jbels.data.formats.text import HEAD_LINES

# On a tie the earlier wins: decimal commas can make semicolon files look comma-separated.
DELIMITERS = ("\t", ";", "|", ",")
Row = list[str]


@dataclasses.dataclass(frozen=True)
class Dialect:
    """`skip` counts the lines before the first row, the header's among them."""

    delimiter: str
    names: list[str]
    skip: int
    notices: list[str]


def records(lines: list[str], delimiter: str) -> Iterator[tuple[int, int, Row]]:
    """Yield each record with the index of its first line, and of the line after its last."""
    # The module's limit on a field is global. `Limits.max_line_mb` is the one that counts here.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    for row in reader:
        yield start, reader.line_num, row
        start = reader.line_num


def filled(row: Row) -> int:
    """Return the length of a row without the empty cells at its end."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def sniff(head: str, delimiter: str | None, header: bool | None) -> Dialect:
    lines = head.split("\n", HEAD_LINES)[:-1]
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        delimiter, lines[0] = delimiter or declared[1], ""
    delimiter = delimiter or _best_delimiter(lines)
    found = [record for record in records(lines, delimiter) if filled(record[2])]
    if not found:
        raise ValueError("it has no values")
    rows = [[cell.strip() for cell in row] for _, _, row in found]
    usual = _usual_length(rows)[0]
    width = max(filled(row) for row in rows if len(row) == usual)
    first = next(
        i for i, row in enumerate(rows) if filled(row) >= width and not _is_remark(row, usual)
    )
    width = max(width, filled(rows[first]))
    body = [row + [""] * width for row in rows[first + 1 :] if len(row) >= width]

    titled = _is_header(rows[first][:width], body)
    if not titled and first and header is not False and _names_all_but_one(rows[first - 1], width):
        # R writes no name over its row names.
        first, titled = first - 1, True
        rows[first] = ["", *rows[first]]
    notices, names = [], [str(i) for i in range(width)]
    if titled if header is None else header:
        names, skip = _unique(rows[first][:width]), found[first][1]
        if header is None and _is_second_header(rows[first + 1 : first + 2], body[1:], width):
            skip = found[first + 1][1]
            notices.append(f"line {skip} was taken for units or a second header, and skipped")
    else:
        while first and (_mostly_values(rows[first - 1]) or len(rows[first - 1]) == usual):
            first -= 1
        skip = found[first][0]
        if header is None:
            notices.append("no header was found, so columns are numbered from 0 (see --header)")
    if first:
        notices.append(
            f"the text above line {found[first][0] + 1} was taken for a title, and skipped"
        )
    return Dialect(delimiter, names, skip, notices)


def is_value(cell: str) -> bool:
    return is_number(cell, words=False) or looks_like_date(cell)


def _best_delimiter(lines: list[str]) -> str:
    def regularity(delimiter: str) -> float:
        rows = [row for _, _, row in records(lines, delimiter) if filled(row)]
        length, count = _usual_length([row for row in rows if len(row) > 1] or [[]])
        return count / len(rows) if length > 1 else 0

    shares = {delimiter: regularity(delimiter) for delimiter in DELIMITERS}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > 0.2 else " " if regularity(" ") > 0.8 else ","


def _usual_length(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest length and its count; the longer wins a tie."""
    return max(collections.Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])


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
    return len(cells) >= min(2, len(values)) > 0 and not any(re.match(r"\W?\d", c) for c in cells)


def _unique(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for i, name in enumerate(names):
        name = (name.removeprefix("#").strip() if i == 0 else name) or f"Unnamed: {i}"
        candidates = itertools.chain([name], (f"{name}.{n}" for n in itertools.count(1)))
        taken[next(candidate for candidate in candidates if candidate not in taken)] = None
    return list(taken)
