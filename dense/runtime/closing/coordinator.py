"""The leader's side of closing: when a period is due, who holds what, and the one commit that publishes it."""

import asyncio
import itertools
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from dense import codec
from dense.errors import DenseError
from dense.presence import period_end
from dense.regions.exchange import COORDINATOR
from dense.regions.placement import NOBODY, Survey
from dense.regions.plan import Plan
from dense.regions.settle import nobody
from dense.runtime import batches, roster
from dense.runtime.catalog import Catalog, Program
from dense.runtime.closing.orders import Closed, Order, Outlook, Progress, Published, version
from dense.runtime.closing.period import Desk, ShardState, close_period
from dense.runtime.closing.post import CLOSE_TIMEOUT_S, Post, together
from dense.runtime.closing.shards import Lineup, line_up
from dense.runtime.flow import COMPLETE, REVISION, Flow, Result, progress_prefix, result_key
from dense.units import SECOND_US
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

SURVEY_EVERY = 4  # periods between looks at whether the plan still fits


def read_progress(peer: Peer, flow: str) -> Progress:
    """On a node that holds the whole table."""
    packed = peer.table.get(f"{progress_prefix(flow)}progress")
    progress: Progress = codec.unpack(packed) if packed else Progress()
    return progress


class Coordinator:
    """Closes one flow's periods. It keeps nothing that matters in memory, so it may be cancelled at any moment."""

    _attempts = itertools.count()

    def __init__(self, peer: Peer, catalog: Catalog, post: Post, flow: str, allowances: dict[str, int]) -> None:
        self._peer, self._catalog, self._post, self._flow, self._allowances = peer, catalog, post, flow, allowances
        self._sealed_at: float | None = None
        self.error: str | None = None  # why the last attempt failed

    async def run(self) -> None:
        """Runs until cancelled, which happens whenever the leader or the working nodes change."""
        failures = 0
        while True:
            try:
                await self._advance()
                failures, self.error = 0, None
            except Exception as error:
                if failures in (2, 20):
                    expected = isinstance(error, OverlayError | DenseError)
                    log.warning("Cannot close a period of %s: %s", self._flow, error, exc_info=not expected)
                failures, self.error = failures + 1, str(error) or type(error).__name__
                await asyncio.sleep(min(0.05 * failures**2, 2))

    async def _advance(self) -> None:
        """Do the one thing that the flow needs next."""
        peer, program = self._peer, self._catalog.programs[self._flow]
        progress = read_progress(peer, self._flow)
        expect = {key: peer.table.get(key) for key in (REVISION, f"{progress_prefix(self._flow)}version")}
        number = progress.number + 1
        attempt = replace(progress, number=number, version=version(number, peer.term, next(self._attempts)))
        lineup = line_up(progress.shards, roster.working(peer), peer.members, number)
        if lineup.shards != progress.shards:
            await self._copy_journals(attempt, lineup)
            await self._commit(replace(attempt, shards=lineup.shards), expect, {}, {})
        elif (span := self._closable(program.flow, progress)) is not None:
            await self._close(program, attempt, lineup, expect, *span)
        else:
            await self._wait(program.flow, progress)

    def _next_end(self, flow: Flow, progress: Progress) -> int | None:
        if progress.end_us is None:
            return None if flow.replay else period_end(flow.created_us, flow.period_us)
        return period_end(progress.end_us, flow.period_us)

    def _closable(self, flow: Flow, progress: Progress) -> tuple[int | None, int] | None:
        """The ends of the first and last periods that may close now. A new replay does not know its first."""
        if flow.replay:
            declared = self._peer.table.get(COMPLETE + flow.id)
            if declared is None:
                return None
            complete_us = int(declared)
        else:
            complete_us = round(self._peer.now() * SECOND_US) - flow.grace_us
        first_us, last_us = self._next_end(flow, progress), complete_us // flow.period_us * flow.period_us
        return (first_us, last_us) if first_us is None or first_us <= last_us else None

    async def _wait(self, flow: Flow, progress: Progress) -> None:
        next_us = None if flow.replay else self._next_end(flow, progress)
        due_s = 60 if next_us is None else (next_us + flow.grace_us) / SECOND_US - self._peer.now()
        try:
            async with asyncio.timeout(min(max(due_s, 0.001), 60)):
                await self._peer.changed()
        except TimeoutError:
            return

    async def _copy_journals(self, attempt: Progress, lineup: Lineup) -> None:
        """Give each shard's journal to its new keepers."""
        before, working = {shard.name: shard.keepers for shard in attempt.shards}, roster.working(self._peer)
        copies = []
        for shard in lineup.running:
            keepers = [node for node in before.get(shard.name, []) if node in working]
            for node in shard.keepers:
                if keepers and node not in keepers:
                    copies.append(self._ask(keepers[0], "journal.copy", [self._flow, shard, node, attempt.version]))
        await together(copies)

    async def _close(
        self,
        program: Program,
        attempt: Progress,
        lineup: Lineup,
        expect: dict[str, bytes | None],
        first_us: int | None,
        last_us: int,
    ) -> None:
        peer, flow = self._peer, program.flow
        started = peer.now()
        sealed_at = self._sealed_at = self._sealed_at or started
        nodes, homes = [shard.node for shard in lineup.homes], [shard.name for shard in lineup.homes]
        regrouped = homes != attempt.homes or bool(lineup.orphans)
        empty = not any(attempt.held)
        plan, end_us = attempt.plan, last_us if first_us is None else first_us

        if regrouped or empty or (len(nodes) > 1 and attempt.number % SURVEY_EVERY == 0):
            outlooks = await together(self._survey(node, attempt, lineup, first_us) for node in nodes)
            plan = await peer.offload(self._plan, attempt, lineup, outlooks, regrouped)
            if empty:  # periods with nobody in them are skipped, up to the last
                dues = [outlook.earliest_due_us for outlook in outlooks if outlook.earliest_due_us is not None]
                end_us = min([last_us, *(period_end(due_us - 1, flow.period_us) for due_us in dues)])
                end_us = end_us if first_us is None else max(first_us, end_us)

        order = Order(
            flow.id,
            program.digest,
            attempt.version,
            end_us,
            coordinator=peer.id,
            incarnations={node: peer.members[node].incarnation for node in nodes},
            shards=lineup.running,
            homes=len(homes),
            plan=Plan(plan.starts, plan.owners + 1),
            regrouped=regrouped,
            replanned=regrouped or plan is not attempt.plan,
            partial=bool(lineup.lost),
        )
        desk = Desk(attempt.shared, dict(self._allowances), [0.0, *map(self._spare, nodes)])
        desk.spare += [0.0] * len(lineup.orphans)
        stage = close_period(program, order, COORDINATOR, ShardState(), nobody(), desk)
        _, *answers = await together(
            [self._post.drive(stage, order, COORDINATOR), *(self._ask(node, "close.run", order) for node in nodes)]
        )

        closed: dict[str, Closed] = dict(zip(nodes, answers, strict=True))
        progress = replace(
            attempt,
            end_us=end_us,
            shards=[replace(shard, version=order.version) for shard in lineup.homes] + lineup.lost,
            homes=homes,
            plan=plan,
            held=[answer.held for answer in closed.values()],
            shared=desk.shared,
            accounts=batches.newest([attempt.accounts, *(answer.accounts for answer in closed.values())]),
            partial=order.partial,
            seconds=peer.now() - started,
        )
        results = {}
        for app, keys in flow.users.items():
            outputs = {name: desk.published[key] for name, key in keys.items() if key in desk.published}
            results[result_key(app, end_us)] = Result(end_us, sealed_at, outputs, batches.total(progress.accounts))
        seals = {node: answer.accounts[node].seq for node, answer in closed.items() if node in answer.accounts}
        await self._commit(progress, expect, results, seals)
        self._sealed_at = None

    async def _survey(self, node: str, attempt: Progress, lineup: Lineup, end_us: int | None) -> Outlook:
        shards = [shard for shard in lineup.running if shard.keepers[0] == node]
        nodes = [shard.node for shard in lineup.homes]
        outlook: Outlook = await self._ask(node, "close.survey", [self._flow, attempt.version, nodes, shards, end_us])
        return outlook

    def _plan(self, progress: Progress, lineup: Lineup, outlooks: list[Outlook], regrouped: bool) -> Plan:
        serves = [self._peer.members[shard.node].info.get("serves") for shard in lineup.homes]
        survey = Survey([outlook.held for outlook in outlooks], [outlook.arriving for outlook in outlooks], serves)
        if not regrouped:
            return survey.revise(progress.plan)
        position = {shard.name: index for index, shard in enumerate(lineup.homes)}
        renumbered = np.array([position.get(name, NOBODY) for name in progress.homes] or [NOBODY])
        return survey.draw(Plan(progress.plan.starts, renumbered[progress.plan.owners]))

    def _spare(self, node: str) -> float:
        load = self._peer.loads.get(node)
        return max(0.0, (self._peer.members[node].info.get("cpu") or 1.0) - (load.cpu if load else 0.0))

    async def _commit(
        self, progress: Progress, expect: dict[str, bytes | None], results: dict[str, Result], seals: dict[str, int]
    ) -> None:
        prefix = progress_prefix(self._flow)
        puts = {key: codec.pack(value) for key, value in {f"{prefix}progress": progress, **results}.items()}
        puts |= {f"{prefix}version": progress.version.encode(), f"{prefix}end": codec.pack(progress.end_us)}
        await self._peer.commit(puts, expect=expect)
        notice = Published(self._flow, progress.version, progress.end_us, progress.shards, seals)
        for node in roster.working(self._peer):
            self._peer.spawn(self._tell(node, notice))

    async def _tell(self, node: str, notice: Published) -> None:
        try:
            await self._ask(node, "close.published", notice)
        except OverlayError as error:
            log.debug("Node %s will tidy up after a later period: %s", node, error)

    async def _ask(self, node: str, method: str, request: object) -> Any:
        answer = await self._peer.call(node, method, codec.pack(request), timeout=CLOSE_TIMEOUT_S)
        return codec.unpack(answer) if answer else None
