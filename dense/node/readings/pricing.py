"""A node's side of rate allocation."""

import math
from dataclasses import dataclass, field, replace

from dense.node.readings.devices import DeviceRequests
from dense.node.readings.messages import Bid, Quote
from dense.node.readings.worker import SamplerQueue, Worker
from dense.rates import placement
from dense.rates.placement import WorkerRoute
from dense.rates.prices import MOST_BUSY, Claim, Price, ceilings, usable
from dense_overlay.peer import Peer

HANDLING_S = 1e-4  # the CPU that is set aside for taking in any reading
_LASTING_ROUNDS = 3  # a hot spot is left alone until it has lasted this long


@dataclass
class _Resource:
    """A CPU, a set of processes or a link, and the samplers that use it."""

    capacity: float
    users: dict[str, tuple[Bid, float]] = field(default_factory=dict)  # by sampler: what an average reading takes

    @property
    def busy(self) -> float:
        return sum(bid.pace * cost for bid, cost in self.users.values()) / self.capacity


class Pricing:
    """Prices this node's CPU and outgoing links, and chooses the workers for the readings that arrive here."""

    def __init__(self, peer: Peer, devices: DeviceRequests, worker: Worker) -> None:
        self._peer, self._devices, self._worker = peer, devices, worker
        self._prices: dict[str, Price] = {}
        self._hot_rounds: dict[str, int] = {}
        self._newest, self._cpu_name = [0, 0], f"the CPU of node {peer.id}"

    async def quote(self, serial: list[int], bids: list[Bid]) -> dict[str, Quote] | None:
        """Answer the leader's bids. `serial` is its term and a count, so a stale or repeated call changes nothing."""
        if serial <= self._newest:
            return None
        self._newest = serial
        self._devices.update(bids)
        quotes = {bid.key: self._devices.samplers[bid.key].report_arrivals() for bid in bids}
        resources: dict[str, _Resource] = {}
        queues = {bid.key: self._worker.queue(bid.app, bid.sampler) for bid in bids}
        for bid in bids:
            self._claim_links(bid, resources, quotes[bid.key])
            if queue := queues[bid.key]:
                self._claim_cpu(bid, queue, resources, quotes[bid.key])
        self._price(resources, quotes)
        for bid in bids:
            if queue := queues[bid.key]:
                self._offer(bid, queue, resources, quotes[bid.key])
            self._place(bid, queues[bid.key], resources, quotes[bid.key])
        self._hot_rounds = {key: rounds for key, rounds in self._hot_rounds.items() if key in quotes}
        return quotes

    def _processes_name(self, bid: Bid) -> str:
        return f"the processes of {bid.key} on node {self._peer.id}"

    def _link_name(self, node: str) -> str:
        return f"the link from node {self._peer.id} to node {node}"

    def _claim_cpu(self, bid: Bid, queue: SamplerQueue, resources: dict[str, _Resource], quote: Quote) -> None:
        """Enter a sampler's use of the CPU, and of its processes: one that mostly waits runs out of those first."""
        cores, max_processes = self._worker.cores, self._worker.max_processes
        quote.cost_s = queue.cpu_s.value if queue.isolated else 0.0
        cost_s = (quote.cost_s if bid.working > 0.01 else None) or bid.cost_s or 0.0
        room = usable(cores, service_s=cost_s / min(cores, 1) if bid.rate else 0.0, deadline_s=bid.deadline_s)
        _add(resources, self._cpu_name, room, bid, (cost_s + HANDLING_S) * bid.working)
        quote.max_rate = room / (cost_s + HANDLING_S)
        if wall_s := queue.wall_s.value:
            _add(resources, self._processes_name(bid), max_processes * MOST_BUSY, bid, wall_s * bid.working)
            quote.max_rate = min(quote.max_rate, max_processes * MOST_BUSY / wall_s)

    def _claim_links(self, bid: Bid, resources: dict[str, _Resource], quote: Quote) -> None:
        for node, share in self._devices.samplers[bid.key].forwarder.shares.items():
            link = self._peer.link(node)
            if link.bytes_per_s:
                deadline_s = bid.deadline_s - 4 * (link.delay_s or 0.0)  # to the worker, to the leader, and back
                room = usable(link.bytes_per_s, service_s=bid.size / link.bytes_per_s, deadline_s=deadline_s)
                _add(resources, self._link_name(node), room, bid, bid.size * bid.arriving * share)
                quote.alone = min(quote.alone, room / max(bid.size * bid.arriving * share, 1e-9))

    def _price(self, resources: dict[str, _Resource], quotes: dict[str, Quote]) -> None:
        self._prices = {name: self._prices.get(name) or Price() for name in resources}
        costliest = dict.fromkeys(quotes, 0.0)
        for name, resource in resources.items():
            claims = [Claim(bid.demand, bid.rate, bid.price, cost) for bid, cost in resource.users.values()]
            self._prices[name].update(claims, resource.capacity)
            for key, claim, ceiling in zip(resource.users, claims, ceilings(claims, resource.capacity), strict=True):
                part = self._prices[name].value * claim.cost
                quotes[key].price += part
                if part > costliest[key]:
                    costliest[key], quotes[key].costliest = part, name
                if claim.cost:
                    _cap(quotes[key], ceiling, name)

    def _offer(self, bid: Bid, queue: SamplerQueue, resources: dict[str, _Resource], quote: Quote) -> None:
        """Fill in how busy this node is as a worker, and lower the ceiling if its queue is long."""
        own = [resources[name] for name in (self._cpu_name, self._processes_name(bid)) if name in resources]
        held_back = _held_back(queue.backlog_s(self._worker.cores), bid.deadline_s)
        quote.busy = max(resource.busy for resource in own) + held_back
        quote.max_rate *= queue.ready
        quote.health = {name: replace(each, nodes=[self._peer.id]) for name, each in queue.health.items()}
        if held_back:
            _cap(quote, bid.rate * (1 - held_back), self._cpu_name)

    def _place(self, bid: Bid, queue: SamplerQueue | None, resources: dict[str, _Resource], quote: Quote) -> None:
        forwarder, routes = self._devices.samplers[bid.key].forwarder, {}
        for node, (busy, max_rate) in bid.workers.items():
            routes[node], link = WorkerRoute(busy, max_rate), self._peer.link(node)
            if link.bytes_per_s and bid.size:
                name, queued = self._link_name(node), forwarder.sending.get(node, 0) - bid.size
                held_back = _held_back(queued / link.bytes_per_s - 2 * (link.delay_s or 0.0), bid.deadline_s)
                link_busy = resources[name].busy + held_back if name in resources else 0.0
                routes[node] = WorkerRoute(max(busy, link_busy), min(max_rate, link.bytes_per_s / bid.size))
                if held_back:
                    _cap(quote, bid.rate * (1 - held_back), name)
        hot = any(routes[node].busy > placement.HOT for node in forwarder.shares if node in routes)
        hot_rounds = self._hot_rounds[bid.key] = self._hot_rounds.get(bid.key, 0) + 1 if hot else 0
        if queue and not queue.isolated:
            forwarder.shares = {self._peer.id: 1.0}
        elif not bid.size:
            forwarder.shares = placement.rebalance({}, routes, self._peer.id)
        elif hot_rounds >= _LASTING_ROUNDS or not forwarder.shares or forwarder.shares.keys() - routes.keys():
            forwarder.shares = placement.rebalance(forwarder.shares, routes, self._peer.id)
        quote.shares = forwarder.shares


def _add(resources: dict[str, _Resource], name: str, capacity: float, bid: Bid, cost: float) -> None:
    """Enter a sampler's use of a resource, whose capacity is the least that any of its users can allow."""
    resource = resources.setdefault(name, _Resource(math.inf))
    resource.capacity = min(resource.capacity, capacity)
    resource.users[bid.key] = bid, cost


def _cap(quote: Quote, ceiling: float, name: str) -> None:
    if ceiling < quote.ceiling:
        quote.ceiling, quote.bottleneck = ceiling, name


def _held_back(backlog_s: float, deadline_s: float) -> float:
    """The share of requests to hold back: none until a queue takes a quarter of the deadline, and all at half."""
    return min(max(4 * backlog_s / deadline_s - 1, 0.0), 1.0)
