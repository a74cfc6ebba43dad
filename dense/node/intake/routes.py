"""Where each flow's fixes are stored, as its coordinator last told this node.

A coordinator closes no period before every working node has answered its route, and it seals only the route's origins
and the nodes that reported strays. So a node that stores a stray after it has answered renews the flow's assignment,
which fences the coordinator and makes it ask again. A replay's fixes are acknowledged only after that.
"""

import asyncio
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from dense.core.codec import storable
from dense.ingest.refusals import Unavailable
from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.intake import batches
from dense.node.intake.repeats import Repeats
from dense.node.store import FlowStore
from dense_overlay.errors import Refused
from dense_overlay.peer import Peer

_RENEWAL_WAIT_S = 5.0


@storable("runtime.Route")
@dataclass(frozen=True)
class Route:
    """A coordinator's word on which nodes store a flow's new fixes. The others forward theirs."""

    flow: str
    epoch: int
    serial: int  # rises within an epoch
    origins: list[str]
    asked: dict[str, int]  # all the nodes that must answer, with their incarnations
    end_us: int | None  # of the last published period

    @property
    def keepers(self) -> set[tuple[str, int]]:
        """The origins and their standbys, with their incarnations."""
        standbys = roster.standbys(self.origins, list(self.asked))
        return {(node, self.asked[node]) for node in (*self.origins, *standbys)}


@storable("runtime.RouteReply")
@dataclass(frozen=True)
class RouteReply:
    """What a node holds of a flow."""

    holds: bool  # any batches
    strays: bool  # batches of an origin that the route does not name
    arrivals: int  # the rows that senders have brought it, halved at each route
    tallies: dict[str, batches.OriginTally]


ROUTE = Call[[Route], RouteReply]("flows.route", 30)


@dataclass
class _Followed:
    """A route that this node has answered, and what it has done about it since."""

    route: Route
    reply: asyncio.Task[RouteReply | Unavailable]
    target: str | None  # where fixes are forwarded
    renewal: asyncio.Task[None] | None = None


class Routes:
    """Follows the latest route of each flow. With none, a node stores what it receives, and is asked in due course."""

    def __init__(
        self, peer: Peer, store: FlowStore, catalog: Catalog, repeats: Repeats, sealed_us: dict[str, int]
    ) -> None:
        self._peer, self._store, self._catalog, self._repeats = peer, store, catalog, repeats
        self._sealed_us = sealed_us
        self.flows: dict[str, _Followed] = {}
        self.arrivals: Counter[str] = Counter()  # by flow
        ROUTE.serve(peer, self._follow)

    def target(self, flow: str) -> str | None:
        """Return the node to forward a flow's fixes to, or None if they are stored here."""
        return self.flows[flow].target if flow in self.flows else None

    def detour(self, flow: str, failed: str) -> None:
        """Store a flow's fixes here until its next route, since a node has not taken them."""
        if self.target(flow) == failed:
            self.flows[flow].target = None

    def origins(self, flow: str) -> list[str]:
        """Return the nodes that may store a flow's new fixes."""
        return self.flows[flow].route.origins if flow in self.flows else roster.working(self._peer)

    async def report(self, copy: batches.Copy) -> None:
        """See to it that the coordinator learns of batches that have just been stored here."""
        flow, followed = copy.flow, self.flows.get(copy.flow)
        if followed is None or self._expects(followed.route, {origin for _, origin, _, _ in copy.batches}):
            return
        if isinstance(reply := await asyncio.shield(followed.reply), RouteReply) and reply.strays:
            return
        if followed.renewal is None:
            followed.renewal = self._peer.spawn(self._catalog.assignments.renew(flow, followed.route.epoch))
        if (program := self._catalog.programs.get(flow)) is None or program.flow.replay:
            await asyncio.wait([followed.renewal], timeout=_RENEWAL_WAIT_S)
            if not followed.renewal.done():
                raise Unavailable("This node reaches neither the replay's own nodes nor a majority just now.")

    def forget(self, flow: str) -> None:
        self.flows.pop(flow, None)
        self.arrivals.pop(flow, None)

    def _expects(self, route: Route, origins: Collection[str]) -> bool:
        """Whether the coordinator seals these origins, or hears from them directly."""
        me = self._peer.id
        return all(origin in (route.origins if origin == me else route.asked) for origin in origins)

    async def _follow(self, route: Route) -> RouteReply:
        """Take a route, unless a newer has come. A repeat gets the same answer, which the coordinator may rely on."""
        me, last = self._peer.id, self.flows.get(route.flow)
        if last is None or (last.route.epoch, last.route.serial) < (route.epoch, route.serial):
            target = None if me in route.origins else route.origins[list(route.asked).index(me) % len(route.origins)]
            self.flows[route.flow] = _Followed(route, self._peer.spawn(self._answer(route)), target)
            if route.end_us is not None:
                self._sealed_us[route.flow] = max(route.end_us, self._sealed_us.get(route.flow, route.end_us))
            if last and (last.route.origins, last.route.asked) != (route.origins, route.asked):
                self._pass_on_counted(last.route, route)
        if (followed := self.flows[route.flow]).route != route:
            raise Refused("a newer route has replaced this one")
        if isinstance(reply := await asyncio.shield(followed.reply), Unavailable):
            raise reply
        return reply

    def _pass_on_counted(self, last: Route, route: Route) -> None:
        """Have one node that knows which batches have been counted tell those that must know from now on."""
        knowing = last.keepers
        if min(knowing & route.asked.items(), default=None) == (self._peer.id, self._peer.incarnation):
            self._repeats.pass_on(route.flow, sorted(node for node, _ in route.keepers - knowing))

    async def _answer(self, route: Route) -> RouteReply | Unavailable:
        await self._store.checked.wait()
        flow = route.flow
        try:
            origins, tallies = await self._store.run(
                lambda database: (batches.origins(database, flow), batches.tallies(database, flow))
            )
        except Unavailable as error:
            return error
        arrivals = self.arrivals[flow]
        self.arrivals[flow] //= 2
        return RouteReply(bool(origins), not origins <= set(route.origins), arrivals, tallies)
