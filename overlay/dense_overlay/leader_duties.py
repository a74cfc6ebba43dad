"""The leader's duties: heartbeats to every member, failure detection, and choosing the voters."""

import asyncio
from dataclasses import replace

import msgpack

from dense_overlay.members import Member
from dense_overlay.raft.core import HEARTBEAT_S
from dense_overlay.replica import Replica
from dense_overlay.table import Command, Outcome
from dense_overlay.voters import is_rescue_due, next_configuration, wanted_configuration

DEAD_AFTER_S = 1.7
FRESH_S = 0.7
ABSENT_AFTER_S = 60.0
"""How long a silent voter keeps its vote when another node could take it: enough for a restart."""
CAUGHT_UP_S = 1.0


class LeaderDuties:
    """Marks members dead or alive, and changes the voters. Time in which the leader stalled is nobody's silence."""

    def __init__(self, replica: Replica, members: dict[str, Member]) -> None:
        self._replica, self._members = replica, members
        self._term = 0
        self._last_leader: str | None = None
        self._expected_since: dict[tuple[str, int], float] = {}
        self._liveness_updates: dict[str, asyncio.Future[Outcome | None]] = {}
        self._next_heartbeat = 0.0
        self._commits: list[tuple[float, int]] = []

    def tick(self, now: float) -> None:
        raft = self._replica.raft
        if not self._replica.leading:
            if raft.leader not in (None, raft.id):
                self._last_leader = raft.leader
            return
        if raft.term != self._term:
            self._start_term(now)
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_S
            for node_id in self._members:
                self._replica.send_heartbeat(node_id)
        silences = {member.id: self._silence(member, now) for member in self._members.values()}
        caught_up = self._caught_up(now)
        for member in self._members.values():
            self._update_liveness(member, silences[member.id], caught_up, now)
        if raft.id in self._members:
            self._reconfigure(silences, caught_up)

    def _start_term(self, now: float) -> None:
        """Restart every member's timeout, except the old leader's, whose silence is already known."""
        self._term, self._expected_since, self._liveness_updates = self._replica.raft.term, {}, {}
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
        expected_since = self._expected_since.setdefault((member.id, member.incarnation), now)
        return now - max(self._heard(member, now), expected_since)

    def _update_liveness(self, member: Member, silence: float, caught_up: list[str], now: float) -> None:
        is_current = member.id in caught_up or member.id not in self._replica.raft.followers
        alive = silence < DEAD_AFTER_S if member.alive else is_current and now - self._heard(member, now) < FRESH_S
        proposed = self._liveness_updates.get(member.id)
        if alive == member.alive or (proposed and not proposed.done()):
            return
        update = Command([(member.key, replace(member, alive=alive).encode())], expect=[(member.key, member.encode())])
        if proposal := self._replica.propose(msgpack.packb(update)):
            self._liveness_updates[member.id] = proposal

    def _reconfigure(self, silences: dict[str, float], caught_up: list[str]) -> None:
        raft = self._replica.raft
        configuration = raft.log.configuration
        working = [member.id for member in self._members.values() if member.working]
        taken = {member.address for member in self._members.values() if member.alive}
        keep_seats = len(configuration.voters) > 2 and not is_rescue_due(configuration.voters, self._members.values())
        eligible: list[str] = []
        absent: list[str] = []
        for member in self._members.values():
            is_seated = keep_seats and member.id in configuration.voters
            may_return = member.alive or (member.address not in taken and silences[member.id] < ABSENT_AFTER_S)
            (eligible if member.working or (is_seated and may_return) else absent).append(member.id)
        wanted = wanted_configuration(configuration, raft.id, eligible, absent)
        successors = [
            node for node in wanted.voters if node in configuration.voters and node in caught_up and node in working
        ]
        if (raft.id not in wanted.voters or raft.id not in working) and successors:
            raft.transfer_leadership(successors[0])
        elif (step := next_configuration(configuration, wanted, caught_up)) != configuration and raft.id in step.voters:
            raft.reconfigure(step)

    def _caught_up(self, now: float) -> list[str]:
        """Return the replicas that answer, and have the latest configuration and all but the last second's entries."""
        raft = self._replica.raft
        self._commits = [*(past for past in self._commits if now - past[0] < CAUGHT_UP_S), (now, raft.commit)]
        needed = max(self._commits[0][1], raft.log.configuration_since)
        answering = [(node, follower) for node, follower in raft.followers.items() if now - follower.heard < FRESH_S]
        current = [node for node, follower in answering if follower.matched >= needed]
        return [raft.id, *(node for node in current if node in self._members)]  # one just retired will not answer again
