"""The leader's decisions about one sampler's requests. Nothing here reads a clock, the table or the network."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dense.core import codec
from dense.core.arrays import Bools, Floats, Ints
from dense.events.published import ERASED
from dense.graph.graph import ComponentSpec
from dense.graph.ports import Draw
from dense.node.flow import Result
from dense.node.readings.bidder import Bidder
from dense.node.readings.messages import Answered, Bid, Quote, ReadingCounts, RoundState
from dense.node.readings.pipeline import deadline_s, is_isolated
from dense.node.records import App
from dense.presence.forgotten import Forgotten
from dense.rates.meters import Latencies, TokenBucket
from dense.rates.prices import ROUNDS_PER_PERIOD

_SHORTEST_TICK_S = 0.05
_OPEN_ROUNDS = 3  # a replay can publish faster than devices answer
_PATIENCE = 1 / 3  # of a period: how long a device may be silent before its stand-in is asked
_LINGER_S = 60.0  # after its last round, for which the nodes still count a sampler's late readings
_STALE_S = 1.0  # a quote this much overdue is from a node that is in trouble


@codec.storable("runtime.Ledger")
@dataclass(frozen=True)
class SamplerTotals:
    """A sampler's totals, stored with each period's estimates."""

    end_us: int | None = None  # the last period closed
    requested: int = 0
    withdrawn: int = 0
    saved: int = 0  # readings that asking everyone would have added
    earlier: ReadingCounts = field(default_factory=ReadingCounts)  # from nodes that have since started counting afresh
    by_node: dict[str, tuple[float, ReadingCounts]] = field(default_factory=dict)  # and since when each has counted

    @cached_property
    def counts(self) -> ReadingCounts:
        parts = (vars(each).values() for each in (self.earlier, *(counts for _, counts in self.by_node.values())))
        return ReadingCounts(*map(sum, zip(*parts, strict=True)))


class RequestRound:
    """A period's k slots, each with a device and a stand-in. Any first few are a fair sample of every event."""

    def __init__(self, end_us: int, draw: Draw, opened_at: float, closes_at: float) -> None:
        self.end_us, self.askable, self.opened_at, self.closes_at = end_us, draw.askable, opened_at, closes_at
        order = _fair_order(draw, seed=end_us % 2**63)
        self.samples, self.k = draw.samples.take(order), len(order)
        self.devices = np.concatenate([self.samples.device, draw.stand_in[order]])
        self.released = 0
        self.received = np.zeros(2 * self.k, np.bool_)  # by row
        self.stand_in_asked = np.zeros(self.k, np.bool_)
        self.version = 0  # rises with each answer
        self.requested = 0  # devices and stand-ins
        self._released_at = np.full(self.k, np.inf)
        self._values: dict[str, Floats] = {}

    @property
    def answered(self) -> Bools:
        """Whether each slot has a reading, from its device or its stand-in."""
        return self.received[: self.k] | self.received[self.k :]

    def release(self, count: int, now: float) -> int:
        count = max(0, min(count, self.k - self.released))
        self._released_at[self.released : self.released + count] = now
        self.released += count
        self.requested += count
        return count

    def ask_stand_ins(self, most: int, *, silent_since: float) -> int:
        """Let the stand-ins of long silent devices be asked too. The first to answer fills the slot."""
        has_one = self.devices[self.k :] != self.devices[: self.k]
        silent = (self._released_at <= silent_since) & ~self.answered
        due = np.flatnonzero(silent & has_one & ~self.stand_in_asked)[:most]
        self.stand_in_asked[due] = True
        self.requested += len(due)
        return len(due)

    def take_answers(self, answered: Answered) -> None:
        self.received[answered.rows] = True
        for name, values in answered.values.items():
            if name not in self._values:
                self._values[name] = np.full(2 * self.k, np.nan)
            self._values[name][answered.rows] = values
        self.version += 1

    def state(self, now: float, *, with_devices: bool) -> RoundState:
        bits = np.packbits(self.answered), np.packbits(self.stand_in_asked)
        devices = self.devices if with_devices else None
        return RoundState(self.end_us, self.closes_at - now, self.released, *bits, devices)

    def by_event(self, aggregate: str, method: str) -> Iterator[tuple[int, dict[str, Any], dict[str, int]]]:
        """Yield each event that has an answer: its id, the fields of its `Answers`, and counts of its devices.

        A slot that was withdrawn or stayed silent has NaN. One that both its devices answered is split between them.
        """
        values, samples = self._values.get(aggregate), self.samples
        if values is None:
            return
        values = np.where(self.devices == ERASED, np.nan, values)
        first, second = np.isfinite(values).reshape(2, self.k)
        rows = np.flatnonzero(np.concatenate([first | ~second, second]))
        rows = rows[np.argsort(samples.event[rows % self.k], kind="stable")]
        weights = samples.weight / np.where(first & second, 2, 1)
        for own in np.split(rows, np.flatnonzero(np.diff(samples.event[rows % self.k])) + 1):
            slots = own % self.k
            if answered := int(np.isfinite(values[own]).sum()):
                where = {"lat": samples.lat[slots], "lon": samples.lon[slots]}
                distinct = np.unique(slots)
                asked = int((distinct < self.released).sum() + self.stand_in_asked[distinct].sum())
                counts = {"answered": answered, "asked": max(asked, answered), "size": round(weights[slots].sum())}
                answers = {"values": values[own], "weights": weights[slots], "method": method, **where}
                yield int(samples.event[slots[0]]), answers, counts


