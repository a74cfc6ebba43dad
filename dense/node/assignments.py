"""Which node coordinates each flow. The leader decides, and the table holds it.

Every commit of a coordinator expects its own assignment there. So one that has been replaced publishes nothing, whether
or not it knows.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from dense.core import codec
from dense.node import roster
from dense.node.flow import COORDINATORS, REVISION
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

# Keeping the log and the applications of this many flows is about as much work as coordinating one.
_LEADER_FLOWS, _VOTER_FLOWS = 6, 32
_RETRY_S = 0.1


@codec.storable("runtime.Assignment")
@dataclass(frozen=True)
class Assignment:
    """One start of a node, as a flow's coordinator. A flow's epochs rise, and no two assignments share one."""

    node: str
    incarnation: int
    epoch: int


class Assignments:
    """Holds every flow's assignment, as this node's table has it."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.by_flow: dict[str, Assignment] = {}
        for key, packed in peer.table.scan(COORDINATORS):
            self._update(key, packed)
        peer.table.watch(COORDINATORS, self._update)

    def coordinator(self, flow: str) -> str | None:
        """Return the node that coordinates a flow. While engines differ, the leader coordinates all."""
        if not roster.is_uniform(self._peer):
            return self._peer.leader
        return self.by_flow[flow].node if flow in self.by_flow else None

    def own(self) -> dict[str, Assignment]:
        """Return the assignments that this node should carry out now."""
        peer = self._peer
        if peer.aside or not (peer.leading or roster.is_uniform(peer)):
            return {}
        me = peer.id, peer.incarnation
        return {flow: each for flow, each in self.by_flow.items() if (each.node, each.incarnation) == me}

    async def renew(self, flow: str, epoch: int) -> None:
        """Make sure that a flow's epoch is past this one, so that its coordinator starts afresh."""
        while not (current := self.by_flow.get(flow)) or current.epoch <= epoch:
            caught_up = await self._commit({flow: replace(current, epoch=current.epoch + 1)} if current else {})
            if caught_up and flow not in self.by_flow:
                return  # it has ended

    async def keep_assigning(self, flows: Collection[str]) -> None:
        """While leading, give every flow a working node, and keep the nodes' shares even. `flows` is a live view."""
        peer = self._peer
        while True:
            if peer.leading and (changes := self._changes(sorted(flows))):
                await self._commit(changes)
            else:
                await peer.changed()

    def _changes(self, flows: list[str]) -> dict[str, Assignment]:
        peer, working = self._peer, roster.incarnations(self._peer)
        nodes = sorted(working, key=lambda node: node != peer.id)
        if not roster.is_uniform(peer):
            nodes = [node for node in nodes if node == peer.id]
        duties = dict.fromkeys(peer.voters, len(flows) // _VOTER_FLOWS) | {peer.id: len(flows) // _LEADER_FLOWS}
        current = {flow: each.node for flow, each in self.by_flow.items()}
        changes = {}
        for flow, node in balanced(flows, current, {node: duties.get(node, 0) for node in nodes}).items():
            before = self.by_flow.get(flow, Assignment("", 0, 0))
            if (before.node, before.incarnation) != (node, working[node]):
                # The last release put its term in a version where the epoch now is.
                changes[flow] = Assignment(node, working[node], max(before.epoch, peer.term) + 1)
        return changes

    async def _commit(self, changes: Mapping[str, Assignment]) -> bool:
        """Replace assignments, unless they or the flows have changed. If that fails, pause and return False."""
        puts = {COORDINATORS + flow: codec.pack(each) for flow, each in changes.items()}
        try:
            await self._peer.commit(puts, expect={key: self._peer.table.get(key) for key in (*puts, REVISION)})
        except OverlayError:
            await asyncio.sleep(_RETRY_S)
            return False
        return True

    def _update(self, key: str, packed: bytes | None) -> None:
        if packed is None:
            self.by_flow.pop(key.removeprefix(COORDINATORS), None)
        else:
            self.by_flow[key.removeprefix(COORDINATORS)] = codec.unpack(packed)


def balanced(flows: Collection[str], current: Mapping[str, str], duties: Mapping[str, int]) -> dict[str, str]:
    """Give each flow a node, moving as few as will even out the load.

    `duties` has the nodes, in order of preference, each with its other work counted in flows.
    """
    shares = {node: [flow for flow in flows if current.get(flow) == node] for node in duties}
    unplaced = [flow for flow in flows if current.get(flow) not in duties]

    def load(node: str) -> int:
        return duties[node] + len(shares[node])

    while shares and flows:
        idlest = min(shares, key=load)
        if unplaced:
            shares[idlest].append(unplaced.pop())
        elif load(busiest := max(filter(shares.get, shares), key=load)) > load(idlest) + 1:
            shares[idlest].append(shares[busiest].pop())
        else:
            break
    return {flow: node for node, share in shares.items() for flow in share}
