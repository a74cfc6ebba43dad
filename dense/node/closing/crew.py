"""Choosing the nodes that take part in a flow's periods, and routing its fixes to them."""

import math
from collections.abc import Collection, Iterator

from dense.node import roster
from dense.node.assignments import Assignment
from dense.node.closing.exchange_transport import together
from dense.node.closing.orders import FlowProgress, node_of
from dense.node.intake import batches
from dense.node.intake.routes import ROUTE, Route, RouteReply
from dense_overlay.peer import Peer

DEVICES_PER_NODE = 5000  # which cost about as much as one more node's part in the rounds

# Commits between routes, which also let every node tidy up: as a rule, and while other nodes still hold batches.
_ROUTE_EVERY, _DRAINING_EVERY = 64, 4
_SERVED_FOR = 64  # commits for which a node stays after devices were last seen in its area


def size_for(devices: int, size: int) -> int:
    """Return how many nodes a flow should have. It gives some up only once its devices would fill half of them."""
    filled = max(devices, 1) / DEVICES_PER_NODE
    return min(max(size, math.ceil(filled)), math.ceil(2 * filled))


class Crew:
    """One coordinator's nodes: the origins that it has named, and any others that still hold batches.

    The origins are the coordinator, the nodes whose areas hold devices, and as many more as the devices call for, taken
    from where most fixes arrive. While engines differ, every working node is one, as in the last release.
    """

    def __init__(
        self, peer: Peer, flow: str, assignment: Assignment, serials: Iterator[int], progress: FlowProgress
    ) -> None:
        """`serials` number the routes and attempts. They must rise for as long as the node runs."""
        self._peer, self._flow, self.assignment, self.serials = peer, flow, assignment, serials
        self._origins = [node_of(name) for name in progress.homes]
        self._size = max(len(self._origins), 1)
        self._served_at = {node: progress.number for node in self._origins if self._serves(node)}
        self._replies: dict[str, RouteReply] = {}
        self._asked: tuple[dict[str, int], bool] | None = None  # the cluster, as it was when all answered
        self._routed_at = 0
        self.homes: list[str] = []  # the nodes that seal batches, and so have a shard

    @property
    def tallies(self) -> dict[str, batches.OriginTally]:
        """The counts that came with the answers, since a node that only dropped rows is never sealed."""
        return batches.newest([reply.tallies for reply in self._replies.values()])

    def is_route_due(self, progress: FlowProgress) -> bool:
        """Whether `route` must come before any other step."""
        if self._asked != self._cluster() or self._origins != self._choose(progress):
            return True
        every = _ROUTE_EVERY if self.homes == self._origins else _DRAINING_EVERY
        return progress.number >= self._routed_at + every

    async def route(self, progress: FlowProgress) -> None:
        """Name the origins to every working node, and learn which others hold batches."""
        cluster, self._asked, self._origins = self._cluster(), None, self._choose(progress)
        nodes, uniform = cluster
        route = Route(self._flow, self.assignment.epoch, next(self.serials), self._origins, nodes, progress.end_us)
        asked = list(nodes) if uniform else []
        self._replies = dict(zip(asked, await together(ROUTE.ask(self._peer, n, route) for n in asked), strict=True))
        self.homes = [node for node in nodes if node in self._origins or self._replies[node].strays]
        self._asked, self._routed_at = cluster, progress.number

    def listeners(self, progress: FlowProgress) -> list[str]:
        """Return the nodes besides the keepers that must hear of the next commit. After a route, that is all."""
        if progress.number == self._routed_at or not self._replies:
            return roster.working(self._peer)
        return [node for node, reply in self._replies.items() if reply.holds]

    def note_served(self, nodes: Collection[str], progress: FlowProgress) -> None:
        """Note the nodes in whose areas a survey has found devices."""
        self._served_at |= dict.fromkeys(nodes, progress.number)

    def _cluster(self) -> tuple[dict[str, int], bool]:
        return roster.incarnations(self._peer), roster.is_uniform(self._peer)

    def _serves(self, node: str) -> bool:
        return node in self._peer.members and bool(self._peer.members[node].info.get("serves"))

    def _choose(self, progress: FlowProgress) -> list[str]:
        me, working = self._peer.id, roster.working(self._peer)
        if not roster.is_uniform(self._peer):
            return working
        self._size = size_for(sum(progress.held), self._size)
        serving = {node for node, seen_at in self._served_at.items() if progress.number < seen_at + _SERVED_FOR}
        chosen = {me} | serving.intersection(working)

        def rank(node: str) -> tuple[int, bool, bool]:
            arrivals, stays = self._replies[node].arrivals if node in self._replies else 0, node in self._origins
            return -arrivals * (1 + stays), not stays, node < me

        if (wanted := self._size - len(chosen)) > 0:
            chosen.update(sorted((node for node in working if node not in chosen), key=rank)[:wanted])
        return sorted(chosen)
