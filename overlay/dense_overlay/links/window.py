"""How many bytes may be on their way, and how fast they arrive."""

from collections import deque
from typing import NamedTuple

SMALLEST = 16 << 10
FIRST = 64 << 10
NEARBY = 1 << 20
LARGEST = 8 << 20
TOP_BYTES_PER_S = 200e6
QUEUE_S = 0.08
"""The most that bulk may add to a link's round trip, and so to a heartbeat's."""
MEMORY_S = 2.0


class Flight(NamedTuple):
    end: int
    queued: float
    sent: float


class Window:
    """Grows while credits return promptly and shrinks when they lag, so that bulk waits here and not in the network."""

    def __init__(self) -> None:
        self.size = FIRST
        self._sent = self._credited = 0
        self._flights: deque[Flight] = deque()
        self._fastest_s = float("inf")
        self._last_credit: tuple[Flight, float] | None = None
        self._busy_bytes = self._busy_s = 0.0

    @property
    def is_open(self) -> bool:
        return self._sent - self._credited < self.size

    @property
    def bytes_per_s(self) -> float | None:
        return self._busy_bytes / self._busy_s if self._busy_bytes >= SMALLEST and self._busy_s else None

    def spend(self, size: int, queued: float, now: float) -> None:
        self._sent += size
        self._flights.append(Flight(self._sent, queued, now))

    def credit(self, total: int, now: float, *, timely: bool) -> None:
        """The other side has `total` bytes. A `timely` credit left as soon as the last of them arrived."""
        arrived, was_limiting = [], 2 * (self._sent - self._credited) >= self.size
        while self._flights and self._flights[0].end <= total:
            arrived.append(self._flights.popleft())
        gained, self._credited = total - self._credited, total
        if not (arrived and timely):
            return
        took_s = now - arrived[-1].sent
        self._fastest_s = min(self._fastest_s, took_s)
        if took_s > self._fastest_s + QUEUE_S:
            self.size = max(SMALLEST, self.size - gained // 2)
        elif was_limiting:
            self.size = min(self.size + gained, LARGEST, NEARBY + int(self._fastest_s * TOP_BYTES_PER_S))
        self._measure(arrived[-1], now)

    def _measure(self, flight: Flight, now: float) -> None:
        """Only bytes that were waiting behind others tell what the link can carry."""
        if self._last_credit and flight.queued <= self._last_credit[0].sent:
            self._busy_bytes += flight.end - self._last_credit[0].end
            self._busy_s += now - self._last_credit[1]
            if self._busy_s > MEMORY_S:
                self._busy_bytes, self._busy_s = self._busy_bytes / 2, self._busy_s / 2
        self._last_credit = (flight, now)
