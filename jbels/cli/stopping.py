"""Stop a run soon after a signal, and at a row from which it can go on."""

import contextlib
import signal
from collections.abc import Iterator

# A batch is cut short, or given up, if it would keep a signal waiting for longer than this.
PATIENCE_SECONDS = 1.0
MIN_BATCH_ROWS = 256
# An ordinary batch has at most so many blocks after its first: one for late labels, and a part.
ORDINARY_BLOCKS = 2


class Abandoned(Exception):
    """A signal came during a long batch, such as a flood of late labels, which was given up."""


class Stopper:
    """Notes a signal. A second one ends the process at once.

    Attributes:
        signal: Its number, or 0.
    """

    def __init__(self) -> None:
        self.signal = 0

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        def note(number: int, frame: object) -> None:
            self.signal = number
            signal.signal(number, signal.SIG_DFL)

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def abandon_if_long(self, n_blocks_left: int, seconds_each: float) -> None:
        is_long = n_blocks_left * seconds_each > PATIENCE_SECONDS
        if self.signal and is_long and n_blocks_left > ORDINARY_BLOCKS:
            raise Abandoned


def patient_batch_rows(n_rows: int, seconds: float) -> int:
    """Return the size for the next batch, given the last. A power of two keeps steps whole."""
    fitting = int(n_rows * PATIENCE_SECONDS / max(seconds, 1e-6))
    return 1 << max(fitting, MIN_BATCH_ROWS).bit_length() - 1
