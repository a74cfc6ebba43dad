"""Turning an application's published history into one sink's notices."""

import asyncio
from dataclasses import dataclass, field, replace

from dense.core import codec
from dense.events.chronicle import Events
from dense.events.mutes import muted_events
from dense.events.published import Period
from dense.graph import notices
from dense.graph.component import Notice
from dense.graph.graph import ComponentSpec, Port
from dense.graph.notices import Blind, Kinds, SinkEvents
from dense.graph.silence import StreamWatch
from dense.node import mutes, records, roster, timeline
from dense.node.delivery import spool
from dense.node.delivery.courier import Courier
from dense.node.flow import Result, result_key, results_prefix
from dense.node.history import Estimates
from dense.node.records import APPS, App
from dense.node.shared_results import with_outputs
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

_ROWS_PER_SAVE = 64  # with nothing to tell
_NOTICES_PER_SAVE = 1000
_EARLIEST_US = -(2**63)


@codec.storable("runtime.Position")
@dataclass(frozen=True)
class OutboxCursor:
    """The last keys of results and of estimates whose notices have been made."""

    results: str = ""
    estimates: str = ""
    announced: dict[str, Events] = field(default_factory=dict)  # by input
    told: dict[str, Kinds] | None = None

    @property
    def events(self) -> SinkEvents:
        return SinkEvents(self.announced, self.told or {})

    def having(self, events: SinkEvents) -> "OutboxCursor":
        return replace(self, announced=events.announced, told=events.told or None)

    @property
    def end_us(self) -> int:
        return records.end_of(self.results) if self.results else _EARLIEST_US


@codec.storable("runtime.Made")
@dataclass(frozen=True)
class Made:
    """How much has been put in a sink's spool, and what it has been told of the stream."""

    count: int = 0
    size: int = 0
    watch: StreamWatch = field(default_factory=StreamWatch)


@dataclass
class _Page:
    """A place in the history, and the notices that were made on the way to it."""

    cursor: OutboxCursor
    watch: StreamWatch
    notices: list[Notice] = field(default_factory=list)
    steps: int = 0


def read_cursor(peer: Peer, app: str, sink: str) -> OutboxCursor:
    packed = peer.table.get(records.cursor_key(app, sink))
    cursor: OutboxCursor = codec.unpack(packed) if packed else OutboxCursor()
    return cursor


