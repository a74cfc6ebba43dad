"""Taking fixes in: screen them, store them here and on the standby, and only then acknowledge them."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dense.core.arrays import Ints, distinct
from dense.core.fixes import LEFT, Drop, Fixes, Tally, bad_positions
from dense.core.units import DAY_US, SECOND_US
from dense.ingest.bodies import ParsedFix
from dense.ingest.refusals import Overloaded, Unavailable, UnknownStream
from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.flow import Flow, published_until_us
from dense.node.intake import batches
from dense.node.store import FlowStore
from dense.presence.latest import period_end
from dense.presence.settle import Presence, Reach
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

FUTURE_US = 300 * SECOND_US  # how far ahead a device's clock may run
_ROLLOVER_US = 7168 * DAY_US  # GPS counts weeks modulo 1,024

MAX_STORING = 2_000_000  # fixes on their way to disk
MAX_SINGLES = 50_000  # single fixes of one stream that wait for the next write
MAX_BACKLOG = 30_000_000  # stored fixes of one flow that wait for their period


_Outcome = tuple[Tally, dict[Drop, Ints]]  # the counts, and which rows were dropped
FindAbsent = Callable[[str, Ints], Awaitable[Ints]]  # of some devices, those that a flow surely lacks

KEEP_BATCHES = Call[[batches.Copy], None]("batches.keep")


@dataclass
class _Singles:
    """Requests that carry one row each, and will be written together."""

    rows: list[tuple[int, int, float, float, float, float, int, float]] = field(default_factory=list)
    beats: list[int] = field(default_factory=list)  # which rows are heartbeats or leaves
    dropped: Counter[str] = field(default_factory=Counter)  # requests that made no row
    waiting: list[asyncio.Future[dict[int, Drop]]] = field(default_factory=list)  # for the rows that were dropped


class Intake:
    """Writes the fixes that reach this node, and keeps copies for the nodes that it stands by for."""

    def __init__(self, peer: Peer, store: FlowStore, catalog: Catalog, find_absent: FindAbsent) -> None:
        self._find_absent = find_absent
        self._peer, self._store, self._catalog = peer, store, catalog
        self.sealed_us: dict[str, int] = {}  # by flow: the end of the last period that was sealed here
        self.backlog: Counter[str] = Counter()  # by flow
        self._storing = 0
        self._singles: dict[str, _Singles] = {}  # by stream, for as long as a task is writing them
        KEEP_BATCHES.serve(peer, self._keep)

    async def accept(
        self,
        stream: str,
        fixes: Fixes,
        *,
        reach: Reach = Reach.NONE,
        heartbeats: Fixes | None = None,
        dropped: Mapping[str, int] | None = None,
    ) -> Tally:
        """Store fixes on two nodes. `dropped` counts rows that were rejected before they became fixes."""
        both = fixes if heartbeats is None else Fixes.concat([fixes, heartbeats])
        beats = list(range(len(fixes), len(both)))
        tally, _ = await self._accept(stream, Presence.arriving(both, reach), beats, dropped or {})
        return tally

    async def accept_one(self, stream: str, device: int, fix: ParsedFix, reach: Reach = Reach.NONE) -> Drop | None:
        """Like `accept`, for one fix or, with no position, a heartbeat or a leave. Returns why it was dropped."""
        singles = self._open_singles(stream)
        row = len(singles.rows)
        _, time_us, lat, lon, speed, battery, accuracy, leave = fix
        if lat is None or lon is None:
            singles.beats.append(row)
            lat = lon = LEFT if leave else math.nan
        singles.rows.append((device, time_us, lat, lon, speed, battery, reach, accuracy))
        return (await singles.waiting[-1]).get(row)

    async def drop_one(self, stream: str, reason: str) -> None:
        singles = self._open_singles(stream)
        singles.dropped[str(reason)] += 1
        await singles.waiting[-1]

    def is_full(self, flow: str) -> bool:
        return self.backlog[flow] > MAX_BACKLOG

    def forget(self, flow: str) -> None:
        self.sealed_us.pop(flow, None)
        self.backlog.pop(flow, None)

    def _open_singles(self, stream: str) -> _Singles:
        """The stream's next write, with one more request waiting for it."""
        if stream not in self._singles:
            self._singles[stream] = _Singles()
            self._peer.spawn(self._write_singles(stream))
        singles = self._singles[stream]
        if len(singles.waiting) >= MAX_SINGLES:
            raise Overloaded("Fixes arrive faster than this node can store them. Send them in batches.")
        singles.waiting.append(asyncio.get_running_loop().create_future())
        return singles

    async def _write_singles(self, stream: str) -> None:
        while (singles := self._singles[stream]).waiting:
            self._singles[stream] = _Singles()
            failure, drops = None, {}
            try:
                rows = batches.presence_of(np.array(singles.rows, batches.ROW))
                _, faults = await self._accept(stream, rows, singles.beats, singles.dropped)
                drops = {row: reason for reason, faulty in faults.items() for row in faulty.tolist()}
            except Exception as error:
                failure = error
            for request in singles.waiting:
                if request.cancelled():
                    continue
                if failure:
                    request.set_exception(failure)
                else:
                    request.set_result(drops)
        del self._singles[stream]

    async def _accept(self, stream: str, rows: Presence, beats: list[int], dropped: Mapping[str, int]) -> _Outcome:
        if not self._peer.ready.is_set():
            raise Unavailable("This node is still starting.")
        if reason := self._peer.aside:
            raise Unavailable(f"This node stands aside. {reason}")
        if not (flows := self._catalog.streams.get(stream)):
            raise UnknownStream(stream)
        if self._storing and self._storing + len(rows) > MAX_STORING:
            raise Overloaded("Fixes arrive faster than this node can store them.")
        if any(self.is_full(flow.id) for flow in flows):
            raise Overloaded(f"More than {MAX_BACKLOG:,} fixes of {stream!r} wait for their periods to close.")
        self._standby()
        self._storing += len(rows)
        try:
            outcomes = [await self._write(flow, rows, beats, dropped) for flow in flows]
        finally:
            self._storing -= len(rows)
        return max(outcomes, key=lambda outcome: outcome[0].accepted)

    async def _write(self, flow: Flow, rows: Presence, beats: list[int], dropped: Mapping[str, int]) -> _Outcome:
        now, me = self._peer.now(), self._peer.id
        sealed_us = self._sealed_until_us(flow)
        oldest_us = min(sealed_us, period_end(sealed_us, flow.period_us) - flow.ttl_us)
        upgraded = roster.all_upgraded(self._peer)

        absent = await self._absent(flow, rows.fixes, beats) if beats and upgraded else np.zeros(0, np.int64)

        def prepare() -> tuple[dict[int, bytes], Tally, dict[Drop, Ints]]:
            good, faults = screen(
                rows, beats, now_us=round(now * SECOND_US), live=not flow.replay, oldest_us=oldest_us, leaves=upgraded
            )
            counted = good.fixes.time_us
            if len(absent):  # stored all the same, since the device's fix may be on its way
                lone = np.setdiff1d(absent, np.concatenate([np.zeros(0, np.int64), *faults.values()]))
                faults[Drop.NOT_PRESENT] = lone
                counted = np.delete(rows.fixes.time_us, np.concatenate(list(faults.values())))
            reasons = Counter({reason.value: len(faulty) for reason, faulty in faults.items()})
            late = int(np.count_nonzero(counted < sealed_us))
            tally = Tally(len(counted), late, dict(Counter(dropped) + reasons), now if len(counted) else 0.0)
            return batches.by_period(good, flow.period_us, flow.filtered, upgraded=upgraded), tally, faults

        parts, tally, faults = prepare() if len(rows) < 2000 else await self._peer.offload(prepare)
        copy = await self._store.run(batches.append, flow.id, me, parts, tally)
        self.backlog[flow.id] += sum(map(batches.count, parts.values()))
        await self._copy(copy)
        return tally, faults

    def _sealed_until_us(self, flow: Flow) -> int:
        """The start of the flow's first open period, as far as this node knows."""
        if flow.id in self.sealed_us:
            return self.sealed_us[flow.id]
        first_us = -(2**63) if flow.replay else period_end(flow.created_us, flow.period_us) - flow.period_us
        published_us = published_until_us(self._peer, flow.id)
        return first_us if published_us is None else published_us

    async def _absent(self, flow: Flow, fixes: Fixes, beats: list[int]) -> Ints:
        """The rows that are heartbeats of a device that has no position, here or on any other node."""
        rows: Ints = np.array(beats)
        located = np.delete(fixes.device, rows)
        doubtful: Ints = rows[(fixes.lat[rows] != LEFT) & ~np.isin(fixes.device[rows], located)]
        if not len(devices := fixes.device[doubtful]):
            return doubtful
        return doubtful.compress(np.isin(devices, await self._find_absent(flow.id, distinct(devices))))

    async def _copy(self, copy: batches.Copy) -> None:
        """Send a write to the standby. If that dies, use the next: a refusal might send the sender to that node."""
        while standby := self._standby():
            try:
                await KEEP_BATCHES.ask(self._peer, standby, copy)
            except OverlayError as error:
                if self._standby() == standby:
                    raise Unavailable(f"The standby, node {standby}, did not store the fixes: {error}") from None
            else:
                return

    def _standby(self) -> str | None:
        """Return this node's standby, or refuse the write. Only a lone node may do without one."""
        standby = roster.standby(self._peer.id, roster.working(self._peer))
        if standby is None and len(self._peer.members) > 1:
            raise Unavailable("No other node is alive to keep a second copy. Start one, or retire the dead ones.")
        return standby

    async def _keep(self, copy: batches.Copy) -> None:
        await self._store.run(batches.keep, copy)

    async def mirror(self) -> None:
        """Give the standby every batch that this node answers for. Needed whenever nodes come or go."""
        others = [node for node in roster.working(self._peer) if node != self._peer.id]
        standby = roster.standby(self._peer.id, others)
        if standby is None:
            return
        for flow in list(self._catalog.programs):
            after = None
            while (copy := await self._store.run(batches.page, flow, others, after)).batches:
                await KEEP_BATCHES.within(60).ask(self._peer, standby, copy)
                after = copy.batches[-1][:3]


