"""A shard's history on disk: a checkpoint, then one record for each order since.

A record names the version that it followed, so the committed version picks out one chain, and failed attempts are
never read. A standby only stores entries; it replays them if the shard falls to it.

A record's order names its engine. This engine's records are run again in full. Of an older engine's, only the rounds
that settle presence are, and each step then recovers what it can without rounds.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from sqlite3 import Connection

from dense.core import codec
from dense.core.errors import DenseError, NewerFormat
from dense.node import roster
from dense.node.catalog import Program
from dense.node.closing.exchange_transport import Inbox, rerun
from dense.node.closing.orders import EMPTY, Order, Shard
from dense.node.intake import batch_bytes
from dense.period import CoordinatorState, ShardState, forget_devices, recover_steps, settle_period
from dense.presence.forgotten import Forgotten
from dense.presence.settle import Presence

CHECKPOINT = "-"  # the parent of an entry that holds the whole state
PROPOSED = "-?"  # the same for a version that is not committed yet, and so must not replace the earlier ones
PART_BYTES = 4 << 20

ByPeriod = list[Presence]
Body = Sequence[bytes | memoryview]  # a record or checkpoint: whole, or already cut into its parts


@codec.storable("runtime.Entry")
@dataclass(frozen=True)
class JournalEntry:
    flow: str
    shard: str
    version: str
    parent: str
    stamp: str  # the version of the attempt that put it on this node
    body: bytes | memoryview
    part: int = 0
    parts: int = 1


@dataclass
class LoadedShard:
    """A shard in memory, and how much a replay of its journal would have to redo."""

    version: str = EMPTY
    state: ShardState = field(default_factory=ShardState)
    program: Program | None = None
    periods: int = 0
    devices: int = 0

    def advanced(self, order: Order, program: Program) -> None:
        self.version, self.program = order.version, program
        self.periods += len(order.ends_us)
        self.devices += len(order.ends_us) * len(self.state.presence)

    def checkpoint(self) -> Body:
        self.periods = self.devices = 0
        return codec.pack_parts([self.program and self.program.packed, self.state], PART_BYTES)

    def forget(self, version: str, program: Program, forgotten: Forgotten) -> Body:
        """Take devices out, and return the checkpoint of the version that this makes."""
        self.version, self.program = version, self.program or program
        forget_devices(self.program.chain, self.state, forgotten)
        return self.checkpoint()

    def record(self, program: Program, order: Order, index: int, arrivals: ByPeriod, inboxes: list[Inbox]) -> Body:
        """All that an order needs to be run again. The flow's definition is included only when it has changed."""
        changed = self.program is None or self.program.digest != program.digest
        record = [program.packed if changed else None, order, index, arrivals, inboxes, _outcome(self.state.presence)]
        is_large = sum(map(len, arrivals)) * batch_bytes.ROW.itemsize > PART_BYTES
        return codec.pack_parts(record, PART_BYTES) if is_large else [codec.pack_view(record)]

    def redo(
        self, program: Program, order: Order, index: int, arrivals: ByPeriod, inboxes: list[Inbox], *outcome: list[int]
    ) -> None:
        """Go through a record's periods again, and raise unless that ends as it did the first time."""
        arrivals = [arrivals] if isinstance(arrivals, Presence) else arrivals  # as engine 1 has them
        if order.engine > roster.ENGINE:
            raise NewerFormat(f"journal records of engine {order.engine}")
        redo = self._rerun if order.engine == roster.ENGINE else self._recover
        try:
            whole = redo(program, order, index, arrivals, inboxes)
        except (MemoryError, OSError, NewerFormat):
            raise
        except Exception as error:  # the period went through once, so these are not the rounds that it had then
            raise _mismatch(order.shards[index - 1]) from error
        if not whole or any(recorded != _outcome(self.state.presence) for recorded in outcome):
            raise _mismatch(order.shards[index - 1])

    def _rerun(self, program: Program, order: Order, index: int, arrivals: ByPeriod, inboxes: list[Inbox]) -> bool:
        used = rerun(order.stage(program.chain, index, arrivals, self.state, CoordinatorState()), index, inboxes)
        self.advanced(order, program)
        return used == len(inboxes)

    def _recover(self, program: Program, order: Order, index: int, arrivals: ByPeriod, inboxes: list[Inbox]) -> bool:
        """This makes no checkpoint due, so the older version can still return until a period has been closed."""
        for end_us, arrived in zip(order.ends_us, arrivals, strict=True):
            period = program.chain, order.region(index), end_us
            if (used := rerun(settle_period(*period, arrived, self.state), index, inboxes)) is None:
                return False
            parcels = (parcel for inbox in inboxes[used:] for parcel in inbox.values())
            recover_steps(*period, self.state, parcels, order.tz)
        self.version, self.program = order.version, program
        return True


