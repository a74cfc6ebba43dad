"""A shard's history on disk: a checkpoint, then one record for each attempt at a period since.

A record names the version that it followed, so the committed version picks out one chain, and failed attempts are
never read. A standby only stores entries; it replays them if the shard falls to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection

from dense import codec
from dense.regions.settle import Presence
from dense.runtime.catalog import Program
from dense.runtime.closing.orders import EMPTY, Order, Shard
from dense.runtime.closing.period import Desk, ShardState, close_period
from dense.runtime.closing.post import Inbox, rerun

CHECKPOINT = "-"  # the parent of an entry that holds the whole state


@codec.storable
@dataclass(frozen=True)
class Entry:
    flow: str
    shard: str
    version: str
    parent: str
    stamp: str  # the version of the attempt that put it on this node
    body: bytes


@dataclass
class Loaded:
    """A shard in memory, and how much a replay of its journal would have to redo."""

    version: str = EMPTY
    state: ShardState = field(default_factory=ShardState)
    program: Program | None = None
    periods: int = 0
    devices: int = 0

    def advanced(self, version: str, program: Program) -> None:
        self.version, self.program = version, program
        self.periods += 1
        self.devices += len(self.state.presence)

    def checkpoint(self) -> bytes:
        self.periods = self.devices = 0
        return codec.pack([self.program and self.program.packed, self.state])

    def record(self, program: Program, order: Order, index: int, arrived: Presence, inboxes: list[Inbox]) -> bytes:
        """All that a period needs to be run again. The flow's definition is included only when it has changed."""
        changed = self.program is None or self.program.digest != program.digest
        return codec.pack([program.packed if changed else None, order, index, arrived, inboxes])


def replay(entries: Sequence[Entry]) -> Loaded:
    loaded = Loaded()
    for entry in entries:
        packed, *content = codec.unpack(entry.body)
        program = Program(packed) if packed else loaded.program
        assert program is not None
        if entry.parent == CHECKPOINT:
            loaded = Loaded(entry.version, content[0], program)
        else:
            order, index, arrived, inboxes = content
            rerun(close_period(program, order, index, loaded.state, arrived, Desk()), index, inboxes)
            loaded.advanced(entry.version, program)
    return loaded


def write(database: Connection, entry: Entry) -> None:
    database.execute(
        "INSERT INTO journal VALUES (:flow, :shard, :version, :parent, :stamp, :body) "
        "ON CONFLICT DO UPDATE SET stamp = excluded.stamp WHERE excluded.stamp > stamp",
        vars(entry),
    )
    if entry.parent == CHECKPOINT:
        database.execute(
            "DELETE FROM journal WHERE flow = :flow AND shard = :shard AND version <= :version "
            "AND (version, parent) != (:version, :parent)",
            vars(entry),
        )


def chain(database: Connection, flow: str, shard: Shard) -> list[Entry] | None:
    """The entries that lead to the shard's version, oldest first, or None if they are not all here."""
    query = "SELECT * FROM journal WHERE flow = ? AND shard = ? AND version = ? ORDER BY parent != ? LIMIT 1"
    entries, version = [], shard.version
    while version not in (EMPTY, CHECKPOINT):
        row = database.execute(query, (flow, shard.name, version, CHECKPOINT)).fetchone()
        if row is None:
            return None
        entries.append(Entry(*row))
        version = entries[-1].parent
    return entries[::-1]


def prune(database: Connection, flow: str, committed: str, kept: Sequence[str]) -> None:
    """Delete the shards that this node no longer keeps, but not a copy that a later attempt is making."""
    names = [name for (name,) in database.execute("SELECT DISTINCT shard FROM journal WHERE flow = ?", (flow,))]
    database.executemany(
        "DELETE FROM journal WHERE flow = ? AND shard = ? AND stamp <= ?",
        [(flow, name, committed) for name in names if name not in kept],
    )
