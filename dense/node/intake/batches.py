"""Stored fixes that wait for their period to close.

The node that receives fixes is their origin. It numbers its writes to a flow, and keeps a running tally. Its standby
keeps copies, which it brings to a close only while the origin is away. A batch that is brought twice changes nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dense.core import codec
from dense.core.arrays import Ints
from dense.core.fixes import Fixes, Tally
from dense.core.units import MINUTE_US
from dense.node.intake.batch_bytes import ROW, ROW_1, count, cut, decode, encode, presence_of, records_of
from dense.presence.forgotten import Forgotten
from dense.presence.latest import period_end
from dense.presence.settle import Presence, nobody

MOST_STEPS = 6_000_000  # fixes of one origin and period, in which stops are sought
_READ_BYTES = 64 << 20  # a seal reduces what it has read whenever it has this much more
_SEARCH_BYTES = 1 << 20

BatchKey = tuple[int, str, int]  # the end of its period, its origin, and the number of the write


@codec.storable("runtime.Account")
@dataclass(frozen=True)
class OriginTally:
    """An origin's tally after its write number `seq`."""

    seq: int = 0
    tally: Tally = field(default_factory=Tally)


@codec.storable("runtime.Copy", stored_as={"tallies": "accounts"})
@dataclass(frozen=True)
class Copy:
    """Batches and tallies, as a standby is sent them."""

    flow: str
    tallies: dict[str, OriginTally]
    batches: list[tuple[int, str, int, bytes]]


@dataclass(frozen=True)
class Sealed:
    """What one node brings to the close of a period."""

    arrived: Presence
    tallies: dict[str, OriginTally]
    borrowed: list[BatchKey]  # the copies that stood in for absent origins


class Group(NamedTuple):
    """One origin's batches that will be sealed together: those due within a span."""

    origin: str
    first_due_us: int
    last_due_us: int
    batches: int
    last_seq: int


def newest(reports: Sequence[Mapping[str, OriginTally]]) -> dict[str, OriginTally]:
    """Merge reports of tallies, keeping each origin's latest."""
    entries = [entry for report in reports for entry in report.items()]
    return dict(sorted(entries, key=lambda entry: entry[1].seq))


def total(tallies: Mapping[str, OriginTally]) -> Tally:
    return sum((each.tally for each in tallies.values()), Tally())


def append(
    database: Connection,
    flow: str,
    origin: str,
    batches: Mapping[int, bytes],
    tally: Tally,
    period_us: int | None = None,
    others: Mapping[str, OriginTally] | None = None,
) -> Copy:
    """Store an origin's next write, together with any tallies of `others`."""
    last = _tally_of(database, flow, origin)
    heard_at = tally.heard_at or last.tally.heard_at  # even if earlier, since the clock may have been set back
    latest = OriginTally(last.seq + 1, replace(last.tally + tally, heard_at=heard_at))
    rows = [(due_us, origin, latest.seq, fixes) for due_us, fixes in batches.items()]
    copy = Copy(flow, {**(others or {}), origin: latest}, rows)
    keep(database, copy, period_us)
    return copy


def keep(database: Connection, copy: Copy, period_us: int | None = None, forgotten: Forgotten | None = None) -> None:
    """Store batches. Give `period_us` if they may have been cut for another period, and `forgotten` if they are old."""
    copy = _without(copy, forgotten) if forgotten else copy
    database.executemany(
        "INSERT INTO accounts VALUES (?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET seq = excluded.seq, tally = excluded.tally WHERE excluded.seq > seq",
        [(copy.flow, origin, latest.seq, codec.pack(latest.tally)) for origin, latest in copy.tallies.items()],
    )
    database.executemany(
        "INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?, ?)", [(copy.flow, *batch) for batch in copy.batches]
    )
    if period_us is not None:
        for due_us, origin, seq, fixes in copy.batches:
            _split(database, copy.flow, (due_us, origin, seq), fixes, period_us)