def _mismatch(shard: Shard) -> DenseError:
    return DenseError(
        f"The journal of shard {shard.name} does not replay as it was recorded. "
        "Start the build of DENSE that wrote it, and stop that cleanly before you upgrade. Or restore a backup."
    )


def _outcome(presence: Presence) -> list[int]:
    """A check on a period's presence: its size, and a sum of its keys and times."""
    return [len(presence), int(presence.fixes.device.sum()), int(presence.fixes.time_us.sum())]


def entries_of(flow: str, shard: str, version: str, parent: str, body: Body) -> list[JournalEntry]:
    """A record or checkpoint in parts, so that no write or message is large.

    Two nodes may checkpoint one version, so the parts of a checkpoint carry a digest of the whole.
    """
    if parent.startswith(CHECKPOINT):
        parent += f"{reduce(lambda crc, piece: zlib.crc32(piece, crc), body, 0):08x}"
    parts = [piece[start : start + PART_BYTES] for piece in body for start in range(0, len(piece), PART_BYTES)]
    return [
        JournalEntry(flow, shard, version, parent, version, part, number, len(parts))
        for number, part in enumerate(parts)
    ]


def replay(entries: Sequence[JournalEntry]) -> LoadedShard:
    """Rebuild a shard from its checkpoint, by closing each later period again."""
    loaded = LoadedShard()
    for (version, parent), parts in groupby(entries, lambda entry: (entry.version, entry.parent)):
        packed, *content = codec.unpack(b"".join(part.body for part in parts))
        program = Program(packed) if packed else loaded.program
        assert program is not None
        if parent.startswith(CHECKPOINT):
            loaded = LoadedShard(version, content[0], program)
        else:
            loaded.redo(program, *content)
    return loaded


def write(database: Connection, entry: JournalEntry) -> None:
    """Store an entry. The part that completes a checkpoint deletes all that came before it."""
    database.execute(
        "INSERT INTO journal VALUES (:flow, :shard, :version, :parent, :part, :parts, :stamp, :body) "
        "ON CONFLICT DO UPDATE SET stamp = excluded.stamp WHERE excluded.stamp > stamp",
        vars(entry),
    )
    replaces = entry.parent.startswith(CHECKPOINT) and not entry.parent.startswith(PROPOSED)
    if replaces and entry.parent in _parents(database, entry.flow, entry.shard, entry.version):
        database.execute(
            "DELETE FROM journal WHERE flow = :flow AND shard = :shard AND version <= :version "
            "AND (version, parent) != (:version, :parent)",
            vars(entry),
        )


def chain(database: Connection, flow: str, shard: Shard) -> list[JournalEntry] | None:
    """The entries that lead to the shard's version, oldest first, or None if they are not all here."""
    query = (
        "SELECT flow, shard, version, parent, stamp, body, part, parts FROM journal "
        "WHERE flow = ? AND shard = ? AND version = ? AND parent = ? ORDER BY part DESC"
    )
    entries: list[JournalEntry] = []
    version = shard.version
    while version != EMPTY and not version.startswith(CHECKPOINT):
        parents = _parents(database, flow, shard.name, version)
        if not parents:
            return None
        entries += (JournalEntry(*row) for row in database.execute(query, (flow, shard.name, version, parents[0])))
        version = parents[0]
    return entries[::-1]


def _parents(database: Connection, flow: str, shard: str, version: str) -> list[str]:
    """The ways to reach a version whose parts are all here. A checkpoint leaves no other."""
    query = (
        "SELECT parent FROM journal WHERE flow = ? AND shard = ? AND version = ? "
        "GROUP BY parent HAVING count(*) = max(parts) ORDER BY parent"
    )
    return [parent for (parent,) in database.execute(query, (flow, shard, version))]


def discard(database: Connection, flow: str, version: str) -> None:
    """Delete the records of an attempt that can never be committed."""
    database.execute("DELETE FROM journal WHERE flow = ? AND version = ?", (flow, version))


def delete_before_erasure(database: Connection, flow: str, committed: Sequence[Shard]) -> None:
    """Delete the entries that come before the checkpoint that each shard's last erasure made."""
    query = "DELETE FROM journal WHERE flow = ? AND shard = ? AND version < ?"
    database.executemany(query, [(flow, shard.name, shard.erased_in) for shard in committed if shard.erased_in])


def prune(database: Connection, flow: str, committed: str, kept: Sequence[str]) -> None:
    """Delete the shards that this node no longer keeps, but not a copy that a later attempt is making."""
    names = [name for (name,) in database.execute("SELECT DISTINCT shard FROM journal WHERE flow = ?", (flow,))]
    database.executemany(
        "DELETE FROM journal WHERE flow = ? AND shard = ? AND stamp <= ?",
        [(flow, name, committed) for name in names if name not in kept],
    )
