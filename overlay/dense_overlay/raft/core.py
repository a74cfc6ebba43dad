"""Raft's elections and log replication, as a state machine."""

from collections.abc import Callable
from enum import Enum, auto
from random import Random

from dense_overlay.raft.log import Configuration, Entry, Log, Position
from dense_overlay.raft.messages import (
    AppendAccepted,
    AppendEntries,
    AppendRejected,
    FetchSnapshot,
    Heartbeat,
    HeartbeatReply,
    Message,
    RequestVote,
    TimeoutNow,
    Vote,
)
from dense_overlay.raft.state import PersistentState, Progress, Write

HEARTBEAT_S = 0.19
LEASE_S = 0.85
"""A node that has heard from its leader this recently ignores requests for its vote."""
ELECTION_S = 1.1
STAGGER_S = 0.2
QUORUM_S = 2.0


class RaftRole(Enum):
    """A node's part in its term. A pre-candidate asks whether it could win before it starts an election."""

    FOLLOWER = auto()
    PRE_CANDIDATE = auto()
    CANDIDATE = auto()
    LEADER = auto()


class Raft:
    """One Raft node. Call `step`, `tick` or `propose`; then send `messages()` and store each `write()` in turn."""

    def __init__(self, node_id: str, state: PersistentState, entries: list[Entry], random: Random, now: float) -> None:
        self.id = node_id
        self.term, self.vote, self.has_log = state.term, state.vote, state.has_log
        self.log = Log(state.base, entries)
        self.commit = self.applied = state.applied.at
        self.role = RaftRole.FOLLOWER
        self.leader: str | None = None
        self.followers: dict[str, Progress] = {}
        self.transferee: str | None = None
        self.needs_snapshot = False
        self._random = random
        self._stored = state
        self._stable = self._handed_out = self.log.last
        self._votes: set[str] = set()
        self._outbox: list[tuple[str, Message]] = []
        self._after_write: list[tuple[str, Message]] = []
        self._now = self._next_heartbeat = self._transfer_ends = now
        self._heard_leader = now - LEASE_S
        self._deadline = now if self.log.configuration.voters == (node_id,) else now + self._election_timeout_s()

    def tick(self, now: float, *, may_campaign: bool = True) -> None:
        self._now = now
        if self.role is RaftRole.LEADER:
            self._lead()
        elif now >= self._deadline:
            self.leader = None
            voters = self.log.configuration.voters + self.log.configuration_at(self.commit).voters
            if may_campaign and self.has_log and self.id in voters:
                self._campaign(pre_vote=True)

    def step(self, sender: str, message: Message, now: float) -> None:
        self._now = now
        if isinstance(message, RequestVote):
            self._on_request_vote(sender, message)
        elif isinstance(message, Vote):
            self._on_vote(sender, message)
        elif message.term < self.term:
            if isinstance(message, Heartbeat):
                self._outbox.append((sender, HeartbeatReply(self.term)))
        else:
            if message.term > self.term:
                self._step_down(message.term)
            if isinstance(message, AppendAccepted | AppendRejected | HeartbeatReply):
                self._on_follower_message(sender, message)
            else:
                self._on_leader_message(sender, message)

    def propose(self, command: bytes) -> int | None:
        """Append a command and return its index, or None if this node is not leading. It may yet fail to commit."""
        if self.role is not RaftRole.LEADER or self.transferee:
            return None
        self._append(Entry(self.term, command))
        return self.log.last

    def reconfigure(self, configuration: Configuration) -> bool:
        """Append a change of at most one voter. False until the last change and an entry of this term are committed."""
        if len(set(configuration.voters) ^ set(self.log.configuration.voters)) > 1:
            raise ValueError("voters change one at a time")
        settled = self.log.configuration_since <= self.commit and self.log.term_at(self.commit) == self.term
        if self.role is not RaftRole.LEADER or self.transferee or not settled:
            return False
        self._append(Entry(self.term, configuration=configuration))
        return True

    def transfer_leadership(self, transferee: str) -> None:
        """Stop taking commands, and have a voter call an election as soon as it holds the whole log."""
        if transferee in self.followers and not self.transferee:
            self.transferee, self._transfer_ends = transferee, self._now + ELECTION_S
            self._send_timeout_now()

    def resign(self) -> None:
        """Stop leading or campaigning at once, and have a voter that holds the whole log call an election."""
        voters = self.log.configuration.voters
        current = [node for node, follower in self.followers.items() if follower.matched == self.log.last]
        self._outbox += [(node, TimeoutNow(self.term)) for node in current if node in voters][:1]
        self._step_down(self.term)

    def restore(self, position: Position) -> bool:
        """Accept a snapshot at `position`, and return whether the next write must replace the table with it."""
        self.needs_snapshot = False
        if self.role is RaftRole.LEADER or position.at < self.commit:
            return False
        replaces = not self.has_log or self.log.term_at(position.at) != position.term
        if replaces:
            self._rebase(position, has_log=True)
        self.commit = position.at
        if self.leader:
            self._after_write.append((self.leader, AppendAccepted(self.term, position.at)))
        return replaces

    def drop_log(self, position: Position) -> bool:
        """Drop the log and keep only a committed position, from the next write on. Return whether that is allowed.

        The position must cover all that this node ever acknowledged. It then refuses its vote to every candidate
        that it would have refused with its log.
        """
        is_replica = self.has_log and self.id in position.configuration.replicas
        if is_replica or (position.term, position.at) < self.log.last_id:
            return False
        self._rebase(position, has_log=False)
        return True

    def messages(self) -> list[tuple[str, Message]]:
        """Take the messages to send. None leaves before the term and vote are stored, but entries need not be."""
        if (self.term, self.vote) != self._stored[:2]:
            return []
        messages, self._outbox = self._outbox, []
        for node_id, follower in self.followers.items():
            news = follower.messages(self.term, self.log, min(self.commit, self._stable))
            messages += [(node_id, message) for message in news]
        return messages

    @property
    def needs_write(self) -> bool:
        stored = (self._stored.term, self._stored.vote, self._stored.has_log, self._stored.applied.at, self._stable)
        return bool(self._after_write) or stored != (self.term, self.vote, self.has_log, self.commit, self.log.last)

    def write(self, compact_through: int, *, force: bool = False) -> Write | None:
        """Return what to store and apply next, or None if nothing changed. Compact the log to `compact_through`."""
        committed, self.applied = self.log.between(self.applied, self.commit), self.commit
        if (through := min(compact_through, self.applied)) > self.log.base.at:
            self.log.compact(through)
        state = PersistentState(self.term, self.vote, self.log.base, self.log.position(self.applied), self.has_log)
        replies, self._after_write = self._after_write, []
        sync = self._stable < self.log.last or state[:2] != self._stored[:2] or state.has_log != self._stored.has_log
        if not (sync or force) and state == self._stored:
            self._outbox += replies
            return None
        kept, self._handed_out = self._handed_out, self.log.last
        entries = self.log.between(max(kept, self.log.base.at), self.log.last)
        return Write(state, kept, entries, committed, sync, self.log.last_id, replies)

    def written(self, write: Write) -> None:
        self._stored = write.state
        self._stable = min(write.last_id[1], self._handed_out)
        self._outbox += write.replies
        if self.role is RaftRole.LEADER:
            self._advance_commit()

    def _election_timeout_s(self) -> float:
        """Draw an election timeout. Voters time out in turn, which avoids most split votes on slow links."""
        candidates = [voter for voter in self.log.configuration.voters if voter != self.leader]
        turn = candidates.index(self.id) if self.id in candidates else len(candidates)
        return ELECTION_S + STAGGER_S * (turn + self._random.random() / 2)

    def _is_majority(self, agrees: Callable[[str], bool]) -> bool:
        voters = self.log.configuration.voters
        return 2 * sum(map(agrees, voters)) > len(voters)

    def _step_down(self, term: int) -> None:
        if term > self.term:
            self.term, self.vote = term, None
        self.role, self.leader, self.transferee, self.followers = RaftRole.FOLLOWER, None, None, {}
        self._deadline = self._now + self._election_timeout_s()

    def _campaign(self, *, pre_vote: bool, transfer: bool = False) -> None:
        if pre_vote:
            self.role, self._deadline = RaftRole.PRE_CANDIDATE, self._now + STAGGER_S * (2 + self._random.random())
        else:
            self._step_down(self.term + 1)
            self.role, self.vote = RaftRole.CANDIDATE, self.id
        self._votes = set()
        request = RequestVote(self.term + pre_vote, self.log.last_id, pre_vote, transfer)
        self._outbox += [(voter, request) for voter in self.log.configuration.voters if voter != self.id]
        self._on_vote(self.id, Vote(request.term, pre_vote))

    def _on_request_vote(self, sender: str, request: RequestVote) -> None:
        if request.term < self.term + request.pre_vote:
            self._outbox.append((sender, HeartbeatReply(self.term)))
            return
        if not request.transfer and (self.role is RaftRole.LEADER or self._now - self._heard_leader < LEASE_S):
            return
        if not request.pre_vote and request.term > self.term:
            self._step_down(request.term)
        if request.last_id < self.log.last_id:
            return
        if request.pre_vote:
            self._deadline = max(self._deadline, self._now + 2 * STAGGER_S)
            self._outbox.append((sender, Vote(request.term, pre_vote=True)))
        elif self.vote in (None, sender):
            self.vote, self._deadline = sender, self._now + self._election_timeout_s()
            self._outbox.append((sender, Vote(self.term, pre_vote=False)))

    def _on_vote(self, voter: str, vote: Vote) -> None:
        asking = RaftRole.PRE_CANDIDATE if vote.pre_vote else RaftRole.CANDIDATE
        if self.role is not asking or vote.term != self.term + vote.pre_vote:
            return
        self._votes.add(voter)
        if not self._is_majority(self._votes.__contains__):
            return
        if vote.pre_vote:
            self._campaign(pre_vote=False)
        else:
            self.role, self.leader, self._next_heartbeat = RaftRole.LEADER, self.id, self._now
            self._append(Entry(self.term))
            self._lead()

    def _on_leader_message(self, leader: str, message: AppendEntries | Heartbeat | FetchSnapshot | TimeoutNow) -> None:
        self.role, self.leader, self._heard_leader = RaftRole.FOLLOWER, leader, self._now
        self._deadline = self._now + self._election_timeout_s()
        if isinstance(message, Heartbeat):
            # A disk restored from a snapshot may hold other entries than the leader remembers, but none of its term.
            if self.log.term_at(held := min(message.commit, self.log.last)) == self.term:
                self.commit = max(self.commit, held)
            self._outbox.append((leader, HeartbeatReply(self.term)))
        elif isinstance(message, FetchSnapshot) or not self.has_log:
            self.needs_snapshot = True
        elif isinstance(message, TimeoutNow):
            self._campaign(pre_vote=False, transfer=True)
        else:
            self._after_write.append((leader, self._accept(message)))

    def _accept(self, append: AppendEntries) -> AppendAccepted | AppendRejected:
        if append.previous > self.commit and self.log.term_at(append.previous) != append.previous_term:
            try_after = self.log.last if append.previous > self.log.last else self.commit
            return AppendRejected(self.term, append.previous, try_after)
        for index, entry in enumerate(append.entries, append.previous + 1):
            if index > self.commit and self.log.term_at(index) != entry.term:
                if index <= self.log.last:
                    self.log.truncate(index - 1)
                    self._forget_disk_after(index - 1)
                self.log.append(entry)
        through = append.previous + len(append.entries)
        self.commit = max(self.commit, min(append.commit, through))
        self.needs_snapshot = False
        return AppendAccepted(self.term, max(through, self.commit))

    def _rebase(self, position: Position, *, has_log: bool) -> None:
        if position.term > self.term or self.role is not RaftRole.FOLLOWER:
            self._step_down(position.term)
        self.log, self.has_log = Log(position), has_log
        self.commit = self.applied = position.at
        self._forget_disk_after(0)

    def _forget_disk_after(self, index: int) -> None:
        self._stable, self._handed_out = min(self._stable, index), min(self._handed_out, index)

    def _lead(self) -> None:
        def in_touch(voter: str) -> bool:
            return voter == self.id or self._now - self.followers[voter].heard < QUORUM_S

        change_applied = self.log.configuration_since <= self._stored.applied.at
        if (change_applied and self.id not in self.log.configuration.voters) or not self._is_majority(in_touch):
            self._step_down(self.term)
        if self._now >= self._transfer_ends:
            self.transferee = None
        if self._now >= self._next_heartbeat:
            self._next_heartbeat = self._now + HEARTBEAT_S
            for node_id, follower in self.followers.items():
                commit = min(self.commit, self._stable, follower.matched)
                self._outbox.append((node_id, Heartbeat(self.term, commit, in_configuration=True)))

    def _append(self, entry: Entry) -> None:
        self.log.append(entry)
        if not entry.command:
            self.followers = {
                node_id: self.followers.get(node_id) or Progress(sent=self.log.last - 1, heard=self._now)
                for node_id in self.log.configuration.replicas
                if node_id != self.id
            }
        self._advance_commit()

    def _on_follower_message(self, sender: str, message: AppendAccepted | AppendRejected | HeartbeatReply) -> None:
        if not (follower := self.followers.get(sender)):
            return
        follower.heard = self._now
        if isinstance(message, HeartbeatReply):
            follower.must_send = follower.matched < self.log.last
        elif isinstance(message, AppendRejected):
            follower.rejected(message)
        else:
            follower.accepted(message.through)
            self._advance_commit()
        if sender == self.transferee:
            self._send_timeout_now()

    def _send_timeout_now(self) -> None:
        if self.transferee and self.followers[self.transferee].matched == self.log.last:
            self._outbox.append((self.transferee, TimeoutNow(self.term)))

    def _advance_commit(self) -> None:
        """Commit up to the last entry that a majority has stored, if it is of this term.

        A sole voter commits at once, so that one transaction both stores and applies the entry.
        """
        voters = self.log.configuration.voters
        own = self.log.last if voters == (self.id,) else self._stable
        held = sorted(own if voter == self.id else self.followers[voter].matched for voter in voters)
        by_majority = held[(len(held) - 1) // 2]
        if by_majority > self.commit and self.log.term_at(by_majority) == self.term:
            self.commit = by_majority
