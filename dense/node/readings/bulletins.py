"""The requests of samplers whose readings cost nothing to process, and so need no price.

Every node gets the same bulletin, which holds only the bids that have changed. A node quotes only for the samplers
whose readings it has had lately. So a round costs the leader little for each node that takes no part in it.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

from dense.core import codec
from dense.core.errors import DenseError
from dense.node.calls import Call, clock
from dense.node.readings.devices import DeviceRequests, LocalSampler
from dense.node.readings.messages import Quote
from dense.node.readings.request_scheduler import RequestScheduler
from dense.node.readings.worker import Worker
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

_QUOTES_EVERY_S = 1.0  # if there is nothing new to send
_REPEAT_S = 3.0  # for which a quote is given again, in case a reply is lost

# The leader's term, the edition that the node has or 0, the new edition, and the packed bids with the keys of all
BULLETIN = Call[[int, int, int, bytes], dict[str, Quote] | None]("bids.bulletin", 5)


@dataclass
class _Entry:
    """A scheduler, its `stage` as last seen, and the editions in which it changed and in which it opened a round."""

    scheduler: RequestScheduler
    stage: list[tuple[int, int, int]]
    changed: int
    opened: int


class Bulletins:
    """The leader's side, for one term. Each node has its own call, so a slow one delays only itself."""

    def __init__(self, peer: Peer, wake: Signal) -> None:
        """`wake` is fired when a call ends during which a round has opened."""
        self._peer, self.term, self._wake = peer, peer.term, wake
        self._entries: dict[str, _Entry] = {}
        self._edition = 1
        self._told: dict[str, tuple[int, float]] = {}  # by node: its edition, and when it was last called
        self._calls: dict[str, asyncio.Task[None]] = {}

    def send(self, schedulers: list[RequestScheduler], nodes: list[str]) -> None:
        """Bring every node up to date that is not being called already."""
        self._revise(schedulers)
        now, packed = clock(), dict[int, bytes]()
        for node in nodes:
            since, called_at = self._told.get(node, (0, -math.inf))
            is_due = since < self._edition or (self._entries and now >= called_at + _QUOTES_EVERY_S)
            if is_due and (node not in self._calls or self._calls[node].done()):
                packed[since] = packed.get(since) or self._pack(since, now)
                self._calls[node] = self._peer.spawn(self._tell(node, since, self._edition, packed[since]))

    def _revise(self, schedulers: list[RequestScheduler]) -> None:
        before, self._entries, edition = self._entries, {}, self._edition + 1
        for scheduler in schedulers:
            entry, stage = before.pop(scheduler.key, None), scheduler.stage
            if entry is None or entry.scheduler is not scheduler:
                entry, self._edition = _Entry(scheduler, stage, edition, edition), edition
            elif stage != entry.stage:
                if {end_us for end_us, _, _ in stage} - {end_us for end_us, _, _ in entry.stage}:
                    entry.opened = edition
                entry.stage, entry.changed, self._edition = stage, edition, edition
            self._entries[scheduler.key] = entry
        if before:
            self._edition = edition

    def _pack(self, since: int, now: float) -> bytes:
        changed = (entry for entry in self._entries.values() if entry.changed > since)
        bids = [entry.scheduler.common_bid(now, with_devices=entry.opened > since) for entry in changed]
        return codec.pack([bids, list(self._entries)])

    async def _tell(self, node: str, since: int, edition: int, packed: bytes) -> None:
        called_at = clock()
        with suppress(OverlayError, DenseError):
            quotes = await BULLETIN.ask(self._peer, node, self.term, since, edition, packed)
            self._told[node] = 0 if quotes is None else edition, called_at
            for key, quote in (quotes or {}).items():
                if key in self._entries:
                    self._entries[key].scheduler.take_quote(node, quote, clock())
            if edition < self._edition and any(entry.opened > edition for entry in self._entries.values()):
                self._wake.fire()


class BulletinReader:
    """A node's side."""

    def __init__(self, peer: Peer, devices: DeviceRequests, worker: Worker) -> None:
        self._peer, self._devices, self._worker = peer, devices, worker
        self._newest = 0, 0  # a term and an edition
        self._counted: dict[str, tuple[tuple[int, ...], float]] = {}  # by sampler: its counts, and since when
        BULLETIN.serve(peer, self._read)

    async def _read(self, term: int, since: int, edition: int, packed: bytes) -> dict[str, Quote] | None:
        """Return None for a bulletin that is stale, or that follows one which this node lacks."""
        if (term, edition) < self._newest or (since and (term, since) > self._newest):
            return None
        self._newest, (bids, keys) = (term, edition), codec.unpack(packed)
        self._devices.update(bids, bulletin=keys)
        samplers, counted, quotes = self._devices.samplers, {}, {}
        for key in (key for key in keys if key in samplers and samplers[key].forwarder.counts.readings):
            counts, before = astuple(samplers[key].forwarder.counts), self._counted.get(key)
            counted[key] = before if since and before and before[0] == counts else (counts, clock())
            if clock() < counted[key][1] + _REPEAT_S:
                quotes[key] = self._quote(samplers[key])
        self._counted = counted
        return quotes

    def _quote(self, sampler: LocalSampler) -> Quote:
        quote, bid = sampler.report_arrivals(), sampler.forwarder.bid
        if queue := self._worker.queue(bid.app, bid.sampler):
            quote.health = {name: replace(each, nodes=[self._peer.id]) for name, each in queue.health.items()}
        quote.shares = sampler.forwarder.shares
        return quote
