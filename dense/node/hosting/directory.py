"""Finding components and streams in the overlay's DHT, where each node makes these offers.

component/USE   it has this component
components      the names of all its components, since a DHT cannot list its keys
stream/NAME     it serves this stream, with the ids of the flows that it runs on it
"""

import asyncio
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Concatenate

from dense.core.errors import DenseError
from dense.graph.graph import ComponentSpec
from dense.ingest.refusals import Unavailable
from dense.node import roster
from dense.node.calls import Call, P, R, clock
from dense.node.catalog import Catalog
from dense.node.failures import Unable
from dense.node.flow import FLOWS
from dense.node.hosting.jobs import identity
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

_FRESH_S = 5.0


async def offer_components(peer: Peer, names: list[str]) -> None:
    await asyncio.gather(peer.advertise(f"component/{use}" for use in names), peer.advertise(["components"], names))


def offer_streams(peer: Peer, catalog: Catalog) -> None:
    """Offer the streams in this node's catalog, now and whenever it changes."""
    offered: dict[str, list[str]] = {}

    def update(*change: object) -> None:
        for stream in sorted(offered.keys() - catalog.streams.keys()):
            del offered[stream]
            peer.spawn(peer.withdraw([f"stream/{stream}"]))
        for stream, flows in catalog.streams.items():
            if (ids := [flow.id for flow in flows]) != offered.get(stream):
                offered[stream] = ids
                peer.spawn(peer.advertise([f"stream/{stream}"], ids))

    update()
    peer.table.watch(FLOWS, update)


async def find_flows(peer: Peer, stream: str) -> set[str]:
    """Return the ids of the flows that live nodes run on a stream. Their definitions are in the table."""
    return {flow for flows in (await peer.offers(f"stream/{stream}")).values() for flow in flows}


async def find_servers(peer: Peer, stream: str) -> list[str]:
    """Return the working nodes that serve a running stream."""
    found = {*await peer.find(f"stream/{stream}"), *_older_nodes(peer)}
    return [node for node in roster.working(peer) if node in found]


def _older_nodes(peer: Peer) -> dict[str, Sequence[str]]:
    """Return the nodes of the last release, with their components' names. They offer only `component/USE`."""
    infos = {node: peer.members[node].info for node in roster.working(peer)}
    return {node: info["components"] for node, info in infos.items() if "components" in info}


class ComponentFinder:
    """Looks components up, and remembers what it finds: a node's components do not change until it restarts."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._found: dict[str, dict[str, int]] = {}  # component → node → the incarnation that has it
        self._looked_up_at: dict[str, float] = {}

    async def holders(self, use: str, *, max_age_s: float = _FRESH_S) -> list[str]:
        """Return the working nodes that have a component. One that got it within `max_age_s` may be missing."""
        known = self._known(use)
        if not known or (known != roster.hosts(self._peer) and clock() - self._looked_up_at[use] >= max_age_s):
            for node in await self._peer.find(f"component/{use}"):
                self._found.setdefault(use, {})[node] = self._peer.members[node].incarnation
                self._looked_up_at[use] = clock()
        return self._known(use)

    async def holders_of_all(self, parts: Iterable[ComponentSpec]) -> list[str]:
        holders = [await self.holders(part.use) for part in parts]
        return [node for node in roster.hosts(self._peer) if all(node in nodes for nodes in holders)]

    async def names(self) -> list[str]:
        """Return the name of every component that a live node has."""
        return sorted({use for names in (await self._names_by_node()).values() for use in names})

    async def lacking(self, use: str) -> list[str]:
        """Return the working nodes that lack a component. Raises Unavailable while a node's offers are on their way."""
        holders = await self.holders(use, max_age_s=0)
        others = [node for node in roster.hosts(self._peer) if node not in holders]
        names = await self._names_by_node() if others else {}
        if unsure := [node for node in others if node not in names or use in names[node]]:
            raise Unavailable(f"It is not yet known whether node {unsure[0]} has {use}. Try again in a moment.")
        return others

    async def _names_by_node(self) -> dict[str, Sequence[str]]:
        return {**await self._peer.offers("components"), **_older_nodes(self._peer)}

    def _known(self, use: str) -> list[str]:
        found, members = self._found.get(use, {}), self._peer.members
        return [node for node in roster.hosts(self._peer) if found.get(node) == members[node].incarnation]

    async def delegate(
        self,
        call: Call[Concatenate[str, str, ComponentSpec, P], R],
        app: str,
        stream: str,
        part: ComponentSpec,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> tuple[str, R]:
        """Call the first node that can run a part, in an order that changes little as nodes come and go."""

        def rank(node: str) -> bytes:
            return blake2b(f"{node} {identity(app, part)}".encode(), digest_size=8).digest()

        reason = f"No running node has {part.use}."
        for node in sorted(await self.holders(part.use), key=rank):
            try:
                return node, await call.ask(self._peer, node, app, stream, part, *args, **kwargs)
            except (Unable, OverlayError) as error:
                reason = str(error)
        raise DenseError(reason)
