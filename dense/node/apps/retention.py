"""Managing an application's history: deleting the oldest, and setting a part aside under another name."""

import asyncio
import heapq
import logging
from contextlib import suppress
from dataclasses import replace
from itertools import count

from dense.graph.graph import Role
from dense.ingest.refusals import Unavailable
from dense.node import records, roster, timeline
from dense.node.delivery import spool
from dense.node.delivery.outbox import Outbox
from dense.node.erasures import ASKED
from dense.node.flow import members_key, members_prefix, result_key, results_prefix
from dense.node.history import rows_after
from dense.node.records import APPS, RESULTS, App
from dense.node.shared_results import unclaimed, unpack_only
from dense_overlay.errors import Conflict
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_EVERY_S = 5.0
_COMMIT_BYTES = 2**21
_COMMIT_CLAIMS = 2000
_SLICES = 256  # history is deleted in about this many slices of its age or size


class Retention:
    """Deletes an application's old periods, on the leader, once their notices are stored. The newest always stays.

    Only the size limit, or a study's promised `keep`, deletes periods whose notices have no room in a spool.
    """

    def __init__(self, peer: Peer, app: App, outboxes: list[Outbox]) -> None:
        self._peer, self._app, self._outboxes = peer, app, outboxes
        self._guard = {APPS + app.name: peer.table.get(APPS + app.name)}
        self._cursors = {
            results_prefix(app.name): "",
            records.estimates_prefix(app.name): "",
            members_prefix(app.name): "",
        }
        self._slices: list[tuple[int, int]] = []  # a heap of each slice's last period and its bytes
        self._bytes = 0
        self._warned = False

    async def run(self) -> None:
        peer, app = self._peer, self._app
        while app.running or timeline.ago_us(peer, app.graph.keep_us) < app.stopped_us:
            await asyncio.sleep(_EVERY_S)
            await roster.one_engine(peer)
            for prefix in self._cursors:
                await self._measure(prefix)
            if (until_us := await self._expired()) is not None:
                await self._delete(until_us)
        await roster.one_engine(peer)
        for outbox in self._outboxes:
            await outbox.finish()
        await self._delete_periods()
        await peer.commit({}, delete_ranges=[records.prefix_range(records.index_prefix(app.name))], expect=self._guard)
        for outbox in self._outboxes:
            await outbox.courier.emptied()
        await self._delete_the_rest({}, {})

    async def purge(self) -> int:
        """Delete a stopped application now, and return the number of the erasure that wipes the nodes' files."""
        await self._delete_periods()
        while all(self._peer.table.get(key) == record for key, record in self._guard.items()):
            asked = self._peer.table.get(ASKED)
            with suppress(Conflict):
                await self._delete_the_rest({ASKED: b"%d" % (number := int(asked or 0) + 1)}, {ASKED: asked})
                return number
        raise Unavailable(f"{self._app.name} changed while it was being purged. Try again.")

    async def _delete_periods(self) -> None:
        if last := records.last_key(self._peer.table, results_prefix(self._app.name)):
            await self._delete(records.end_of(last))

    async def _delete_the_rest(self, puts: dict[str, bytes], expect: dict[str, bytes | None]) -> None:
        name = self._app.name
        ranges = map(
            records.prefix_range, [*records.history_prefixes(name), *spool.prefixes(name), records.mutes_prefix(name)]
        )
        await self._peer.commit(puts, deletes=list(self._guard), delete_ranges=ranges, expect=self._guard | expect)

    async def _measure(self, prefix: str) -> None:
        graph, size, first_us, end_us = self._app.graph, 0, 0, 0
        async for key, value in rows_after(self._peer, prefix, self._cursors[prefix]):
            if size and self._keep_us(records.end_of(key)) != self._keep_us(end_us):
                heapq.heappush(self._slices, (end_us, size))
                size = 0
            end_us, self._cursors[prefix] = records.end_of(key), key
            claimed = unpack_only(value, ()).claimed_bytes if key.startswith(RESULTS) and b"claims" in value else None
            row_bytes = len(key) + len(value) + (claimed or 0)
            first_us, size = first_us if size else end_us, size + row_bytes
            self._bytes += row_bytes
            if size >= graph.keep_bytes / _SLICES or end_us - first_us >= self._keep_us(end_us) / _SLICES:
                heapq.heappush(self._slices, (end_us, size))
                size = 0
        if size:
            heapq.heappush(self._slices, (end_us, size))

    def _keep_us(self, end_us: int) -> int:
        """Return how long a period is kept, which is never longer than a study's participants were told then."""
        promised = (keep_us for until_us, keep_us in self._app.promised_keeps or () if end_us < until_us)
        return min([self._app.graph.keep_us, *promised])

    def _old_until_us(self) -> int:
        """Return the time before which every period has been kept for long enough."""
        keeps = [(2**63, self._app.graph.keep_us), *(self._app.promised_keeps or ())]
        return max(min(until_us, timeline.ago_us(self._peer, keep_us)) for until_us, keep_us in keeps)

    async def _expired(self) -> int | None:
        """Return the last period to delete, if any."""
        app, newest = self._app, self._cursors[results_prefix(self._app.name)]
        old_us = -(2**63) if app.graph.replay else self._old_until_us()
        if not newest or not self._slices or (self._bytes <= app.graph.keep_bytes and self._slices[0][0] >= old_us):
            return None
        for outbox in self._outboxes:
            await outbox.catch_up(until_us=records.end_of(newest))
        told_us = min([records.end_of(newest), *(outbox.cursor.end_us for outbox in self._outboxes)])
        until_us, spared_us = None, old_us if app.graph.study else min(old_us, told_us)
        while self._slices and self._slices[0][0] < records.end_of(newest):
            if self._bytes <= app.graph.keep_bytes and self._slices[0][0] >= spared_us:
                break
            until_us, size = heapq.heappop(self._slices)
            self._bytes -= size
        if until_us is not None and until_us > told_us and not self._warned:
            log.warning("%s must delete periods while a sink's spool is full. It will be told of the gap", app.name)
            self._warned = True
        return until_us

    async def _delete(self, until_us: int) -> None:
        """Delete the periods up to a time, with their claims on shared outputs."""
        claims: list[str] = []
        async for key, value in rows_after(self._peer, results_prefix(self._app.name), ""):
            if records.end_of(key) > until_us:
                break
            result = unpack_only(value, ())
            claims += (result.claims or {}).values()
            if len(claims) >= _COMMIT_CLAIMS:
                await self._commit_deletion(result.end_us, claims)
                claims = []
        await self._commit_deletion(until_us, claims)

    async def _commit_deletion(self, until_us: int, claims: list[str]) -> None:
        peer, name = self._peer, self._app.name
        ranges = [
            (results_prefix(name), result_key(name, until_us + 1)),
            (records.estimates_prefix(name), records.estimates_key(name, until_us + 1)),
            (members_prefix(name), members_key(name, until_us + 1)),
            (records.ids_prefix(name), records.ids_key(name, until_us + 1)),
            (records.breaks_prefix(name), records.break_key(name, until_us)),
        ]
        gap = {records.gaps_prefix(name) + records.TRIMMED: b"%d" % until_us}
        deletes = [*claims, *unclaimed(peer.table, claims)]
        await peer.commit(gap, deletes=deletes, delete_ranges=ranges, expect=self._guard)
        if left := unclaimed(peer.table, claims):  # the other claims went at the same moment
            await peer.commit({}, deletes=left)


