"""The leader's duties: heartbeats to every member, judging who is alive, and filling the seats."""

import asyncio
from dataclasses import replace

import msgpack

from dense_overlay.members import Member
from dense_overlay.raft.core import HEARTBEAT_S
from dense_overlay.replica import Replica
from dense_overlay.table import Command, Outcome
from dense_overlay.voters import next_seats, wanted_seats

DEAD_AFTER_S = 1.7
FRESH_S = 0.7
ABSENT_AFTER_S = 10.0
"""How long a dead voter keeps its seat from a node that could take it."""
CAUGHT_UP_S = 1.0


class LeaderDuties:
    """All times are on the awake clock, so a leader that was stalled holds the silence against nobody."""

    def __init__(self, replica: Replica, members: dict[str, Member]) -> None:
        self._replica = replica
        self._members = members
        self._term = 0
        self._last_leader: str | None = None
        self._expected_since: dict[tuple[str, int], float] = {}
        self._verdicts: dict[str, asyncio.Future[Outcome | None]] = {}
        self._next_heartbeat = 0.0
        self._commits: list[tuple[float, int]] = []

    def tick(self, now: float) -> None:
        raft = self._replica.raft
        if not self._replica.leading:
            if raft.leader not in (None, raft.id):
                self._last_leader = raft.leader
            return
        if raft.term != self._term:
            self._take_office(now)
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_S
            for node_id in self._members:
                self._replica.greet(node_id)
        silences = {member.id: self._silence(member, now) for member in self._members.values()}
        for member in self._members.values():
            self._judge(member, silences[member.id], now)
        if raft.id in self._members:
            self._fill_seats(silences, now)

    def _take_office(self, now: float) -> None:
        """Everyone gets time to find the new leader, except the old one, whose silence is already known."""
        self._term, self._expected_since, self._verdicts = self._replica.raft.term, {}, {}
        self._next_heartbeat, self._commits = now, []
        if self._last_leader in self._replica.heard:
            incarnation, heard = self._replica.heard[self._last_leader]
            self._expected_since[self._last_leader, incarnation] = max(heard, now - DEAD_AFTER_S + 0.15)
        self._last_leader = None

    def _heard(self, member: Member, now: float) -> float:
        if member.id == self._replica.raft.id:
            return now
        incarnation, heard = self._replica.heard.get(member.id, (0, 0.0))
        return heard if incarnation == member.incarnation else -ABSENT_AFTER_S

    def _silence(self, member: Member, now: float) -> float:
        return now - max(
            self._heard(member, now), self._expected_since.setdefault((member.id, member.incarnation), now)
        )

    def _judge(self, member: Member, silence: float, now: float) -> None:
        alive = silence < DEAD_AFTER_S if member.alive else now - self._heard(member, now) < FRESH_S
        if alive == member.alive or (member.id in self._verdicts and not self._verdicts[member.id].done()):
            return
        verdict = Command([(member.key, replace(member, alive=alive).encode())], expect=[(member.key, member.encode())])
        if proposal := self._replica.propose(msgpack.packb(verdict)):
            self._verdicts[member.id] = proposal

    def _fill_seats(self, silences: dict[str, float], now: float) -> None:
        raft = self._replica.raft
        seats, caught_up = raft.log.seats, self._caught_up(now)
        taken = {member.address for member in self._members.values() if member.alive}
        fit: list[str] = []
        absent: list[str] = []
        for member in self._members.values():
            may_return = member.id in seats.voters and member.address not in taken
            is_fit = member.alive or (may_return and silences[member.id] < ABSENT_AFTER_S)
            (fit if is_fit and not member.leaving else absent).append(member.id)
        wanted = wanted_seats(seats, raft.id, fit, absent)
        heirs = [node for node in wanted.voters if node in seats.voters and node in caught_up and node in fit]
        if (raft.id not in wanted.voters or raft.id in absent) and heirs:
            raft.hand_over(heirs[0])
        elif (step := next_seats(seats, wanted, caught_up)) != seats and raft.id in step.voters:
            raft.reseat(step)

    def _caught_up(self, now: float) -> list[str]:
        """The holders that answer, and that have the latest change of seats and all but the last moment's entries."""
        raft = self._replica.raft
        self._commits = [*(past for past in self._commits if now - past[0] < CAUGHT_UP_S), (now, raft.commit)]
        needed = max(self._commits[0][1], raft.log.seats_since)
        answering = [(node, follower) for node, follower in raft.followers.items() if now - follower.heard < FRESH_S]
        current = [node for node, follower in answering if follower.matched >= needed]
        return [raft.id, *(node for node in current if node in self._members)]  # one just retired will not answer again