def refile(database: Connection, flow: str, period_us: int) -> int:
    """File a flow's batches under a new period, and return how many had to be split."""
    keys = database.execute("SELECT due_us, origin, seq FROM batches WHERE flow = ?", (flow,)).fetchall()
    return sum(_split(database, flow, key, _read(database, flow, key), period_us) for key in keys)


def _split(database: Connection, flow: str, key: BatchKey, batch: bytes, period_us: int) -> bool:
    """Move the fixes whose period ends before their batch is due into batches that are due then.

    The parts keep the number of their write, so an origin and its standby need not do this at the same time.
    """
    due_us, origin, seq = key
    records = records_of(batch)
    if not len(records) or period_end(int(records["time_us"].min()), period_us) >= due_us:
        return False
    _rewrite(database, flow, key, records[:0])
    order, parts = cut(np.minimum(period_end(records["time_us"], period_us), due_us))
    records = records[order]
    for end_us, part in parts.items():
        there = records_of(_read(database, flow, (end_us, origin, seq)))  # from an earlier copy of the same write
        both = np.concatenate([there, records[part]]) if len(there) else records[part]
        _rewrite(database, flow, (end_us, origin, seq), both)
    return True


def groups(database: Connection, flow: str, published_us: int) -> list[Group]:
    """List the groups that have several batches. All that are due by `published_us` are late, and so one group."""
    query = (
        "SELECT origin, min(due_us), max(due_us), count(*), max(seq) FROM batches WHERE flow = ? "
        "GROUP BY origin, max(due_us, ?) HAVING count(*) > 1"
    )
    return [Group(*row) for row in database.execute(query, (flow, published_us))]


