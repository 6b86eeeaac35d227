"""What has been posted to a server since it started: by the minute, and the refusals by cause."""

import collections
import dataclasses
import re
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MINUTES = 60
# So many of the causes that were met last are kept.
MAX_CAUSES = 100
# Two errors have one cause if they differ only in quoted texts, lists and numbers.
PARTICULARS = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")|\[[^\]]*\]|(?<= /)\S+|[-+]?\d[\w.,+-]*""")


@dataclasses.dataclass
class Refused:
    """The items that were refused for one cause, with the `error` and the `time` of the latest."""

    status: int
    count: int = 0
    error: str = ""
    time: float = 0.0


class Traffic:
    """It belongs to the event loop."""

    def __init__(self) -> None:
        self.started = time.time()
        self._minutes: dict[int, collections.Counter[str]] = {}
        self._refused: dict[tuple, Refused] = {}

    @property
    def is_young(self) -> bool:
        """Whether the server started within the minutes that are kept."""
        return _minute(time.time()) - _minute(self.started) < MINUTES

    def add(self, kind: str, answers: Sequence[dict], repeats: int) -> None:
        """So many `repeats` among the items had been taken before, and are no new traffic."""
        refusals = [answer for answer in answers if "error" in answer]
        for refusal in refusals:
            self.refuse(refusal)
        counts, taken = self._counts(), len(answers) - len(refusals) - repeats
        counts["events"] += taken * (kind != "label")
        counts["labels"] += taken * (kind != "predict")
        counts["repeats"] += repeats

    def refuse(self, answer: dict) -> None:
        cause = answer["status"], answer["field"], PARTICULARS.sub("", answer["error"][:300])
        known = self._refused.pop(cause, None) or Refused(answer["status"])
        known.count, known.error, known.time = known.count + 1, answer["error"][:300], time.time()
        self._refused[cause] = known
        if len(self._refused) > MAX_CAUSES:
            del self._refused[next(iter(self._refused))]
        self._counts()["refused"] += 1

    def refusals(self) -> list[Refused]:
        """Return the causes of the last hour first, and the commonest first among them."""
        since = time.time() - 60 * MINUTES
        return sorted(self._refused.values(), key=lambda known: (known.time < since, -known.count))

    def series(self) -> dict[str, NDArray]:
        """Return the counts of each of the last minutes, with NaN from before the start."""
        now, none = _minute(time.time()), collections.Counter[str]()
        minutes = range(now + 1 - MINUTES, now + 1)
        unknown = np.where(np.array(minutes) < min(_minute(self.started), now), np.nan, 0)
        return {
            name: unknown + [self._minutes.get(minute, none)[name] for minute in minutes]
            for name in ("events", "labels", "refused", "repeats")
        }

    def _counts(self) -> collections.Counter[str]:
        if (minute := _minute(time.time())) not in self._minutes:
            self._minutes = {m: c for m, c in self._minutes.items() if m > minute - MINUTES}
            self._minutes[minute] = collections.Counter()
        return self._minutes[minute]


def _minute(seconds: float) -> int:
    return int(seconds // 60)
