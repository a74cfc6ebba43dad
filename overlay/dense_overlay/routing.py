"""Getting a message to a node: directly, or through one other node when the direct way is silent."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack

from dense_overlay.clocks import Clocks
from dense_overlay.machine import Machine
from dense_overlay.transport import Lane, Transport

PING_EVERY_S = 0.4
SUSPECT_AFTER_S = 0.4
"""How long a ping may take, beyond the usual round trip, before relays are tried."""
GIVE_UP_AFTER_S = 0.8
RELAYS_TRIED = 2
DEFAULT_TTL_S = 30.0


class Origin(NamedTuple):
    """The node at the other end of a message, and the relay between, if any."""

    node_id: str
    relay: str | None


Listener = Callable[[Origin, Sequence[Any], bytes], None]


@dataclass
class RouteState:
    """What is known of the way to one node. Times are on the awake clock."""

    relay: str | None = None
    heard_through: str | None = None
    round_trip_s: float | None = None
    pinged: float = -PING_EVERY_S
    unanswered_since: float | None = None
    broken_since: float | None = None
    searched: float = -PING_EVERY_S


class Router:
    """Sends messages directly or through a relay. It pings only the nodes that it is talking to."""

    def __init__(self, node_id: str, machine: Machine, transport: Transport) -> None:
        self.id = node_id
        self.addresses: dict[str, tuple[int, str]] = {}
        """Each node's address, with the incarnation that gave it."""
        self.on_rerouted: Callable[[str], None] = lambda node_id: None
        self.on_lost: Callable[[str], None] = lambda node_id: None
        self.is_dead: Callable[[str], bool] = lambda node_id: False
        self.clocks = Clocks(machine)
        self._machine, self._transport = machine, transport
        self._routes: dict[str, RouteState] = {}
        self._listeners: dict[str, Listener] = {"ping": self._on_ping, "pong": self._on_pong}

    def listen(self, channel: str, listener: Listener) -> None:
        self._listeners[channel] = listener

    def learn(self, node_id: str, incarnation: int, address: str) -> None:
        if incarnation >= self.addresses.get(node_id, (0, ""))[0]:
            self.addresses[node_id] = (incarnation, address)

    def forget(self, node_id: str) -> None:
        self.addresses.pop(node_id, None)
        self._routes.pop(node_id, None)

    def route(self, node_id: str) -> RouteState:
        return self._routes.get(node_id) or self._routes.setdefault(node_id, RouteState())

    def send(
        self,
        node_id: str,
        channel: str,
        fields: Sequence[Any],
        body: bytes = b"",
        lane: Lane = Lane.URGENT,
        ttl_s: float = DEFAULT_TTL_S,
    ) -> None:
        self._post(Origin(node_id, self.route(node_id).relay), channel, fields, body, lane, ttl_s)
        self.check(node_id)

    def answer(self, origin: Origin, channel: str, fields: Sequence[Any], body: bytes, ttl_s: float) -> None:
        """Reply the way the question came, which its sender has found to work in both directions."""
        self._post(origin, channel, fields, body, Lane.for_body(body), ttl_s)

    def check(self, node_id: str) -> None:
        """Ping a node if a ping is due, to learn whether its route still works."""
        route, now = self.route(node_id), self._machine.awake()
        if now - route.pinged >= PING_EVERY_S:
            self._ping(node_id, route, now)

    def tick(self, now: float) -> None:
        for node_id, route in list(self._routes.items()):
            if route.unanswered_since is None:
                continue
            if route.broken_since is not None and now - route.broken_since > GIVE_UP_AFTER_S:
                route.broken_since = now
                self.on_lost(node_id)
            overdue = now - route.unanswered_since > SUSPECT_AFTER_S + (route.round_trip_s or 0)
            if overdue and route.searched < route.pinged:
                self._search(node_id, route, now)

    def receive(self, sender: str, lane: Lane, head: bytes, body: bytes) -> None:
        source, target, channel, fields = msgpack.unpackb(head, use_list=False)
        if target is not None:
            self._transmit(target, lane, (sender, None, channel, fields), body, DEFAULT_TTL_S)
        elif source is not None:
            self.route(source).heard_through = sender
            self._listeners[channel](Origin(source, sender), fields, body)
        else:
            self._listeners[channel](Origin(sender, None), fields, body)

    def link_lost(self, node_id: str) -> None:
        now = self._machine.awake()
        for target, route in list(self._routes.items()):
            if (route.relay or target) == node_id and route.broken_since is None:
                route.broken_since, route.relay = now, None
                self._ping(target, route, now)
                self._search(target, route, now)

    def _ping(self, node_id: str, route: RouteState, now: float) -> None:
        route.pinged = now
        if route.unanswered_since is None:
            route.unanswered_since = now
        self._ping_through(node_id, None)
        if route.relay:
            self._ping_through(node_id, route.relay)

    def _ping_through(self, node_id: str, relay: str | None) -> None:
        self._post(Origin(node_id, relay), "ping", (asyncio.get_running_loop().time(),), b"", Lane.URGENT, 2.0)

    def _search(self, node_id: str, route: RouteState, now: float) -> None:
        route.searched = now
        others = [other for other in self.addresses if other not in (self.id, node_id) and not self.is_dead(other)]
        relays = self._machine.random.sample(others, min(RELAYS_TRIED, len(others)))
        if route.heard_through and route.heard_through not in relays:
            relays.append(route.heard_through)
        for relay in relays:
            self._ping_through(node_id, relay)

    def _on_ping(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        self._post(origin, "pong", (*fields, *self.clocks.readings()), b"", Lane.URGENT, 2.0)

    def _on_pong(self, origin: Origin, fields: Sequence[Any], body: bytes) -> None:
        route = self.route(origin.node_id)
        self.clocks.note(origin.node_id, *fields[:3])
        if origin.relay and route.unanswered_since is None:
            return
        took_s = asyncio.get_running_loop().time() - fields[0]
        usual_s = took_s if route.round_trip_s is None else route.round_trip_s
        route.round_trip_s = usual_s + (min(took_s, usual_s + SUSPECT_AFTER_S) - usual_s) / 4
        may_have_lost = route.broken_since is not None or origin.relay != route.relay
        route.relay, route.unanswered_since, route.broken_since = origin.relay, None, None
        if may_have_lost:
            self.on_rerouted(origin.node_id)

    def _post(self, to: Origin, channel: str, fields: Sequence[Any], body: bytes, lane: Lane, ttl_s: float) -> None:
        target = to.node_id if to.relay else None
        self._transmit(to.relay or to.node_id, lane, (None, target, channel, fields), body, ttl_s)

    def _transmit(self, node_id: str, lane: Lane, head: Sequence[Any], body: bytes, ttl_s: float) -> None:
        known = self.addresses.get(node_id)
        self._transport.send(node_id, known[1] if known else None, lane, msgpack.packb(head), body, ttl_s)
