"""Which of the keys that a trained fleet lacks get a member.

A new shop comes again and again, while a client that sends order ids for keys seldom repeats one.
"""

import dataclasses
import zlib

# A key gets a member with so many labels. Those of so many keys, the latest, are counted.
ADMITTED_AT, MAX_KEYS = 10, 10_000


@dataclasses.dataclass
class Newcomers:
    """The labels of keys without a member.

    Attributes:
        counts: By the checksum of the key, with the one that came last at the end.
        n_left_out: The labels that were not learned.
    """

    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    n_left_out: int = 0

    def admits(self, key: str) -> bool:
        """Count a label, and tell whether its key gets a member with it."""
        name = f"{zlib.crc32(key.encode(errors='replace')):x}"
        if (count := self.counts.pop(name, 0) + 1) == ADMITTED_AT:
            return True
        self.counts[name], self.n_left_out = count, self.n_left_out + 1
        if len(self.counts) > MAX_KEYS:
            del self.counts[next(iter(self.counts))]
        return False

    def notices(self) -> list[str]:
        notice = (
            f"{self.n_left_out:,} labels were left out, since a key that the fleet lacks gets a "
            f"member only with its {ADMITTED_AT}th (see --new-keys)"
        )
        return [notice] * (self.n_left_out > 0)
