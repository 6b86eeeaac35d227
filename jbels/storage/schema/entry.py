"""How one class is stored."""

from collections.abc import Mapping


class Entry:
    """A class, and the names of its fields on disk.

    Attributes:
        attributes: The attribute behind each name on disk.
        absent: By name on disk, the value for a file that lacks the field, or a class that makes
            it. In a state it is a number, which fills the field's array, or every array of the
            record that it holds.
    """

    def __init__(self, kind: type, names: str = "", absent: Mapping[str, object] = {}) -> None:
        pairs = [name.partition("=") for name in names.split()]
        self.kind, self.absent = kind, absent
        self.attributes = {n: n for n in absent} | {n: attribute or n for n, _, attribute in pairs}
