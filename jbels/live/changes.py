"""What items have done to a live model's rows, and the labels that a replay puts right."""

from typing import Literal, NamedTuple

from jbels.live.items import Item

# A row has come, has a label that is held, or is learned: with its own label, or the default.
ChangeKind = Literal["event", "held", "label", "default"]


class Change(NamedTuple):
    """`item` has brought it about, and may be another row's. `number` is that of a `Ticket`."""

    item: Item
    kind: ChangeKind
    id: str | None
    number: int
    label: object


class Correction(NamedTuple):
    """The right label of the row with this `id` and `number`.

    Attributes:
        is_late: Whether the row expired without a label. It then counts as having come with it.
        position: The entry of a server's journal that brought the correction, as its `item`.
        arrived: No entry before this one has given the row a label.
        learned: No entry before this one has taught the model the row.
    """

    position: int
    item: int
    id: str
    number: int
    label: object
    is_late: bool
    arrived: int
    learned: int
