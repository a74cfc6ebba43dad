"""What a Raft node keeps on disk, the writes that it asks for, and what a leader knows of each follower."""

from dataclasses import dataclass
from typing import NamedTuple

from dense_overlay.raft.log import Entry, Log, Position
from dense_overlay.raft.messages import AppendEntries, AppendRejected, FetchSnapshot, Message

BATCH_BYTES = 1 << 20
IN_FLIGHT_BYTES = 8 << 20
IN_FLIGHT_ENTRIES = 4096


class PersistentState(NamedTuple):
    """What a node keeps on disk beside its log's entries."""

    term: int = 0
    vote: str | None = None
    base: Position = Position()
    applied: Position = Position()
    has_log: bool = False
    """False on a node that holds neither log nor snapshot, and only knows that `base` is committed."""


@dataclass(frozen=True)
class Write:
    """A change to store in one transaction, followed by `Raft.written`. If it fails, reload the node from disk."""

    state: PersistentState
    keep_through: int
    """Stored entries beyond this index are replaced by `entries`."""
    entries: list[Entry]
    committed: list[Entry]
    """The entries to apply, of which the last is at `state.applied`."""
    sync: bool
    last_id: tuple[int, int]
    replies: list[tuple[str, Message]]
    """Replies that vouch for this write, which `written` releases for sending."""


@dataclass
class Progress:
    """A leader's record of how much of the log one follower has, which decides what to send it next."""

    sent: int
    heard: float
    matched: int = 0
    told_commit: int = 0
    probing: bool = True
    """It is not yet known where the two logs agree, so only empty appends go out."""
    must_send: bool = True
    """Send something even with no news: the answer shows whether earlier messages were lost."""

    def accepted(self, through: int) -> None:
        self.matched = max(self.matched, through)
        if through >= self.sent:
            self.sent, self.probing = through, False

    def rejected(self, rejection: AppendRejected) -> None:
        if rejection.previous == self.sent == self.matched:  # it lost what it had stored, as a restored disk does
            self.matched = min(self.matched, rejection.try_after)
        outdated = rejection.previous <= self.matched or (self.probing and rejection.previous != self.sent)
        if not outdated:
            self.sent = max(self.matched, rejection.try_after)
            self.probing = self.must_send = True

    def messages(self, term: int, log: Log, commit: int) -> list[Message]:
        must_send, self.must_send = self.must_send, False
        if self.sent < log.base.at:
            return [FetchSnapshot(term)] if must_send else []
        appends: list[Message] = []
        while not self.probing and self.sent < log.last and self._has_room(log):
            entries = log.batch(self.sent, min(log.last, self.sent + IN_FLIGHT_ENTRIES), BATCH_BYTES)
            appends.append(AppendEntries(term, self.sent, log.term_at(self.sent) or 0, commit, entries))
            self.sent += len(entries)
        if not appends and (must_send or (not self.probing and self.told_commit < min(commit, self.sent))):
            appends.append(AppendEntries(term, self.sent, log.term_at(self.sent) or 0, commit, ()))
        if appends:
            self.told_commit = min(commit, self.sent)
        return appends

    def _has_room(self, log: Log) -> bool:
        few = self.sent - self.matched < IN_FLIGHT_ENTRIES
        return few and log.bytes_between(self.matched, self.sent) < IN_FLIGHT_BYTES
