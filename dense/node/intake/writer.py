"""Taking fixes in: screen them, store them here and on the standby, and only then acknowledge them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from sqlite3 import Connection

import numpy as np

from dense.core.arrays import Bools, Ints, distinct
from dense.core.errors import InputError
from dense.core.fixes import LEFT, Drop, Fixes, Tally
from dense.core.units import SECOND_US
from dense.ingest.bodies import ParsedFix
from dense.ingest.limits import share
from dense.ingest.own_fields import FieldReader, no_fields
from dense.ingest.receiver import NO_IDS, SOURCE, Ids, Sender
from dense.ingest.refusals import Full, Overloaded, Unavailable, UnknownStream
from dense.node import roster
from dense.node.catalog import Catalog
from dense.node.flow import Flow, published_until_us
from dense.node.intake import batch_bytes, batches, device_limit
from dense.node.intake.backlog import Backlog
from dense.node.intake.copies import Copies
from dense.node.intake.forwarding import Forwarding
from dense.node.intake.kept_ids import IdKeeper
from dense.node.intake.repeats import Repeats, digest_of
from dense.node.intake.routes import Routes
from dense.node.intake.screening import Screen, Screened, Write, select, unlocated_heartbeats
from dense.node.intake.singles import Singles
from dense.node.store import FlowStore
from dense.node.wall_clock import FUTURE_US, WallClock
from dense.presence.forgotten import Forgotten
from dense.presence.latest import period_end
from dense.presence.settle import Presence, Reach
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

MAX_STORING = 3_000_000  # fixes on their way to disk
_ROWS_ON_LOOP = 2000  # more are screened on a thread
_TIDY_S = 1.0

FindAbsent = Callable[[str, Ints], Awaitable[Ints]]  # of some devices, those that a flow surely lacks


class Intake:
    """Writes the fixes that reach this node to each flow that they are for, here or at the flow's own nodes."""

    def __init__(
        self, peer: Peer, store: FlowStore, catalog: Catalog, wall_clock: WallClock, find_absent: FindAbsent
    ) -> None:
        self._wall_clock, self._find_absent = wall_clock, find_absent
        self._peer, self._store, self._catalog = peer, store, catalog
        self.sealed_us: dict[str, int] = {}  # by flow: the end of the last period that was sealed here
        self.backlog, self.devices = Backlog(store, catalog), device_limit.DeviceLimit(peer, store)
        self._singles, self._repeats = Singles(peer, self._accept), Repeats(peer)
        self.routes = Routes(peer, store, catalog, self._repeats, self.sealed_us)
        self.copies = Copies(peer, store, catalog, self.backlog, self.routes)
        self._forwarding = Forwarding(peer, catalog, self.routes, self._take_forwarded)
        self._ids = IdKeeper(peer, catalog.erasures)
        self._has_selected = False
        self._storing: Counter[str] = Counter()  # by the sender's name
        self._writes: Counter[int] = Counter()  # under way, by the last erasure that they know of
        self._written = Signal()

    async def accept(
        self,
        stream: str,
        fixes: Fixes,
        *,
        reach: Reach = Reach.NONE,
        heartbeats: Fixes | None = None,
        dropped: Mapping[str, int] | None = None,
        sender: Sender = SOURCE,
        ids: Ids = NO_IDS,
        fields: FieldReader = no_fields,
    ) -> Tally:
        """Store fixes on two nodes. `dropped` counts rows that were rejected before they became fixes."""
        both, dropped = fixes if heartbeats is None else Fixes.concat([fixes, heartbeats]), dropped or {}
        beats = list(range(len(fixes), len(both)))
        write = Write(Presence.arriving(both, reach), beats, dropped, sender, digest_of(both, dropped), ids, fields)
        return (await self._accept(stream, write)).tally

    async def accept_one(
        self, stream: str, device: int, fix: ParsedFix, reach: Reach = Reach.NONE, sender: Sender = SOURCE
    ) -> Drop | None:
        """Like `accept`, for one fix or, with no position, a heartbeat or a leave. Returns why it was dropped."""
        return await self._singles.add(stream, device, fix, reach, sender)

    async def drop_one(self, stream: str, reason: str, sender: Sender = SOURCE) -> None:
        await self._singles.drop(stream, reason, sender)

    @property
    def flows(self) -> set[str]:
        """The flows that there is something to `forget` of."""
        return {*self.backlog.flows, *self.routes.flows, *self.routes.arrivals}

    def stamp_us(self) -> int:
        return self._wall_clock.stamp_us()

    async def keep_tidy(self) -> None:
        """Thin waiting batches, and let lapsed devices go, for as long as the node runs."""
        await self._peer.ready.wait()
        while True:
            with suppress(Unavailable):
                await self.backlog.tidy()
                await self.devices.tidy()
            await asyncio.sleep(_TIDY_S)

    async def heed_erasures(self) -> None:
        """Wait for the writes that began before this node heard of its latest erasure."""
        last = self._catalog.erasures.last
        await self._written.until(lambda: min(+self._writes, default=last) >= last)
        self._writes = +self._writes

    async def erase(self, flow: str, forgotten: Forgotten) -> None:
        """Delete devices from the batches that wait, and from the count of this node's devices."""
        await self._store.run(batches.erase, flow, forgotten)
        await self.devices.erase(flow, forgotten)

    def forget(self, flow: str) -> None:
        self.sealed_us.pop(flow, None)
        self.backlog.forget(flow)
        self.devices.forget(flow)
        self._repeats.forget(flow)
        self.routes.forget(flow)

    async def _accept(self, stream: str, write: Write) -> Screened:
        """Write to each flow that the rows are for, and return the outcome in the one that took the most."""
        await self._require_working()
        flows = self._flows_for(stream, write.sender)
        with self._under_way(write):
            full = self._full_flows(flows, write.sender)
            self.copies.require_standby()
            outcomes = [await self._route(flow, write, full=flow in full) for flow in flows]
        return max(outcomes, key=lambda outcome: outcome.tally.accepted)

    async def _take_forwarded(self, flow: Flow, write: Write, unselected: Bools | None) -> Screened:
        """Store what another node has received. With no room for all of it, refuse, so that it stays there."""
        await self._require_working()
        with self._under_way(write):
            self._full_flows([flow], write.sender)
            return await self._write(flow, write, unselected, forwarded=True)

    async def _require_working(self) -> None:
        if not self._peer.ready.is_set():
            raise Unavailable("This node is still starting.")
        if reason := self._peer.aside:
            raise Unavailable(f"This node stands aside. {reason}")
        await self._store.checked.wait()

    @contextmanager
    def _under_way(self, write: Write) -> Iterator[None]:
        """Count a write as on its way to disk, or refuse it if its sender has too much there."""
        sender, count = write.sender.name, len(write.rows)
        if (own := self._storing[sender]) and own + count > share(MAX_STORING, self._storing.total() - own):
            raise Overloaded("Fixes arrive faster than this node can store them.")
        self._storing[sender] += count
        self._writes[erasure := self._catalog.erasures.last] += 1
        try:
            yield
        finally:
            self._storing[sender] -= count
            self._writes[erasure] -= 1
            self._written.fire()

    def _flows_for(self, stream: str, sender: Sender) -> list[Flow]:
        """Return a stream's replays or its live flows. No fix goes to both."""
        if not (flows := self._catalog.streams.get(stream)):
            raise UnknownStream(stream)
        replay = all(flow.replay for flow in flows) if sender.replay is None else sender.replay
        if not (flows := [flow for flow in flows if flow.replay == replay]):
            clock = "replay" if replay else "wall"
            raise InputError(f"No application with 'clock: {clock}' reads {stream!r}. Submit one, or leave ?clock out.")
        return flows

    def _full_flows(self, flows: list[Flow], sender: Sender) -> list[Flow]:
        """Return the flows that have no room for the sender. Refuse instead, if its waiting would starve no other."""
        full = [flow for flow in flows if self.backlog.is_full(flow, sender.token)]
        if len(full) == len(flows) or any(flow.replay and self.backlog.is_draining(flow.id) for flow in full):
            raise self._refusal(full)(
                f"{self.backlog.most(full[0], sender.token):,} of this token's fixes wait for the periods of "
                f"{', '.join(full[0].users)} to close, which is its share. If they do not close, dense status says why."
            )
        return full

    def _refusal(self, flows: list[Flow]) -> type[Overloaded]:
        return Overloaded if any(self.backlog.is_draining(flow.id) for flow in flows) else Full

    async def _route(self, flow: Flow, write: Write, *, full: bool) -> Screened:
        """Select a flow's rows, and have one of its origins store them, or else this node."""
        unselected = None
        if flow.where is not None and len(write.rows):
            write, unselected = await self._select(flow.where, write)
        self.routes.arrivals[flow.id] += len(write.rows)
        forwarded = await self._forwarding.send(flow, write, unselected)
        return forwarded or await self._write(flow, write, unselected, full=full)

    async def _write(
        self, flow: Flow, write: Write, unselected: Bools | None, *, full: bool = False, forwarded: bool = False
    ) -> Screened:
        """Store the rows in one flow. One that is `full` only counts what it loses, so that the others carry on."""
        screen = replace(self._screen_for(flow, write), unselected=unselected)
        if full:
            screen = replace(screen, refused={Drop.BACKLOG_FULL: write.rows.fixes.device})
        elif write.beats and screen.upgraded:
            screen = replace(screen, absent=await self._absent(flow, write))
            if screen.forgotten and len(gone := await self._erased_leavers(screen, write)):
                screen = replace(screen, refused={Drop.FORGOTTEN: gone})
        screened = await self._admit(screen, write, may_drop=not (flow.replay or forwarded))
        if flow.keeping:
            await self._ids.keep(flow, screened.fixes, {key: name for key, name in write.ids() if name})
        copy = await self._append(flow, write, screened)
        self.backlog.add(flow.id, sum(map(batch_bytes.count, screened.parts.values())), write.sender.token)
        await self.copies.send(copy)
        await self.routes.report(copy)
        return screened

    def _screen_for(self, flow: Flow, write: Write) -> Screen:
        now, believed = self._wall_clock.steady(), not self._wall_clock.problem
        sealed_us = self._sealed_until_us(flow)
        if not flow.replay:
            self._wall_clock.witness(write.rows.fixes.time_us, flow.ttl_us)
            if not believed or sealed_us > now * SECOND_US + FUTURE_US:  # a clock is or was wrong: no fix is too old
                sealed_us = 0
        return Screen(
            flow,
            now,
            believed,
            sealed_us,
            roster.all_upgraded(self._peer),
            self._catalog.erasures.forgotten(flow.stream),
        )

    def _sealed_until_us(self, flow: Flow) -> int:
        """Return the start of the flow's first open period, as far as this node knows.

        A node outside the crew is told of few periods, so its table may know better.
        """
        known_us = self.sealed_us.get(flow.id), published_until_us(self._peer, flow.id)
        first_us = -(2**63) if flow.replay else period_end(flow.created_us, flow.period_us) - flow.period_us
        return max((each for each in known_us if each is not None), default=first_us)

    async def _absent(self, flow: Flow, write: Write) -> Ints:
        """Return the rows that are heartbeats of a device that has no position, here or on any other node."""
        rows = unlocated_heartbeats(write)
        if not len(devices := write.rows.fixes.device[rows]):
            return rows
        return rows.compress(np.isin(devices, await self._find_absent(flow.id, distinct(devices))))

    async def _erased_leavers(self, screen: Screen, write: Write) -> Ints:
        """Return the erased devices that leave without having come back. Their leaves would store their keys again."""
        fixes = write.rows.fixes
        leavers = np.setdiff1d(fixes.device[fixes.lat == LEFT], np.delete(fixes.device, write.beats))
        if not len(leavers := leavers[screen.forgotten.among(leavers)]):
            return leavers
        return await self._find_absent(screen.flow.id, leavers)

    async def _admit(self, screen: Screen, write: Write, *, may_drop: bool) -> Screened:
        """Screen the rows, and again without the devices that this node has no room for, if there are any."""
        screened = await self._apply(screen, write)
        if not len(strangers := await self.devices.admit(screen.flow, write.sender.name, screened.fixes)):
            return screened
        if not may_drop:  # a replay's sender can wait for periods to close, and a forwarder may have room itself
            raise self._refusal([screen.flow])(
                f"This token has its share of the node's {device_limit.MAX_DEVICES:,} present devices. "
                "More can come once periods have closed and others have lapsed. A shorter ttl holds fewer."
            )
        return await self._apply(replace(screen, refused={**screen.refused, Drop.TOO_MANY_DEVICES: strangers}), write)

    async def _select(self, where: str, write: Write) -> tuple[Write, Bools]:
        """Apply a flow's `where`. The first time loads the SQL engine, which would hold up the event loop."""
        if self._has_selected and len(write.rows) < _ROWS_ON_LOOP:
            return select(where, write)
        selection, self._has_selected = await self._peer.offload(select, where, write), True
        return selection

    async def _apply(self, screen: Screen, write: Write) -> Screened:
        return screen.apply(write) if len(write.rows) < _ROWS_ON_LOOP else await self._peer.offload(screen.apply, write)

    async def _append(self, flow: Flow, write: Write, screened: Screened) -> batches.Copy:
        """Store the batches, their counts and their new devices on this node. Return what the standby must keep."""
        counted = self._repeats.count(flow.id, write.digest, screened.fixes, screened.tally)
        newcomers, filing_us = self.devices.take_newcomers(flow.id), self.backlog.period_us(flow.id)
        recut_us = None if filing_us == flow.period_us else filing_us

        def append(database: Connection) -> batches.Copy:
            device_limit.save(database, flow.id, newcomers)
            me, parts = self._peer.id, screened.parts
            return batches.append(database, flow.id, me, parts, counted.added, recut_us, counted.earlier)

        try:
            copy = await self._store.run(append)
        except Unavailable:
            self.devices.put_back(flow.id, newcomers)
            self._repeats.take_back(flow.id, counted)
            raise
        self._repeats.announce(counted, copy, self.routes.origins(flow.id))
        return copy
