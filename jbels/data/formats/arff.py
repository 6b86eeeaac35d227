"""ARFF, dense and sparse, as Weka and MOA write it."""

import dataclasses
import datetime
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from jbels.data.encoding.timestamps import FIRST_SHORT_YEAR
from jbels.data.formats.delimited import split_regular
from jbels.data.formats.text import Lines
from jbels.data.limits import Limits
from jbels.data.table import BLOCK_VALUES, IDLE, Block, Table, as_text, block_of_texts, miscount

# Repeated groups are atomic, and not possessive: before 3.11.5, Python matches those wrongly.
QUOTED = r"""'(?>(?:[^'\\]|\\.)*)'|"(?>(?:[^"\\]|\\.)*)\""""
NAME = rf"(?>{QUOTED}|[^\s{{]+)"
ATTRIBUTE = re.compile(rf"@attribute\s+({NAME})\s*(\S.*)", re.IGNORECASE)
# The start of a declaration that has no type yet, or lists its values.
CONTINUABLE = re.compile(rf"@attribute(\s+{NAME})?\s*(\{{|$)", re.IGNORECASE)
UNCOMMENTED = re.compile(rf"(?>(?:(?<![^{{,\s])(?:{QUOTED})|[^%])*)")
# A value, after its index in a sparse row, up to the next separator or comment.
CELL = re.compile(rf"""[ ]*+((?>\d++\s++|)(?:{QUOTED}|[^,\t%]*+))[ ]*+(\s*+,|\t|%.*|$)""")
# What is in a pair of braces, and what follows them apart from a comment.
BRACES = re.compile(rf"\{{((?>(?:(?<=[{{,\s])(?:{QUOTED})|[^}}%])*))\}}[\s,;]*+([^%]*+)")
KINDS = {"numeric": "number", "real": "number", "integer": "number", "date": "date", "string": None}
ZONE = re.compile(r" [A-Z]{3,5}$")
# Java's fields, by their whole text or else by their letter.
JAVA_DATE = {
    "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j", "H": "%H",
    "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "EEEE": "%A", "E": "%a", "X": "%z",
    "Z": "%z", "z": "%z", "Y": "%Y", "k": "%H", "K": "%I",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Attribute:
    kind: str | None
    values: list[str]
    date_format: str = ""

    @property
    def zero(self) -> str | None:
        """The value that a sparse row leaves out."""
        return self.values[0] if self.values else "0" if self.kind == "number" else None


def read(runs: Iterator[Lines], limits: Limits) -> Table:
    attributes: dict[str, Attribute] = {}
    declaration, start = "", 0
    for run in runs:
        for number, line in run.numbered():
            line = UNCOMMENTED.findall(line)[0].strip()
            if not line or line.lower().startswith("@relation"):
                continue
            is_open = CONTINUABLE.match(declaration) and not declaration.endswith("}")
            if is_open and not line.lower().startswith(("@attribute", "@data")):
                declaration += f"\t{line}"
                limits.enforce_line(len(declaration), start)
                continue
            if declaration:
                name, attribute = _declaration(declaration, start)
                if attributes.setdefault(name, attribute) is not attribute:
                    raise ValueError(f"line {start}: the attribute {name!r} is declared twice")
                limits.enforce_columns(len(attributes))
            if line.lower().startswith("@data") and attributes:
                rest = itertools.chain([run.after(number + 1 - run.first)], runs)
                return Table(
                    _blocks(rest, attributes),
                    null_texts=frozenset("?"),
                    kinds={name: a.kind for name, a in attributes.items() if a.kind},
                    categories={name: list(a.values) for name, a in attributes.items() if a.values},
                )
            declaration, start = line, number
    raise ValueError("the ARFF header has no @data line")


def _declaration(line: str, number: int) -> tuple[str, Attribute]:
    if not (match := ATTRIBUTE.match(line)):
        raise ValueError(f"line {number}: expected @attribute NAME TYPE, not {line[:40]!r}")
    name, kind = _unquoted(match[1]), match[2]
    if (braces := BRACES.match(kind)) and (cells := _cells(braces[1])) is not None:
        if braces[2]:
            raise ValueError(f"line {number}: {braces[2][:40]!r} follows the values of {name!r}")
        return name, Attribute("category", [_unquoted(cell) for cell in cells if cell])
    if kind.startswith("{"):
        raise ValueError(
            f"line {number}: a brace or a quote in the values of {name!r} is not closed"
        )
    word = re.split(r"[\s\[(]", kind, maxsplit=1)[0]
    if word.lower() not in KINDS:
        raise ValueError(f"line {number}: attribute {name!r} has the unknown type {kind[:40]!r}")
    pattern, written = "", re.match(rf"\s*({QUOTED}|.*)", kind[len(word) :])
    if word.lower() == "date" and written:
        pattern = _date_pattern(_unquoted(written[1].strip()), number)
    return name, Attribute(KINDS[word.lower()], [], pattern)


def _date_pattern(java: str, number: int) -> str:
    def translated(part: re.Match) -> str:
        if part[2] is None:
            return part[1]
        if part[2] not in JAVA_DATE and part[0] != "T":
            raise ValueError(f"line {number}: {part[0]!r} in a date's format is not understood")
        return JAVA_DATE.get(part[0]) or JAVA_DATE.get(part[2], "T")

    pattern = re.sub(r"'([^']*)'|([A-Za-z])\2*", translated, java)
    # Without AM or PM, "hh" is a common slip for "HH".
    return pattern if "%p" in pattern else pattern.replace("%I", "%H")


def _unquoted(cell: str) -> str:
    if not re.fullmatch(QUOTED, cell):
        return cell
    escapes = {"n": "\n", "t": "\t", "r": "\r"}
    return re.sub(r"\\(.)", lambda match: escapes.get(match[1], match[1]), cell[1:-1])


def _cells(line: str) -> list[str] | None:
    """Split a line at commas or tabs, keeping the quotes. Return `None` if they do not pair."""
    if not re.search(r"""['"%\t]""", line):
        return [cell.strip() for cell in line.split(",")]
    cells, position = [], 0
    while match := CELL.match(line, position):
        cells.append(match[1].strip())
        if cells[-1].startswith(("'", '"')) and not re.fullmatch(QUOTED, cells[-1]):
            break
        if (match[2].strip(" ") != "\t" and not match[2].endswith(",")) or match[2].startswith("%"):
            return cells
        position = match.end()
    return None


def _blocks(runs: Iterator[Lines], attributes: dict[str, Attribute]) -> Iterator[Block]:
    names, zeros = list(attributes), [attribute.zero for attribute in attributes.values()]
    for run in runs:
        if not run.text:
            yield IDLE
        elif not re.search(r"""['"%{]""", run.text) and (block := split_regular(run, names, ",")):
            yield _with_iso_dates(block, attributes)
        else:
            stripped = ((number, line.strip()) for number, line in run.numbered())
            # A spreadsheet saves an empty row as its commas.
            lines = (pair for pair in stripped if not re.fullmatch(r"[,\s]*+(%.*)?", pair[1]))
            while batch := list(itertools.islice(lines, BLOCK_VALUES // len(names) + 1)):
                rows = [_row(line, zeros) for _, line in batch]
                block = block_of_texts(names, rows, [number for number, _ in batch])
                yield _with_iso_dates(block, attributes)


def _row(line: str, zeros: list[str | None]) -> list[str | None] | str:
    braces = BRACES.match(line)
    cells = _cells(braces[1] if braces else line)
    if cells is None:
        return "a quote is not closed, or text follows it"
    if re.fullmatch(r"\{[\d.]+\}", braces[2].strip() if braces else cells[-1]):
        return "it ends with a weight in braces; make that an attribute, and name it with --weight"
    if braces and braces[2]:
        return f"{braces[2][:40]!r} follows its closing brace"
    if not braces:
        cells = line.split() if len(cells) == 1 < len(zeros) else cells
        if len(cells) < len(zeros) or any(cells[len(zeros) :]):
            return miscount(len(cells), len(zeros))
        return [_unquoted(cell) for cell in cells[: len(zeros)]]
    row = zeros.copy()
    for cell in filter(None, cells):
        entry = re.fullmatch(r"([0-9]{1,9})\s+(.+)", cell)
        if not entry or int(entry[1]) >= len(row):
            return f"{cell[:40]!r} is not an index below {len(row)} and a value"
        row[int(entry[1])] = _unquoted(entry[2])
    return row


def _with_iso_dates(block: Block, attributes: dict[str, Attribute]) -> Block:
    def iso(text: str | None, pattern: str) -> str | None:
        zone = ZONE.search(text or "") if pattern.endswith("%z") else None
        if text and zone:
            text, pattern = text[: zone.start()], pattern.removesuffix("%z").rstrip()
        try:
            time = datetime.datetime.strptime((text or "").strip(), pattern)
            if "%y" in pattern and time.year >= FIRST_SHORT_YEAR + 100:
                time = time.replace(year=time.year - 100)
            return time.isoformat() + (zone[0] if zone else "")
        except (ValueError, re.error):
            # The encoder knows missing values and more forms, and names what it cannot read.
            return text and text + (zone[0] if zone else "")

    for name, attribute in attributes.items():
        if attribute.date_format:
            written = as_text(block.columns[name]).to_pylist()
            texts = [iso(text, attribute.date_format) for text in written]
            block.columns[name] = pa.array(texts, pa.string())
    return block
