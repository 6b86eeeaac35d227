"""Tell the format of a text from its first lines."""

import re
import unicodedata

from jbels.data.formats import libsvm
from jbels.data.formats.header import is_value
from jbels.data.formats.text import HEAD_LINES

# Formats that are not read, and would pass for CSV, by a pattern that most of their lines fit.
FOREIGN = {
    "Vowpal Wabbit's format": (
        r"[-+.,:\d ]* \|\w|[-+.,:\d ]*+(?>'?\w++|) ?\|\w* +[^\W\d][^\s|:]*:[-+.\d]"
    ),
    "libffm's format": r"[-+]?[\d.]+(?>(\s+\d+:\d+:[-+.\de]+)+)$",
    "XML or HTML": r"<[?!/]?[a-zA-Z][^,;]*>$",
}
JSON_OBJECT = re.compile(r'(\[\s*)?\{\s*("|\}|$)')
JSON_ARRAY = re.compile(r'\[[\s\[]*+("|[-\d][-+.\deE]*\s*,|null|true|false|NaN)')


def is_text(head: str) -> bool:
    odd = [c for c in head[:2000] if unicodedata.category(c) in ("Cc", "Co", "Cn")]
    return sum(not c.isspace() and c != "\x1b" for c in odd) <= 1 + len(head[:2000]) / 30


def recognise(head: str) -> str:
    """Return one of the formats that are read, or refuse another by its name."""
    lines = [line.strip() for line in head.split("\n", HEAD_LINES)[:-1] if line.strip()]
    content = [line for line in lines if not line.startswith(("%", "#", "```"))][:20]
    if not content and lines and lines[0].startswith("%"):
        return "arff"
    if any(re.match(r"@(relation|attribute)\b", line, re.IGNORECASE) for line in content[:5]):
        return "arff"
    objects = sum(line.startswith('{"') and line.endswith("}") for line in content)
    if JSON_OBJECT.match("\n".join(content[:2])) or 2 * objects > max(len(content), 2):
        return "jsonl"
    if JSON_ARRAY.match("\n".join(content[:3])):
        return "jsonl"
    for name, pattern in FOREIGN.items():
        if 2 * sum(bool(re.match(pattern, line[:1000])) for line in content) > len(content):
            raise ValueError(f"it is in {name}, which jbels does not read (see --format)")
    pairs = sum(bool(libsvm.LINE.match(line)) for line in content)
    alone = sum(len(line.partition("#")[0].split()) == 1 for line in content)
    return "libsvm" if pairs and 2 * (pairs + alone) > len(content) else "csv"


def suffices(head: str) -> bool:
    """Tell whether the first lines of a slow pipe hold a row, and not just a title or a header."""
    lines = [line for line in head.split("\n") if line.strip() and not line.startswith("#")]
    try:
        if not lines or recognise(head) != "csv":
            return bool(lines)
    except ValueError:
        return True
    cells = [re.split(r"[,;\t| ]", line) for line in lines]
    same_width = len(lines) > 1 and all(re.search("[,;\t|]", line) for line in lines[-2:])
    return same_width or 2 * sum(map(is_value, cells[-1])) >= len(cells[-1])
