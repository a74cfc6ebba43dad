"""Managing an application's history: deleting the oldest, and setting an earlier replay's aside."""

import asyncio
import heapq
import logging
from dataclasses import replace
from itertools import count

from dense.graph.graph import Role
from dense.node import records, timeline
from dense.node.delivery.outbox import read_cursor
from dense.node.flow import result_key, results_prefix
from dense.node.history import rows_after
from dense.node.records import APPS, OUTBOX, App
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_EVERY_S = 5.0
_COMMIT_BYTES = 2**21
_SLICES = 256  # history is deleted in about this many slices of its age or size


class Retention:
    """Deletes an application's old periods, on the leader.

    Those that a sink has not yet received are kept, unless the size limit is reached. The newest always stays.
    """

    def __init__(self, peer: Peer, app: App) -> None:
        self._peer, self._app = peer, app
        self._guard = {APPS + app.name: peer.table.get(APPS + app.name)}
        self._cursors = {results_prefix(app.name): "", records.estimates_prefix(app.name): ""}
        self._slices: list[tuple[int, int]] = []  # a heap of each slice's last period and its bytes
        self._bytes = 0

    async def run(self) -> None:
        peer, app = self._peer, self._app
        while app.running or timeline.ago_us(peer, app.graph.keep_us) < app.stopped_us:
            await asyncio.sleep(_EVERY_S)
            for prefix in self._cursors:
                await self._measure(prefix)
            if (until_us := self._expired()) is not None:
                ends = result_key(app.name, until_us + 1), records.estimates_key(app.name, until_us + 1)
                gap = {records.gaps_prefix(app.name) + records.TRIMMED: b"%d" % until_us}
                await peer.commit(gap, delete_ranges=list(zip(self._cursors, ends, strict=True)), expect=self._guard)
        ranges = map(records.prefix_range, records.history_prefixes(app.name))
        await peer.commit({}, deletes=list(self._guard), delete_ranges=list(ranges), expect=self._guard)

    async def _measure(self, prefix: str) -> None:
        graph, size, first_us, end_us = self._app.graph, 0, 0, 0
        async for key, value in rows_after(self._peer, prefix, self._cursors[prefix]):
            end_us, self._cursors[prefix] = records.end_of(key), key
            first_us, size = first_us if size else end_us, size + len(key) + len(value)
            self._bytes += len(key) + len(value)
            if size >= graph.keep_bytes / _SLICES or end_us - first_us >= graph.keep_us / _SLICES:
                heapq.heappush(self._slices, (end_us, size))
                size = 0
        if size:
            heapq.heappush(self._slices, (end_us, size))

    def _expired(self) -> int | None:
        """Return the last period to delete, if any."""
        app, newest = self._app, self._cursors[results_prefix(self._app.name)]
        if not newest:
            return None
        cursors = [read_cursor(self._peer, app.name, sink.name).results for sink in app.graph.having(Role.SINK)]
        delivered_us = min(records.end_of(key) if key else -(2**63) for key in (*cursors, newest))
        old_us = -(2**63) if app.graph.replay else timeline.ago_us(self._peer, app.graph.keep_us)
        until_us = None
        while self._slices and self._slices[0][0] < records.end_of(newest):
            if self._bytes <= app.graph.keep_bytes and self._slices[0][0] >= min(old_us, delivered_us):
                break
            until_us, size = heapq.heappop(self._slices)
            self._bytes -= size
        if until_us is not None and until_us > delivered_us and app.running:
            log.warning("%s has outgrown keep_size, and deleted periods that a sink had not been told of", app.name)
        return until_us


async def copy_history(peer: Peer, app: App, now_us: int) -> App:
    """Copy a replay's history to a free name. It shows once the caller stores the stopped application returned."""
    names = (f"{app.name[:56]}.{number}" for number in count(1))
    name = next(name for name in names if records.lookup(peer.table, name) is None)
    await peer.commit({}, delete_ranges=map(records.prefix_range, records.history_prefixes(name)))
    puts, size = {}, 0
    for old, new in zip(records.history_prefixes(app.name), records.history_prefixes(name), strict=True):
        if old.startswith(OUTBOX):
            continue
        async for key, value in rows_after(peer, old, ""):
            puts[new + key.removeprefix(old)] = value
            if (size := size + len(value)) > _COMMIT_BYTES:
                await peer.commit(puts)
                puts, size = {}, 0
    await peer.commit(puts)
    parts = [part for part in app.graph.parts if part.role != Role.SINK]  # they would be told everything again
    return replace(app, graph=replace(app.graph, name=name, parts=parts), stopped_us=now_us)
