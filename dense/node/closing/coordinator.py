"""A coordinator's side of closing: deciding what a flow needs next, and trying until it is done."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress

from dense.core.errors import DenseError, StepFailed
from dense.core.units import SECOND_US
from dense.node import roster, timeline
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.closing.attempt import MOST_PERIODS, Attempt, Span
from dense.node.closing.crew import Crew
from dense.node.closing.exchange_transport import ExchangeTransport
from dense.node.closing.guidance import Guidance, Guide
from dense.node.closing.orders import FlowProgress, fetch_progress
from dense.node.flow import COMPLETE, Flow
from dense.node.time_budget import TimeBudget
from dense.node.wall_clock import FUTURE_US
from dense.presence.latest import period_end
from dense_overlay.backoff import Backoff
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

PATIENCE_S = 3  # for a lost shard's keepers to return, before the first partial period
STEP_TRIES = 5  # failures in a row, after which a step is reported to the applications

STEP_FAILED = Call[[str, str, str], None]("step.failed", patience_s=0)


class Coordinator:
    """Closes one flow's periods. It keeps nothing that matters in memory, so it may be stopped at any moment."""

    def __init__(
        self,
        peer: Peer,
        catalog: Catalog,
        transport: ExchangeTransport,
        guide: Guide,
        serials: Iterator[int],
        flow: str,
    ) -> None:
        self._peer, self._catalog, self._transport, self._guide, self._flow = peer, catalog, transport, guide, flow
        self.assignment, self._serials = catalog.assignments.by_flow[flow], serials
        self._progress: FlowProgress | None = None  # as last committed, unless an attempt has failed since
        self._crew: Crew | None = None
        self._sealed_at: float | None = None
        self._attempt: Attempt | None = None
        self._has_waited = self._has_closed = self._stopped = False
        self._has_erased = False  # since the last wait, or try at a period
        self._singly = 0  # periods still to close one at a time, since any of them may be why an attempt failed
        self._erasing = TimeBudget(share=0.05, burst_s=2)
        self.error: str | None = None  # why attempts keep failing
        self.failed_step: str | None = None  # the key of the step that is the cause, if one is
        self._task = peer.spawn(self._run())

    def stop(self) -> None:
        self._stopped = True  # a cancellation is lost if it meets a failure on its way out
        self._task.cancel()

    async def _run(self) -> None:
        backoff, warned = Backoff(0.1, 3, self._peer.random), False
        while not self._stopped:
            try:
                await self._advance()
                backoff.reset()
                if warned:
                    log.info("The periods of %s close again", self._names())
                warned = False
                self.error = self.failed_step = None
            except Exception as error:
                self._progress, self._singly = None, max(self._singly, self._attempt.extra if self._attempt else 0)
                pause_s, expected = backoff.next_pause_s(), isinstance(error, OverlayError | DenseError)
                self.failed_step = error.step if isinstance(error, StepFailed) else None
                if backoff.failures >= 3 or self.failed_step or not expected:
                    if not warned:
                        traced = not expected or error.__cause__ is not None
                        log.warning("Cannot close a period of %s: %s", self._names(), error, exc_info=traced)
                    self.error, warned = str(error) or type(error).__name__, True
                await asyncio.sleep(pause_s)
                if self._attempt:
                    self._attempt.abandon()  # after the pause, by when the other nodes have done writing
                if isinstance(error, StepFailed) and backoff.failures >= STEP_TRIES:
                    with suppress(OverlayError, DenseError):
                        await STEP_FAILED.ask_leader(self._peer, self._flow, error.step, str(error))

    def _names(self) -> str:
        program = self._catalog.programs.get(self._flow)
        return ", ".join(sorted(program.flow.users)) if program else self._flow

    async def _advance(self) -> None:
        """Do the one thing that the flow needs next.

        Nothing is awaited between judging the crew and seeing what is complete, so both come from one table.
        """
        peer, self._attempt = self._peer, None
        if peer.leader is None or (len(roster.working(peer)) == 1 and len(peer.voters) > 1):
            self.error = roster.aside_wait(peer)  # if none, a node of the leader's majority is about to count as alive
            await peer.changed()
            return
        progress = self._progress = self._progress or await fetch_progress(peer, self._flow)
        program = self._catalog.programs.get(self._flow)
        guidance = await self._guide.guidance(fresh=program is not None and program.flow.has_budget)
        crew = self._crew = self._crew or Crew(peer, self._flow, self.assignment, self._serials, progress)
        if (program := self._catalog.programs.get(self._flow)) is None or peer.id not in roster.working(peer):
            await peer.changed()  # it is about to be stopped
        elif crew.is_route_due(progress):
            await crew.route(progress)
        else:
            self._attempt = Attempt(peer, program, progress, crew)
            await self._carry_on(self._attempt, program.flow, progress, guidance)

    async def _carry_on(self, attempt: Attempt, flow: Flow, progress: FlowProgress, guidance: Guidance) -> None:
        peer = self._peer
        if attempt.lineup.lost and not progress.partial and not self._has_waited:
            self._has_waited = True
            await asyncio.sleep(PATIENCE_S)
        elif attempt.lineup.shards != progress.shards:
            self._progress = await attempt.reassign()
        elif reason := roster.upgrade_wait(peer, roster.working(peer)):
            self.error = reason
            await peer.changed()
        elif attempt.has_unerased or self._is_erasure_due(flow, progress, guidance):
            with self._erasing.spending():
                self._progress = await attempt.erase(self._catalog.erasures)
            self._has_erased = True
        elif not flow.replay and not guidance.settled:
            self.error, self._sealed_at = guidance.problem, None
            await asyncio.sleep(0.25)
        elif span := self._ready(flow, progress, guidance):
            self._sealed_at, self._has_erased = self._sealed_at or guidance.now, False
            closed = await attempt.close(span, self._transport, guidance, self._sealed_at, first=not self._has_closed)
            if closed:
                self._progress, self._sealed_at, self._has_closed = closed, None, True
                self._singly = max(0, self._singly - 1)
        elif await self._ran_ahead(flow, progress, round(guidance.now * SECOND_US)):
            self._progress = await attempt.start_again(round(guidance.now * SECOND_US) - flow.grace_us)
        else:
            self._has_erased = False
            await self._wait(flow, progress, guidance)

    def _is_erasure_due(self, flow: Flow, progress: FlowProgress, guidance: Guidance) -> bool:
        """Erasures get one turn before each period, and a share of the time between, since each saves every shard."""
        is_asked = self._catalog.erasures.latest(flow.stream) > progress.erased
        if (flow.replay or guidance.settled) and self._ready(flow, progress, guidance):
            return is_asked and not self._has_erased
        return is_asked and not self._erasing.wait_s

    async def _ran_ahead(self, flow: Flow, progress: FlowProgress, now_us: int) -> bool:
        """Whether the flow stands far in the future, and its applications' periods of that time have been moved."""
        if flow.replay or progress.end_us is None or progress.end_us <= now_us + timeline.REWIND_US:
            return False
        return not any([await timeline.has_future(self._peer, app, now_us) for app in flow.users])

    def _ready(self, flow: Flow, progress: FlowProgress, guidance: Guidance) -> Span | None:
        """Find the periods that may close now: by the clock or, in a replay, as far as it is declared complete."""
        if not flow.replay:
            complete_us = round(guidance.now * SECOND_US) - flow.grace_us
        elif declared := self._peer.table.get(COMPLETE + flow.id):
            complete_us = int(declared)
        else:
            return None
        first_us, last_us = _next_end(flow, progress.end_us), complete_us // flow.period_us * flow.period_us
        if first_us is None or flow.replay:
            asks_others = flow.hosted or flow.has_budget  # in each period: a package's process, or the leader for k
            span = Span(first_us, last_us, flow.period_us, most=1 if self._singly or asks_others else MOST_PERIODS)
            return span if first_us is None or first_us <= last_us else None
        if progress.end_us is None and flow.created_us > complete_us + flow.grace_us + FUTURE_US:
            first_us = last_us  # it was submitted under a clock that ran ahead
        if first_us >= last_us:
            return Span(first_us, last_us, flow.period_us) if first_us == last_us else None
        for outage in guidance.outages:
            if outage.from_us < first_us < outage.to_us and outage.to_us - outage.from_us > flow.ttl_us:
                until_us = min(last_us, outage.to_us // flow.period_us * flow.period_us)
                return Span(first_us, until_us, flow.period_us, in_outage=True)
        return Span(first_us, last_us, flow.period_us)

    async def _wait(self, flow: Flow, progress: FlowProgress, guidance: Guidance) -> None:
        next_us = None if flow.replay else _next_end(flow, progress.end_us)
        due_s = 60 if next_us is None else (next_us + flow.grace_us) / SECOND_US - guidance.now
        if due_s > (flow.period_us + flow.grace_us + FUTURE_US) / SECOND_US and next_us is not None:
            self.error = f"The next period ends in {due_s:,.0f} s. A node's clock is, or was, wrong."
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(due_s, 0.001), 60)):
                await self._peer.changed()


def _next_end(flow: Flow, published_us: int | None) -> int | None:
    if published_us is None:
        return None if flow.replay else period_end(flow.created_us, flow.period_us)
    return period_end(published_us, flow.period_us)
