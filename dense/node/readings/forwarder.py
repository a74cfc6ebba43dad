"""Taking a reading from the node where it arrived to a worker, and its value on to the leader.

The node that accepted a reading answers for it. It tries another worker if one fails, times the whole way on its own
clock, and keeps the value until the period's estimates are closed, in case the next leader needs it.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from dense.core.errors import DenseError
from dense.graph.component import Reading
from dense.node.calls import clock
from dense.node.failures import Unable
from dense.node.readings.messages import ANSWERS, Answered, Bid, ReadingCounts
from dense.node.readings.pipeline import Processed
from dense.node.readings.worker import PROCESS, Worker
from dense.rates.meters import Latencies
from dense.rates.placement import WeightedRoundRobin
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

_GATHER_S = 0.005
_BATCH_CPU_S = 0.02
_BATCH_BYTES = 2**18
_BATCH_READINGS = 2000

_Report = tuple[Answered, list[float]]  # values for the scheduler, and when their readings arrived


@dataclass(frozen=True)
class PendingReading:
    """A reading that has arrived and is not yet processed."""

    end_us: int
    row: int
    reading: Reading
    size: int
    arrived_at: float
    closes_at: float


@dataclass
class Forwarder:
    """Batches one sampler's readings, has them processed, and reports their values to the leader."""

    peer: Peer
    worker: Worker
    bid: Bid
    shares: dict[str, float] = field(default_factory=dict)  # by worker
    counts: ReadingCounts = field(default_factory=ReadingCounts)
    latencies: Latencies = field(default_factory=Latencies)
    held_bytes: int = 0
    sending: dict[str, int] = field(default_factory=dict)  # bytes, by worker
    _round_robin: WeightedRoundRobin = field(default_factory=WeightedRoundRobin)
    _waiting: list[PendingReading] = field(default_factory=list)
    _kept: list[Answered] = field(default_factory=list)
    _unsent: list[_Report] = field(default_factory=list)
    _reporting: bool = False

    def take(self, pending: PendingReading) -> None:
        self.counts.readings += 1
        self.counts.bytes += pending.size
        self.held_bytes += pending.size
        self._waiting.append(pending)
        if len(self._waiting) == 1:
            self.peer.spawn(self._send_waiting())

    def renew(self, bid: Bid) -> None:
        before, self.bid = self.bid, bid
        ends = {state.end_us for state in bid.rounds}
        if ends != {state.end_us for state in before.rounds}:
            self._kept = [answered for answered in self._kept if answered.end_us in ends]
        if bid.session != before.session:
            self._report([(answered, []) for answered in self._kept])

    async def _send_waiting(self) -> None:
        await asyncio.sleep(_GATHER_S)
        waiting, self._waiting = self._waiting, []
        cost_s = self.bid.cost_s
        most = 1 if cost_s is None else min(_BATCH_READINGS, _BATCH_CPU_S / max(cost_s, 1e-9))
        batch, size = [waiting[0]], waiting[0].size
        for pending in waiting[1:]:
            if len(batch) + 1 > most or size + pending.size > _BATCH_BYTES or pending.end_us != batch[0].end_us:
                self.peer.spawn(self._forward(batch, size))
                batch, size = [], 0
            batch.append(pending)
            size += pending.size
        self.peer.spawn(self._forward(batch, size))

    async def _forward(self, batch: list[PendingReading], size: int) -> None:
        try:
            processed = await self._process(batch, size)
        finally:
            self.held_bytes -= size
        processed = processed or Processed({}, np.ones(len(batch), np.bool_))
        self.counts.missed += int(processed.lost.sum())
        answered = Answered(self.bid.key, batch[0].end_us, np.array([each.row for each in batch]), processed.values)
        self._kept.append(answered)
        arrivals = [each.arrived_at for each, lost in zip(batch, processed.lost.tolist(), strict=True) if not lost]
        self._report([(answered, arrivals)])

    async def _process(self, batch: list[PendingReading], size: int) -> Processed | None:
        bid, failed = self.bid, set[str]()
        while (open_s := batch[0].closes_at - clock()) > 0:
            choices = {node: share for node, share in self.shares.items() if node not in failed}
            choices = choices or {node: room for node, (_, room) in self.bid.workers.items() if node not in failed}
            if not choices:
                failed.clear()
                await asyncio.sleep(0.1)
                continue
            node, due_s = self._round_robin.pick(choices), batch[0].arrived_at + bid.deadline_s - clock()
            job = bid.app, bid.sampler, [pending.reading for pending in batch], due_s, open_s
            self.sending[node] = self.sending.get(node, 0) + size
            try:
                if node == self.peer.id:
                    return await self.worker.process(*job)
                return await PROCESS.within(open_s).ask(self.peer, node, *job)
            except (Unable, OverlayError):
                failed.add(node)
            except DenseError:
                break
            finally:
                self.sending[node] -= size
        return None

    def _report(self, reports: list[_Report]) -> None:
        self._unsent += reports
        if self._unsent and not self._reporting:
            self._reporting = True
            self.peer.spawn(self._keep_reporting())

    async def _keep_reporting(self) -> None:
        while self._unsent:
            reports, self._unsent = self._unsent, []
            taken = [False] * len(reports)
            with suppress(DenseError):
                taken = await ANSWERS.ask_leader(self.peer, [answered for answered, _ in reports])
            for (_, arrivals), counted in zip(reports, taken, strict=True):
                self._count(arrivals, counted)
        self._reporting = False

    def _count(self, arrivals: list[float], counted: bool) -> None:
        now = clock()
        latencies_s = [now - at for at in arrivals] if counted else []
        on_time = sum(latency_s <= self.bid.deadline_s for latency_s in latencies_s)
        self.counts.on_time += on_time
        self.counts.missed += len(arrivals) - on_time
        for latency_s in latencies_s:
            self.latencies.add(latency_s)
