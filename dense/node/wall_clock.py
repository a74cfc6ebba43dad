"""Deciding whether to believe this node's wall clock.

Four things can speak against it: the other nodes' clocks, the monotonic clock, the last time that the cluster saw, and
the times that devices report. While it is doubted, fixes are stored as usual, and nothing is closed, deleted or
screened by it. If it comes back, the periods that waited close as if nothing had happened.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from dense.core.arrays import Ints
from dense.core.units import SECOND_US, format_duration
from dense.ingest.limits import FUTURE_S
from dense.ingest.stamps import may_be_stamp, stamp_us
from dense.node import records, roster, timeline
from dense.node.calls import Call, clock
from dense.node.flow import results_prefix
from dense.node.timeline import OUTAGE_US, SEEN, Outage
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

FUTURE_US = FUTURE_S * SECOND_US
FAR_S = 30.0  # a greater step, or distance from the other nodes, is not believed
PROBATION_S = 30.0  # for which a new time must hold, unless there is evidence for it

_CAUSE = "the clock"
_TICK_S = 0.5
_RENEW_US = 20 * SECOND_US
_VOTES, _VOTE_LIFE_S = 32, 600.0
_SAMPLED_FIXES = 64
_OUTAGES_KEPT = 1000

VOTES = Call[[int], int]("clock.votes", 1)


@dataclass(frozen=True)
class _Doubt:
    """A reading of the clock that is not yet believed."""

    shift_s: float  # how far ahead it is of the time that was expected
    since: float
    stepped: bool  # while this process ran; if not, the time may really have passed
    corrected: bool = False  # the clock was far from the other nodes' before it stepped


class WallClock:
    """Judges this node's clock. On the leader it also keeps the cluster's `timeline`."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._doubt: _Doubt | None = None
        self._last: tuple[float, float] | None = None  # the wall clock and the time elapsed, as last read
        self._far = False
        self._term: int | None = None  # in which the clock was compared with the timeline
        self._watching_since = 0.0  # as the leader, without a break
        self._votes: deque[tuple[float, int | None]] = deque(maxlen=_VOTES)  # when, and the time told if against
        self._disputed_us = 0  # the time of the last vote against
        VOTES.serve(peer, self._count_votes)

    @property
    def problem(self) -> str | None:
        """Why the clock is not believed just now, if it is not."""
        self._read()
        if (doubt := self._doubt) is None:
            return "This node's clock is far from the other nodes'. Set it." if self._far else None
        cause = "has jumped" if doubt.stepped else "is"
        base = "" if doubt.stepped else " from the last time that the cluster saw"
        return (
            f"The clock of node {self._peer.id} {cause} {_distance(doubt.shift_s)}{base}. "
            "Periods wait until it is set right, or the new time is borne out."
        )

    @property
    def settled(self) -> bool:
        """Whether the leader may close periods: its clock is believed, and any outage is on record."""
        seen_us = timeline.seen_us(self._peer.table)
        return not self.problem and seen_us is not None and abs(self._now_us() - seen_us) <= OUTAGE_US

    def steady(self) -> float:
        """Return the time as it would be without a jump that is in doubt."""
        self._read()
        shift_s = (self._peer.clock_offset_s or 0.0) if self._far else self._doubt.shift_s if self._doubt else 0.0
        return self._peer.now() - shift_s

    def stamp_us(self) -> int:
        """Return the time for a fix that states none. It ignores a jump in doubt, but not what may be an outage."""
        now = self.steady()
        return stamp_us(self._peer.now() if self._doubt and not self._doubt.stepped else now)

    def witness(self, times_us: Ints, ttl_us: int) -> None:
        """Count a write's times as a vote on the clock. Those that the node may have stamped itself say nothing.

        A write is against the clock only if none of its fixes could count by it, and it is no repeat of an old time.
        """
        self._read()
        now_us, sample = self._now_us(), times_us[:: -(len(times_us) // _SAMPLED_FIXES + 1)].tolist()
        ahead_us = [time_us - now_us for time_us in sample if not may_be_stamp(time_us)]
        if any(abs(each) <= OUTAGE_US for each in ahead_us):
            self._votes.append((clock(), None))
        elif ahead_us and not any(-max(ttl_us, FUTURE_US) <= each <= FUTURE_US for each in ahead_us):
            if (newest_us := now_us + max(ahead_us)) != self._disputed_us:
                self._votes.append((clock(), newest_us))
            self._disputed_us = newest_us

    async def run(self) -> None:
        while True:
            self._read()
            self._compare_with_others()
            if (doubt := self._doubt) and await self._is_borne_out(doubt) and self._doubt is doubt:
                log.info("The clock's new time is accepted")
                self._doubt, self._watching_since = None, max(self._watching_since, doubt.since)
            if self._peer.leading and not self.problem:
                with suppress(OverlayError):
                    await self._renew()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_S):
                    await self._peer.changed()

    def _now_us(self) -> int:
        return round(self._peer.now() * SECOND_US)

    def _read(self) -> None:
        """Read both clocks, and doubt the wall clock if it has stepped or, on a new leader, is far from the record."""
        wall, monotonic = self._peer.now(), clock()
        elapsed = monotonic + self._peer.suspended_s()
        (last_wall, last_elapsed), self._last = self._last or (wall, elapsed), (wall, elapsed)
        if (elapsed - last_elapsed) * SECOND_US > OUTAGE_US:  # the process was frozen, or its host suspended
            self._watching_since = monotonic
        if abs(step_s := wall - last_wall - (elapsed - last_elapsed)) > FAR_S:
            self._note_step(step_s)
        if self._peer.leading and self._term != self._peer.term and self._doubt is None:
            self._term, self._watching_since = self._peer.term, monotonic
            known_us = self._last_known_us()
            if known_us is not None and abs(self._now_us() - known_us) > FUTURE_US:
                self._begin(_Doubt(wall - known_us / SECOND_US, monotonic, stepped=False))

    def _note_step(self, step_s: float) -> None:
        before, self._doubt = self._doubt, None
        self._votes.clear()
        if before and not before.stepped:
            self._term = None  # so that the new time is compared with the record
        elif abs(shift_s := step_s + (before.shift_s if before else 0.0)) > FAR_S:
            self._begin(_Doubt(shift_s, clock(), stepped=True, corrected=self._far))
        else:
            log.info("The clock is back where it was")

    def _begin(self, doubt: _Doubt) -> None:
        self._doubt = doubt
        log.warning("%s", self.problem)

    def _compare_with_others(self) -> None:
        offset_s = self._peer.clock_offset_s
        if offset_s is not None and abs(offset_s) > FAR_S:
            if not self._far:
                self._peer.step_aside(_CAUSE, f"Its clock is {_distance(offset_s)} from the other nodes'. Set it.")
            self._far = True
        elif self._far and (offset_s is not None or len(self._peer.members) == 1 or self._doubt):
            self._far = False
            self._peer.step_back(_CAUSE)

    async def _is_borne_out(self, doubt: _Doubt) -> bool:
        """Weigh a new time. While it lies before periods that are published, it needs the word of devices."""
        peer = self._peer
        if self._far:
            return False
        backwards = (doubt.shift_s + clock() - doubt.since) * SECOND_US < -FUTURE_US
        if peer.clock_offset_s is not None and (doubt.corrected or not (doubt.stepped or backwards)):
            return True
        nodes = roster.working(peer) if peer.leading else [peer.id]
        oldest_us = min(self._now_us(), round(self.steady() * SECOND_US)) - FUTURE_US
        votes = sum((await VOTES.ask_each(peer, nodes, oldest_us)).values())
        held = clock() - doubt.since >= PROBATION_S
        if votes > 0:
            return held or not doubt.stepped
        return held and votes == 0 and not backwards

    async def _count_votes(self, oldest_us: int) -> int:
        """Return the votes for the clock less those against. Fixes before `oldest_us` are stale by either time."""
        recent = [told_us for at, told_us in self._votes if clock() - at < _VOTE_LIFE_S]
        return sum(1 if told_us is None else -(told_us >= oldest_us) for told_us in recent)

    def _last_known_us(self) -> int | None:
        """Return the latest time on record, or None if there is no application that a wrong clock could harm."""
        table = self._peer.table
        apps, seen_us = records.everything(table), timeline.seen_us(table)
        known_us = [seen_us] if apps and seen_us is not None else []
        for app in apps:
            if not app.graph.replay and (key := records.last_key(table, results_prefix(app.name))):
                known_us.append(records.end_of(key))
                if seen_us is None:  # release 0.1.0 kept no record, and may have run until the next period was due
                    known_us.append(min(known_us[-1] + app.graph.period_us, self._now_us()))
        return max(known_us, default=None)

    async def _renew(self) -> None:
        """Record the time, and the outage that ended when this node began to watch, if there was one."""
        table, now_us = self._peer.table, self._now_us()
        if (seen_us := timeline.seen_us(table)) is not None and 0 <= now_us - seen_us < _RENEW_US:
            return
        past = timeline.outages(table)
        puts = {SEEN: b"%d" % now_us} | {each.key: b"%d" % now_us for each in past if each.to_us > now_us}
        deletes = [each.key for each in past[:-_OUTAGES_KEPT]] + [each.key for each in past if each.from_us > now_us]
        back_us = now_us - round((clock() - self._watching_since) * SECOND_US)
        if (known_us := self._last_known_us()) is not None and back_us - known_us > OUTAGE_US:
            puts[Outage(known_us, back_us).key] = b"%d" % back_us
            log.warning("The cluster was not running for %s", format_duration(_rounded_us(back_us - known_us)))
        kept = {key: value for key, value in puts.items() if key not in deletes}
        await self._peer.commit(kept, deletes=deletes, expect={SEEN: table.get(SEEN)})


def _rounded_us(span_us: float) -> int:
    unit_us = SECOND_US * next((unit for unit in (86_400, 3600, 60) if span_us >= 2 * unit * SECOND_US), 1)
    return round(span_us / unit_us) * unit_us


def _distance(shift_s: float) -> str:
    return f"{format_duration(_rounded_us(abs(shift_s) * SECOND_US))} {'ahead' if shift_s > 0 else 'back'}"