class Outbox:
    """Makes one sink's notices on the leader, and stores them together with its place in the history.

    While the spool is full they are only counted. If the history that they come from is then deleted, the sink is told.
    """

    def __init__(self, peer: Peer, updated: Signal, app: App, sink: ComponentSpec, courier: Courier) -> None:
        self._peer, self._updated, self._app, self._sink, self.courier = peer, updated, app, sink, courier
        self._spool, self._record = courier.spool, peer.table.get(APPS + app.name)
        self._lock = asyncio.Lock()
        self._unsaved: _Page | None = None  # a place past the stored one, with nothing to tell on the way
        self._counted: tuple[_Page, int] | None = None  # a place past a full spool, and all the notices up to it

    @property
    def backlog(self) -> int:
        """How many notices the sink has yet to get."""
        stored, first = self._made().count, self._spool.first()
        waiting = stored - first.before[0] - sum(self.courier.done.values()) if first else 0
        return max(0, waiting) + max(0, self._counted[1] - stored if self._counted else 0)

    @property
    def cursor(self) -> OutboxCursor:
        return read_cursor(self._peer, self._app.name, self._sink.name)

    async def run(self) -> None:
        while True:
            await roster.one_engine(self._peer)  # an older leader would go on from the cursor, and never read the spool
            seen = self._updated.count
            if not await self.catch_up(save=False):
                await self._count_ahead()
                await asyncio.sleep(1)
            elif not self._app.running:
                return
            elif self._updated.count == seen:
                await self._updated.wait()

    async def catch_up(self, *, save: bool = True, until_us: int | None = None) -> bool:
        """Store the notices of the history so far, or up to a time. False if the spool filled first."""
        while not self._is_full():
            async with self._lock:
                page = self._unsaved or _Page(self.cursor, self._made().watch)
                self._unsaved = None
                more = await self._fill(page)
                if page.notices or page.steps >= (1 if save else _ROWS_PER_SAVE):
                    await self._save(page)
                else:
                    self._unsaved = page
            if not more or (until_us is not None and page.cursor.end_us >= until_us):
                self._counted = None
                return True
        return False

    async def finish(self) -> None:
        """Make the last notices of a history that is about to be moved away. Those that do not fit become a gap."""
        if await self.catch_up():
            return
        async with self._lock:
            page, self._unsaved = _Page(self.cursor, self._made().watch), None
            last = records.last_key(self._peer.table, results_prefix(self._app.name))
            if last > page.cursor.results:
                self._skip(page, records.end_of(last))
            await self._save(page)

    def _made(self) -> Made:
        packed = self._peer.table.get(self._spool.made_key)
        made: Made = codec.unpack(packed) if packed else Made()
        return made

    def _is_full(self) -> bool:
        first = self._spool.first()
        return first is not None and self._made().size - first.before[1] >= spool.MAX_BYTES

    async def _save(self, page: _Page) -> None:
        made, key = self._made(), records.cursor_key(self._app.name, self._sink.name)
        expect = {APPS + self._app.name: self._record, self._spool.made_key: self._peer.table.get(self._spool.made_key)}
        bundles: list[spool.Bundle] = await self._peer.offload(
            list, self._spool.bundles(page.notices, made.count, made.size)
        )
        made = Made(made.count + len(page.notices), made.size + sum(len(each.packed) for each in bundles), page.watch)
        puts = {key: codec.pack(page.cursor), self._spool.made_key: codec.pack(made)}
        try:
            await self._peer.commit(puts | {each.key: each.packed for each in bundles}, expect=expect)
        finally:
            self.courier.stored.fire()

    async def _count_ahead(self) -> None:
        made = self._made()
        if self._counted is None or self._counted[1] < made.count:
            self._counted = _Page(self.cursor, made.watch), made.count
        (page, count), more = self._counted, True
        while more:
            page = _Page(page.cursor, page.watch)
            more = await self._fill(page)
            self._counted = _Page(page.cursor, page.watch), (count := count + len(page.notices))

    async def _fill(self, page: _Page) -> bool:
        """Read on, in order of time, until a page is full. False if the history ran out first."""
        while page.steps < _ROWS_PER_SAVE and len(page.notices) < _NOTICES_PER_SAVE:
            if not await self._step(page):
                return False
            page.steps += 1
        return True

    async def _step(self, page: _Page) -> bool:
        """Move past the next thing in the history, if there is one."""
        table, name, cursor = self._peer.table, self._app.name, page.cursor
        trimmed = table.get(records.gaps_prefix(name) + records.TRIMMED)
        if trimmed and int(trimmed) > cursor.end_us:
            self._skip(page, int(trimmed))
            return True
        result = next(iter(table.scan(results_prefix(name), after=cursor.results, limit=1)), None)
        estimates = next(iter(table.scan(records.estimates_prefix(name), after=cursor.estimates, limit=1)), None)
        if estimates and (result is None or records.end_of(estimates[0]) < records.end_of(result[0])):
            stored: Estimates = codec.unpack(estimates[1])
            rows = [row for row in stored.rows if row["component"] in self._sink.inputs]
            muted = self._muted(stored.end_us) if rows else set()
            page.notices += [notices.estimate_notice(self._app, row) for row in rows if row["event"] not in muted]
            page.cursor = replace(cursor, estimates=estimates[0])
            return True
        self._end_broken(page, result and records.end_of(result[0]))
        if result:
            await self._tell(page, with_outputs(table, codec.unpack(result[1]), self._sink.inputs))
        return result is not None

    async def _tell(self, page: _Page, result: Result) -> None:
        app, blind = self._app, []
        if not app.graph.replay:
            sealed_us = round(result.sealed_at * 1e6)
            page.watch, told = page.watch.advance(app, result.end_us, result.tally, sealed_us, result.reporting)
            page.notices += told
            blind = [*self._outages(page.cursor), *page.watch.blind(app.graph)]
        events, told = await self._peer.offload(
            page.cursor.events.advance, app, self._sink, result.outputs, blind, mutes.stored(self._peer.table, app.name)
        )
        page.notices += told
        page.cursor = replace(page.cursor.having(events), results=result_key(app.name, result.end_us))

    def _muted(self, end_us: int) -> set[str]:
        """Name the events that were muted in a period."""
        table, app = self._peer.table, self._app
        if not (held := mutes.stored(table, app.name)) or not (packed := table.get(result_key(app.name, end_us))):
            return set()
        trackers = [part.name for part in app.graph.giving(Port.EVENTS)]
        outputs = with_outputs(table, codec.unpack(packed), trackers).outputs.values()
        return {name for each in outputs if isinstance(each, Period) for name in muted_events(Events.of(each), held)}

    def _outages(self, cursor: OutboxCursor) -> list[Blind]:
        if not any(map(len, cursor.announced.values())):
            return []
        graph = self._app.graph
        return [
            (from_us - graph.period_us, to_us - graph.period_us, "outage")
            for from_us, to_us in timeline.outages(self._peer.table)
            if to_us - from_us > graph.ttl_us
        ]

    def _end_broken(self, page: _Page, next_us: int | None) -> None:
        """End the events that no later period will mention, since their application was stopped or changed."""
        app, end_us = self._app, page.cursor.end_us
        reasons = {name: "changed" for name in page.cursor.announced if name not in self._sink.inputs}
        if next_us is None and not app.running:
            reasons |= dict.fromkeys(page.cursor.announced, "stopped")
        for key, reason in self._peer.table.scan(
            records.breaks_prefix(app.name), after=records.break_key(app.name, end_us)
        ):
            if next_us is None or records.end_of(key) < next_us:
                reasons.setdefault(key.rpartition("/")[2], reason.decode())
                page.watch = replace(page.watch, began_us=None)
        self._end(page, reasons, end_us)

    def _skip(self, page: _Page, until_us: int) -> None:
        """Pass over periods that are gone, and say so. An event that is still open starts again after the gap."""
        app, cursor = self._app, page.cursor
        page.notices.append(
            notices.gap_notice(app, self._sink.name, cursor.end_us if cursor.results else None, until_us)
        )
        self._end(page, dict.fromkeys(cursor.announced, "gap"), until_us)
        estimates = max(cursor.estimates, records.estimates_key(app.name, until_us, 2**32 - 1))
        page.cursor = OutboxCursor(result_key(app.name, until_us), estimates)

    def _end(self, page: _Page, reasons: dict[str, str], time_us: int) -> None:
        if reasons:
            held = mutes.stored(self._peer.table, self._app.name)
            events, told = page.cursor.events.end(self._app, self._sink, reasons, time_us, held)
            page.notices += told
            page.cursor = page.cursor.having(events)
