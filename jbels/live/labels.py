"""Which labels a live model takes, and which of them repeat or contradict an earlier one."""

from jbels.core.screening import MAX_MAGNITUDE
from jbels.data.encoding.events import Label, LabelKey
from jbels.data.encoding.rows import BadValue
from jbels.engine.engine import Engine
from jbels.live.closed import Closed
from jbels.live.items import BadItem, Contradiction, Defaulted, UnknownId, read_label, shown


def checked_label(engine: Engine, given: object, new_classes: bool) -> Label:
    """Read a label, and see that the model has or can have room for it."""
    if type(given) in (str, int) and (known := engine.reader.known_labels.get(given)):
        return known
    try:
        label = engine.reader.label(read_label(given))
        if label is None:
            raise BadValue(None, "it is missing")
        if engine.is_new_class(label):
            _check_new_class(label, engine.classes, new_classes)
            engine.check_room_for(label)
    except BadValue as error:
        raise BadItem("label", error.cause) from None
    except ValueError as error:
        raise error if isinstance(error, BadItem) else BadItem("label", str(error)) from None
    if isinstance(label.key, tuple):
        for target, offset in zip(label.key, engine.runner.encoder.target_offsets, strict=True):
            if abs(target - (offset or 0)) > MAX_MAGNITUDE:
                raise BadItem("label", f"{shown(target)} is too large to learn")
    return label


def check_repeat(closed: Closed, label: Label) -> None:
    if closed.label is None:
        why = "has expired" if closed.expired else "has a key that the fleet had no room for"
        raise UnknownId("id", f"the row {shown(closed.id)} {why}, and was dropped")
    if closed.label != label.key:
        raise contradiction(closed.id, closed.label, label.key, closed.expired)


def contradiction(id: str, old: LabelKey, new: LabelKey, expired: bool = False) -> Contradiction:
    how = "expired, and was learned with the default label" if expired else "has the label"
    was, now = (shown(k[0] if isinstance(k, tuple) and len(k) == 1 else k) for k in (old, new))
    cause = f"{now} contradicts the row {shown(id)}, which {how} {was}"
    return (Defaulted if expired else Contradiction)("label", cause)


def _check_new_class(label: Label, classes: list, new_classes: bool) -> None:
    if isinstance(label.value, list | dict):
        raise BadItem("label", f"it must be a number or a text, not {shown(label.value)}")
    if isinstance(label.value, float) and label.value % 1:
        raise BadItem(
            "label",
            f"{label.value} has a fraction, and is no known class; a quantity needs a model "
            "whose task is regression, and a new class can be given as a text",
        )
    # A rare class may first come long after the other.
    if not (new_classes or len(classes) < 2):
        raise BadItem(
            "label",
            f"{shown(label.value)} is none of the model's classes, {shown(classes)}; to let it "
            "learn new ones, use --new-classes (in Python, new_classes=True)",
        )
