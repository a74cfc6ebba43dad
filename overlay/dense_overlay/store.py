"""A node's identity, log and table in one SQLite database, so that one transaction covers them all."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import msgpack

from dense_overlay.database import Disk, open_database, pin, transaction, wipe
from dense_overlay.errors import SetupError
from dense_overlay.raft.log import Configuration, Entry, Position
from dense_overlay.raft.state import PersistentState, Write
from dense_overlay.table import CONFIG, FIRST_KEY, LAST_CHARACTER, Change, Outcome, Row, Table, TableEditor

DATABASE = "overlay"
FORMAT = 1
COLUMNS = "(key TEXT PRIMARY KEY, value BLOB NOT NULL)"
SCHEMA = (
    f"CREATE TABLE meta {COLUMNS}; CREATE TABLE rows {COLUMNS}; CREATE TABLE log (at INTEGER PRIMARY KEY, entry BLOB)"
)
CHECKPOINT_BYTES = 4 << 20
CHECKPOINT_WRITES = 200
DISMISSED_REASON = (
    "Its cluster was founded again from another node's folder. Start it with an empty data folder to join the new one."
)


class ConfigUpdate(NamedTuple):
    """The "c/" keys for a node that holds no log: what changed, or all of them if `complete`."""

    changes: Sequence[Change]
    complete: bool


class StagedSnapshot:
    """The update that replaces the table with the staged snapshot."""


@dataclass
class WriteEffects:
    """What a write did: each committed entry's outcome, and the changes to the table."""

    outcomes: list[Outcome] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Watched keys that a snapshot changed. Their values may not fit in memory together."""


class OverlayStore:
    """The overlay's database. `reader` belongs to the event loop, and writes may run in a thread, one at a time."""

    def __init__(self, disk: Disk, random: Random, now: float = 0.0) -> None:
        self._disk = disk
        self._writer = open_database(disk, DATABASE, version=FORMAT, schema=SCHEMA)
        self._writer.execute("PRAGMA wal_autocheckpoint = 0")
        self._synced = True
        self._unchecked_bytes = 0
        self.reader = disk.connect(DATABASE)
        self.id: str = _read(self.reader, "id") or new_id(random)
        self.incarnation: int = max((_read(self.reader, "incarnation") or 0) + 1, int(now * 1000))
        """It follows the clock, so that it also rises when the disk was restored from a snapshot."""
        self.dismissed = bool(_read(self.reader, "dismissed"))
        self.cluster: str | None = _read(self.reader, "cluster")
        try:
            with self._transaction():
                self._set(id=self.id, incarnation=self.incarnation)
                self._writer.execute("DROP TABLE IF EXISTS staged")
        except sqlite3.Error as error:
            raise SetupError(f"Cannot write in {disk}: {error}.") from None

    def found(self, random: Random, rows: Iterable[Row] = ()) -> None:
        """Become the only voter of a new cluster."""
        start, cluster = Position(1, 1, Configuration((self.id,))), f"{random.getrandbits(64):016x}"
        with self._transaction():
            self._writer.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)
            self._set(cluster=cluster, raft=PersistentState(1, None, start, start, has_log=True))
        self.cluster = cluster

    def found_again(self, node_id: str, random: Random, revise: Callable[[Table], Iterable[Change]]) -> None:
        """Apply the rest of the log and then `revise`'s changes, and become a new node that founds a new cluster.

        Whether the last entries were committed cannot be known here, and applying them loses the least.
        """
        state, entries = self.load()
        editor, start = TableEditor(self._writer, "rows"), Position(1, 1, Configuration((node_id,)))
        with self._transaction():
            for entry in entries[state.applied.at - state.base.at :]:
                editor.apply(entry.command)
            editor.change(revise(Table(self._writer)))
            self._writer.execute("DELETE FROM log")
            self._set(id=node_id, cluster=f"{random.getrandbits(64):016x}", dismissed=False)
            self._set(raft=PersistentState(1, None, start, start, has_log=True))

    def dismiss(self) -> None:
        with self._transaction():
            self._set(dismissed=True)

    def enter(self, cluster: str) -> None:
        with self._transaction():
            self._set(cluster=cluster)
        self.cluster = cluster

    def load(self) -> tuple[PersistentState, list[Entry]]:
        stored = self.reader.execute("SELECT entry FROM log ORDER BY at")
        entries = [Entry.decode(msgpack.unpackb(entry, use_list=False)) for (entry,) in stored]
        return _raft_state(self.reader), entries

    def write(
        self, write: Write, updates: Sequence[ConfigUpdate | StagedSnapshot], watched: tuple[str, ...]
    ) -> WriteEffects:
        editor, effects = TableEditor(self._writer, "rows"), WriteEffects()
        base = write.state.base.at
        with self._transaction(sync=write.sync):
            for update in updates:
                if isinstance(update, StagedSnapshot):
                    effects.replaced += self._adopt_staged(watched)
                else:
                    self._update_config(editor, update)
            self._writer.execute("DELETE FROM log WHERE at <= ? OR at > ?", (base, write.keep_through))
            if write.entries:
                numbered = enumerate(map(msgpack.packb, write.entries), max(write.keep_through, base) + 1)
                self._writer.executemany("INSERT INTO log VALUES (?, ?)", numbered)
            effects.outcomes = [editor.apply(entry.command) for entry in write.committed]
            self._set(raft=write.state)
        self._unchecked_bytes += sum(len(entry.command) for entry in write.entries + write.committed)
        effects.changes = [
            (key, value) for key, value in editor.changes if value is not None or key.startswith(watched)
        ]
        return effects

    def begin_staging(self) -> None:
        with self._transaction(sync=False):
            self._writer.execute("DROP TABLE IF EXISTS staged")
            self._writer.execute(f"CREATE TABLE staged {COLUMNS}")

    def stage(self, rows: Sequence[Row], entries: Sequence[Entry]) -> None:
        with self._transaction(sync=False):
            editor = TableEditor(self._writer, "staged")
            editor.insert(rows)
            for entry in entries:
                editor.apply(entry.command)
        self._unchecked_bytes += CHECKPOINT_BYTES

    def snapshot(self) -> tuple[Position, sqlite3.Connection]:
        connection = self._disk.snapshot(DATABASE)
        return _raft_state(connection).applied, connection

    @contextmanager
    def reader_held(self) -> Iterator[None]:
        """Keep a write in another thread out of the reader's sight until the event loop has heard of it."""
        separate = self.reader is not self._writer
        if separate:
            pin(self.reader)
        try:
            yield
        finally:
            if separate:
                self.reader.rollback()

    @property
    def checkpoint_due(self) -> bool:
        return self._unchecked_bytes >= CHECKPOINT_BYTES

    def checkpoint(self) -> None:
        """Empty the WAL. SQLite's own checkpoints would never finish, since they run while the reader is held."""
        self._unchecked_bytes = 0
        with suppress(sqlite3.OperationalError):  # on a full disk the WAL stays, and the next write reports it
            self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def wipe(self) -> bool:
        with self._transaction():
            self._writer.execute("DROP TABLE IF EXISTS staged")
        return wipe(self._writer, self._disk)

    def close(self) -> None:
        self.reader.close()
        self._writer.close()

    @contextmanager
    def _transaction(self, *, sync: bool = True) -> Iterator[None]:
        if sync != self._synced:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synced = sync
        self._unchecked_bytes += CHECKPOINT_BYTES // CHECKPOINT_WRITES
        with transaction(self._writer):
            yield

    def _set(self, **values: object) -> None:
        TableEditor(self._writer, "meta").insert([(key, msgpack.packb(value)) for key, value in values.items()])

    def _update_config(self, editor: TableEditor, update: ConfigUpdate) -> None:
        if update.complete:
            self._writer.execute("DELETE FROM rows WHERE key < ? OR key >= ?", (CONFIG, CONFIG + LAST_CHARACTER))
            kept = dict(update.changes)
            held = self._writer.execute("SELECT key FROM rows ORDER BY key").fetchall()
            editor.change((key, None) for (key,) in held if key not in kept)
        editor.change(update.changes)

    def _adopt_staged(self, watched: Sequence[str]) -> list[str]:
        query = (
            "SELECT key FROM {} AS one LEFT JOIN {} AS other USING (key) "
            "WHERE one.key >= ? AND one.key < ? AND one.value IS NOT other.value"
        )
        differing = {
            key
            for prefix in watched
            for tables in (("rows", "staged"), ("staged", "rows"))
            for (key,) in self._writer.execute(query.format(*tables), (max(prefix, FIRST_KEY), prefix + LAST_CHARACTER))
        }
        self._writer.execute("DROP TABLE rows")
        self._writer.execute("ALTER TABLE staged RENAME TO rows")
        return sorted(differing)


def new_id(random: Random) -> str:
    return f"{random.getrandbits(48):012x}"


def _read(connection: sqlite3.Connection, key: str) -> Any:
    found = connection.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchall()
    return msgpack.unpackb(found[0][0], use_list=False) if found else None


def _raft_state(connection: sqlite3.Connection) -> PersistentState:
    if not (fields := _read(connection, "raft")):
        return PersistentState()
    term, vote, base, applied, has_log = fields
    return PersistentState(term, vote, Position.decode(base), Position.decode(applied), has_log)
