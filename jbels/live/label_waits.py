"""Tell whether the labels of one class come sooner than the others.

Complaints about fraud come within hours, while the other labels may come after a month. A model
that learned each label as it came would first see nothing but fraud.
"""

import dataclasses
import math

from jbels.data.encoding.events import LabelKey
from jbels.data.encoding.spellings import TRUTH
from jbels.engine.maturity import MATURE_SIGMAS, MIN_Z_SCORE, OLD_AGES, SOONER_FACTOR, SOONER_SIGMAS

# A class comes sooner only if the others wait so many rows more.
SOONER_ROWS = 100
# Labels that are held stay so while the waits differ by so many standard errors.
HOLDING_Z_SCORE = 2.0
# Among fewer waiting rows than this, a few labels of one class mean nothing.
MIN_WAITING = 20
NEGATIVES = {word for word, value in TRUTH.items() if not value}
NEGATIVES |= {"-1", "ok", "good", "normal", "legit", "legitimate", "genuine", "benign", "negative"}


@dataclasses.dataclass
class LabelWaits:
    """For each class, its labels that came by id, their waits in rows, and the squares of those.

    In regression, the classes are 0 and any other quantity.
    """

    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    totals: dict[str, int] = dataclasses.field(default_factory=dict)
    squares: dict[str, int] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        """Where a checkpoint lacks the squares, the waits are taken to be exponential."""
        for key in self.counts.keys() - self.squares.keys():
            self.squares[key] = 2 * self.totals[key] ** 2 // self.counts[key]

    def add(self, label: LabelKey, wait: int) -> None:
        key = label if isinstance(label, str) else str(int(any(label)))
        self.counts[key] = self.counts.get(key, 0) + 1
        self.totals[key] = self.totals.get(key, 0) + wait
        self.squares[key] = self.squares.get(key, 0) + wait**2

    @property
    def has_only_negatives(self) -> bool:
        """Whether every label so far is 0, "ok" or the like, as is usual beside a rare class."""
        return all(key.lower() in NEGATIVES for key in self.counts)

    def one_class_comes_sooner(self, n_waiting: int, is_holding: bool) -> bool:
        """While only one class has come, it is taken to, if most rows still have no label."""
        n_labels, total = sum(self.counts.values()), sum(self.totals.values())
        if len(self.counts) == 1:
            return n_labels > 1 and n_waiting > max(2 * n_labels, MIN_WAITING)
        for key, count in self.counts.items():
            n_others, others = n_labels - count, total - self.totals[key]
            if count > 1 and (lead := others / n_others - self.totals[key] / count) > SOONER_ROWS:
                squares = sum(self.squares.values())
                error = _deviation(n_labels, total, squares) * math.sqrt(1 / count + 1 / n_others)
                spread = _deviation(n_others, others, squares - self.squares[key])
                z_score = HOLDING_Z_SCORE if is_holding else MIN_Z_SCORE
                wait = others / n_others
                is_young = n_labels < OLD_AGES * wait and lead > SOONER_SIGMAS * spread
                if lead > z_score * error and (is_young or wait > SOONER_FACTOR * (wait - lead)):
                    return True
        return False

    @property
    def mature_age(self) -> float:
        """The rows after which the slowest class's labels have usually come, once that is known."""
        if len(self.counts) < 2:
            return math.inf
        key = max(self.counts, key=lambda key: self.totals[key] / self.counts[key])
        count, total = self.counts[key], self.totals[key]
        return total / count + MATURE_SIGMAS * _deviation(count, total, self.squares[key])


def _deviation(count: int, total: int, squares: int) -> float:
    return math.sqrt(max(count * squares - total**2, 0)) / count
