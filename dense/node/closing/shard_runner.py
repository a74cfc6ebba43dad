"""A node's side of closing: it holds shards, runs them when ordered, and keeps their journals."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, product, starmap
from sqlite3 import Connection
from typing import Any

import numpy as np

from dense.graph.graph import reporting_us
from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog, Program
from dense.node.closing import journal
from dense.node.closing.exchange_transport import CLOSE_TIMEOUT_S, ExchangeTransport, together
from dense.node.closing.journal import CHECKPOINT, PROPOSED, JournalEntry, LoadedShard, entries_of
from dense.node.closing.orders import EMPTY, CloseReply, CommitNotice, FlowProgress, Order, Shard, SurveyReply
from dense.node.flow import Flow
from dense.node.intake import batches
from dense.node.intake.writer import Intake
from dense.node.store import FlowStore
from dense.period import CoordinatorState
from dense.presence.forgotten import Forgotten
from dense.presence.settle import Presence, nobody
from dense.presence.stops import step_us
from dense.regions.placement import PositionSample
from dense_overlay.errors import OverlayError, Refused
from dense_overlay.peer import Peer

# A checkpoint is made when a replay of the journal would redo this many periods, or this many devices in all.
CHECKPOINT_PERIODS = 64
CHECKPOINT_DEVICES = 6_000_000
_PARTS_AT_ONCE = 6  # which share a sync, for which new fixes may have to wait


Compute = Callable[[Flow, str, list[dict[str, Any]]], Awaitable[list[Any]]]  # has a package's step do its work

SURVEY = Call[[str, str, list[str], list[Shard], int | None, int, int], SurveyReply]("close.survey", CLOSE_TIMEOUT_S)
WAITING = Call[[str, list[int], int], list[int]]("close.waiting", CLOSE_TIMEOUT_S)
CLOSE = Call[[Order], CloseReply]("close.run", CLOSE_TIMEOUT_S)
ERASE = Call[[str, str, int, Shard, list[int]], None]("close.erase", CLOSE_TIMEOUT_S)
COMMITTED = Call[[CommitNotice], None]("close.published", CLOSE_TIMEOUT_S)
ABANDONED = Call[[str, str], None]("close.abandoned", CLOSE_TIMEOUT_S)
KEEP_JOURNAL = Call[[JournalEntry], None]("journal.keep", CLOSE_TIMEOUT_S)
COPY_JOURNAL = Call[[str, Shard, str, str], None]("journal.copy", CLOSE_TIMEOUT_S)


@dataclass
class FlowShards:
    """What a node has in memory for one flow."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while `shards` is in use
    shards: dict[str, LoadedShard] = field(default_factory=dict)
    order: Order | None = None  # the latest
    answer: CloseReply | None = None  # to that order
    borrowed: list[batches.BatchKey] = field(default_factory=list)  # for that order
    published: CommitNotice | None = None  # the latest
    erased_in: dict[str, str] = field(default_factory=dict)  # by shard: the earliest version that may be stored
    wiped_at: str = EMPTY  # the same for any other shard, such as one that a replaced coordinator still runs


