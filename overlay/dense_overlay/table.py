"""The log's state machine: an ordered table of text keys and binary values."""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import msgpack

CONFIG = "c/"
"""Every node holds the keys that start with this."""
FIRST_KEY = " "
"""Keys that sort before it are the table's own."""
LAST_CHARACTER = "\U0010ffff"
SESSIONS = "\x01session/"

Row = tuple[str, bytes]
Change = tuple[str, bytes | None]
Watcher = Callable[[str, bytes | None], object]

log = logging.getLogger(__name__)


class CommitId(NamedTuple):
    """Names a commit, so that it applies once however often it is sent."""

    node_id: str
    incarnation: int
    number: int
    oldest_open: int


class Command(NamedTuple):
    """One atomic change to the table, which applies only if every key of `expect` has that value."""

    puts: Sequence[Row] = ()
    deletes: Sequence[str] = ()
    delete_ranges: Sequence[tuple[str, str]] = ()
    expect: Sequence[Change] = ()
    commit_id: CommitId | None = None


class Outcome(IntEnum):
    """How a command ended. It is ABANDONED if its sender had given it up or has restarted since."""

    DONE = 0
    CONFLICT = 1
    ABANDONED = 2


class Table:
    """This node's copy of the table, for reading on the event loop. It does not change between two awaits."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._watchers: list[tuple[str, Watcher]] = []
        self.watched: tuple[str, ...] = ()
        """The prefixes under which deletions and snapshots are reported too."""

    def get(self, key: str) -> bytes | None:
        return _get(self._connection, "rows", key)

    def scan(self, prefix: str, *, after: str = "", limit: int | None = None, reverse: bool = False) -> list[Row]:
        """Return rows in key order. `after` is the last key of the previous page, in either direction."""
        start, end = max(prefix, FIRST_KEY), prefix + LAST_CHARACTER
        if after:
            start, end = (start, min(end, after)) if reverse else (max(start, after), end)
        order = "DESC" if reverse else "ASC"
        query = f"SELECT key, value FROM rows WHERE key >= ? AND key < ? AND key != ? ORDER BY key {order} LIMIT ?"
        return self._connection.execute(query, (start, end, after, -1 if limit is None else limit)).fetchall()

    def watch(self, prefix: str, callback: Watcher) -> None:
        """Call back after each change under a prefix, with None for a deletion. A snapshot reports what differs."""
        self.watch_puts(prefix, callback)
        self.watched += (prefix,)

    def watch_puts(self, prefix: str, callback: Watcher) -> None:
        """Call back after each commit's put under a prefix that holds too many keys to `watch`.

        Reporting each key of a snapshot or a deleted range would hold up the event loop until the node is judged dead.
        """
        self._watchers.append((prefix, callback))

    def announce(self, changes: Iterable[Change]) -> None:
        for key, value in changes:
            for prefix, callback in self._watchers:
                if key.startswith(prefix):
                    try:
                        callback(key, value)
                    except Exception:
                        log.exception("A watcher of %s failed", key)


class TableEditor:
    """Changes one SQL table inside the caller's transaction, and notes the changes."""

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        self.changes: list[Change] = []
        self._connection, self._table = connection, table

    def apply(self, encoded: bytes) -> Outcome:
        if not encoded:
            return Outcome.DONE
        command = Command(*msgpack.unpackb(encoded, use_list=False))
        if command.commit_id is None:
            return self._run(command)
        commit_id = CommitId(*command.commit_id)
        stored = _get(self._connection, self._table, SESSIONS + commit_id.node_id)
        incarnation, oldest_open, outcomes = msgpack.unpackb(stored, strict_map_key=False) if stored else (0, 0, {})
        if (commit_id.incarnation, commit_id.number) < (incarnation, oldest_open):
            return Outcome.ABANDONED
        if commit_id.incarnation > incarnation:
            oldest_open, outcomes = 0, {}
        if commit_id.number not in outcomes:
            oldest_open = max(oldest_open, commit_id.oldest_open)
            outcomes = {number: outcome for number, outcome in outcomes.items() if number >= oldest_open}
            outcomes[commit_id.number] = self._run(command)
            self.insert([(SESSIONS + commit_id.node_id, msgpack.packb((commit_id.incarnation, oldest_open, outcomes)))])
        return Outcome(outcomes[commit_id.number])

    def change(self, changes: Iterable[Change]) -> None:
        """Make the changes that are not made already."""
        for key, value in changes:
            if _get(self._connection, self._table, key) != value:
                self._run(Command(deletes=[key]) if value is None else Command(puts=[(key, value)]))

    def insert(self, rows: Sequence[Row]) -> None:
        self._connection.executemany(
            f"INSERT INTO {self._table} VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value", rows
        )

    def _run(self, command: Command) -> Outcome:
        if any(_get(self._connection, self._table, key) != value for key, value in command.expect):
            return Outcome.CONFLICT
        for key in command.deletes:
            if self._connection.execute(f"DELETE FROM {self._table} WHERE key = ?", (key,)).rowcount:
                self.changes.append((key, None))
        for start, end in command.delete_ranges:
            within, bounds = f"FROM {self._table} WHERE key >= ? AND key < ?", (max(start, FIRST_KEY), end)
            self.changes += self._connection.execute(f"SELECT key, NULL {within} ORDER BY key", bounds)
            self._connection.execute(f"DELETE {within}", bounds)
        self.insert(command.puts)
        self.changes += command.puts
        return Outcome.DONE


def _get(connection: sqlite3.Connection, table: str, key: str) -> bytes | None:
    found = connection.execute(f"SELECT value FROM {table} WHERE key = ?", (key,)).fetchall()
    return found[0][0] if found else None
