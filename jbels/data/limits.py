"""Bounds on what a source may hold, so that a wrong file fails quickly and not out of memory."""

import dataclasses

from jbels.core.checks import check_count


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Each field is also an option of the command line, such as `--max-columns`.

    >>> Limits(max_classes=5000).max_columns
    100000

    Attributes:
        max_columns: Columns of a source, and features after encoding.
        max_classes: Classes of a target.
        max_line_mb: The length of a line, in millions of characters.
        max_model_mb: The size of a learner's state, in megabytes.
        max_unpacked_mb: What a workbook unpacks to, and a compressed file that grows more than a
            hundredfold.
    """

    max_columns: int = 100_000
    max_classes: int = 1000
    max_line_mb: int = 64
    max_model_mb: int = 4000
    max_unpacked_mb: int = 1000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_count(name, value)

    def enforce(self, name: str, value: float, subject: str, advice: str = "") -> None:
        """Refuse a value past the limit `name`. `subject` has a `{}` for the limit."""
        if value > (limit := getattr(self, name)):
            option = "--" + name.replace("_", "-")
            raise ValueError(
                f"{subject.format(f'{limit:,}')}; {advice}raise the limit with {option} "
                f"(in Python, Limits({name}=))"
            )

    def enforce_columns(self, count: int) -> None:
        self.enforce("max_columns", count, "there are over {} columns")

    def enforce_unpacked(self, size: int) -> None:
        self.enforce("max_unpacked_mb", size / 1e6, "it unpacks to over {} MB")

    def enforce_line(self, length: int, line: int) -> None:
        self.enforce("max_line_mb", length / 1e6, f"line {line} is longer than {{}} MB")


# For work on a model that has been let grow to its size already.
UNLIMITED = Limits(max_model_mb=2**62)
