"""The entries that follow the last snapshot."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Configuration(NamedTuple):
    """The nodes that hold the log. Learners receive it, but count toward no majority."""

    voters: tuple[str, ...] = ()
    learners: tuple[str, ...] = ()

    @property
    def replicas(self) -> tuple[str, ...]:
        return self.voters + self.learners


class Entry(NamedTuple):
    """A command, a change of configuration, or neither: a new leader's first entry."""

    term: int
    command: bytes = b""
    configuration: Configuration | None = None

    @classmethod
    def decode(cls, fields: Sequence[Any]) -> "Entry":
        term, command, configuration = fields
        return cls(term, command, configuration and Configuration(*configuration))


class Position(NamedTuple):
    """A committed place in the log, and the configuration in force there."""

    at: int = 0
    term: int = 0
    configuration: Configuration = Configuration()

    @classmethod
    def decode(cls, fields: Sequence[Any]) -> "Position":
        at, term, configuration = fields
        return cls(at, term, Configuration(*configuration))

    def after(self, entry: Entry) -> "Position":
        return Position(self.at + 1, entry.term, entry.configuration or self.configuration)


class Log:
    """A node's entries, numbered from `base.at + 1`. A configuration takes effect as soon as it is appended."""

    def __init__(self, base: Position, entries: Sequence[Entry] = ()) -> None:
        self.base = base
        self._entries: list[Entry] = []
        self._ends = [0]
        """Running total of command bytes, at the base and after each entry."""
        self._changes = [(base.at, base.configuration)]
        for entry in entries:
            self.append(entry)

    @property
    def last(self) -> int:
        return self.base.at + len(self._entries)

    @property
    def last_id(self) -> tuple[int, int]:
        """The last entry's term and index, which order logs by how up to date they are."""
        return self._entries[-1].term if self._entries else self.base.term, self.last

    @property
    def configuration(self) -> Configuration:
        return self._changes[-1][1]

    @property
    def configuration_since(self) -> int:
        return self._changes[-1][0]

    def configuration_at(self, index: int) -> Configuration:
        return next(configuration for since, configuration in reversed(self._changes) if since <= index)

    def term_at(self, index: int) -> int | None:
        if not self.base.at <= index <= self.last:
            return None
        return self._entries[index - self.base.at - 1].term if index > self.base.at else self.base.term

    def position(self, index: int) -> Position:
        return Position(index, self.term_at(index) or 0, self.configuration_at(index))

    def bytes_between(self, after: int, through: int) -> int:
        return self._ends[through - self.base.at] - self._ends[max(after - self.base.at, 0)]

    def between(self, after: int, through: int) -> list[Entry]:
        return self._entries[after - self.base.at : through - self.base.at]

    def batch(self, after: int, through: int, max_bytes: int) -> list[Entry]:
        """Return the entries `between` two indexes, stopping with the one that reaches `max_bytes`."""
        end = after
        while end < through and self.bytes_between(after, end) < max_bytes:
            end += 1
        return self.between(after, end)

    def append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._ends.append(self._ends[-1] + len(entry.command))
        if entry.configuration:
            self._changes.append((self.last, entry.configuration))

    def truncate(self, last: int) -> None:
        del self._entries[last - self.base.at :]
        del self._ends[last - self.base.at + 1 :]
        self._changes = [change for change in self._changes if change[0] <= last]

    def compact(self, through: int) -> None:
        base = self.position(through)
        del self._entries[: through - self.base.at]
        del self._ends[: through - self.base.at]
        self._changes = [(through, base.configuration), *(change for change in self._changes if change[0] > through)]
        self.base = base
