"""What only the leader knows and coordinators need: the time that the cluster believes, and rate allocation's k."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from dense.core.codec import storable
from dense.node import timeline
from dense.node.calls import Call, clock, require_leading
from dense.node.wall_clock import WallClock
from dense_overlay.peer import Peer

_FRESH_S, _UNSETTLED_FRESH_S = 5.0, 0.2

Allowances = Callable[[], dict[str, int]]  # returns the k that rate allocation grants just now, by step


@storable("runtime.Guidance")
@dataclass(frozen=True)
class Guidance:
    """The leader's word at one moment."""

    now: float  # by its wall clock
    settled: bool  # periods may close by that clock
    problem: str | None  # why the clock is not believed
    outages: list[timeline.Outage]
    allowances: dict[str, int]
    cpu: dict[str, float]  # the cores in use, by node


GUIDANCE = Call[[], Guidance]("flows.guidance", 2, patience_s=0)


class Guide:
    """Fetches guidance for all of a node's coordinators, and answers while the node leads.

    The leader's time is carried forward on the monotonic clock, so no other node's wall clock closes a period.
    """

    def __init__(self, peer: Peer, wall_clock: WallClock) -> None:
        self._peer, self._wall_clock = peer, wall_clock
        self.allowances: Allowances = dict
        self._last: tuple[Guidance, float] | None = None  # and when it came
        self._asking = asyncio.Lock()
        GUIDANCE.serve(peer, self._give)

    async def guidance(self, *, fresh: bool = False) -> Guidance:
        """Return guidance that is a few seconds old at most, or else `fresh`, with the time as it is now."""
        if self._peer.leading:
            return await self._give()
        asked_at = clock()
        async with self._asking:
            max_age_s = 0.0 if fresh else _FRESH_S if self._last and self._last[0].settled else _UNSETTLED_FRESH_S
            if self._last is None or self._last[1] <= asked_at - max_age_s:
                told = await GUIDANCE.ask_leader(self._peer)
                self._last = replace(told, outages=[timeline.Outage(*each) for each in told.outages]), clock()
            told, came_at = self._last
            return replace(told, now=told.now + clock() - came_at)

    async def _give(self) -> Guidance:
        peer, wall_clock = self._peer, self._wall_clock
        require_leading(peer)
        cpu = {node: load.cpu for node, load in peer.loads.items()}
        outages = timeline.outages(peer.table)
        return Guidance(peer.now(), wall_clock.settled, wall_clock.problem, outages, self.allowances(), cpu)
