"""A sampler's side of rate allocation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from dense.graph.graph import ComponentSpec
from dense.node.readings.messages import Quote
from dense.rates.prices import Demand

ASKING_SHARE = 0.95  # of a period: a round's requests are all out by then, if there is room
_ARRIVALS_REMEMBERED = 400
_BURST_SHARE = 0.05  # of the deadline: the work that may be asked for at once, leaving room for a tenfold surprise


@dataclass
class Bidder:
    """Works out a sampler's rate, its pace of requests and its next k from the nodes' quotes."""

    period_s: float
    budget: ComponentSpec | None
    deadline_s: float
    cost_s: float | None  # of one reading
    seen: int  # readings so far
    demand: Demand = field(default_factory=lambda: Demand(0, 0, 1))
    price: float = 0.0
    rate: float = 0.0
    pace: float = 0.0
    arriving: dict[str, float] = field(default_factory=dict)  # the share of readings, by node
    working: dict[str, float] = field(default_factory=dict)
    workers: dict[str, list[float]] = field(default_factory=dict)
    limit: str = ""  # what holds k down
    _arrivals: dict[str, float] = field(default_factory=dict)
    _next_k: float | None = None
    _idle_rate: float = 0.0  # the rate that the workers and links would carry with nothing else to do

    def __post_init__(self) -> None:
        if self.budget is None:
            self.limit = "its fixed k"

    @property
    def burst(self) -> float | None:
        if self.budget is None:
            return None
        fits = self._idle_rate * self.deadline_s * _BURST_SHARE
        return max(1.0, fits if self.cost_s == 0 else min(fits, self.seen / 4))

    @property
    def next_k(self) -> int | None:
        return None if self._next_k is None else max(1, math.ceil(self._next_k - 1e-6))

    def note_arrivals(self, node: str, count: int) -> None:
        if count > 0:
            self.seen += count
            kept = math.exp(-count / _ARRIVALS_REMEMBERED)
            self._arrivals = {each: weight * kept for each, weight in self._arrivals.items()}
            self._arrivals[node] = self._arrivals.get(node, 0.0) + _ARRIVALS_REMEMBERED * (1 - kept)

    def revise(self, quotes: Mapping[str, Quote], *, askable: int, k: int) -> None:
        """Take one round of quotes, given how many of the period's devices take requests and how many were chosen."""
        self._follow_readings(quotes)
        span_s = self.period_s * ASKING_SHARE
        if self.budget is None:
            self.demand = Demand(k / span_s, k / span_s, 1.0)
            self.rate = self.pace = k / span_s
            return
        least, most, priority = (self.budget.settings[name] for name in ("min", "max", "priority"))
        if self.cost_s is None:
            most = max(least, 1)
        self.demand = Demand(min(least, askable) / span_s, min(most, askable) / span_s, priority)
        self.price = sum(quote.price for quote in quotes.values())
        asked, self.rate = self.rate, self.demand.rate(self.price)
        tightest = min(quotes.values(), key=lambda quote: quote.ceiling, default=Quote(ceiling=0))
        if self.workers and math.isinf(tightest.ceiling):  # no node has been told yet that it is on the path
            self.pace = 0.0
            return
        self.pace = min(self.rate, tightest.ceiling, self._idle_rate)
        if not self.workers:
            self.limit = "no node can run its components"
        elif self.pace < min(self.rate, asked) * 0.95 or (self.pace < self.rate and not self.price):
            self.limit = tightest.bottleneck
        elif self.rate < self.demand.most:
            self.limit = max(quotes.values(), key=lambda quote: quote.price).costliest
        elif self.cost_s is None:
            self.limit = "its min, until the cost of a reading is known"
        elif not askable:
            self.limit = "no event with a device that takes requests"
        else:
            self.limit = "the size of the crowd" if askable < most else "its max"
        if self.pace < self.demand.least * ASKING_SHARE:
            self.limit += ", which holds it below its min"
        self._plan(least, most, crowd_limited=askable < most and self.pace >= self.demand.most)
        if self.cost_s != 0:  # start slowly: the readings' size and the links' bandwidth are learnt from traffic
            self.pace = min(self.pace, max(self.demand.least, 4 * (1 + self.seen) / self.deadline_s))

    def _follow_readings(self, quotes: Mapping[str, Quote]) -> None:
        weights = {node: self._arrivals.get(node, 0.0) + 0.5 / len(quotes) for node in quotes}
        self.arriving = {node: weight / sum(weights.values()) for node, weight in weights.items()}
        self.workers = {node: [quote.busy, quote.max_rate] for node, quote in quotes.items() if quote.max_rate}
        self._idle_rate = min([sum(q.max_rate for q in quotes.values()), *(quote.alone for quote in quotes.values())])
        self.working = {}
        for node, quote in quotes.items():
            for worker, share in quote.shares.items():
                self.working[worker] = self.working.get(worker, 0.0) + share * self.arriving[node]
        costs = [(self.working.get(node, 0.0), quote.cost_s) for node, quote in quotes.items()]
        known = [(share + 1e-6, cost_s) for share, cost_s in costs if cost_s is not None]
        if known:
            self.cost_s = sum(share * cost_s for share, cost_s in known) / sum(share for share, _ in known)

    def _plan(self, least: int, most: int, *, crowd_limited: bool) -> None:
        """Move the next k toward the pace. A small crowd gets a larger one's k, so a sudden one is sampled in full."""
        if not self.workers:
            return
        wanted = self.pace * self.period_s
        if crowd_limited:
            wanted = Demand(0, self._idle_rate, self.demand.priority).rate(self.price) * self.period_s
        self._next_k = wanted if self._next_k is None else self._next_k + (min(wanted, 2 * most) - self._next_k) * 0.3
        self._next_k = min(self._next_k, most)
        if self.pace >= self.demand.least * ASKING_SHARE:
            self._next_k = max(self._next_k, least)