def thin(database: Connection, flow: str, group: Group, step_us: int = MINUTE_US) -> None:
    """Delete the fixes that a greater one in their group and step has made needless.

    Of a group with over MOST_STEPS fixes, only each device's greatest is kept, so that its period fits in memory.
    No fix moves to another batch. So whatever copy of a batch is sent, sealed or released, it lacks only fixes that
    another batch outranks, and each node can thin what it holds on its own.
    """
    query = (
        "SELECT due_us, origin, seq, length(fixes) FROM batches WHERE flow = ? AND origin = ? "
        "AND due_us BETWEEN ? AND ? ORDER BY due_us, seq"
    )
    unread, greatest = database.execute(query, (flow, *group[:3])).fetchall(), nobody()
    if sum(size for *_, size in unread) > MOST_STEPS * ROW_1.itemsize:
        step_us = 0
    while unread:
        keys, size = [], 0
        while unread and size < max(_READ_BYTES // 2, len(greatest) * ROW.itemsize // 2):
            keys.append(unread[-1][:3])
            size += unread.pop()[3]
        parts = [(key, _read(database, flow, key)) for key in keys]
        parts.sort(key=lambda part: len(part[1]) % ROW_1.itemsize > 0)  # the order in which they are decoded
        rows = decode([batch for _, batch in parts])
        needed = np.zeros(len(rows) + 1, np.bool_)  # the last stands for the rows of later batches
        numbered = Presence.concat([greatest, replace(rows, device_state={"row": np.arange(len(rows))})])
        numbered = numbered.greatest(step_us)
        needed[numbered.state_of("row")] = True
        greatest, start = replace(numbered, device_state={}), 0
        for key, batch in parts:
            kept = needed[start : start + count(batch)]
            start += len(kept)
            if not kept.all():
                _rewrite(database, flow, key, records_of(batch)[kept])


def _read(database: Connection, flow: str, key: BatchKey) -> bytes:
    query = "SELECT fixes FROM batches WHERE flow = ? AND due_us = ? AND origin = ? AND seq = ?"
    return next((fixes for (fixes,) in database.execute(query, (flow, *key))), b"")


def _rewrite(database: Connection, flow: str, key: BatchKey, records: NDArray[np.void]) -> None:
    database.execute("DELETE FROM batches WHERE flow = ? AND due_us = ? AND origin = ? AND seq = ?", (flow, *key))
    if len(records):
        database.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", (flow, *key, encode(records)))


def tallies(database: Connection, flow: str) -> dict[str, OriginTally]:
    rows = database.execute("SELECT origin, seq, tally FROM accounts WHERE flow = ?", (flow,))
    return {origin: OriginTally(seq, codec.unpack(tally)) for origin, seq, tally in rows}


def _tally_of(database: Connection, flow: str, origin: str) -> OriginTally:
    row = database.execute("SELECT seq, tally FROM accounts WHERE flow = ? AND origin = ?", (flow, origin)).fetchone()
    return OriginTally(row[0], codec.unpack(row[1])) if row else OriginTally()


def origins(database: Connection, flow: str) -> set[str]:
    """Return the nodes whose batches are kept here."""
    return {origin for (origin,) in database.execute("SELECT DISTINCT origin FROM batches WHERE flow = ?", (flow,))}


def backlog(database: Connection, flow: str) -> int:
    """How many fixes wait."""
    return _fixes_where(database, "flow = ?", (flow,))


def _fixes_where(database: Connection, where: str, values: Sequence[str | int]) -> int:
    size = f"CASE length(fixes) % {ROW_1.itemsize} WHEN 0 THEN {ROW_1.itemsize} ELSE {ROW.itemsize} END"
    query = f"SELECT total(length(fixes) / {size}) FROM batches WHERE {where}"
    return int(database.execute(query, values).fetchone()[0])


def _not_from(others: Collection[str]) -> str:
    return f"origin NOT IN ({', '.join('?' * len(others))})"


def earliest_due(database: Connection, flow: str, others: Collection[str], after_us: int) -> int | None:
    """Return the next period that has batches, leaving out those of `others`: the live nodes that bring their own."""
    query = f"SELECT due_us FROM batches WHERE flow = ? AND due_us > ? AND {_not_from(others)} ORDER BY due_us LIMIT 1"
    return next((int(due_us) for (due_us,) in database.execute(query, (flow, after_us, *others))), None)


def sizes(database: Connection, flow: str, ends_us: Sequence[int]) -> list[int]:
    """Return about how many fixes are due between each two of some times."""
    query = "SELECT total(length(fixes)) FROM batches WHERE flow = ? AND due_us > ? AND due_us <= ?"
    return [int(database.execute(query, (flow, *span)).fetchone()[0]) // ROW_1.itemsize for span in pairwise(ends_us)]


def seal(
    database: Connection,
    flow: str,
    end_us: int,
    me: str,
    others: Collection[str],
    whole: bool = False,
    step_us: int = MINUTE_US,
    after_us: int = -(2**63),
) -> Sealed:
    """Read every batch that is due by `end_us`, keeping each device's greatest fix of each step, unless `whole`."""
    due = "flow = ? AND due_us > ? AND due_us <= ?"
    query = f"SELECT due_us, origin, seq, fixes FROM batches WHERE {due} AND {_not_from(others)}"
    arrived, borrowed, unread, size = nobody(), [], [], 0
    for due_us, origin, seq, fixes in database.execute(query, (flow, after_us, end_us, *others)):
        if origin != me:
            borrowed.append((due_us, origin, seq))
        unread.append(fixes)
        size += len(fixes)
        if not whole and size > max(_READ_BYTES, len(arrived) * ROW.itemsize):
            arrived, unread, size = Presence.concat([arrived, decode(unread)]).greatest(step_us), [], 0
    arrived = Presence.concat([arrived, decode(unread)])
    return Sealed(arrived if whole else arrived.greatest(step_us), tallies(database, flow), borrowed)


def waiting(database: Connection, flow: str, devices: Ints) -> Fixes:
    """Find these devices' fixes and leaves among all the batches that are kept here."""
    found, stored = (
        [Fixes.of()],
        (fixes for (fixes,) in database.execute("SELECT fixes FROM batches WHERE flow = ?", (flow,))),
    )
    unread, size = [], 0
    for batch in chain(stored, [None]):
        if batch is not None:
            unread.append(batch)
            size += len(batch)
        if batch is None or size > _SEARCH_BYTES:
            fixes, unread, size = decode(unread).fixes, [], 0
            found.append(fixes.take(np.isin(fixes.device, devices) & ~np.isnan(fixes.lat)))
    return Fixes.concat(found)


def erase(database: Connection, flow: str, forgotten: Forgotten) -> None:
    """Delete the forgotten rows from all the batches that are kept here."""
    keys = database.execute("SELECT due_us, origin, seq FROM batches WHERE flow = ?", (flow,)).fetchall()
    for key in keys:
        records = records_of(_read(database, flow, key))
        if (gone := forgotten.covers(presence_of(records).fixes)).any():
            _rewrite(database, flow, key, records[~gone])


def _without(copy: Copy, forgotten: Forgotten) -> Copy:
    """Leave the forgotten rows out of batches that another node has sent."""
    kept = []
    for due_us, origin, seq, batch in copy.batches:
        records = records_of(batch)
        if len(records := records[~forgotten.covers(presence_of(records).fixes)]):
            kept.append((due_us, origin, seq, encode(records)))
    return replace(copy, batches=kept)


def release(database: Connection, flow: str, end_us: int, seals: Mapping[str, int], borrowed: list[BatchKey]) -> int:
    """Delete what a published period has used, and return how many fixes that was.

    It used each origin's writes up to its seal, and the borrowed copies.
    """

    def delete(where: str, *values: str | int) -> int:
        fixes = _fixes_where(database, where, values)
        database.execute(f"DELETE FROM batches WHERE {where}", values)
        return fixes

    own = sum(delete("flow = ? AND due_us <= ? AND origin = ? AND seq <= ?", flow, end_us, *s) for s in seals.items())
    return own + sum(delete("flow = ? AND due_us = ? AND origin = ? AND seq = ?", flow, *key) for key in borrowed)


def page(database: Connection, flow: str, others: Collection[str], after: BatchKey | None) -> Copy:
    """The next few megabytes of batches, for a new standby. The last page has none."""
    query = (
        f"SELECT due_us, origin, seq, fixes FROM batches WHERE flow = ? AND {_not_from(others)} "
        "AND (due_us, origin, seq) > (?, ?, ?) ORDER BY due_us, origin, seq"
    )
    batches, size = [], 0
    for batch in database.execute(query, (flow, *others, *(after or (-(2**63), "", 0)))):
        batches.append(batch)
        size += len(batch[-1])
        if size > 8 << 20:
            break
    return Copy(flow, tallies(database, flow), batches)


def last_writes(database: Connection, origin: str) -> dict[str, int]:
    """Return the number of an origin's last write to each flow."""
    return dict(database.execute("SELECT flow, seq FROM accounts WHERE origin = ?", (origin,)))


def later(database: Connection, flow: str, origin: str, after: int) -> Copy:
    """Return the next few megabytes of an origin's writes after number `after`. The last page has only its tally."""
    latest = _tally_of(database, flow, origin)
    if latest.seq < after or not latest.seq:
        return Copy(flow, {}, [])
    query = "SELECT due_us, seq, length(fixes) FROM batches WHERE flow = ? AND origin = ? AND seq > ? ORDER BY seq"
    read = "SELECT * FROM batches WHERE (flow, due_us, origin, seq) = (?, ?, ?, ?)"
    batches, size = list[tuple[int, str, int, bytes]](), 0
    for due_us, seq, length in database.execute(query, (flow, origin, after)).fetchall():
        if size > 1 << 20 and seq != batches[-1][2]:
            break
        batches.append(database.execute(read, (flow, due_us, origin, seq)).fetchone()[1:])
        size += length
    return Copy(flow, {} if batches else {origin: latest}, batches)
