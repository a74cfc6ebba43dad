"""Taking fixes in: screen them, store them here and on the standby, and only then acknowledge them."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from sqlite3 import Connection

import numpy as np

from dense.core.arrays import Ints, distinct
from dense.core.errors import InputError
from dense.core.fixes import LEFT, Drop, Fixes, Tally, bad_positions
from dense.core.units import DAY_US, SECOND_US
from dense.ingest.bodies import ParsedFix
from dense.ingest.limits import share
from dense.ingest.receiver import SOURCE, Sender
from dense.ingest.refusals import Full, Overloaded, Unavailable, UnknownStream
from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.flow import Flow, published_until_us
from dense.node.intake import batches, device_limit
from dense.node.intake.backlog import Backlog
from dense.node.intake.repeats import Repeats, digest_of
from dense.node.store import FlowStore
from dense.node.wall_clock import FUTURE_US, WallClock
from dense.presence.latest import period_end
from dense.presence.settle import Presence, Reach
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

_ROLLOVER_US = 7168 * DAY_US  # GPS counts weeks modulo 1,024

MAX_STORING = 3_000_000  # fixes on their way to disk
MAX_SINGLES = 50_000  # single fixes of one stream and sender that wait for the next write
_TIDY_S = 1.0


_Outcome = tuple[Tally, dict[Drop, Ints]]  # the counts, and which rows were dropped
_Prepared = tuple[Fixes, dict[int, bytes], Tally, dict[Drop, Ints]]  # the good rows, their batches, and an outcome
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

    def __init__(
        self, peer: Peer, store: FlowStore, catalog: Catalog, wall_clock: WallClock, find_absent: FindAbsent
    ) -> None:
        self._wall_clock, self._find_absent = wall_clock, find_absent
        self._peer, self._store, self._catalog = peer, store, catalog
        self.sealed_us: dict[str, int] = {}  # by flow: the end of the last period that was sealed here
        self.backlog, self.devices = Backlog(store, catalog), device_limit.DeviceLimit(peer, store)
        self._storing: Counter[str] = Counter()  # by the sender's name
        self._singles: dict[tuple[str, Sender], _Singles] = {}  # by stream, while a task is writing them
        self._repeats = Repeats(peer)
        KEEP_BATCHES.serve(peer, self._keep)

    async def accept(
        self,
        stream: str,
        fixes: Fixes,
        *,
        reach: Reach = Reach.NONE,
        heartbeats: Fixes | None = None,
        dropped: Mapping[str, int] | None = None,
        sender: Sender = SOURCE,
    ) -> Tally:
        """Store fixes on two nodes. `dropped` counts rows that were rejected before they became fixes."""
        both = fixes if heartbeats is None else Fixes.concat([fixes, heartbeats])
        beats = list(range(len(fixes), len(both)))
        digest = digest_of(both, dropped or {})
        tally, _ = await self._accept(stream, Presence.arriving(both, reach), beats, dropped or {}, sender, digest)
        return tally

    async def accept_one(
        self, stream: str, device: int, fix: ParsedFix, reach: Reach = Reach.NONE, sender: Sender = SOURCE
    ) -> Drop | None:
        """Like `accept`, for one fix or, with no position, a heartbeat or a leave. Returns why it was dropped."""
        singles = self._open_singles(stream, sender)
        row = len(singles.rows)
        _, time_us, lat, lon, speed, battery, accuracy, leave = fix
        if lat is None or lon is None:
            singles.beats.append(row)
            lat = lon = LEFT if leave else math.nan
        singles.rows.append((device, time_us, lat, lon, speed, battery, reach, accuracy))
        return (await singles.waiting[-1]).get(row)

    async def drop_one(self, stream: str, reason: str, sender: Sender = SOURCE) -> None:
        singles = self._open_singles(stream, sender)
        singles.dropped[str(reason)] += 1
        await singles.waiting[-1]

    async def keep_tidy(self) -> None:
        """Thin waiting batches, and let lapsed devices go, for as long as the node runs."""
        await self._peer.ready.wait()
        while True:
            with suppress(Unavailable):
                await self.backlog.tidy()
                await self.devices.tidy()
            await asyncio.sleep(_TIDY_S)

    def forget(self, flow: str) -> None:
        self.sealed_us.pop(flow, None)
        self.backlog.forget(flow)
        self.devices.forget(flow)
        self._repeats.forget(flow)

    def _open_singles(self, stream: str, sender: Sender) -> _Singles:
        """The next write for this stream and sender, with one more request waiting for it. All devices share one."""
        if sender.token != sender.name:
            sender = Sender(sender.name, sender.name, sender.replay)
        if (stream, sender) not in self._singles:
            self._singles[stream, sender] = _Singles()
            self._peer.spawn(self._write_singles(stream, sender))
        singles = self._singles[stream, sender]
        if len(singles.waiting) >= MAX_SINGLES:
            raise Overloaded("Fixes arrive faster than this node can store them. Send them in batches.")
        singles.waiting.append(asyncio.get_running_loop().create_future())
        return singles

    async def _write_singles(self, stream: str, sender: Sender) -> None:
        while (singles := self._singles[stream, sender]).waiting:
            self._singles[stream, sender] = _Singles()
            failure, drops = None, {}
            try:
                rows = batches.presence_of(np.array(singles.rows, batches.ROW))
                _, faults = await self._accept(stream, rows, singles.beats, singles.dropped, sender, None)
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
        del self._singles[stream, sender]

    async def _accept(
        self,
        stream: str,
        rows: Presence,
        beats: list[int],
        dropped: Mapping[str, int],
        sender: Sender,
        digest: str | None,
    ) -> _Outcome:
        """Write to each flow that the rows are for, and return the outcome in the one that took the most.

        `digest` names a batch. It is None for single fixes that are written together.
        """
        if not self._peer.ready.is_set():
            raise Unavailable("This node is still starting.")
        if reason := self._peer.aside:
            raise Unavailable(f"This node stands aside. {reason}")
        await self._store.checked.wait()
        flows, own = self._flows_for(stream, sender), self._storing[sender.name]
        if own and own + len(rows) > share(MAX_STORING, self._storing.total() - own):
            raise Overloaded("Fixes arrive faster than this node can store them.")
        full = [flow for flow in flows if self.backlog.is_full(flow, sender.token)]
        if len(full) == len(flows) or any(flow.replay and self.backlog.is_draining(flow.id) for flow in full):
            most = self.backlog.most(full[0], sender.token)
            raise self._refusal(full)(
                f"{most:,} of this token's fixes wait for the periods of {', '.join(full[0].users)} to close, "
                "which is its share. If they do not close, dense status says why."
            )
        self._standby()
        self._storing[sender.name] += len(rows)
        try:
            outcomes = [
                await self._write(flow, rows, beats, dropped, sender, digest, full=flow in full) for flow in flows
            ]
        finally:
            self._storing[sender.name] -= len(rows)
        return max(outcomes, key=lambda outcome: outcome[0].accepted)

    def _refusal(self, flows: list[Flow]) -> type[Overloaded]:
        return Overloaded if any(self.backlog.is_draining(flow.id) for flow in flows) else Full

    def _flows_for(self, stream: str, sender: Sender) -> list[Flow]:
        """Return a stream's replays or its live flows. No fix goes to both."""
        if not (flows := self._catalog.streams.get(stream)):
            raise UnknownStream(stream)
        replay = all(flow.replay for flow in flows) if sender.replay is None else sender.replay
        if not (flows := [flow for flow in flows if flow.replay == replay]):
            clock = "replay" if replay else "wall"
            raise InputError(f"No application with 'clock: {clock}' reads {stream!r}. Submit one, or leave ?clock out.")
        return flows

    async def _write(
        self,
        flow: Flow,
        rows: Presence,
        beats: list[int],
        dropped: Mapping[str, int],
        sender: Sender,
        digest: str | None,
        *,
        full: bool,
    ) -> _Outcome:
        """Store the rows in one flow. One that is `full` only counts what it loses, so that the others carry on."""
        now, me = self._wall_clock.steady(), self._peer.id
        now_us = None if self._wall_clock.problem else round(now * SECOND_US)
        sealed_us = self._sealed_until_us(flow)
        if not flow.replay:
            self._wall_clock.witness(rows.fixes.time_us, flow.ttl_us)
            if now_us is None or sealed_us > now_us + FUTURE_US:  # a clock is or was wrong, so no fix is too old
                sealed_us = 0
        oldest_us = min(sealed_us, period_end(sealed_us, flow.period_us) - flow.ttl_us)
        upgraded = roster.all_upgraded(self._peer)

        absent = await self._absent(flow, rows.fixes, beats) if beats and upgraded else np.zeros(0, np.int64)

        def prepare(refused: Mapping[Drop, Ints]) -> _Prepared:
            good, faults = screen(
                rows,
                beats,
                now_us=now_us,
                live=not flow.replay,
                oldest_us=oldest_us,
                leaves=upgraded,
                refused=refused,
            )
            counted = good.fixes.time_us
            if len(absent):  # stored all the same, since the device's fix may be on its way
                lone = np.setdiff1d(absent, np.concatenate([np.zeros(0, np.int64), *faults.values()]))
                faults[Drop.NOT_PRESENT] = lone
                counted = np.delete(rows.fixes.time_us, np.concatenate(list(faults.values())))
            reasons = Counter({reason.value: len(faulty) for reason, faulty in faults.items()})
            late = int(np.count_nonzero(counted < sealed_us))
            tally = Tally(len(counted), late, dict(Counter(dropped) + reasons), now if len(counted) else 0.0)
            return good.fixes, batches.by_period(good, flow.period_us, flow.filtered, upgraded=upgraded), tally, faults

        async def prepared(refused: Mapping[Drop, Ints]) -> _Prepared:
            return prepare(refused) if len(rows) < 2000 else await self._peer.offload(prepare, refused)

        good, parts, tally, faults = await prepared({Drop.BACKLOG_FULL: rows.fixes.device} if full else {})
        if len(strangers := await self.devices.admit(flow, sender.name, good)):
            if flow.replay:  # its sender can wait for periods to close, and so loses nothing
                raise self._refusal([flow])(
                    f"This token has its share of the node's {device_limit.MAX_DEVICES:,} present devices. "
                    "More can come once periods have closed and others have lapsed. A shorter ttl holds fewer."
                )
            good, parts, tally, faults = await prepared({Drop.TOO_MANY_DEVICES: strangers})
        singles: set[int] = set()
        earlier: dict[str, batches.OriginTally] = {}
        if digest is None:
            added, singles = self._repeats.count_singles(flow.id, good, tally)
        else:
            added, earlier = self._repeats.count_batch(flow.id, digest, tally)
        del good
        newcomers, filing_us = self.devices.take_newcomers(flow.id), self.backlog.period_us(flow.id)

        def append(database: Connection) -> batches.Copy:
            device_limit.save(database, flow.id, newcomers)
            batches.keep(database, batches.Copy(flow.id, earlier, []))
            copy = batches.append(
                database, flow.id, me, parts, added, None if filing_us == flow.period_us else filing_us
            )
            return replace(copy, tallies=earlier | copy.tallies)

        try:
            copy = await self._store.run(append)
        except Unavailable:
            self.devices.put_back(flow.id, newcomers)
            self._repeats.take_back(flow.id, digest if added is tally else None, singles)
            raise
        if digest is not None and added is tally:
            self._repeats.announce(digest, tally.accepted, copy)
        self.backlog.add(flow.id, sum(map(batches.count, parts.values())), sender.token)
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
        await self._store.run(batches.keep, copy, self.backlog.period_us(copy.flow))
        self.backlog.add(copy.flow, sum(batches.count(batch[-1]) for batch in copy.batches))

    async def mirror(self) -> None:
        """Give the standby every batch that this node answers for. Needed whenever nodes come or go."""
        others = [node for node in roster.working(self._peer) if node != self._peer.id]
        standby = roster.standby(self._peer.id, others)
        if standby is None:
            return
        for flow in list(self._catalog.programs):
            moves = None
            while moves != self.backlog.moves:  # a batch that is filed anew may land on a page that has been sent
                after, moves = None, self.backlog.moves
                while (copy := await self._store.run(batches.page, flow, others, after)).batches:
                    await KEEP_BATCHES.within(60).ask(self._peer, standby, copy)
                    after = copy.batches[-1][:3]


def screen(
    rows: Presence,
    beats: list[int],
    *,
    now_us: int | None,
    live: bool,
    oldest_us: int,
    leaves: bool,
    refused: Mapping[Drop, Ints],
) -> tuple[Presence, dict[Drop, Ints]]:
    """Return the good rows, and the others by their first fault.

    Rows in `beats` have no position: those at `LEFT` are leaves, and the rest heartbeats. A row from before `oldest_us`
    would have lapsed by the end of the first open period. The rows of devices in `refused` are dropped, however good.
    `now_us` is None while the node's clock is in doubt.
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
    if now_us is not None:
        faults[Drop.FUTURE] = fixes.time_us > now_us + FUTURE_US
    if now_us is not None and live:
        faults[Drop.WEEK_ROLLOVER] = np.abs(fixes.time_us - (now_us - _ROLLOVER_US)) < DAY_US
    faults[Drop.EXPIRED] = fixes.time_us < oldest_us
    faults |= {reason: np.isin(fixes.device, devices) for reason, devices in refused.items()}
    good, dropped = np.ones(len(rows), np.bool_), {}
    for reason, faulty in faults.items():
        if len(found := np.flatnonzero(faulty & good)):
            dropped[reason] = found
            good[found] = False
    return rows.where(good), dropped
