"""Print for people. Text from a file cannot steer the terminal."""

import sys
import textwrap


def say(kind: str, message: object) -> None:
    """Print one line to standard error."""
    line = printable(" ".join(str(message).split()), stand_in=" ")
    print(f"jbels: {kind}: {line}", file=sys.stderr)


def print_lines(lines: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in lines)
    for label, value in lines:
        indent = f"  {label:<{width}}  "
        print(textwrap.fill(value, 100, initial_indent=indent, subsequent_indent=" " * len(indent)))


def printable(text: str, stand_in: str = "?") -> str:
    return "".join(c if c.isprintable() else stand_in for c in text)
