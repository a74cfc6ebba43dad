"""A network that delays, repeats and drops messages on demand."""

import asyncio
from collections.abc import Iterable
from random import Random

from dense_overlay.errors import Unreachable
from dense_overlay.simulation.loop import Process, VirtualLoop
from dense_overlay.transport import Lane, MessageSink, Traffic

FRAMING_BYTES = 30
"""What a frame's header and its TLS record add to a message."""
DUPLICATE_LAG_S = 1.0


class Network:
    """Carries messages between hosts, by address. They keep their order in each lane, but duplicates come late."""

    def __init__(self, loop: VirtualLoop, random: Random) -> None:
        self.delay_s = 0.001
        """One way."""
        self.jitter_s = 0.001
        self.duplication = 0.0
        """The share of messages that arrive twice."""
        self.endpoints: dict[str, Endpoint] = {}
        self.rates: dict[tuple[str, str], float] = {}
        self.damaged: dict[tuple[Endpoint, Endpoint], None] = {}
        self.loop = loop
        self._random = random
        self._cuts: set[tuple[str, str]] = set()
        self._busy_until: dict[tuple[str, str], float] = {}
        self._last_arrival: dict[tuple[str, str, Lane], float] = {}

    def cut(self, source: str, target: str) -> None:
        """Silently drop what goes one way."""
        self._cuts.add((source, target))

    def split(self, one_side: Iterable[str], other_side: Iterable[str]) -> None:
        others = list(other_side)
        self._cuts.update(pair for one in one_side for other in others for pair in ((one, other), (other, one)))

    def heal(self) -> None:
        """Undo every cut and split. As with TCP, both ends of a link that lost messages come to know of it."""
        self._cuts.clear()
        damaged, self.damaged = self.damaged, {}
        for one, other in damaged:
            one.report_lost(other.node_id)
            other.report_lost(one.node_id)

    def throttle(self, source: str, target: str, bytes_per_s: float) -> None:
        self.rates[source, target] = bytes_per_s

    def is_open(self, source: str, target: str) -> bool:
        return (source, target) not in self._cuts

    def carry(self, source: "Endpoint", target: "Endpoint", lane: Lane, head: bytes, body: bytes, ttl_s: float) -> None:
        pair, leaves = (source.address, target.address), self.loop.time()
        if lane is not Lane.URGENT and pair in self.rates:
            starts = max(leaves, self._busy_until.get(pair, 0.0))
            if starts - leaves > ttl_s:
                return
            leaves = self._busy_until[pair] = starts + (len(head) + len(body)) / self.rates[pair]
        arrives = leaves + self.delay_s + self.jitter_s * self._random.random()
        arrives = self._last_arrival[*pair, lane] = max(arrives, self._last_arrival.get((*pair, lane), 0.0))
        message = (source.node_id, lane, head, body)
        self.loop.call_at(arrives, target.deliver, *message, context=target.process.context)
        if self.duplication and self._random.random() < self.duplication:
            again = arrives + DUPLICATE_LAG_S * self._random.random()
            self.loop.call_at(again, target.deliver, *message, context=target.process.context)


class Endpoint:
    """One process's transport."""

    def __init__(self, network: Network, address: str, process: Process) -> None:
        self.address = address
        self.process = process
        self.traffic = Traffic()
        self.node_id = ""
        self._network = network
        self._receiver: MessageSink | None = None
        self._linked: dict[str, Endpoint] = {}

    async def start(self, node_id: str, receiver: MessageSink) -> None:
        self.node_id, self._receiver = node_id, receiver
        self._network.endpoints[self.address] = self

    async def stop(self) -> None:
        self.unplug()

    def unplug(self) -> None:
        self._receiver = None
        if self._network.endpoints.get(self.address) is self:
            del self._network.endpoints[self.address]
        for other in self._linked.values():
            if other._linked.pop(self.node_id, None) and self._network.is_open(self.address, other.address):
                other.report_lost(self.node_id)
        self._linked = {}

    async def identify(self, address: str) -> str:
        network = self._network
        await asyncio.sleep(2 * network.delay_s)
        other = network.endpoints.get(address)
        if other is None or not (network.is_open(self.address, address) and network.is_open(address, self.address)):
            raise Unreachable(f"nothing answers at {address}")
        return other.node_id

    def send(self, node_id: str, address: str | None, lane: Lane, head: bytes, body: bytes, ttl_s: float) -> None:
        if self._receiver is None:
            return
        other = self._linked.get(node_id) or self._network.endpoints.get(address or "")
        if not self._network.is_open(self.address, other.address if other else address or ""):
            if other and other.node_id == node_id:
                self._network.damaged[self, other] = None
            return
        if other is None or other.node_id != node_id:
            self.report_lost(node_id)
            return
        self._linked[node_id], other._linked[self.node_id] = other, self
        self.traffic.sent += len(head) + len(body) + FRAMING_BYTES
        self._network.carry(self, other, lane, head, bytes(body), ttl_s)

    def bandwidth(self, node_id: str) -> float | None:
        other = self._linked.get(node_id)
        return self._network.rates.get((self.address, other.address)) if other else None

    def deliver(self, sender: str, lane: Lane, head: bytes, body: bytes) -> None:
        if self._receiver:
            self.traffic.received += len(head) + len(body) + FRAMING_BYTES
            self._receiver.receive(sender, lane, head, body)

    def report_lost(self, node_id: str) -> None:
        def report() -> None:
            if self._receiver:
                self._receiver.link_lost(node_id)

        self._network.loop.call_later(self._network.delay_s, report, context=self.process.context)
