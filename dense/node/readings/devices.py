"""This node's side of the sampling loop: handing requests to devices, and taking their readings.

Every node knows every open request, so a device is asked wherever it connects or next reports.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.core.errors import InputError
from dense.graph.component import Reading
from dense.graph.estimates import number
from dense.ingest import limits
from dense.ingest.receiver import Request
from dense.ingest.refusals import Overloaded, Unrequested
from dense.node.calls import clock
from dense.node.readings.forwarder import Forwarder, PendingReading
from dense.node.readings.leavers import Leavers
from dense.node.readings.messages import Bid, Quote, RoundState
from dense.node.readings.worker import Worker
from dense.rates.meters import TokenBucket
from dense_overlay.peer import Peer

MAX_READING_BYTES = 2**20
MAX_FIELDS = 64
_MAX_HELD_BYTES = 64 * 2**20  # of one sampler's readings on their way, and again of those kept for other applications

Push = Callable[[Request], object]
_RequestKey = tuple[str, str]  # a stream, and a request's id


class OpenRequests:
    """This node's copy of one sampler's requests for one period."""

    def __init__(self, state: RoundState, sensor: str, now: float, left: Bools) -> None:
        assert state.devices is not None
        self.end_us, self.closes_at = state.end_us, clock() + state.closes_in_s
        self.request = Request(f"{sensor}@{state.end_us // 1000}", sensor, round(now + state.closes_in_s, 3))
        self.devices: list[int] = state.devices.tolist()
        self.k = len(self.devices) // 2
        self.rows = dict(zip(reversed(self.devices), range(2 * self.k - 1, -1, -1), strict=True))
        """By device. A device that is its own stand-in has its first row."""
        self.left = left
        """By row: its device has left since it was chosen."""
        self.released = 0
        self.closed = False
        self.sent: set[int] = set()
        self.received: set[int] = set()
        self.answered, self._stand_in_asked = np.zeros((2, self.k), np.bool_)

    def update(self, state: RoundState) -> list[int]:
        """Take the scheduler's latest state, and return the rows that it opens."""
        stand_in_asked = np.unpackbits(state.stand_in_asked, count=self.k) > 0
        new_stand_ins = np.flatnonzero(stand_in_asked & ~self._stand_in_asked) + self.k
        opened = [*range(self.released, state.released), *new_stand_ins.tolist()]
        self.released = max(self.released, state.released)
        self.answered |= np.unpackbits(state.answered, count=self.k) > 0
        self._stand_in_asked |= stand_in_asked
        return opened

    def was_requested(self, row: int) -> bool:
        return row < self.released if row < self.k else bool(self._stand_in_asked[row - self.k])

    def is_wanted(self, row: int) -> bool:
        wanted = not self.closed and not self.answered[row % self.k] and self.was_requested(row)
        return wanted and not self.left[row] and clock() < self.closes_at


@dataclass
class LocalSampler:
    """One sampler's requests and readings on this node."""

    forwarder: Forwarder
    opened_at: float
    in_bulletin: bool = False
    rounds: dict[int, OpenRequests] = field(default_factory=dict)  # by the period's end; the last closed one too
    to_push: deque[tuple[OpenRequests, int]] = field(default_factory=deque)
    bucket: TokenBucket = field(default_factory=TokenBucket)

    def report_arrivals(self) -> Quote:
        """Start a quote, with the latencies since the last."""
        latencies, self.forwarder.latencies.bins = self.forwarder.latencies.bins, {}
        released = {end_us: opened.released for end_us, opened in self.rounds.items()}
        return Quote(released=released, counts=self.forwarder.counts, counted_since=self.opened_at, latencies=latencies)

    def may_send(self, opened: OpenRequests, row: int) -> bool:
        """Take a token for a request, if one is left. This keeps the pace when many devices poll at once."""
        bid = self.forwarder.bid
        if bid.burst is not None and row not in opened.sent:
            limit = max(bid.burst, bid.pace * bid.deadline_s / 2)
            if self.bucket.fill(clock(), rate=max(bid.pace, bid.least) * 1.2, limit=limit) < 1:
                return False
            self.bucket.tokens -= 1
        opened.sent.add(row)
        return True


@dataclass(slots=True)
class _Disconnect:
    """Ends one device's pushes when it is called. There may be 500,000, and a closure takes six times the memory."""

    requests: "DeviceRequests"
    stream: str
    device: int
    push: Push

    def __call__(self) -> None:
        self.requests.disconnect(self.stream, self.device, self.push)


