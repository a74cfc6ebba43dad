"""One attempt by the coordinator to move a flow on. It changes nothing unless its commit goes through."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

import numpy as np

from dense.core import codec
from dense.core.errors import DenseError
from dense.events.published import Period
from dense.node import roster
from dense.node.calls import clock
from dense.node.catalog import Program
from dense.node.closing.crew import Crew
from dense.node.closing.exchange_transport import ExchangeTransport, together
from dense.node.closing.guidance import Guidance
from dense.node.closing.orders import (
    CloseReply,
    CommitNotice,
    FlowProgress,
    Order,
    SurveyReply,
    line_up,
    version,
)
from dense.node.closing.shard_runner import ABANDONED, CLOSE, COMMITTED, COPY_JOURNAL, ERASE, SURVEY, WAITING
from dense.node.erasures import ASKED, Erasures
from dense.node.flow import COORDINATORS, REVISION, TIME_ZONE, Result, members_key, progress_prefix, taken_zone
from dense.node.intake import batches
from dense.node.shared_results import result_rows
from dense.period import CoordinatorState, ShardState
from dense.presence.latest import period_end
from dense.presence.settle import nobody
from dense.regions.exchange import COORDINATOR
from dense.regions.placement import NOBODY, Planner, PositionSample
from dense.regions.plan import Plan
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

SURVEY_EVERY = 4  # periods between looks at whether the plan still fits
MOST_PERIODS = 32  # of a replay that are closed together
_MOST_ROWS = 600_000  # in those after the first: their fixes, and the devices held in each


@dataclass(frozen=True)
class Span:
    """The ends of the first and last periods that are ready. A new replay does not know its first."""

    first_us: int | None
    last_us: int
    period_us: int
    in_outage: bool = False  # so that only the periods with fixes of their own are closed, and the last
    most: int = 1  # periods to close together

    def skip_empty(self, dues_us: Iterable[int | None]) -> int:
        """With nobody present, the end worth closing: the first that a batch is due by, or else the last."""
        ends = (period_end(due_us - 1, self.period_us) for due_us in dues_us if due_us is not None)
        end_us = min([self.last_us, *ends])
        return end_us if self.first_us is None else max(self.first_us, end_us)


class Attempt:
    """Each method that commits returns the flow's new progress."""

    def __init__(self, peer: Peer, program: Program, progress: FlowProgress, crew: Crew) -> None:
        self._peer, self._program, self._before, self._crew = peer, program, progress, crew
        self._flow, self._prefix = program.flow.id, progress_prefix(program.flow.id)
        self._unchanged = {key: peer.table.get(key) for key in (REVISION, TIME_ZONE + self._flow)}
        self._unchanged[f"{self._prefix}version"] = progress.version.encode() or None
        self._unchanged[COORDINATORS + self._flow] = codec.pack(crew.assignment)
        self._version = version(progress.number + 1, crew.assignment.epoch, next(crew.serials))
        self._working = roster.working(peer)
        self.lineup = line_up(progress.shards, crew.homes, self._working, peer.members, progress.number + 1)
        self._nodes = list(dict.fromkeys(shard.keepers[0] for shard in self.lineup.running))  # the crew first
        self._homes = [shard.name for shard in self.lineup.homes]
        self._regrouped = self._homes != progress.homes or bool(self.lineup.orphans)
        self._proposed = self._recovered = False
        self.extra = 0  # periods that it takes on besides the first

    async def reassign(self) -> FlowProgress:
        """Copy each shard's journal to its new keepers, and record them."""
        before = {shard.name: shard.keepers for shard in self._before.shards}
        copies = []
        for shard in self.lineup.running:
            keepers = [node for node in before.get(shard.name, []) if node in self._working]
            newcomers = [node for node in shard.keepers if keepers and node not in keepers]
            copies += [COPY_JOURNAL.ask(self._peer, keepers[0], self._flow, shard, n, self._version) for n in newcomers]
        await together(copies)
        return await self._commit(replace(self._before, shards=self.lineup.shards), {}, {})

    async def close(
        self, span: Span, transport: ExchangeTransport, guidance: Guidance, sealed_at: float, *, first: bool
    ) -> FlowProgress | None:
        """Close and publish the span's next periods, or return None if the crew must change before that.

        The `first` period that a coordinator closes needs a survey, since a shard may have been recovered.
        """
        started = clock()
        end_us, plan = await self._look_ahead(span, first)
        if self._crew.is_route_due(self._before):
            return None
        order = await self._extended(self._order(end_us, plan), span)
        spare = [0.0, *(self._spare(node, guidance) for node in self._crew.homes), *[0.0] * len(self.lineup.orphans)]
        central = CoordinatorState(self._before.shared, guidance.allowances, spare)
        periods: dict[int, CoordinatorState] = {}  # as each left it, by its end
        closed: dict[str, CloseReply] = {}

        def keep(end_us: int) -> None:
            periods[end_us] = replace(central, members=dict(central.members))

        async def order_node(node: str) -> None:
            closed[node] = await CLOSE.ask(self._peer, node, order)

        arrivals = [nobody()] * len(order.ends_us)
        stage = order.stage(self._program.chain, COORDINATOR, arrivals, ShardState(), central, keep)
        await together([transport.drive(stage, order, COORDINATOR), *map(order_node, self._nodes)])
        closed = dict(sorted(closed.items()))
        progress = FlowProgress(
            end_us=order.end_us,
            shards=[replace(shard, version=self._version) for shard in self.lineup.homes] + self.lineup.lost,
            homes=self._homes,
            plan=plan,
            held=[closed[node].held for node in self._crew.homes],
            shared=central.shared,
            tallies=batches.newest(
                [self._before.tallies, self._crew.tallies, *(each.tallies for each in closed.values())]
            ),
            partial=order.partial,
            inaccurate=(self._before.inaccurate or 0) + sum(map(_inaccurate, periods.values())) or None,
            seconds=(clock() - started) / len(periods),
        )
        results, tally = dict[str, bytes](), batches.total(progress.tallies)
        counts = zip(*(answer.reporting for answer in closed.values()), strict=True)
        for (end_us, period), reporting in zip(periods.items(), map(sum, counts), strict=True):
            results |= self._rows(Result(end_us, sealed_at, {}, tally, reporting=reporting), period)
        if central.tz is not None and order.tz is None:
            results[TIME_ZONE + self._flow] = central.tz.encode()
        seals = {node: answer.tallies[node].seq for node, answer in closed.items() if node in answer.tallies}
        progress = await self._commit(progress, results, seals)
        if self._recovered:
            log.warning(
                "Recovered %s from an older version's journal, since a node was not stopped cleanly for its upgrade. "
                "Fixes and events are whole. The routine lacks what it had learnt since its last checkpoint.",
                self._program.flow.stream,
            )
        return progress

    @property
    def has_unerased(self) -> bool:
        """Whether a shard has come back into reach after missing an erasure."""
        return any((shard.erased or 0) < self._before.erased for shard in self.lineup.running)

    async def erase(self, erasures: Erasures) -> FlowProgress:
        """Take the forgotten devices out of every running shard, between two periods."""
        stream, before, asked = self._program.flow.stream, self._before, self._peer.table.get(ASKED)
        number, running, puts = erasures.latest(stream), self.lineup.running, {}
        if self.has_unerased:  # its journal has been copied to a new standby, which must wipe its files again
            self._unchanged[ASKED], puts[ASKED] = asked, b"%d" % (int(asked or 0) + 1)
        tags = [sorted(erasures.of(stream, shard.erased or 0)) for shard in running]
        await together(
            ERASE.ask(self._peer, shard.keepers[0], self._flow, self._version, number, shard, its_tags)
            for shard, its_tags in zip(running, tags, strict=True)
        )
        shards = [replace(shard, version=self._version, erased=number, erased_in=self._version) for shard in running]
        shared = {key: kept for key, kept in before.shared.items() if key not in self._program.chain.summaries}
        return await self._commit(replace(before, shards=shards + self.lineup.lost, shared=shared), puts, {})

    async def start_again(self, now_us: int) -> FlowProgress:
        """Give up the state that a wrong clock has aged, and go on from the present. Waiting fixes stay."""
        period_us, before = self._program.flow.period_us, self._before
        fresh = FlowProgress(
            end_us=now_us // period_us * period_us, tallies=before.tallies, inaccurate=before.inaccurate
        )
        return await self._commit(fresh, {}, {})

    def abandon(self) -> None:
        """Let the nodes delete what a failed attempt wrote, unless its commit may yet go through."""
        if not self._proposed:
            self._peer.spawn(ABANDONED.ask_each(self._peer, self._keepers(), self._flow, self._version))

    async def _look_ahead(self, span: Span, first: bool) -> tuple[int, Plan]:
        """Which period to close, and under which plan. Most periods need no survey for that."""
        before = self._before
        # A shard that was away may hold devices. Only a replay, which may be years behind, skips while it still is.
        unseen = before.partial and not (self._program.flow.replay and self.lineup.lost)
        empty = span.in_outage or not (any(before.held) or unseen)
        areas = self._areas()
        routine_look = len({*self._nodes, *areas}) > 1 and before.number % SURVEY_EVERY == 0
        if span.first_us is not None and not (empty or routine_look or self._regrouped or first):
            return span.first_us, before.plan
        replies = await together(self._survey(node, span) for node in self._nodes)
        self._recovered = any(reply.recovered for reply in replies)
        if areas:
            found = PositionSample.concat([sample for reply in replies for sample in (reply.held, reply.arriving)])
            self._crew.note_served([list(areas)[index] for index in found.served_by(list(areas.values()))], before)
        dues_us = [reply.earliest_due_us for reply in replies] if empty else [span.first_us]
        return span.skip_empty(dues_us), await self._peer.offload(self._plan, replies)

    async def _extended(self, order: Order, span: Span) -> Order:
        """Add the periods that are ready behind the order's, so that they share its seal, record and commit.

        Only a flow on one node has no plan to revise between them. A period with no fixes may have to be skipped.
        """
        ends_us = list(range(order.end_us, span.last_us + 1, span.period_us)[: span.most])
        if len(ends_us) < 2 or len(self._nodes) > 1 or order.replanned or self._areas():
            return order
        waiting = takewhile(bool, await WAITING.ask(self._peer, self._nodes[0], self._flow, ends_us, span.period_us))
        rows = accumulate(fixes + sum(self._before.held) for fixes in waiting)
        self.extra = sum(so_far <= _MOST_ROWS for so_far in rows)
        return replace(order, end_us=ends_us[self.extra], earlier_us=ends_us[: self.extra] or None)

    def _areas(self) -> dict[str, list[float]]:
        return {node: area for node in self._working if (area := self._peer.members[node].info.get("serves"))}

    async def _survey(self, node: str, span: Span) -> SurveyReply:
        shards = [shard for shard in self.lineup.running if shard.keepers[0] == node]
        lapsed_us = -(2**63) if span.first_us is None else span.first_us - self._program.flow.ttl_us
        if span.in_outage and self._before.end_us is not None:
            lapsed_us = self._before.end_us
        return await SURVEY.ask(
            self._peer, node, self._flow, self._version, self._nodes, shards, span.first_us, lapsed_us, span.period_us
        )

    def _plan(self, replies: list[SurveyReply]) -> Plan:
        serves = [self._peer.members[node].info.get("serves") for node in self._crew.homes]
        survey = Planner(
            [reply.held for reply in replies], [reply.arriving for reply in replies[: len(serves)]], serves
        )
        plan = self._before.plan
        if not self._regrouped:
            return survey.revise(plan)
        position = {name: index for index, name in enumerate(self._homes)}
        renumbered = np.array([position.get(name, NOBODY) for name in self._before.homes] or [NOBODY])
        return survey.draw(Plan(plan.starts, renumbered[plan.owners]))

    def _order(self, end_us: int, plan: Plan) -> Order:
        return Order(
            self._flow,
            self._program.digest,
            self._version,
            end_us,
            coordinator=self._peer.id,
            incarnations={node: self._peer.members[node].incarnation for node in self._nodes},
            shards=self.lineup.running,
            homes=len(self._homes),
            plan=Plan(plan.starts, plan.owners + 1),
            regrouped=self._regrouped,
            replanned=self._regrouped or self._recovered or plan is not self._before.plan,
            partial=bool(self.lineup.lost),
            engine=roster.ENGINE,
            recall_us=self._before.end_us if self._recovered else None,
            tz=taken_zone(self._peer.table, self._flow),
        )

    def _spare(self, node: str, guidance: Guidance) -> float:
        return max(0.0, (self._peer.members[node].info.get("cpu") or 1.0) - guidance.cpu.get(node, 0.0))

    def _rows(self, common: Result, period: CoordinatorState) -> dict[str, bytes]:
        """Return the rows of the table that publish a period."""
        flow, upgraded = self._program.flow, roster.all_upgraded(self._peer)
        common = common if upgraded and not self.lineup.lost else replace(common, reporting=None)
        rows = result_rows(flow, common, period.published, share=upgraded)
        for app, tracker in (flow.keeping or {}).items():
            if members := period.members.get(tracker or ""):
                rows[members_key(app, common.end_us)] = codec.pack(members)
        return rows

    async def _commit(self, progress: FlowProgress, results: dict[str, bytes], seals: dict[str, int]) -> FlowProgress:
        """Commit, and tell the nodes concerned without waiting. One that does not hear tidies up later."""
        progress = replace(progress, number=self._before.number + 1, version=self._version)
        values = {f"{self._prefix}progress": progress, f"{self._prefix}end": progress.end_us}
        puts = {key: codec.pack(value) for key, value in values.items()} | results
        self._proposed = True
        await self._peer.commit(puts | {f"{self._prefix}version": self._version.encode()}, expect=self._unchanged)
        notice = CommitNotice(self._flow, self._version, progress.end_us, progress.shards, seals)
        for node in sorted({*self._keepers(), *self._crew.listeners(self._before)}):
            self._peer.spawn(self._tell(node, notice))
        return progress

    async def _tell(self, node: str, notice: CommitNotice) -> None:
        """Send a notice at once. If the next order overtook it, the last period's batches would be sealed again."""
        with suppress(OverlayError, DenseError):
            await COMMITTED.ask(self._peer, node, notice)

    def _keepers(self) -> list[str]:
        """Return the nodes that keep a shard before or after this attempt."""
        return sorted({node for shard in (*self._before.shards, *self.lineup.running) for node in shard.keepers})


def _inaccurate(period: CoordinatorState) -> int:
    return max((each.inaccurate or 0 for each in period.published.values() if isinstance(each, Period)), default=0)