def _fair_order(draw: Draw, seed: int) -> Ints:
    """Shuffle each event's representatives, and interleave the events in proportion to their numbers."""
    events = draw.samples.event
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(events)), events))
    _, firsts, group, sizes = np.unique(events[shuffled], return_index=True, return_inverse=True, return_counts=True)
    progress: Floats = (np.arange(len(events)) - firsts[group]) / sizes[group]
    return shuffled[np.argsort(progress, kind="stable")]


class RequestScheduler:
    """Opens a round for each period, releases its requests at the bidder's pace, and closes it."""

    def __init__(self, app: App, sampler: ComponentSpec, totals: SamplerTotals, session: str, now: float) -> None:
        self.app, self.sampler, self.totals, self._session = app, sampler, totals, session
        self.key, self._period_s = f"{app.name}/{sampler.name}", app.graph.period_us / 1e6
        budget, cost_s = app.graph.budget_of(sampler), None if is_isolated(app.graph, sampler) else 0.0
        self.bidder = Bidder(self._period_s, budget, deadline_s(app.graph, sampler), cost_s, self.counts.readings)
        self.tick_s = max(_SHORTEST_TICK_S, min(self._period_s / ROUNDS_PER_PERIOD, self.bidder.deadline_s / 10))
        self.is_free = self.bidder.budget is None and cost_s == 0  # there is nothing to price or to place
        if self.is_free:
            self.tick_s = max(self.tick_s, min(self._period_s / 6, 1.0))
        self.rounds: dict[int, RequestRound] = {}  # oldest first
        self.k = 0  # of the last period
        self.latencies = Latencies()
        self.quotes: dict[str, Quote] = {}
        self._current: RequestRound | None = None  # the last period's, open or not
        self._heard_at: dict[str, float] = {}
        self._releases, self._stand_ins = TokenBucket(), TokenBucket()
        self._started_at, self._size = now, 0.0  # the bytes of a recent reading
        self._patience_s = max(self._period_s * _PATIENCE, self.bidder.deadline_s + self.tick_s)
        self._next_step_at = -math.inf
        self._asked_at = now if totals.requested else -math.inf  # when a round was last open

    def resume(self, result: Result, now: float, age_s: float) -> None:
        """Reopen a recent period that the last leader left open. The nodes still have its answers."""
        if (self.totals.end_us is None or result.end_us > self.totals.end_us) and age_s < 2 * self._period_s + 30:
            self.open(result, now, age_s)

    def open(self, result: Result, now: float, age_s: float = 0.0) -> None:
        """Start a round of requests for the devices that a published period has chosen."""
        draw = result.outputs.get(self.sampler.name)
        self._current, self.k = None, len(draw.samples) if isinstance(draw, Draw) else 0
        if not isinstance(draw, Draw) or not draw.askable or not self.k or result.end_us in self.rounds:
            return
        opened_at, paced = now - age_s, self.bidder.budget is not None
        open_s = self._period_s + (max(self._period_s / 4, self.bidder.deadline_s) if paced else 0.0)
        closes_at = max(opened_at + max(open_s, self.bidder.deadline_s), now + _STALE_S)
        self._current = self.rounds[result.end_us] = RequestRound(result.end_us, draw, opened_at, closes_at)
        for stale in list(self.rounds.values())[:-_OPEN_ROUNDS]:
            stale.closes_at = now
        self.latencies.fade(0.7)
        self._next_step_at = -math.inf

    @property
    def counts(self) -> ReadingCounts:
        return self.totals.counts

    def is_bidding(self, now: float) -> bool:
        """Whether the nodes need its bids. They do not if its readings cost nothing, and none is asked for or late."""
        return not self.is_free or bool(self.rounds) or now < self._asked_at + self._period_s + _LINGER_S

    def step(self, working: Collection[str], now: float) -> None:
        """Revise the rate, and release the requests that it allows."""
        if self.is_free and now <= self._next_step_at:  # it asks all devices at once, and later all stand-ins
            return
        self._next_step_at = now + self._patience_s
        overdue_s = _STALE_S + (self.tick_s if self.rounds else 1.0)
        fresh = (node for node in self.quotes if self.is_free or now - self._heard_at[node] < overdue_s)
        self.quotes = {node: self.quotes[node] for node in fresh if node in working}
        if self._current is not None and now > self._current.opened_at + 1.25 * self._period_s:
            self._current = None
        current = self._current
        self.bidder.revise(self.quotes, askable=current.askable if current else 0, k=current.k if current else 0)
        releases, stand_ins = (self._allowed(bucket, now) for bucket in (self._releases, self._stand_ins))
        if current is not None and current.end_us in self.rounds:
            self._releases.tokens -= current.release(releases, now)
            self._stand_ins.tokens -= current.ask_stand_ins(stand_ins, silent_since=now - self._patience_s)

    def _allowed(self, bucket: TokenBucket, now: float) -> int:
        burst, pace = self.bidder.burst, self.bidder.pace
        if burst is None:
            return 2**31
        if not pace:
            return 0
        return max(0, math.floor(bucket.fill(now, rate=pace, limit=max(burst, 1 + 2 * pace * self.tick_s))))

    @property
    def stage(self) -> list[tuple[int, int, int]]:
        """A value that changes whenever a round opens, asks for more, is answered or closes."""
        return [(end_us, each.requested, each.version) for end_us, each in self.rounds.items()]

    def bid(self, node: str, now: float) -> Bid:
        return self._bid(node, now, known=self.quotes[node].released if node in self.quotes else ())

    def common_bid(self, now: float, *, with_devices: bool) -> Bid:
        """Return a bid for any node, which will do only for a free sampler."""
        return self._bid("", now, known=() if with_devices else self.rounds)

    def _bid(self, node: str, now: float, known: Collection[int]) -> Bid:
        bidder = self.bidder
        return Bid(
            self.app.name,
            self.sampler.name,
            self.app.graph.stream,
            self.sampler.settings["sensor"],
            self.app.created_us,
            self._session,
            bidder.deadline_s,
            **vars(bidder.demand),
            price=bidder.price,
            rate=bidder.rate,
            pace=bidder.pace,
            burst=bidder.burst,
            arriving=bidder.arriving.get(node, 0.0),
            working=bidder.working.get(node, 0.0),
            cost_s=bidder.cost_s,
            size=self._size or self.counts.bytes / max(self.counts.readings, 1),
            workers=bidder.workers if bidder.cost_s != 0 else {},
            rounds=[each.state(now, with_devices=end_us not in known) for end_us, each in self.rounds.items()],
        )

    def take_quote(self, node: str, quote: Quote, now: float) -> None:
        self.quotes[node], self._heard_at[node] = quote, now
        self.latencies.absorb(quote.latencies)
        for end_us, each in self.rounds.items():  # an earlier leader may have released more
            each.release(quote.released.get(end_us, 0) - each.released, now)
        if self.totals.by_node.get(node) != (quote.counted_since, quote.counts):
            self._take_counts(node, quote)

    def _take_counts(self, node: str, quote: Quote) -> None:
        totals, (since, before) = self.totals, self.totals.by_node.get(node, (0.0, ReadingCounts()))
        if since != quote.counted_since:
            totals, before = replace(totals, earlier=totals.earlier.plus(before)), ReadingCounts()
        self.totals = replace(totals, by_node=totals.by_node | {node: (quote.counted_since, quote.counts)})
        new = quote.counts.plus(before, -1)
        self.bidder.note_arrivals(node, new.readings)
        if new.readings > 0 and new.bytes > 0:
            self._size += (new.bytes / new.readings - self._size) * (0.3 if self._size else 1.0)

    def take_answers(self, answered: Answered) -> bool:
        if (open_round := self.rounds.get(answered.end_us)) is not None:
            open_round.take_answers(answered)
        return open_round is not None

    def forget(self, forgotten: Forgotten) -> None:
        """Leave erased devices' readings out of the estimates that are still to be made."""
        for each in self.rounds.values():
            each.devices[forgotten.among(each.devices)] = ERASED

    @property
    def has_all_answers(self) -> bool:
        oldest = next(iter(self.rounds.values()), None)
        return oldest is not None and oldest.released == oldest.k and bool(oldest.answered.all())

    def pop_finished(self, now: float) -> tuple[RequestRound, SamplerTotals] | None:
        """Close the oldest round if its time is up or its answers are in, and return it with the totals to store."""
        oldest = next(iter(self.rounds.values()), None)
        if oldest is None:
            return None
        settled = oldest is not self._current and now > self._started_at + _STALE_S
        awaited = oldest.released if settled else oldest.k
        if now < oldest.closes_at and awaited and not (oldest.version and oldest.answered[:awaited].all()):
            return None
        del self.rounds[oldest.end_us]
        totals, self._asked_at = self.totals, now
        self.totals = replace(
            totals,
            end_us=oldest.end_us,
            requested=totals.requested + oldest.requested,
            withdrawn=totals.withdrawn + oldest.k - oldest.released,
            saved=totals.saved + max(0, oldest.askable - int(oldest.received.sum())),
        )
        return oldest, self.totals
