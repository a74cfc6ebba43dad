"""Reading what an application has published, on any node."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from dense.core import codec
from dense.core.fixes import Tally
from dense.core.units import MINUTE_US
from dense.events.published import ERASED, Period, Samples
from dense.graph.estimates import Row
from dense.graph.graph import Graph, Port
from dense.graph.ports import Draw
from dense.node import records
from dense.node.flow import Result, result_key, results_prefix
from dense.node.records import ESTIMATES, RESULTS
from dense.node.shared_results import whole
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

FOR_EVER_US = 2**63 - 1
_PAGE_BYTES = 2**19
# A slow sampler's estimates are stored under a later period's key: later by at most its queue, and its calls' timeouts.
_LATE_PERIODS, _LATE_US = 32, 15 * MINUTE_US


@codec.storable("runtime.Estimates")
@dataclass(frozen=True)
class Estimates:
    """All that one sampler's readings gave in one period."""

    end_us: int
    rows: list[Row]


@dataclass(frozen=True)
class Published:
    """One period of an application, as the API shows it."""

    end_us: int
    period: Period | None  # the first tracker's
    samples: Samples | None  # the first sampler's
    tally: Tally

    @classmethod
    def of(cls, graph: Graph, result: Result) -> "Published":
        """Pick a result's events and samples, also from a period before their components were renamed."""
        names = [*event_givers(graph), *(part.name for part in graph.samplers)]
        outputs = [result.outputs.get(name) for name in (*names, *result.outputs)]
        period = next((output for output in outputs if isinstance(output, Period)), None)
        samples = next((output.samples for output in outputs if isinstance(output, Draw)), None)
        if samples is not None and ERASED in samples.device:
            samples = samples.take(samples.device != ERASED)
        return cls(result.end_us, period, samples, result.tally)


def event_givers(graph: Graph) -> list[str]:
    """Name the components that give events. The API shows those of the first that a period has."""
    return [part.name for part in graph.giving(Port.EVENTS)]


async def rows_after(peer: Peer, prefix: str, after: str) -> AsyncGenerator[tuple[str, bytes], None]:
    """Rows up to the newest, in pages of about equal bytes, between which other tasks get their turn."""
    limit = 2
    while rows := await peer.read(prefix, after=after, limit=limit):
        for row in rows:
            yield row
        if len(rows) < limit:
            return
        after, size = rows[-1][0], sum(len(value) for _, value in rows)
        limit = max(1, min(4 * limit, 256, limit * _PAGE_BYTES // size))
        await asyncio.sleep(0)


class History:
    """Reads applications' periods and estimates from the replicated table."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._updated = Signal()
        """Fires when a result or an estimate is put in this node's table."""
        for prefix in (RESULTS, ESTIMATES):
            peer.table.watch_puts(prefix, lambda key, value: self._updated.fire())

    async def periods(self, name: str, after_us: int | None = None) -> AsyncIterator[Published]:
        graph = records.find(self._peer.table, name).graph
        after = "" if after_us is None else result_key(name, after_us)
        async for _, packed in rows_after(self._peer, results_prefix(name), after):
            if result := await whole(self._peer, codec.unpack(packed)):
                yield Published.of(graph, result)

    async def latest(self, name: str) -> Published | None:
        graph = records.find(self._peer.table, name).graph
        rows = await self._peer.read(results_prefix(name), limit=1, reverse=True)
        result = await whole(self._peer, codec.unpack(rows[0][1])) if rows else None
        return Published.of(graph, result) if result else None

    async def around(self, name: str, time_us: int) -> tuple[int | None, Published | None, int | None]:
        """Return the last period that had ended by a time, or else the first, between the ends of its neighbours."""
        peer, graph, prefix = self._peer, records.find(self._peer.table, name).graph, results_prefix(name)
        rows = await peer.read(prefix, after=result_key(name, time_us + 1), limit=2, reverse=True)
        rows = rows or await peer.read(prefix, limit=1)
        if not rows or (result := await whole(peer, codec.unpack(rows[0][1]))) is None:
            return None, None, None
        neighbours = rows[1:], await peer.read(prefix, after=rows[0][0], limit=1)
        previous_us, next_us = (records.end_of(each[0][0]) if each else None for each in neighbours)
        return previous_us, Published.of(graph, result), next_us

    async def estimates(
        self, name: str, after_us: int | None = None, until_us: int | None = None, event: str | None = None
    ) -> list[Row]:
        """Return the estimates of the periods in a span: one event's, or all."""
        graph, found = records.find(self._peer.table, name).graph, []
        after_us = -FOR_EVER_US if after_us is None else after_us
        until_us = FOR_EVER_US if until_us is None else until_us
        stored_by_us = until_us + graph.deadline_us + _LATE_PERIODS * graph.period_us + _LATE_US
        first = records.estimates_key(name, after_us)
        async with aclosing(rows_after(self._peer, records.estimates_prefix(name), first)) as rows:
            async for key, packed in rows:
                if records.end_of(key) > stored_by_us:
                    break
                if event is None or event.encode() in packed:
                    stored: Estimates = codec.unpack(packed)
                    if after_us < stored.end_us <= until_us:
                        found += [row for row in stored.rows if event in (None, row["event"])]
        return found

    async def has_estimates(self, name: str, until_us: int) -> bool:
        """Whether any event has an estimate of a period up to a time."""
        rows = await self._peer.read(records.estimates_prefix(name), limit=1)
        return bool(rows) and records.end_of(rows[0][0]) <= until_us

    async def follow(self, name: str, after_us: int | None = None) -> AsyncIterator[Published | list[Row]]:
        """Periods and estimates after a time, or from now, as they are published. It ends when the application does."""
        peer, results, estimates = self._peer, results_prefix(name), records.estimates_prefix(name)
        rewound_us = records.find(peer.table, name).rewound_us
        if after_us is None:
            newest = {prefix: await peer.read(prefix, limit=1, reverse=True) for prefix in (results, estimates)}
            cursors = {prefix: rows[0][0] if rows else "" for prefix, rows in newest.items()}
        else:
            cursors = {results: result_key(name, after_us), estimates: records.estimates_key(name, after_us + 1)}
        while True:
            app, seen = records.find(peer.table, name), self._updated.count
            if app.rewound_us not in (None, rewound_us):  # its future has been taken back
                return
            for prefix in cursors:
                async for cursors[prefix], packed in rows_after(peer, prefix, cursors[prefix]):  # noqa: B020
                    value = codec.unpack(packed)
                    if isinstance(value, Result):
                        if result := await whole(peer, value):
                            yield Published.of(app.graph, result)
                    elif after_us is None or value.end_us > after_us:
                        yield value.rows
            if not app.running:
                return
            if self._updated.count == seen:
                await self._updated.wait(1 if peer.holds_all else 0.25)
