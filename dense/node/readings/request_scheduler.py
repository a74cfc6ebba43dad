"""The leader's decisions about one sampler's requests. Nothing here reads a clock, the table or the network."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from dense.core import codec
from dense.graph.graph import ComponentSpec
from dense.graph.ports import Draw
from dense.node.flow import Result
from dense.node.readings.bidder import Bidder
from dense.node.readings.messages import Answered, Bid, Quote, ReadingCounts
from dense.node.readings.pipeline import deadline_s, is_isolated
from dense.node.readings.rounds import RequestRound
from dense.node.records import App
from dense.rates.meters import Latencies, TokenBucket
from dense.rates.prices import ROUNDS_PER_PERIOD

_SHORTEST_TICK_S = 0.05
_OPEN_ROUNDS = 3  # a replay can publish faster than devices answer
_PATIENCE = 1 / 3  # of a period: how long a device may be silent before its stand-in is asked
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


class RequestScheduler:
    """Opens a round for each period, releases its requests at the bidder's pace, and closes it."""

    def __init__(self, app: App, sampler: ComponentSpec, totals: SamplerTotals, session: str, now: float) -> None:
        self.app, self.sampler, self.totals, self._session = app, sampler, totals, session
        self.key, self._period_s = f"{app.name}/{sampler.name}", app.graph.period_us / 1e6
        budget, cost_s = app.graph.budget_of(sampler), None if is_isolated(app.graph, sampler) else 0.0
        self.bidder = Bidder(self._period_s, budget, deadline_s(app.graph, sampler), cost_s, self.counts.readings)
        self.tick_s = max(_SHORTEST_TICK_S, min(self._period_s / ROUNDS_PER_PERIOD, self.bidder.deadline_s / 10))
        if self.bidder.budget is None and cost_s == 0:  # there is nothing to price or to place
            self.tick_s = max(self.tick_s, min(self._period_s / 6, 1.0))
        self.rounds: dict[int, RequestRound] = {}  # oldest first
        self.k = 0  # of the last period
        self.latencies = Latencies()
        self.quotes: dict[str, Quote] = {}
        self._current: RequestRound | None = None  # the last period's, open or not
        self._heard_at: dict[str, float] = {}
        self._releases, self._stand_ins = TokenBucket(), TokenBucket()
        self._started_at, self._size = now, 0.0  # the bytes of a recent reading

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

    @property
    def counts(self) -> ReadingCounts:
        total = self.totals.earlier
        for _, counts in self.totals.by_node.values():
            total = total.plus(counts)
        return total

    def step(self, working: Collection[str], now: float) -> None:
        """Revise the rate, and release the requests that it allows."""
        overdue_s = _STALE_S + (self.tick_s if self.rounds else 1.0)
        fresh = {node for node in working if now - self._heard_at.get(node, -math.inf) < overdue_s}
        self.quotes = {node: quote for node, quote in self.quotes.items() if node in fresh}
        if self._current is not None and now > self._current.opened_at + 1.25 * self._period_s:
            self._current = None
        current = self._current
        self.bidder.revise(self.quotes, askable=current.askable if current else 0, k=current.k if current else 0)
        releases, stand_ins = (self._allowed(bucket, now) for bucket in (self._releases, self._stand_ins))
        if current is not None and current.end_us in self.rounds:
            self._releases.tokens -= current.release(releases, now)
            silent_since = now - max(self._period_s * _PATIENCE, self.bidder.deadline_s + self.tick_s)
            self._stand_ins.tokens -= current.ask_stand_ins(stand_ins, silent_since=silent_since)

    def _allowed(self, bucket: TokenBucket, now: float) -> int:
        burst, pace = self.bidder.burst, self.bidder.pace
        if burst is None:
            return 2**31
        if not pace:
            return 0
        return max(0, math.floor(bucket.fill(now, rate=pace, limit=max(burst, 1 + 2 * pace * self.tick_s))))

    def bid(self, node: str, now: float) -> Bid:
        bidder, known = self.bidder, self.quotes[node].released if node in self.quotes else {}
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
        totals, (since, before) = self.totals, self.totals.by_node.get(node, (0.0, ReadingCounts()))
        if since != quote.counted_since:
            totals, before = replace(totals, earlier=totals.earlier.plus(before)), ReadingCounts()
        self.totals = replace(totals, by_node=totals.by_node | {node: (quote.counted_since, quote.counts)})
        new = quote.counts.plus(before, -1)
        self.bidder.note_arrivals(node, new.readings)
        if new.readings > 0 and new.bytes > 0:
            self._size += (new.bytes / new.readings - self._size) * (0.3 if self._size else 1.0)
        self.latencies.absorb(quote.latencies)
        for end_us, each in self.rounds.items():  # an earlier leader may have released more
            each.release(quote.released.get(end_us, 0) - each.released, now)

    def take_answers(self, answered: Answered) -> bool:
        if (open_round := self.rounds.get(answered.end_us)) is not None:
            open_round.take_answers(answered)
        return open_round is not None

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
        awaited = oldest.answered[: oldest.released if settled else oldest.k]
        if now < oldest.closes_at and not awaited.all():
            return None
        del self.rounds[oldest.end_us]
        totals = self.totals
        self.totals = replace(
            totals,
            end_us=oldest.end_us,
            requested=totals.requested + oldest.requested,
            withdrawn=totals.withdrawn + oldest.k - oldest.released,
            saved=totals.saved + max(0, oldest.askable - int(oldest.received.sum())),
        )
        return oldest, self.totals
