"""Tell whether the labels of one class come sooner than the others.

Complaints about fraud come within hours, while the other labels may come after a month. A model
that learned each label as it came would first see nothing but fraud.
"""

import dataclasses

# A class comes sooner if the others wait so many times as long, and so many rows more. The factor
# is higher while it has few labels, whose mean is uncertain.
SOONER_FACTOR, SOONER_ROWS, FEW_LABELS = 4, 100, 10
# Among fewer waiting rows than this, a few labels of one class mean nothing.
MIN_WAITING = 20


@dataclasses.dataclass
class LabelWaits:
    """For each class, its labels that came by id, and the sum of their waits in rows."""

    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    totals: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, key: str, wait: int) -> None:
        self.counts[key] = self.counts.get(key, 0) + 1
        self.totals[key] = self.totals.get(key, 0) + wait

    def one_class_comes_sooner(self, n_waiting: int) -> bool:
        """While only one class has come, it is taken to, if most rows still have no label."""
        n_labels, total = sum(self.counts.values()), sum(self.totals.values())
        if len(self.counts) == 1:
            return n_labels > 1 and n_waiting > max(2 * n_labels, MIN_WAITING)
        for key, count in self.counts.items():
            wait, others = self.totals[key] / count, (total - self.totals[key]) / (n_labels - count)
            if count > 1 and others > SOONER_FACTOR * (1 + FEW_LABELS / count) * wait + SOONER_ROWS:
                return True
        return False
