"""A leader's view of one follower, and what to send it next."""

from dataclasses import dataclass

from dense_overlay.raft.log import Log
from dense_overlay.raft.messages import Append, FetchSnapshot, Message, Mismatch

BATCH_BYTES = 1 << 20
IN_FLIGHT_BYTES = 8 << 20
IN_FLIGHT_ENTRIES = 4096


@dataclass
class Follower:
    sent: int
    heard: float
    matched: int = 0
    told_commit: int = 0
    probing: bool = True
    """It is not yet known where the two logs agree, so only empty appends go out."""
    nudge: bool = True
    """Send something even with no news: the answer shows whether earlier messages were lost."""

    def accepted(self, through: int) -> None:
        self.matched = max(self.matched, through)
        if through >= self.sent:
            self.sent, self.probing = through, False

    def rejected(self, mismatch: Mismatch) -> None:
        outdated = mismatch.previous <= self.matched or (self.probing and mismatch.previous != self.sent)
        if not outdated:
            self.sent = max(self.matched, mismatch.try_after)
            self.probing = self.nudge = True

    def messages(self, term: int, log: Log, commit: int) -> list[Message]:
        nudge, self.nudge = self.nudge, False
        if self.sent < log.base.at:
            return [FetchSnapshot(term)] if nudge else []
        appends: list[Message] = []
        while not self.probing and self.sent < log.last and self._has_room(log):
            entries = log.batch(self.sent, min(log.last, self.sent + IN_FLIGHT_ENTRIES), BATCH_BYTES)
            appends.append(Append(term, self.sent, log.term_at(self.sent) or 0, commit, entries))
            self.sent += len(entries)
        if not appends and (nudge or (not self.probing and self.told_commit < min(commit, self.sent))):
            appends.append(Append(term, self.sent, log.term_at(self.sent) or 0, commit, ()))
        if appends:
            self.told_commit = min(commit, self.sent)
        return appends

    def _has_room(self, log: Log) -> bool:
        few = self.sent - self.matched < IN_FLIGHT_ENTRIES
        return few and log.bytes_between(self.matched, self.sent) < IN_FLIGHT_BYTES
