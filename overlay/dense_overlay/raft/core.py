"""Elections and replication."""

from collections.abc import Callable
from enum import Enum, auto
from random import Random

from dense_overlay.raft.follower import Follower
from dense_overlay.raft.log import Configuration, Entry, Log, Position
from dense_overlay.raft.messages import (
    Alive,
    Append,
    Appended,
    AskVote,
    FetchSnapshot,
    Heartbeat,
    Message,
    Mismatch,
    TakeOver,
    Vote,
)
from dense_overlay.raft.state import Stored, Write

HEARTBEAT_S = 0.19
LEASE_S = 0.85
"""A node that heard its leader this recently helps nobody to replace it."""
ELECTION_S = 1.1
STAGGER_S = 0.2
QUORUM_S = 2.0


class Role(Enum):
    FOLLOWER = auto()
    HOPEFUL = auto()
    CANDIDATE = auto()
    LEADER = auto()


class Raft:
    """Feed it with `step`, `tick` and `propose`; then send `messages()` and carry out `write()`, one at a time."""

    def __init__(self, node_id: str, state: Stored, entries: list[Entry], random: Random, now: float) -> None:
        self.id = node_id
        self.term, self.vote, self.whole = state.term, state.vote, state.whole
        self.log = Log(state.base, entries)
        self.commit = self.applied = state.applied.at
        self.role = Role.FOLLOWER
        self.leader: str | None = None
        self.followers: dict[str, Follower] = {}
        self.successor: str | None = None
        self.needs_snapshot = False
        self._random = random
        self._stored = state
        self._stable = self._handed_out = self.log.last
        self._votes: set[str] = set()
        self._outbox: list[tuple[str, Message]] = []
        self._after_write: list[tuple[str, Message]] = []
        self._now = self._next_heartbeat = self._succession_ends = now
        self._heard_leader = now - LEASE_S
        self._deadline = now if self.log.seats.voters == (node_id,) else now + self._patience()

    def tick(self, now: float) -> None:
        self._now = now
        if self.role is Role.LEADER:
            self._lead()
        elif now >= self._deadline:
            self.leader = None
            if self.whole and self.id in self.log.seats.voters + self.log.seats_at(self.commit).voters:
                self._campaign(trial=True)

    def step(self, sender: str, message: Message, now: float) -> None:
        self._now = now
        if isinstance(message, AskVote):
            self._consider(sender, message)
        elif isinstance(message, Vote):
            self._count(sender, message)
        elif message.term < self.term:
            if isinstance(message, Heartbeat):
                self._outbox.append((sender, Alive(self.term)))
        else:
            if message.term > self.term:
                self._step_down(message.term)
            if isinstance(message, Appended | Mismatch | Alive):
                self._hear_follower(sender, message)
            else:
                self._hear_leader(sender, message)

    def propose(self, command: bytes) -> int | None:
        """The index that the command takes if it commits in this term, or None if this node takes no commands."""
        if self.role is not Role.LEADER or self.successor:
            return None
        self._append(Entry(self.term, command))
        return self.log.last

    def reseat(self, seats: Configuration) -> bool:
        """Change at most one voter, once the previous change and an entry of this term are committed."""
        if len(set(seats.voters) ^ set(self.log.seats.voters)) > 1:
            raise ValueError("voters change one at a time")
        settled = self.log.seats_since <= self.commit and self.log.term_at(self.commit) == self.term
        if self.role is not Role.LEADER or self.successor or not settled:
            return False
        self._append(Entry(self.term, seats=seats))
        return True

    def hand_over(self, successor: str) -> None:
        """Stop taking commands, and have a voter call an election as soon as it holds the whole log."""
        if successor in self.followers and not self.successor:
            self.successor, self._succession_ends = successor, self._now + ELECTION_S
            self._invite_successor()

    def restore(self, position: Position) -> bool:
        """Whether a snapshot is to replace the state, in the next write."""
        self.needs_snapshot = False
        if self.role is Role.LEADER or position.at < self.commit:
            return False
        replaces = not self.whole or self.log.term_at(position.at) != position.term
        if replaces:
            self._rebase(position, whole=True)
        self.commit = position.at
        if self.leader:
            self._after_write.append((self.leader, Appended(self.term, position.at)))
        return replaces

    def stand_by(self, position: Position) -> bool:
        """Whether to hold no log, and only note a committed position, from the next write on.

        The position must cover all that this node ever acknowledged. It then refuses its vote to every candidate
        that it would have refused with its log.
        """
        if (position.term, position.at) < self.log.recency or (self.whole and self.id in position.seats.holders):
            return False
        self._rebase(position, whole=False)
        return True

    def messages(self) -> list[tuple[str, Message]]:
        """What may be sent now. A leader sends entries while it writes them, but nothing leaves before its term."""
        if (self.term, self.vote) != self._stored[:2]:
            return []
        messages, self._outbox = self._outbox, []
        for node_id, follower in self.followers.items():
            news = follower.messages(self.term, self.log, min(self.commit, self._stable))
            messages += [(node_id, message) for message in news]
        return messages

    @property
    def needs_write(self) -> bool:
        stored = (self._stored.term, self._stored.vote, self._stored.whole, self._stored.applied.at, self._stable)
        return bool(self._after_write) or stored != (self.term, self.vote, self.whole, self.commit, self.log.last)

    def write(self, compact_through: int, *, force: bool = False) -> Write | None:
        """The next write, if forced or there is anything to store or apply. It compacts up to `compact_through`."""
        committed, self.applied = self.log.between(self.applied, self.commit), self.commit
        if (through := min(compact_through, self.applied)) > self.log.base.at:
            self.log.compact(through)
        state = Stored(self.term, self.vote, self.log.base, self.log.position(self.applied), self.whole)
        replies, self._after_write = self._after_write, []
        sync = self._stable < self.log.last or state[:2] != self._stored[:2] or state.whole != self._stored.whole
        if not (sync or force) and state == self._stored:
            self._outbox += replies
            return None
        kept, self._handed_out = self._handed_out, self.log.last
        entries = self.log.between(max(kept, self.log.base.at), self.log.last)
        return Write(state, kept, entries, committed, sync, self.log.recency, replies)

    def written(self, write: Write) -> None:
        self._stored = write.state
        self._stable = min(write.recency[1], self._handed_out)
        self._outbox += write.replies
        if self.role is Role.LEADER:
            self._advance_commit()

    def _patience(self) -> float:
        """Voters stand in turn, which avoids most split votes on slow links."""
        rivals = [voter for voter in self.log.seats.voters if voter != self.leader]
        turn = rivals.index(self.id) if self.id in rivals else len(rivals)
        return ELECTION_S + STAGGER_S * (turn + self._random.random() / 2)

    def _is_majority(self, agrees: Callable[[str], bool]) -> bool:
        voters = self.log.seats.voters
        return 2 * sum(map(agrees, voters)) > len(voters)

    def _step_down(self, term: int) -> None:
        if term > self.term:
            self.term, self.vote = term, None
        self.role, self.leader, self.successor, self.followers = Role.FOLLOWER, None, None, {}
        self._deadline = self._now + self._patience()

    def _campaign(self, *, trial: bool, invited: bool = False) -> None:
        if trial:
            self.role, self._deadline = Role.HOPEFUL, self._now + STAGGER_S * (2 + self._random.random())
        else:
            self._step_down(self.term + 1)
            self.role, self.vote = Role.CANDIDATE, self.id
        self._votes = set()
        request = AskVote(self.term + trial, self.log.recency, trial, invited)
        self._outbox += [(voter, request) for voter in self.log.seats.voters if voter != self.id]
        self._count(self.id, Vote(request.term, trial))

    def _consider(self, sender: str, request: AskVote) -> None:
        if request.term < self.term + request.trial:
            self._outbox.append((sender, Alive(self.term)))
            return
        if not request.invited and (self.role is Role.LEADER or self._now - self._heard_leader < LEASE_S):
            return
        if not request.trial and request.term > self.term:
            self._step_down(request.term)
        if request.recency < self.log.recency:
            return
        if request.trial:
            self._deadline = max(self._deadline, self._now + 2 * STAGGER_S)
            self._outbox.append((sender, Vote(request.term, trial=True)))
        elif self.vote in (None, sender):
            self.vote, self._deadline = sender, self._now + self._patience()
            self._outbox.append((sender, Vote(self.term, trial=False)))

    def _count(self, voter: str, vote: Vote) -> None:
        if self.role is not (Role.HOPEFUL if vote.trial else Role.CANDIDATE) or vote.term != self.term + vote.trial:
            return
        self._votes.add(voter)
        if not self._is_majority(self._votes.__contains__):
            return
        if vote.trial:
            self._campaign(trial=False)
        else:
            self.role, self.leader, self._next_heartbeat = Role.LEADER, self.id, self._now
            self._append(Entry(self.term))
            self._lead()

    def _hear_leader(self, leader: str, message: Append | Heartbeat | FetchSnapshot | TakeOver) -> None:
        self.role, self.leader, self._heard_leader = Role.FOLLOWER, leader, self._now
        self._deadline = self._now + self._patience()
        if isinstance(message, Heartbeat):
            self.commit = max(self.commit, min(message.commit, self.log.last))
            self._outbox.append((leader, Alive(self.term)))
        elif isinstance(message, FetchSnapshot) or not self.whole:
            self.needs_snapshot = True
        elif isinstance(message, TakeOver):
            self._campaign(trial=False, invited=True)
        else:
            self._after_write.append((leader, self._accept(message)))

    def _accept(self, append: Append) -> Appended | Mismatch:
        if append.previous > self.commit and self.log.term_at(append.previous) != append.previous_term:
            return Mismatch(
                self.term, append.previous, self.log.last if append.previous > self.log.last else self.commit
            )
        for index, entry in enumerate(append.entries, append.previous + 1):
            if index > self.commit and self.log.term_at(index) != entry.term:
                if index <= self.log.last:
                    self.log.truncate(index - 1)
                    self._forget_disk_after(index - 1)
                self.log.append(entry)
        through = append.previous + len(append.entries)
        self.commit = max(self.commit, min(append.commit, through))
        self.needs_snapshot = False
        return Appended(self.term, max(through, self.commit))

    def _rebase(self, position: Position, *, whole: bool) -> None:
        if position.term > self.term or self.role is not Role.FOLLOWER:
            self._step_down(position.term)
        self.log, self.whole = Log(position), whole
        self.commit = self.applied = position.at
        self._forget_disk_after(0)

    def _forget_disk_after(self, index: int) -> None:
        self._stable, self._handed_out = min(self._stable, index), min(self._handed_out, index)

    def _lead(self) -> None:
        def in_touch(voter: str) -> bool:
            return voter == self.id or self._now - self.followers[voter].heard < QUORUM_S

        unseated = self.id not in self.log.seats.voters and self.log.seats_since <= self._stored.applied.at
        if unseated or not self._is_majority(in_touch):
            self._step_down(self.term)
        if self._now >= self._succession_ends:
            self.successor = None
        if self._now >= self._next_heartbeat:
            self._next_heartbeat = self._now + HEARTBEAT_S
            for node_id, follower in self.followers.items():
                commit = min(self.commit, self._stable, follower.matched)
                self._outbox.append((node_id, Heartbeat(self.term, commit, seated=True)))

    def _append(self, entry: Entry) -> None:
        self.log.append(entry)
        if not entry.command:
            self.followers = {
                node_id: self.followers.get(node_id) or Follower(sent=self.log.last - 1, heard=self._now)
                for node_id in self.log.seats.holders
                if node_id != self.id
            }
        self._advance_commit()

    def _hear_follower(self, sender: str, message: Appended | Mismatch | Alive) -> None:
        if not (follower := self.followers.get(sender)):
            return
        follower.heard = self._now
        if isinstance(message, Alive):
            follower.nudge = follower.matched < self.log.last
        elif isinstance(message, Mismatch):
            follower.rejected(message)
        else:
            follower.accepted(message.through)
            self._advance_commit()
        if sender == self.successor:
            self._invite_successor()

    def _invite_successor(self) -> None:
        if self.successor and self.followers[self.successor].matched == self.log.last:
            self._outbox.append((self.successor, TakeOver(self.term)))

    def _advance_commit(self) -> None:
        """A sole voter commits at once, so that one transaction both stores and applies the entry."""
        voters = self.log.seats.voters
        own = self.log.last if voters == (self.id,) else self._stable
        held = sorted(own if voter == self.id else self.followers[voter].matched for voter in voters)
        by_majority = held[(len(held) - 1) // 2]
        if by_majority > self.commit and self.log.term_at(by_majority) == self.term:
            self.commit = by_majority
