"""Read a CSV file of numeric features and one column of labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

# Float32 has about seven digits. A column that spends more than four on its offset is shifted.
OFFSET_OVER_SPREAD = 1e4


def read_csv(
    path: Path, target: str | None, regression: bool, limit: int | None
) -> tuple[NDArray, NDArray]:
    """Return float64 features and the labels; an empty label is `None`, or NaN in regression.

    Raises:
        ValueError: With a message that names the file and, where there is one, line and column.
    """
    try:
        names, has_header = _header(path)
        target_index = _find_target(names, target)
        features, labels, n_rows = [], [], 0
        for batch in _batches(path, len(names), has_header):
            batch = batch.slice(0, None if limit is None else limit - n_rows)
            columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            first_line = n_rows + 1 + has_header
            label = columns.pop(target_index)
            if regression:
                label = pc.if_else(pc.equal(label, ""), "nan", label)
                label = _numbers(label, names[target_index], first_line)
            labels.append(label)
            feature_names = names[:target_index] + names[target_index + 1 :]
            pairs = zip(columns, feature_names, strict=True)
            features.append(np.column_stack([_numbers(*pair, first_line) for pair in pairs]))
            n_rows += len(batch)
            if n_rows == limit:
                break
        if n_rows == 0:
            raise ValueError("there is a header but no rows")
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    ys = np.concatenate(labels) if regression else _labels(pa.chunked_array(labels))
    return _without_large_offsets(np.concatenate(features)), ys


def _header(path: Path) -> tuple[list[str], bool]:
    options = pyarrow.csv.ParseOptions(invalid_row_handler=lambda row: "skip")
    with pyarrow.csv.open_csv(path, parse_options=options) as reader:
        names = [name.strip() for name in reader.schema.names]
    if len(names) < 2:
        raise ValueError("found one column; a stream needs features and a target, between commas")
    positions = [str(i) for i in range(len(names))]
    is_data = all(map(_is_number, names)) and names != positions
    return (positions, False) if is_data else (names, True)


def _find_target(names: list[str], target: str | None) -> int:
    if target is None:
        return len(names) - 1
    if target not in names:
        listed = ", ".join(names if len(names) <= 30 else [*names[:20], "...", *names[-5:]])
        raise ValueError(f"there is no column {target!r}; the columns are {listed}")
    return names.index(target)


def _batches(path: Path, n_columns: int, has_header: bool) -> Iterator[pa.RecordBatch]:
    """Yield the rows as text, so that no guess at a type can fail later in the file."""
    names = [str(i) for i in range(n_columns)]
    with pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ) as reader:
        for i, batch in enumerate(reader):
            yield batch.slice(int(has_header and i == 0))


def _numbers(column: pa.Array, name: str, first_line: int) -> NDArray[np.float64]:
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        i, text = next((i, t) for i, t in enumerate(column.to_pylist()) if not _is_number(t))
        problem = f"{text[:40]!r} is not a number" if text else "the value is missing"
        raise ValueError(f"line {first_line + i}, column {name!r}: {problem}") from None


def _is_number(text: str) -> bool:
    try:
        pa.scalar(text).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _labels(column: pa.ChunkedArray) -> NDArray:
    """Return whole numbers as such, so that 10 sorts after 2, and other labels as written."""
    encoded = column.combine_chunks().dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    whole = all(
        text.removeprefix("-").isdecimal() and str(int(text)) == text for text in texts if text
    )
    values = [(int(text) if whole else text) if text else None for text in texts]
    return np.array(values, None if all(texts) else object)[encoded.indices.to_numpy()]


def _without_large_offsets(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shift columns such as Unix timestamps, whose differences float32 would round away."""
    first = x[:1000][np.isfinite(x[:1000]).all(axis=1)]
    if len(first):
        low, middle, high = np.percentile(first, [1, 50, 99], axis=0)
        x -= np.where(
            (high > low) & (np.abs(middle) > OFFSET_OVER_SPREAD * (high - low)), middle, 0
        )
    return x
