"""Keeping an application's segments in step with its periods."""

import asyncio
import math
import zlib
from dataclasses import replace
from itertools import takewhile

from dense.core import codec
from dense.events.published import Period
from dense.node import records, roster
from dense.node.flow import FLOWS, Flow, final_until_us
from dense.node.index.segments import BOUNDS, TABLES, Segment, Segments, fullness, is_full
from dense.node.records import APPS, App
from dense.node.retrying import keep_trying
from dense_overlay.peer import Peer

_EVERY_S = 2.0
_SHORT = 32  # new periods are indexed once they are this fraction of a full segment


class Indexers:
    """Runs this node's share of the indexers. The voters share them, and spare the leader if they can."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    async def run(self) -> None:
        running: dict[str, tuple[App, asyncio.Task[None]]] = {}
        try:
            while True:
                own = self._own()
                for name, (app, task) in list(running.items()):
                    if own.get(name) is not app and own.get(name) != app:
                        del running[name]
                        task.cancel()
                for name in sorted(own.keys() - running.keys()):
                    running[name] = own[name], self._peer.spawn(keep_trying(name, Indexer(self._peer, own[name]).run))
                await self._peer.changed()
        finally:
            for _, task in running.values():
                task.cancel()

    def _own(self) -> dict[str, App]:
        peer = self._peer
        voters = [node for node in roster.working(peer) if node in peer.voters and node != peer.leader]
        if not (peer.holds_all and peer.id in voters if voters else peer.leading):
            return {}
        voters = voters or [peer.id]
        apps = records.everything(peer.table)
        return {app.name: app for app in apps if voters[zlib.crc32(app.name.encode()) % len(voters)] == peer.id}


class Indexer:
    """Writes one application's segments: short ones as periods come, and then a full one in their place.

    Each is made from the periods alone, and each step from what the table holds, so any voter can go on.
    """

    def __init__(self, peer: Peer, app: App) -> None:
        self._peer, self._app, self._segments = peer, app, Segments(peer, app)
        self._guard = {APPS + app.name: peer.table.get(APPS + app.name)}
        flow = peer.table.get(FLOWS + app.flow) if app.running else None
        self._flow: Flow | None = replace(codec.unpack(flow), steps=[]) if flow else None  # steps hold whole files
        self._enough_us = -(2**63)  # no period before this can fill a short segment, at the size of those so far

    async def run(self) -> None:
        indexed = None
        while True:
            await asyncio.sleep(_EVERY_S)
            if roster.all_upgraded(self._peer) and (span := await self._final_span()) and span != indexed:
                await self._delete_other_editions()
                await self._mend_start(span[0])
                while await self._extend(*span):
                    pass
                indexed = span

    async def _final_span(self) -> tuple[int, int] | None:
        """Return the oldest period, and the last before which no other can be published."""
        kept = await self._segments.kept()
        return (kept[0], min(kept[1], final_until_us(self._peer, self._flow))) if kept and self._flow else kept

    def _stored(self) -> list[Segment]:
        return [codec.unpack(packed)[0] for _, packed in self._peer.table.scan(self._segments.table_prefix(BOUNDS))]

    async def _delete_other_editions(self) -> None:
        whole, own = records.index_prefix(self._app.name), self._segments.prefix
        ends = [self._peer.table.scan(whole, limit=1, reverse=reverse) for reverse in (False, True)]
        if any(not key.startswith(own) for rows in ends for key, _ in rows):
            others = [(whole, own), (records.prefix_range(own)[1], records.prefix_range(whole)[1])]
            await self._peer.commit({}, delete_ranges=others, expect=self._guard)

    async def _mend_start(self, oldest_us: int) -> None:
        """Replace the segments whose periods retention has deleted with one for what is left of the last."""
        if stale := [segment for segment in self._stored() if segment.first_us < oldest_us]:
            await self._store(await self._segments.load(oldest_us - 1, stale[-1].last_us), replacing=stale)

    async def _extend(self, oldest_us: int, until_us: int) -> bool:
        """Index the next periods, and return whether there were enough."""
        if until_us < self._enough_us:
            return False
        stored = self._stored()
        loaded = await self._segments.load(stored[-1].last_us if stored else oldest_us - 1, until_us)
        if loaded is None:
            return False
        if (filled := fullness(_SHORT * loaded[0].periods, _SHORT * loaded[0].bytes)) < 1:
            lacking = math.ceil(loaded[0].periods / filled) - loaded[0].periods
            self._enough_us = loaded[0].last_us + lacking * self._app.graph.period_us
            return False
        short = [*takewhile(lambda segment: not is_full(segment.periods, segment.bytes), reversed(stored))][::-1]
        run = [*short, loaded[0]]
        if short and is_full(sum(each.periods for each in run), sum(each.bytes for each in run)):
            await self._store(await self._segments.load(short[0].after_us, until_us), replacing=short)
        else:
            await self._store(loaded, replacing=[])
        return True

    async def _store(self, loaded: tuple[Segment, list[Period]] | None, *, replacing: list[Segment]) -> None:
        puts = await self._peer.offload(self._segments.rows, *loaded) if loaded else {}
        deletes = [self._segments.key(table, segment.last_us) for segment in replacing for table in TABLES]
        await self._peer.commit(puts, deletes=deletes, expect=self._guard)
