"""Finding which devices no node has a position for, so that their heartbeats are not reported as accepted.

A position is in some node's shard, or in a batch that waits on any node. A device is called absent only if every node
has looked, and those with shards after one and the same period. In any doubt, as while a node is away, it is not.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from dense.core.arrays import Ints, find
from dense.core.fixes import LEFT, Fixes
from dense.node import roster
from dense.node.assignments import Assignments
from dense.node.calls import Call
from dense.node.closing.orders import EMPTY
from dense.node.closing.shard_runner import FlowShards
from dense.node.flow import fetch_published_until_us
from dense.node.intake import batches
from dense.node.store import FlowStore
from dense.node.time_budget import TimeBudget
from dense.presence.latest import greatest_rows
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

_WAIT_S = 1.0  # for a period to finish closing

# The version of a node's last period, the nodes that then had shards, and the node's fixes and leaves of the devices
_Answer = tuple[str, list[str], Fixes]
_LOOK_UP = Call[[str, Ints, bool], _Answer | None]("presence.look_up", 2 * _WAIT_S)


class RollCall:
    """Asks every node for some devices, and answers for this one."""

    def __init__(
        self, peer: Peer, store: FlowStore, assignments: Assignments, by_flow: Mapping[str, FlowShards]
    ) -> None:
        self._peer, self._store, self._assignments, self._by_flow = peer, store, assignments, by_flow
        self._searches = TimeBudget(share=0.05, burst_s=0.5)  # of the batches
        _LOOK_UP.serve(peer, self._look_up)

    async def find_absent(self, flow: str, devices: Ints) -> Ints:
        """Return those of the devices that surely have no position, or have left.

        Most are in a shard, which is quick to search. Only for the others are the batches read.
        """
        for in_batches in (False, True):
            latest, sure = await self.latest(flow, devices, in_batches=in_batches)
            if not sure:
                return devices[:0]
            if not len(devices := np.setdiff1d(devices, latest.device[latest.lat != LEFT])):
                break
        return devices

    async def latest(self, flow: str, devices: Ints, *, in_batches: bool) -> tuple[Fixes, bool]:
        """Return each device's greatest fix or leave on any node, and whether it is sure that there are no others."""
        nodes = roster.working(self._peer)
        asked = await _LOOK_UP.ask_each(self._peer, nodes, flow, devices, in_batches)
        answers = {node: answer for node, answer in asked.items() if answer is not None}
        found = Fixes.concat([Fixes.of(), *(fixes for _, _, fixes in answers.values())])
        return found.take(greatest_rows(found)), len(answers) == len(nodes) and await self._is_whole(flow, answers)

    async def _is_whole(self, flow: str, answers: Mapping[str, _Answer]) -> bool:
        """Whether the shards that were searched are all those of the coordinator's last period."""
        searched = {node: (version, homes) for node, (version, homes, _) in answers.items() if version != EMPTY}
        if latest := searched.get(self._assignments.coordinator(flow) or ""):
            return searched == dict.fromkeys(latest[1], latest)
        with suppress(OverlayError):
            return not searched and await fetch_published_until_us(self._peer, flow) is None
        return False

    async def _look_up(self, flow: str, devices: Ints, in_batches: bool) -> _Answer | None:
        """Batches are read before shards, since a fix moves from the first to the second."""
        found = [Fixes.of()]
        if in_batches:
            if self._searches.wait_s:
                return None
            with self._searches.spending():
                found.append(await self._store.run(batches.waiting, flow, devices))
        here = self._by_flow.get(flow)
        if here is None or here.order is None:
            return EMPTY, [], Fixes.concat(found)
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_S), here.lock:
                order, shards = here.order, here.shards.values()
                if not shards:
                    return EMPTY, [], Fixes.concat(found)
                if order.partial or any(loaded.version != order.version for loaded in shards):
                    return None
                for held in (rows for loaded in shards for rows in (loaded.state.presence, loaded.state.left) if rows):
                    rows = find(held.fixes.device, devices)
                    found.append(held.fixes.take(rows[rows >= 0]))
                return order.version, [shard.node for shard in order.shards[: order.homes]], Fixes.concat(found)
        return None
