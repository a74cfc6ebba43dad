"""Finding which nodes offer a name, in a Kademlia DHT whose messages travel on the overlay's links.

The links bring authentication, host names, IPv6 and relays, and a contact is a node id, so it survives a change of
address. The contacts are the live members, so no lookup waits for a node that is known to be dead.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

from kademlia.crawling import NodeSpiderCrawl
from kademlia.node import Node
from kademlia.routing import RoutingTable
from kademlia.utils import digest

from dense_overlay.backoff import Backoff
from dense_overlay.calls import Calls
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Signal
from dense_overlay.members import Member

COPIES = 8
PARALLEL = 4
TIMEOUT_S = 1.5
REPUBLISH_PAUSE_S = 0.2
LONGEST_RETRY_S = 3.0

Details = tuple[str, ...]

logging.getLogger("kademlia").setLevel(logging.WARNING)


class Offer(NamedTuple):
    """One node's word on one name. Only that node writes it, and the greatest wins, so a stale copy undoes nothing."""

    incarnation: int
    serial: int
    value: Details | bool
    """The offer's details, True if it has none, or False once it is withdrawn."""


@lru_cache(maxsize=4096)
def contact(name: str) -> Any:
    """Return the place of a node id or an offered name in Kademlia's key space."""
    return Node(digest(name), name, 0)


class KademliaDirectory:
    """Stores this node's offers on the nodes nearest to each name, holds other nodes' offers, and looks names up."""

    def __init__(
        self, node_id: str, incarnation: int, calls: Calls, members: Mapping[str, Member], random: Random
    ) -> None:
        self.changed = Signal()
        """Fire it when the members change."""
        self._id, self._incarnation = node_id, incarnation
        self._calls, self._members, self._random = calls, members, random
        self._offers: dict[str, dict[str, Offer]] = {}
        self._copies: dict[str, set[tuple[str, int]]] = {}
        """For each of this node's names, the nodes and incarnations that have stored its latest offer."""
        self._serial = 0
        self._routed: list[str] = []
        self._routing = RoutingTable(self, COPIES, contact(node_id))
        calls.serve("overlay.dht", self._serve)

    async def run(self) -> None:
        """Store an offer again whenever the nodes that should hold it change, or one of them missed it."""
        backoff = Backoff(REPUBLISH_PAUSE_S, LONGEST_RETRY_S, self._random)
        while True:
            seen = self.changed.count
            if placed := await self._place(list(self._copies)):
                backoff.reset()
            if self.changed.count == seen:
                await self.changed.wait(None if placed else backoff.next_pause_s())
            await asyncio.sleep(REPUBLISH_PAUSE_S)

    async def publish(self, names: Iterable[str], value: Details | bool) -> None:
        """Replace this node's offers of these names, and return once their holders have them or have timed out."""
        self._serial += 1
        names = list(names)
        for name in names:
            self._keep(name, self._id, Offer(self._incarnation, self._serial, value))
            self._copies[name] = {(self._id, self._incarnation)}
        if not await self._place(names):
            self.changed.fire()

    async def lookup(self, name: str) -> dict[str, Details]:
        """Return the details of each live member's offer of a name. Offers from before a restart do not count."""
        start = self._neighbours(name)
        holders = await NodeSpiderCrawl(self, contact(name), start, COPIES, PARALLEL).find() if start else []
        answers = await asyncio.gather(*(self._ask(node.ip, "get", name) for node in holders))
        copies = [self._offers.get(name, {}), *filter(None, answers)]
        found = {}
        for node_id in self._live():
            offer = max((Offer(*copy[node_id]) for copy in copies if node_id in copy), default=None)
            if offer and offer.value and offer.incarnation == self._members[node_id].incarnation:
                found[node_id] = offer.value if isinstance(offer.value, tuple) else ()
        return found

    async def call_find_node(self, node: Any, target: Any) -> tuple[bool, list[tuple[bytes, str, int]]]:
        """Ask a node for its contacts nearest to a target, on behalf of Kademlia's crawl."""
        found = await self._ask(node.ip, "near", target.ip)
        return found is not None, [tuple(contact(other)) for other in found or () if other in self._routed]

    def call_ping(self, node: Any) -> asyncio.Future[list[Any]]:
        """Answer the routing table at once when it finds a bucket full, since its contacts are known to be alive."""
        return asyncio.gather()

    def _live(self) -> list[str]:
        return [member.id for member in self._members.values() if member.alive]

    def _neighbours(self, name: str, exclude: Any = None) -> list[Any]:
        """Return the routing table's contacts nearest to a name, refilling it first if the members have changed."""
        if (live := self._live()) != self._routed:
            self._routed = live
            self._routing.flush()
            for node_id in self._random.sample(live, len(live)):
                if node_id != self._id:
                    self._routing.add_contact(contact(node_id))
        return list(self._routing.find_neighbors(contact(name), exclude=exclude))

    async def _place(self, names: list[str]) -> bool:
        """Send each offer to those of its nearest members that lack it, and return whether they all stored it."""
        contacts, puts = [contact(node_id) for node_id in self._live()], []
        for name in names:
            nearest = sorted(contacts, key=contact(name).distance_to)[:COPIES]
            holders = [(node.ip, self._members[node.ip].incarnation) for node in nearest]
            puts += [(name, holder) for holder in holders if holder not in self._copies[name]]
        return all(await asyncio.gather(*(self._put(name, holder) for name, holder in puts)))

    async def _put(self, name: str, holder: tuple[str, int]) -> bool:
        copies = self._copies[name]  # a newer offer, published meanwhile, has a set of its own
        if await self._ask(holder[0], "put", name, self._offers[name][self._id]):
            copies.add(holder)
        return holder in copies

    async def _ask(self, node_id: str, *request: object) -> Any:
        try:
            return await self._calls.ask(node_id, "overlay.dht", *request, timeout=TIMEOUT_S)
        except OverlayError:
            return None

    async def _serve(self, sender: str, verb: str, name: str, offer: tuple[Any, ...] = ()) -> object:
        if verb == "near":
            return [node.ip for node in self._neighbours(name, contact(sender))]
        if verb == "get":
            return self._offers.get(name, {})
        self._keep(name, sender, Offer(*offer))
        return True

    def _keep(self, name: str, node_id: str, offer: Offer) -> None:
        offers = self._offers.setdefault(name, {})
        offers[node_id] = max(offer, offers.get(node_id, offer))