class DeviceRequests:
    """Sends every sampler's requests to the devices that use this node, and accepts their readings."""

    def __init__(self, peer: Peer, worker: Worker) -> None:
        self._peer, self._worker = peer, worker
        self.samplers: dict[str, LocalSampler] = {}  # by sampler
        self._streams: dict[str, list[LocalSampler]] = {}
        self._connected: dict[tuple[str, int], list[Push]] = {}  # each device's connections, oldest first
        self._leavers = Leavers(peer, self._mark_left)
        self._pushed: dict[_RequestKey, set[int]] = {}  # the devices that have been told
        self._shareable: dict[_RequestKey, dict[int, tuple[Reading, int]]] = {}  # readings that other samplers may want
        self._shareable_bytes = 0

    def requests(self, stream: str, device: int) -> list[Request]:
        """Return the open requests of a device that has just reported."""
        if stream not in self._streams:
            return []
        wanted = {
            opened.request.id: opened.request
            for sampler, opened, row in self._rows(stream, device)
            if opened.is_wanted(row) and sampler.may_send(opened, row)
        }
        return list(wanted.values())

    def requests_for(self, stream: str, devices: Ints) -> dict[int, list[Request]]:
        rounds = [each for sampler in self._streams.get(stream, ()) for each in sampler.rounds.values()]
        chosen = {device for each in rounds if not each.closed for device in each.rows.keys() & devices.tolist()}
        return {device: found for device in sorted(chosen) if (found := self.requests(stream, device))}

    def connect(self, stream: str, device: int, push: Push) -> Callable[[], None]:
        """Push a device's requests to its newest connection. The returned function hands them to the one before."""
        self._connected[stream, device] = [*self._connected.get((stream, device), ()), push]
        self._push_again(stream, device)
        return _Disconnect(self, stream, device, push)

    def disconnect(self, stream: str, device: int, push: Push) -> None:
        if push in (connections := self._connected.get((stream, device), [])):
            connections.remove(push)
            if connections:
                self._push_again(stream, device)
            else:
                del self._connected[stream, device]

    def withdraw(self, stream: str, devices: Ints, times_us: Ints) -> None:
        """Have every node stop asking devices that have left, also for the periods that chose them before."""
        self._leavers.announce(stream, devices, times_us)

    def accept(self, stream: str, device: int, request_id: str, value: object) -> None:
        """Take a reading for every application that has asked for it. Sending it again does no harm."""
        rows = [found for found in self._rows(stream, device) if found[1].request.id == request_id]
        asked = [(sampler, opened, row) for sampler, opened, row in rows if opened.was_requested(row)]
        if not asked:
            raise Unrequested(f"This device has no open request {str(request_id)[:100]!r}. Send a reading when asked.")
        reading, size = _checked(value, asked[0][1].request.sensor)
        if any(self._is_full(sampler.forwarder.held_bytes) for sampler, _, _ in asked):
            raise Overloaded("Readings are arriving faster than they can be processed.")
        taken = [self._take(sampler, opened, row, reading, size) for sampler, opened, row in asked]
        if not any(taken):
            raise Unrequested(f"The request {request_id!r} has expired.")
        alike = [each for each in self._streams[stream] if each.forwarder.bid.sensor == asked[0][1].request.sensor]
        if len(alike) > len(asked) and self._shareable_bytes < _MAX_HELD_BYTES:
            self._shareable.setdefault((stream, request_id), {})[device] = reading, size
            self._shareable_bytes += size

    def update(self, bids: list[Bid], bulletin: Collection[str] | None = None) -> None:
        """Take the schedulers' latest bids. A round that its bid no longer names is over.

        So is a sampler that has no bid, unless it is one of a `bulletin`, which names them all and has only some bids.
        """
        in_bulletin, named = bulletin is not None, {bid.key for bid in bids}.union(bulletin or ())
        kept = (each for each in self.samplers.items() if each[0] in named or each[1].in_bulletin != in_bulletin)
        self.samplers, self._streams = dict(kept), {}
        for bid in bids:
            sampler = self.samplers.get(bid.key)
            if sampler is None or sampler.forwarder.bid.created_us != bid.created_us:
                sampler = LocalSampler(Forwarder(self._peer, self._worker, bid), self._peer.now())
            self.samplers[bid.key], sampler.in_bulletin = sampler, in_bulletin
            if in_bulletin:
                sampler.forwarder.shares = {self._peer.id: 1.0}
            sampler.forwarder.renew(bid)
            self._update_rounds(sampler, bid)
            self._push(sampler)
        for sampler in self.samplers.values():
            self._streams.setdefault(sampler.forwarder.bid.stream, []).append(sampler)
        if self._pushed or self._shareable:
            self._forget_closed()

    def _mark_left(self, stream: str, devices: Ints) -> None:
        for sampler in self._streams.get(stream, ()):
            for opened in sampler.rounds.values():
                opened.left[[opened.rows[device] for device in opened.rows.keys() & devices.tolist()]] = True

    def _push_again(self, stream: str, device: int) -> None:
        for sampler, opened, row in self._rows(stream, device):
            self._pushed.get((stream, opened.request.id), set()).discard(device)
            sampler.to_push.append((opened, row))
        for sampler in self._streams.get(stream, ()):
            self._push(sampler)

    def _is_full(self, own: int) -> bool:
        """Whether a sampler that holds so many bytes of readings has used its share."""
        if own < MAX_READING_BYTES // 16:
            return False
        others = sum(sampler.forwarder.held_bytes for sampler in self.samplers.values()) - own
        return own > min(_MAX_HELD_BYTES, limits.share(3 * _MAX_HELD_BYTES, others))

    def _rows(self, stream: str, device: int) -> Iterator[tuple[LocalSampler, OpenRequests, int]]:
        for sampler in self._streams.get(stream, ()):
            for opened in sampler.rounds.values():
                if (row := opened.rows.get(device)) is not None:
                    yield sampler, opened, row

    def _take(self, sampler: LocalSampler, opened: OpenRequests, row: int, reading: Reading, size: int) -> bool:
        if row in opened.received:
            return True
        if opened.closed or clock() >= opened.closes_at:
            sampler.forwarder.counts.readings += 1
            sampler.forwarder.counts.missed += 1
            return False
        opened.received.add(row)
        opened.answered[row % opened.k] = True
        sampler.forwarder.take(PendingReading(opened.end_us, row, reading, size, clock(), opened.closes_at))
        return True

    def _update_rounds(self, sampler: LocalSampler, bid: Bid) -> None:
        named = {state.end_us for state in bid.rounds}
        over = [end_us for end_us in sampler.rounds if end_us not in named]
        for end_us in over[:-1]:
            del sampler.rounds[end_us]
        for end_us, opened in sampler.rounds.items():
            opened.closed = end_us not in named
        for state in bid.rounds:
            if state.devices is not None and state.end_us not in sampler.rounds:
                left = self._leavers.left_since(bid.stream, state.devices, state.end_us)
                sampler.rounds[state.end_us] = OpenRequests(state, bid.sensor, self._peer.now(), left)
            if state.end_us in sampler.rounds:
                opened = sampler.rounds[state.end_us]
                shareable = self._shareable.get((bid.stream, opened.request.id), {})
                for row in opened.update(state):
                    if opened.devices[row] in shareable:
                        self._take(sampler, opened, row, *shareable[opened.devices[row]])
                    elif (bid.stream, opened.devices[row]) in self._connected:
                        sampler.to_push.append((opened, row))

    def _push(self, sampler: LocalSampler) -> None:
        stream = sampler.forwarder.bid.stream
        while sampler.to_push:
            opened, row = sampler.to_push[0]
            device, told = opened.devices[row], self._pushed.setdefault((stream, opened.request.id), set())
            if (connections := self._connected.get((stream, device))) and opened.is_wanted(row) and device not in told:
                if not sampler.may_send(opened, row):
                    return
                told.add(device)
                sampler.to_push.popleft()
                connections[-1](opened.request)
            else:
                sampler.to_push.popleft()

    def _forget_closed(self) -> None:
        samplers = self.samplers.values()
        known = {(each.forwarder.bid.stream, opened.request.id) for each in samplers for opened in each.rounds.values()}
        self._pushed = {key: told for key, told in self._pushed.items() if key in known}
        if self._shareable.keys() - known:
            self._shareable = {key: readings for key, readings in self._shareable.items() if key in known}
            self._shareable_bytes = sum(size for readings in self._shareable.values() for _, size in readings.values())


def _checked(value: object, sensor: str) -> tuple[Reading, int]:
    """Check a reading, and return its fields and size. A lone value is the field named after its sensor."""
    reading, size = value if isinstance(value, dict) else {sensor: value}, 0
    if not 1 <= len(reading) <= MAX_FIELDS:
        raise InputError(f"A reading has between 1 and {MAX_FIELDS} fields.")
    for name, part in reading.items():
        if not isinstance(name, str) or len(name) > 100:
            raise InputError("A field's name is text, of at most 100 characters.")
        if isinstance(part, bytes):
            size += len(name) + len(part)
        elif isinstance(part, int | float) and not math.isnan(number(part)):
            size += len(name) + 8
        else:
            raise InputError(f"The field {name!r} must be a finite number or binary data.")
    if size > MAX_READING_BYTES + 100:
        raise InputError(f"A reading may hold {MAX_READING_BYTES:,} bytes, and this one holds {size:,}.")
    return {name: part if isinstance(part, bytes) else number(part) for name, part in reading.items()}, size
