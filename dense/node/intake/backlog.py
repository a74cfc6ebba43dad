"""Keeping each flow's waiting fixes few, filed under the right period, and within each sender's share."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass, field

from dense.ingest.limits import share
from dense.node.calls import clock
from dense.node.catalog import Catalog
from dense.node.flow import Flow
from dense.node.intake import batches
from dense.node.store import FlowStore
from dense.presence.stops import step_us

MAX_BACKLOG = 45_000_000  # stored fixes of one flow that wait for their period
MAX_FILTERED_BACKLOG = 6_000_000  # the same with a filter, for which a period's fixes are all in memory at once
THIN_S = 60.0  # the longest that a fix waits after a greater one has made it needless
THIN_FIXES = 4_000_000  # or until so many have come

_COUNT_S = 1.0
_COUNT_SHARE = 0.05  # of its time that the database may spend on counting one flow, which reads all its batches
_STALLED_S = 30.0
_LEAST_TRACKED = 100  # a sender with fewer waiting fixes is forgotten


@dataclass
class _Waiting:
    """What is known of one flow's batches on this node, its own and the copies."""

    fixes: int = 0  # too high if a copy came twice, until the next count
    by_token: Counter[str] = field(default_factory=Counter)  # estimates, which shrink in step with `fixes`
    count_at: float = -math.inf  # when the next count may be made
    refusing: bool = False  # since the last count
    published_us: int = -(2**63)
    published_at: float = -math.inf
    thinned_at: float = field(default_factory=clock)  # or published, which deletes batches too
    left: int = 0  # fixes, at that moment
    thinned: set[batches.Group] = field(default_factory=set)
    filing: asyncio.Lock = field(default_factory=asyncio.Lock)
    filing_us: int | None = None  # the period that new batches are filed under
    filed_us: int | None = None  # the period that all are

    def correct(self, fixes: int) -> None:
        """Note how many fixes wait now, and shrink each token's estimate in step."""
        kept = min(1.0, fixes / max(self.fixes, 1))
        least = min(_LEAST_TRACKED, fixes // 10)
        self.by_token = Counter({t: round(n * kept) for t, n in self.by_token.items() if n * kept > least})
        self.fixes = self.left = fixes


class Backlog:
    """Counts and tidies the batches of every flow."""

    def __init__(self, store: FlowStore, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self.flows: dict[str, _Waiting] = {}
        self.moves = 0  # rises whenever batches are filed under other keys

    def add(self, flow: str, fixes: int, token: str | None = None) -> None:
        waiting = self._of(flow)
        waiting.fixes += fixes
        if token is not None:
            waiting.by_token[token] += fixes

    def most(self, flow: Flow, token: str) -> int:
        """Return a token's share of the flow's waiting fixes."""
        waiting = self._of(flow.id)
        return share(MAX_FILTERED_BACKLOG if flow.filtered else MAX_BACKLOG, waiting.fixes - waiting.by_token[token])

    def is_full(self, flow: Flow, token: str) -> bool:
        waiting = self._of(flow.id)
        full = waiting.by_token[token] >= self.most(flow, token)
        waiting.refusing |= full
        return full

    def is_draining(self, flow: str) -> bool:
        return clock() < self._of(flow).published_at + _STALLED_S

    def period_us(self, flow: str) -> int | None:
        """Return the period to file a batch under. Ask in the same turn of the loop as the write is queued."""
        return self._of(flow).filing_us

    async def file_under(self, flow: str, period_us: int) -> None:
        """Make every batch due no later than its fixes' periods end, which it is not once the period has changed."""
        waiting = self._of(flow)
        async with waiting.filing:
            if waiting.filed_us != period_us:
                waiting.filing_us, waiting.filed_us = period_us, None
                self.moves += await self._store.run(batches.refile, flow, period_us)
                waiting.filed_us = period_us

    async def released(self, flow: str, end_us: int, fixes: int) -> None:
        """Note that a published period's batches have been deleted, with so many fixes."""
        waiting = self._of(flow)
        waiting.correct(max(0, waiting.fixes - fixes))
        waiting.published_us, waiting.published_at, waiting.thinned_at = end_us, clock(), clock()
        if waiting.refusing or clock() >= waiting.count_at:  # a replay may be thousands of periods ahead
            await self._count(flow)

    async def tidy(self) -> None:
        """Thin the batches of the flows whose periods are long, or do not close."""
        for flow in list(self._catalog.programs):
            waiting = self._of(flow)
            if waiting.count_at == -math.inf or (waiting.refusing and clock() >= waiting.count_at):
                await self._count(flow)
            if clock() >= waiting.thinned_at + THIN_S or waiting.fixes - waiting.left >= max(THIN_FIXES, waiting.left):
                await self._thin(flow, waiting)
                waiting.thinned_at = clock()
                await self._count(flow)

    def forget(self, flow: str) -> None:
        self.flows.pop(flow, None)

    def _of(self, flow: str) -> _Waiting:
        if flow not in self.flows:
            self.flows[flow] = _Waiting()
        return self.flows[flow]

    async def _thin(self, flow: str, waiting: _Waiting) -> None:
        published_us = waiting.published_us
        groups = await self._store.run(batches.groups, flow, published_us)
        for group in groups:
            program = self._catalog.programs.get(flow)
            if program is None or program.flow.filtered:
                return
            await self.file_under(flow, program.flow.period_us)
            if group not in waiting.thinned:
                await self._store.run(batches.thin, flow, group, step_us(program.flow.period_us))
        waiting.thinned = set(groups)

    async def _count(self, flow: str) -> None:
        waiting, started = self._of(flow), clock()
        waiting.count_at, waiting.refusing = started + _COUNT_S, False
        fixes = await self._store.run(batches.backlog, flow)
        waiting.count_at = started + max(_COUNT_S, (clock() - started) / _COUNT_SHARE)
        waiting.correct(fixes)
