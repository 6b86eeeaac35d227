"""The rows of a table that is one JSON value, in any of the orientations that pandas writes."""

from typing import Any

# Beside "data", the keys of pandas's "split" and "table".
WRAPPING = {"data", "columns", "index", "schema"}


def holds_rows(value: Any) -> bool:
    """Tell a whole table from one row of it."""
    if isinstance(value, list):
        return _all_of(value, dict | list)
    if not isinstance(value, dict):
        return False
    parts = [*value.values()]
    by_key = _all_of(parts, dict) and all(part.keys() == parts[0].keys() for part in parts)
    by_index = _all_of(parts, list) and len({*map(len, parts)}) == 1
    return by_key or by_index or _wrapped(value) is not None


def rows_of(value: Any) -> list[Any]:
    """Return objects, or arrays of which the first may be a header."""
    if isinstance(value, list):
        return value
    if not holds_rows(value):
        return [value]
    if (rows := _wrapped(value)) is not None:
        names = value.get("columns")
        if not _all_of(rows, list) or not _all_of(names, str):
            return rows
        return [
            dict(zip(names, row, strict=True)) if len(row) == len(names) else row for row in rows
        ]
    first = next(iter(value.values()))
    keys = [*first] if isinstance(first, dict) else range(len(first))
    # Rows are called by numbers or dates, and there are more of them.
    if isinstance(first, dict) and (_numbered(value), len(value)) > (_numbered(first), len(first)):
        return [*value.values()]
    return [{name: column[key] for name, column in value.items()} for key in keys]


def _wrapped(value: dict[str, Any]) -> list[Any] | None:
    """Return the one list of rows in an object such as `{"count": 2, "items": [...]}`."""
    if value.keys() <= WRAPPING and _all_of(value.get("data"), dict | list):
        return value["data"]
    lists = [part for part in value.values() if isinstance(part, list)]
    return lists[0] if len(lists) == 1 and len(lists[0]) > 1 and _all_of(lists[0], dict) else None


def _all_of(items: object, kind: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(i, kind) for i in items)


def _numbered(keys: dict[str, Any]) -> bool:
    return all(key[:1].isdigit() for key in keys)
