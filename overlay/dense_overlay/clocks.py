"""The cluster's time: the median of the live members' wall clocks."""

import asyncio
from collections.abc import Iterable
from statistics import median

from dense_overlay.machine import Machine

FRESH_S = 2.0
SLOWEST_ROUND_TRIP_S = 1.0


class Clocks:
    """Compares wall clocks through the answers to pings. The leader takes the median, and the others learn it there.

    Others' clocks are kept as their lead over the event loop's, which never steps, so a jump here shows at once.
    """

    def __init__(self, machine: Machine) -> None:
        self.leader: str | None = None
        self._machine = machine
        self._leads: dict[str, tuple[float, float | None]] = {}
        """When each node last answered, and its lead, which a node of the last release does not tell."""
        self._median_lead: float | None = None

    @property
    def offset_s(self) -> float | None:
        return None if self._median_lead is None else self._own_lead() - self._median_lead

    def readings(self) -> tuple[float, float | None]:
        """Return this node's wall clock, and the cluster's time if it is known."""
        wall, offset_s = self._machine.wall_clock(), self.offset_s
        return wall, None if offset_s is None else wall - offset_s

    def note(self, node_id: str, asked_at: float, wall: float | None = None, cluster: float | None = None) -> None:
        """Take another node's `readings`."""
        now = asyncio.get_running_loop().time()
        if now - asked_at <= SLOWEST_ROUND_TRIP_S:
            read_at = (asked_at + now) / 2
            self._leads[node_id] = (now, None if wall is None else wall - read_at)
            if node_id == self.leader:
                self._median_lead = None if cluster is None else cluster - read_at

    def take_median(self, others: Iterable[str]) -> None:
        """As leader, take the median anew, unless one of the other live members has not answered lately."""
        now = asyncio.get_running_loop().time()
        answers = [self._leads.get(node_id) for node_id in others]
        if all(answer and now - answer[0] < FRESH_S for answer in answers):
            leads = [answer[1] for answer in answers if answer and answer[1] is not None]
            self._median_lead = median([self._own_lead(), *leads]) if leads else None

    def _own_lead(self) -> float:
        return self._machine.wall_clock() - asyncio.get_running_loop().time()