async def copy_history(peer: Peer, app: App, now_us: int, after_us: int | None = None) -> App:
    """Copy a history, or its part after a time, to a free name.

    It shows once the caller stores the stopped application returned. The copy takes over the claims on shared outputs,
    so the caller deletes the original without giving them up.
    """
    names = (f"{app.name[:56]}.{number}" for number in count(1))
    name = next(name for name in names if records.lookup(peer.table, name) is None)
    await peer.commit({}, delete_ranges=map(records.prefix_range, records.history_prefixes(name)))
    puts, size = {}, 0
    starts = {results_prefix: "", records.estimates_prefix: "", records.gaps_prefix: "", members_prefix: ""}
    if after_us is not None:
        starts = {
            results_prefix: result_key(app.name, after_us),
            records.estimates_prefix: records.estimates_key(app.name, after_us, 2**32 - 1),
            members_prefix: members_key(app.name, after_us),
        }
    for prefix_of, after in (starts | {records.ids_prefix: ""}).items():
        async for key, value in rows_after(peer, prefix_of(app.name), after):
            puts[prefix_of(name) + key.removeprefix(prefix_of(app.name))] = value
            if (size := size + len(value)) > _COMMIT_BYTES:
                await peer.commit(puts)
                puts, size = {}, 0
    await peer.commit(puts)
    app = records.zoned(peer.table, app)
    parts = [part for part in app.graph.parts if part.role != Role.SINK]  # they would be told everything again
    return replace(app, graph=replace(app.graph, name=name, parts=parts, replay=True), stopped_us=now_us)
