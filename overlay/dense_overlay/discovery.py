"""Who offers what, in a Kademlia DHT whose messages travel on the overlay's links.

The links bring authentication, host names, IPv6 and relays, and a contact is a node id, so it survives a change of
address. Membership says who is alive, so no lookup waits for a node that is known to be dead.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack
from kademlia.crawling import NodeSpiderCrawl
from kademlia.node import Node
from kademlia.routing import RoutingTable
from kademlia.utils import digest

from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

COPIES = 8
PARALLEL = 4
TIMEOUT_S = 1.5
REPUBLISH_PAUSE_S = 0.5

logging.getLogger("kademlia").setLevel(logging.WARNING)


class Offer(NamedTuple):
    """Only the node that it speaks of writes an offer, and the greatest wins, so a stale copy undoes nothing."""

    incarnation: int
    serial: int
    offered: bool


def contact(name: str) -> Any:
    return Node(digest(name), name, 0)


class KademliaDirectory:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._offers: dict[str, dict[str, Offer]] = {}
        self._own: dict[str, Offer] = {}
        self._placed: dict[str, tuple[Offer, list[tuple[str, int]]]] = {}
        """For each own name, what was last stored, and the nodes and incarnations nearest to it at the time."""
        self._serial = 0
        self._live: dict[str, int] = {}
        self._contacts: list[Any] = []
        self._routing = RoutingTable(self, COPIES, contact(peer.id))
        peer.handle("overlay.dht", self._serve)

    async def run(self) -> None:
        """Store an offer again whenever the nodes that should hold it change, or one of them missed it."""
        while True:
            if not self._misplaced():
                with suppress(TimeoutError):
                    async with asyncio.timeout(10 * REPUBLISH_PAUSE_S):
                        await self._peer.changed()
            await asyncio.gather(*map(self._place, self._misplaced()))
            await asyncio.sleep(REPUBLISH_PAUSE_S)

    async def publish(self, names: Iterable[str], *, offered: bool) -> None:
        self._serial += 1
        news = [name for name in dict.fromkeys(names) if offered != (name in self._own and self._own[name].offered)]
        for name in news:
            self._own[name] = Offer(self._peer.incarnation, self._serial, offered)
            self._keep(name, self._peer.id, self._own[name])
        await asyncio.gather(*map(self._place, news))

    async def lookup(self, name: str) -> Mapping[str, int]:
        answers = await asyncio.gather(*(self._ask(node, "get", name) for node in await self._nearest(name)))
        newest = dict(self._offers.get(name, {}))
        for answer in answers:
            for node_id, fields in (answer or {}).items():
                newest[node_id] = max(Offer(*fields), newest.get(node_id, Offer(*fields)))
        return {node_id: offer.incarnation for node_id, offer in newest.items() if offer.offered}

    async def call_find_node(self, node: Any, target: Any) -> tuple[bool, list[tuple[bytes, str, int]]]:
        """Kademlia's crawl calls this."""
        found = await self._ask(node, "near", target.ip)
        return found is not None, [tuple(contact(other)) for other in found or () if other in self._live]

    def call_ping(self, node: Any) -> asyncio.Future[None]:
        """Kademlia's routing table calls this when a bucket is full. Its contacts are all known to be alive."""
        answered = asyncio.get_running_loop().create_future()
        answered.set_result(None)
        return answered

    def _refresh(self) -> None:
        live = {member.id: member.incarnation for member in self._peer.members.values() if member.alive}
        if live != self._live:
            self._live, self._contacts = live, [contact(node_id) for node_id in live]
            self._routing.flush()
            for node in self._peer.random.sample(self._contacts, len(live)):
                if node.ip != self._peer.id:
                    self._routing.add_contact(node)

    def _placement(self, name: str) -> tuple[Offer, list[tuple[str, int]]]:
        nearest = sorted(self._contacts, key=contact(name).distance_to)[:COPIES]
        return self._own[name], [(node.ip, self._live[node.ip]) for node in nearest]

    def _misplaced(self) -> list[str]:
        self._refresh()
        return [name for name in self._own if self._placed.get(name) != self._placement(name)]

    async def _place(self, name: str) -> None:
        self._refresh()
        offer, expected = placement = self._placement(name)
        holders = await self._nearest(name)
        answers = await asyncio.gather(*(self._ask(node, "put", name, offer) for node in holders))
        stored = {self._peer.id, *(node.ip for node, answer in zip(holders, answers, strict=True) if answer)}
        if 2 * sum(node_id in stored for node_id, _ in expected) > len(expected):
            self._placed[name] = placement

    async def _nearest(self, name: str) -> list[Any]:
        self._refresh()
        target = contact(name)
        start = self._routing.find_neighbors(target)
        return list(await NodeSpiderCrawl(self, target, start, COPIES, PARALLEL).find()) if start else []

    async def _ask(self, node: Any, *request: object) -> Any:
        try:
            return msgpack.unpackb(await self._peer.call(node.ip, "overlay.dht", msgpack.packb(request), TIMEOUT_S))
        except OverlayError:
            return None

    async def _serve(self, sender: str, body: bytes) -> bytes:
        verb, name, *offer = msgpack.unpackb(body)
        answer: object = True
        if verb == "near":
            self._refresh()
            answer = [node.ip for node in self._routing.find_neighbors(contact(name), exclude=contact(sender))]
        elif verb == "get":
            answer = self._offers.get(name, {})
        else:
            self._keep(name, sender, Offer(*offer[0]))
        return bytes(msgpack.packb(answer))

    def _keep(self, name: str, node_id: str, offer: Offer) -> None:
        offers = self._offers.setdefault(name, {})
        offers[node_id] = max(offer, offers.get(node_id, offer))
