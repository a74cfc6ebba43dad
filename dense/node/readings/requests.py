"""One node's copy of a period's requests."""

import numpy as np

from dense.ingest.receiver import Request
from dense.node.calls import clock
from dense.node.readings.messages import RoundState


class OpenRequests:
    def __init__(self, state: RoundState, sensor: str, now: float) -> None:
        assert state.devices is not None
        self.end_us, self.closes_at = state.end_us, clock() + state.closes_in_s
        self.request = Request(f"{sensor}@{state.end_us // 1000}", sensor, round(now + state.closes_in_s, 3))
        self.devices: list[int] = state.devices.tolist()
        self.k = len(self.devices) // 2
        self.rows = dict(zip(reversed(self.devices), range(2 * self.k - 1, -1, -1), strict=True))
        """By device. A device that is its own stand-in has its first row."""
        self.released = 0
        self.closed = False
        self.sent: set[int] = set()
        self.received: set[int] = set()
        self._answered, self._stand_in_asked = np.zeros((2, self.k), np.bool_)

    def update(self, state: RoundState) -> list[int]:
        """Take the desk's news, and return the rows that it opens."""
        answered, stand_in_asked = (
            np.unpackbits(bits, count=self.k) > 0 for bits in (state.answered, state.stand_in_asked)
        )
        opened = [
            *range(self.released, state.released),
            *(np.flatnonzero(stand_in_asked & ~self._stand_in_asked) + self.k).tolist(),
        ]
        self.released = max(self.released, state.released)
        self._answered |= answered
        self._stand_in_asked |= stand_in_asked
        return opened

    def was_requested(self, row: int) -> bool:
        return row < self.released if row < self.k else bool(self._stand_in_asked[row - self.k])

    def is_wanted(self, row: int) -> bool:
        wanted = not self.closed and not self._answered[row % self.k] and self.was_requested(row)
        return wanted and clock() < self.closes_at

    def receive(self, row: int) -> None:
        self.received.add(row)
        self._answered[row % self.k] = True
