"""The result of a test-then-train run."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report:
    """What `jbels.evaluate` returns. Shares run from 0 to 1, and an undefined one is NaN.

    Attributes:
        config: The learner's config.
        state: The learner after the last row. Its class indices point into `labels`.
        labels: The classes, in the order of `confusion`, `precision` and `recall`.
        predictions: Each row's prediction, made before its label was seen.
        rows: Rows in the stream.
        labelled_rows: Rows with a label, which are those that are scored.
        skipped: Rows that were predicted but could not be learned.
        accuracy_after_warmup: The accuracy without the first `warmup_rows` rows.
        kappa: Cohen's kappa.
        kappa_temporal: The share of the no-change baseline's errors that the learner avoids.
        confusion: Counts, with a row for each true class and a column for each predicted one.
        no_change_accuracy: The accuracy of repeating the last label.
        majority_accuracy: The accuracy of the most frequent label so far.
        window_rows: Up to about 2,000 evenly spread points of the stream, as rows read.
        window_accuracy: The accuracy over the sliding window that ends at each of them.
        rows_per_second: The speed of predicting and learning alone.
        compile_seconds: The time spent compiling.
    """

    config: Any
    state: Any
    labels: NDArray
    predictions: NDArray
    rows: int
    labelled_rows: int
    skipped: int
    accuracy: float
    warmup_rows: int
    accuracy_after_warmup: float
    kappa: float
    kappa_temporal: float
    macro_f1: float
    balanced_accuracy: float
    confusion: NDArray[np.int64]
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    no_change_accuracy: float
    majority_accuracy: float
    window_rows: NDArray[np.int64]
    window_accuracy: NDArray[np.float64]
    rows_per_second: float
    compile_seconds: float

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the config as plain JSON values; NaN becomes `None`."""
        bulky = ("config", "state", "predictions", "window_rows", "window_accuracy")
        names = [field.name for field in dataclasses.fields(self) if field.name not in bulky]
        figures = {name: _plain(getattr(self, name)) for name in names}
        config = {name: _plain(value) for name, value in vars(self.config).items()}
        return {"model": type(self.config).__name__.lower(), **figures, "config": config}

    def __repr__(self) -> str:
        shown = ("accuracy", "kappa", "kappa_temporal", "no_change_accuracy")
        figures = ", ".join(f"{name}={getattr(self, name):.4f}" for name in shown)
        return f"Report({type(self.config).__name__}, rows={self.rows}, {figures})"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