def screen(
    rows: Presence, beats: list[int], *, now_us: int, live: bool, oldest_us: int, leaves: bool
) -> tuple[Presence, dict[Drop, Ints]]:
    """Return the good rows, and the others by their first fault.

    Rows in `beats` have no position: those at `LEFT` are leaves, and the rest heartbeats. A row from before `oldest_us`
    would have lapsed by the end of the first open period.
    """
    fixes = rows.fixes
    faults = bad_positions(fixes.lat, fixes.lon)
    if beats:
        lat = fixes.lat.copy()
        lat[beats] = np.where(lat[beats] == LEFT, LEFT, np.nan)
        rows = replace(rows, fixes=replace(fixes, lat=lat))
        for faulty in faults.values():
            faulty[beats] = False
        if not leaves:
            faults[Drop.UPGRADING] = lat == LEFT
    faults[Drop.FUTURE] = fixes.time_us > now_us + FUTURE_US
    if live:
        faults[Drop.WEEK_ROLLOVER] = np.abs(fixes.time_us - (now_us - _ROLLOVER_US)) < DAY_US
    faults[Drop.EXPIRED] = fixes.time_us < oldest_us
    good, dropped = np.ones(len(rows), np.bool_), {}
    for reason, faulty in faults.items():
        if len(found := np.flatnonzero(faulty & good)):
            dropped[reason] = found
            good[found] = False
    return rows.where(good), dropped
