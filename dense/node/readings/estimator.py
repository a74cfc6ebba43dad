"""From a round's answers to one estimate per event and aggregate."""

import asyncio
from typing import Any

from dense.core import codec
from dense.core.errors import DenseError
from dense.graph.estimates import Row, estimate_row
from dense.graph.graph import ComponentSpec, Role
from dense.graph.registry import is_built_in
from dense.node import records
from dense.node.calls import clock
from dense.node.history import Estimates
from dense.node.hosting.directory import ComponentFinder
from dense.node.hosting.jobs import ESTIMATE
from dense.node.readings.request_scheduler import RequestRound, RequestScheduler, SamplerTotals
from dense.node.records import APPS
from dense.node.status import Health
from dense_overlay.errors import Conflict, OverlayError
from dense_overlay.peer import Peer

_MAX_UNSTORED = 16  # rounds that may wait for a slow aggregate


class RoundEstimator:
    """Aggregates one scheduler's rounds and stores the estimates, on the leader."""

    def __init__(
        self, peer: Peer, directory: ComponentFinder, scheduler: RequestScheduler, health: dict[str, Health]
    ) -> None:
        self._peer, self._directory, self._scheduler, self._health = peer, directory, scheduler, health
        parts = scheduler.app.graph.fed_by(scheduler.sampler)
        self._aggregates = [part for part in parts if part.role == Role.AGGREGATE]
        self._finished: asyncio.Queue[tuple[RequestRound, SamplerTotals]] = asyncio.Queue()
        self._record = peer.table.get(APPS + scheduler.app.name)
        self._latest: list[Row] = []
        self._latest_of: tuple[int, float] = (-(2**63), 0)  # the period, and how many answers it had
        self._rest_until = 0.0  # running estimates take at most a fifth of the time, however often they are asked for

    def collect(self) -> None:
        while finished := self._scheduler.pop_finished(clock()):
            if self._finished.qsize() >= _MAX_UNSTORED:
                self._finished.get_nowait()
            self._finished.put_nowait(finished)

    async def run(self) -> None:
        while True:
            finished, totals = await self._finished.get()
            rows = await self._estimate(finished)
            for row in rows:
                self._health[row["component"]].handled += 1
            self._remember(rows, (finished.end_us, float("inf")))
            await self._store(Estimates(finished.end_us, rows), totals)

    async def running(self) -> list[Row]:
        """Return the newest estimates, from the answers so far. A slow aggregate does not hold up the caller."""
        newest = next((each for each in reversed(self._scheduler.rounds.values()) if each.version), None)
        if newest and (newest.end_us, newest.version) > self._latest_of and clock() >= self._rest_until:
            self._rest_until = float("inf")
            await asyncio.wait([self._peer.spawn(self._refresh(newest))], timeout=0.25)
        return self._latest if self._scheduler.k else []

    async def _refresh(self, newest: RequestRound) -> None:
        stage, started = (newest.end_us, newest.version), clock()
        try:
            self._remember(await self._estimate(newest), stage)
        finally:
            self._rest_until = clock() + 4 * (clock() - started)

    def _remember(self, rows: list[Row], stage: tuple[int, float]) -> None:
        if stage > self._latest_of:
            self._latest, self._latest_of = rows, stage

    async def _estimate(self, answers: RequestRound) -> list[Row]:
        rows, method = [], self._scheduler.sampler.settings["method"]
        for part in self._aggregates:
            health = self._health[part.name]
            events: list[Any] = await self._peer.offload(list, answers.by_event(part.name, method))
            try:
                results = await self._compute(part, [fields for _, fields, _ in events], health) if events else []
            except (DenseError, OverlayError) as error:
                health.fail(error)
                continue
            rows += [
                estimate_row(part, answers.end_us, event, result | counts)
                for (event, _, counts), result in zip(events, results, strict=True)
                if result["value"] is not None
            ]
        return rows

    async def _compute(self, part: ComponentSpec, events: list[dict[str, Any]], health: Health) -> list[Row]:
        graph, node = self._scheduler.app.graph, self._peer.id
        if is_built_in(part.use):
            results = await ESTIMATE.ask(self._peer, node, graph.name, graph.stream, part, events)
        else:
            node, results = await self._directory.delegate(ESTIMATE, graph.name, graph.stream, part, events)
        health.succeed(0)
        health.nodes = [node]
        return list(results)

    async def _store(self, estimates: Estimates, totals: SamplerTotals) -> None:
        """Commit estimates with the totals. The stored totals guard the commit, so a retry stores nothing twice."""
        table, name = self._peer.table, self._scheduler.app.name
        totals_key = records.cursor_key(name, self._scheduler.sampler.name)
        while table.get(APPS + name) == self._record:
            before = table.get(totals_key)
            if before and codec.unpack(before).end_us >= estimates.end_us:
                return
            puts, expect = {totals_key: codec.pack(totals)}, {totals_key: before, APPS + name: self._record}
            if estimates.rows:
                key = _next_key(name, estimates.end_us, records.last_key(table, records.estimates_prefix(name)))
                puts[key], expect[key] = codec.pack(estimates), None
            try:
                await self._peer.commit(puts, expect=expect)
            except Conflict:
                continue
            except OverlayError:
                await asyncio.sleep(0.5)


def _next_key(app: str, end_us: int, last: str) -> str:
    if not last or records.end_of(last) < end_us:
        return records.estimates_key(app, end_us)
    return records.estimates_key(app, records.end_of(last), int(last.rpartition("/")[2], 16) + 1)