class ShardRunner:
    """Answers the coordinator's calls, for every flow."""

    def __init__(
        self,
        peer: Peer,
        store: FlowStore,
        catalog: Catalog,
        intake: Intake,
        transport: ExchangeTransport,
        compute: Compute,
    ) -> None:
        self._peer, self._store, self._catalog, self._intake, self._transport = peer, store, catalog, intake, transport
        self._compute = compute
        self.by_flow: defaultdict[str, FlowShards] = defaultdict(FlowShards)
        self.news = asyncio.Event()  # set at each commit that this node hears of
        SURVEY.serve(peer, self._survey)
        WAITING.serve(peer, self._waiting)
        CLOSE.serve(peer, self._run)
        ERASE.serve(peer, self._erase)
        COMMITTED.serve(peer, self._published)
        ABANDONED.serve(peer, self._abandoned)
        KEEP_JOURNAL.serve(peer, self._keep)
        COPY_JOURNAL.serve(peer, self._copy)

    async def _survey(
        self,
        flow: str,
        version: str,
        nodes: list[str],
        shards: list[Shard],
        end_us: int | None,
        lapsed_us: int,
        period_us: int = 0,
    ) -> SurveyReply:
        """Say when the next batch is due, and where devices are. A batch due by `lapsed_us` is too old to count."""
        self._require_one_engine(nodes)
        self._transport.open(flow, version)  # ends an abandoned attempt, which may hold the lock
        me, here = self._peer.id, self.by_flow[flow]
        others = [node for node in nodes if node != me]
        if period_us:  # a coordinator of the last release names none
            await self._intake.backlog.file_under(flow, period_us)
        await self._store.checked.wait()
        earliest_us = await self._store.run(batches.earliest_due, flow, others, lapsed_us)
        held = arriving = nobody()
        placing = bool(others) or any(member.info.get("serves") for member in self._peer.members.values())
        if placing and earliest_us is not None:
            until_us = earliest_us if end_us is None else max(earliest_us, end_us)
            arriving = (await self._store.run(batches.seal, flow, until_us, me, others)).arrived
        async with here.lock:
            if here.order and here.order.version >= version:  # a late repeat would unload the newer state
                raise Refused("the order that this survey was for has been given")
            states = [(await self._load(flow, shard)).state for shard in shards]
            if placing:
                held = Presence.concat(state.presence for state in states)
            spots = (PositionSample.sample(lat=rows.fixes.lat, lon=rows.fixes.lon) for rows in (held, arriving))
            return SurveyReply(earliest_us, next(spots), next(spots), any(state.recovered for state in states) or None)

    async def _waiting(self, flow: str, ends_us: list[int], period_us: int) -> list[int]:
        """Say how many fixes wait here for each period after the first."""
        await self._intake.backlog.file_under(flow, period_us)
        return await self._store.run(batches.sizes, flow, ends_us)

    def _require_one_engine(self, nodes: Iterable[str]) -> None:
        """Refuse to take part beside another engine. An older leader knows no better, and shows the reason."""
        if reason := roster.upgrade_wait(self._peer, [*nodes, self._peer.leader or self._peer.id]):
            raise Refused(reason)

    async def _run(self, order: Order) -> CloseReply:
        me, here = self._peer.id, self.by_flow[order.flow]
        self._require_one_engine(order.incarnations)
        if order.engine != roster.ENGINE:
            raise Refused(f"{roster.UPGRADE_WAIT}. The order is for engine {order.engine}, not {roster.ENGINE}.")
        if order.incarnations[me] != self._peer.incarnation:
            raise Refused("this node has restarted since the order was given")
        self._transport.open(order.flow, order.version)
        async with here.lock:
            if here.order is None or here.order.version < order.version:
                here.order, here.answer = order, None
                here.answer = await self._close(order, here)
            if here.order.version != order.version or here.answer is None:
                raise Refused("this order has failed or been replaced")
            return here.answer

    async def _close(self, order: Order, here: FlowShards) -> CloseReply:
        me, program = self._peer.id, await self._program(order)
        await self._catalog.erasures.heard_of(max(shard.erased or 0 for shard in order.shards))
        self._intake.sealed_us[order.flow] = order.end_us
        await self._intake.backlog.file_under(order.flow, program.flow.period_us)
        await self._store.checked.wait()
        seals = await self._store.run(_seal, program.flow, order, me)
        here.borrowed, arrivals = [key for each in seals for key in each.borrowed], [each.arrived for each in seals]
        if forgotten := self._catalog.erasures.forgotten(program.flow.stream):
            arrivals = [each.where(~await self._peer.offload(forgotten.covers, each.fixes)) for each in arrivals]
        first, *orphans = (index for index in range(1, len(order.shards) + 1) if order.host(index) == me)
        by_region = {first: arrivals} | {index: [nobody()] for index in orphans}
        runs = [self._run_shard(program, order, index, its_own) for index, its_own in by_region.items()]
        (held, reporting), *_ = await together(runs)  # an orphan's are 0
        return CloseReply(held, seals[-1].tallies, reporting)

    async def _program(self, order: Order) -> Program:
        """Find the order's version of the flow, waiting briefly for this node's table to catch up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while (program := self._catalog.programs.get(order.flow)) is None or program.digest != order.digest:
                    await self._peer.changed()
                return program
        raise Refused("the order is for another version of the flow")

    async def _run_shard(
        self, program: Program, order: Order, index: int, arrivals: list[Presence]
    ) -> tuple[int, list[int]]:
        """Return how many devices the shard then holds, and how many were reporting in each period."""
        shard, shards, reporting = order.shards[index - 1], self.by_flow[order.flow].shards, []
        loaded = await self._load(order.flow, shard)
        if _is_due(loaded, CHECKPOINT_PERIODS):  # closes that come back to back leave no time between them
            await self._save(order.flow, shard, await self._peer.offload(loaded.checkpoint))
        del shards[shard.name]  # a failed attempt leaves the state half changed

        def count(end_us: int) -> None:
            held, recent_us = loaded.state.presence.fixes, reporting_us(program.flow.period_us, program.flow.ttl_us)
            reporting.append(int(np.count_nonzero((held.time_us >= end_us - recent_us) & ~held.points)))

        stage = order.stage(program.chain, index, arrivals, loaded.state, CoordinatorState(), count)
        inboxes = await self._transport.drive(stage, order, index, lambda call: self._compute(program.flow, *call))
        if index <= order.homes:
            record = await self._peer.offload(loaded.record, program, order, index, arrivals, inboxes)
            await self._write(entries_of(order.flow, shard.name, order.version, shard.version, record), shard)
            loaded.advanced(order, program)
            shards[shard.name] = loaded
            self._intake.devices.holds(order.flow, loaded.state.presence.fixes.device)
        return len(loaded.state.presence), reporting

    async def _erase(self, flow: str, version: str, number: int, shard: Shard, tags: list[int]) -> None:
        """Give a shard a new version without some devices. It is stored whole, so no replay needs an earlier one."""
        self._transport.open(flow, version)
        await self._catalog.erasures.heard_of(number)
        await self._intake.heed_erasures()
        here = self.by_flow[flow]
        async with here.lock:
            if flow not in self._catalog.programs or (here.order and here.order.version > version):
                raise Refused("this order has been replaced")
            program, loaded = self._catalog.programs[flow], await self._load(flow, shard)
            del here.shards[shard.name]
            body = await self._peer.offload(loaded.forget, version, program, Forgotten(dict.fromkeys(tags, 0)))
            await self._write(await self._peer.offload(entries_of, flow, shard.name, version, PROPOSED, body), shard)
            here.shards[shard.name] = loaded
            if here.order and here.order.version == shard.version:  # so that a roll call still gets its answers
                here.order, here.answer, here.borrowed = replace(here.order, version=version), None, []

    async def delete_erased_journals(self, flow: str, progress: FlowProgress) -> None:
        """Delete every entry from before the last erasure, and refuse any that is still on its way here."""
        self.by_flow[flow].erased_in = {shard.name: shard.erased_in or EMPTY for shard in progress.shards}
        self.by_flow[flow].wiped_at = progress.version
        kept = [shard.name for shard in progress.shards if self._peer.id in shard.keepers]
        await self._store.run(journal.delete_before_erasure, flow, progress.shards)
        await self._store.run(journal.prune, flow, progress.version, kept)

    async def _load(self, flow: str, shard: Shard) -> LoadedShard:
        shards = self.by_flow[flow].shards
        if shard.name not in shards or shards[shard.name].version != shard.version:
            shards.pop(shard.name, None)
            shards[shard.name] = await self._peer.offload(journal.replay, await self._chain(flow, shard))
        return shards[shard.name]

    async def _chain(self, flow: str, shard: Shard) -> list[JournalEntry]:
        entries = await self._store.run(journal.chain, flow, shard)
        if entries is None:
            raise Refused(f"this node lacks version {shard.version} of shard {shard.name}")
        return entries

    async def _write(self, entries: list[JournalEntry], shard: Shard) -> None:
        for start in range(0, len(entries), _PARTS_AT_ONCE):
            some = entries[start : start + _PARTS_AT_ONCE]
            await together([*map(self._keep, some), *starmap(self._send, product(some, shard.keepers[1:]))])

    async def _send(self, entry: JournalEntry, node: str) -> None:
        try:
            await KEEP_JOURNAL.ask(self._peer, node, entry)
        except OverlayError as error:
            raise Refused(f"a journal could not be copied: {error}") from None

    async def _keep(self, entry: JournalEntry) -> None:
        here = self.by_flow.get(entry.flow)
        if here is None or entry.version >= here.erased_in.get(entry.shard, here.wiped_at):
            await self._store.run(journal.write, entry)

    async def _copy(self, flow: str, shard: Shard, node: str, stamp: str) -> None:
        entries = await self._chain(flow, shard)
        for start in range(0, len(entries), 16):
            await together(self._send(replace(entry, stamp=stamp), node) for entry in entries[start : start + 16])

    async def _abandoned(self, flow: str, version: str) -> None:
        await self._store.run(journal.discard, flow, version)

    async def _published(self, notice: CommitNotice) -> None:
        flow, here = notice.flow, self.by_flow[notice.flow]
        if here.published and here.published.version >= notice.version:
            return
        here.published = notice
        self.news.set()
        with suppress(Refused):  # ends any earlier attempt, since a node that has left the crew gets no order to do so
            self._transport.open(flow, notice.version)
        borrowed = here.borrowed if here.order and here.order.version == notice.version else []
        kept = [shard.name for shard in notice.shards if self._peer.id in shard.keepers]
        if notice.end_us is not None and not (here.order and here.order.version > notice.version):
            self._intake.sealed_us[flow] = notice.end_us  # even if earlier, since a clock may have been set back

        def tidy(database: Connection) -> int:
            journal.prune(database, flow, notice.version, kept)
            journal.delete_before_erasure(database, flow, notice.shards)
            if notice.end_us is None:
                return 0
            return batches.release(database, flow, notice.end_us, notice.seals, borrowed)

        if not self._mine(notice):
            self._intake.devices.holds(flow, nobody().fixes.device)
        released = await self._store.run(tidy)
        if notice.end_us is not None and (program := self._catalog.programs.get(flow)):
            self._intake.devices.published(program.flow, notice.end_us)
            await self._intake.backlog.released(flow, notice.end_us, released)
        await self._checkpoint(flow, periods=CHECKPOINT_PERIODS)

    async def checkpoint_now(self, flow: str) -> None:
        """Checkpoint every shard as last committed, so that nothing is left to replay."""
        here = self.by_flow[flow]
        async with here.lock:
            if here.published:
                for shard in self._mine(here.published).values():
                    await self._load(flow, shard)
        await self._checkpoint(flow, periods=1)

    def _mine(self, notice: CommitNotice) -> dict[str, Shard]:
        return {shard.name: shard for shard in notice.shards if shard.keepers[0] == self._peer.id}

    async def _checkpoint(self, flow: str, *, periods: int) -> None:
        """Save whole each committed shard that has this many periods to replay, and unload those that have left."""
        here, bodies = self.by_flow[flow], []
        async with here.lock:
            notice = here.published
            if notice is None:
                return
            mine = self._mine(notice)
            for name, loaded in list(here.shards.items()):
                if name not in mine and loaded.version <= notice.version:
                    del here.shards[name]
                elif _is_due(loaded, periods) and name in mine and loaded.version == mine[name].version:
                    bodies.append((mine[name], await self._peer.offload(loaded.checkpoint)))
        for shard, body in bodies:
            await self._save(flow, shard, body)

    async def _save(self, flow: str, shard: Shard, checkpoint: journal.Body) -> None:
        entries = await self._peer.offload(entries_of, flow, shard.name, shard.version, CHECKPOINT, checkpoint)
        await self._write(entries, shard)


def _seal(database: Connection, flow: Flow, order: Order, me: str) -> list[batches.Sealed]:
    """Seal each of an order's periods. The late fixes go to the first."""
    others, step = [node for node in order.incarnations if node != me], step_us(flow.period_us)
    spans = pairwise([-(2**63), *order.ends_us])
    return [batches.seal(database, flow.id, end, me, others, flow.filtered, step, after) for after, end in spans]


def _is_due(loaded: LoadedShard, periods: int) -> bool:
    return loaded.periods >= periods or loaded.devices >= CHECKPOINT_DEVICES
