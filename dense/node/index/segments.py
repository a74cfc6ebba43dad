"""Segments: runs of an application's periods, each stored in summary.

    x/APP/EDITION/TABLE/LAST   the `Segment` that ends with the period LAST, and one of its tables

A published period never changes, and history is deleted only from its oldest end. So a segment holds for as long as its
first period is kept. Whatever else alters a history, as a new run or a rewind does, gives it another edition.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Generic, TypeVar

from dense.core import codec
from dense.events.chronicle import Digest
from dense.events.extents import Extents
from dense.events.published import Period
from dense.events.series import Courses, Timeline
from dense.node import records, roster
from dense.node.flow import Result, result_key, results_prefix
from dense.node.history import FOR_EVER_US, Published, event_givers, rows_after
from dense.node.records import App
from dense.node.shared_results import whole
from dense_overlay.peer import Peer

T = TypeVar("T")

FULL_PERIODS = 1024
FULL_BYTES = 8 << 20


@codec.storable("runtime.Segment")
@dataclass(frozen=True)
class Segment:
    """All the periods that end after `after_us`, up to `last_us`."""

    after_us: int
    first_us: int
    last_us: int
    periods: int
    bytes: int  # of their results


def fullness(periods: int, size: int) -> float:
    """Return the share of a full segment that these periods and bytes make."""
    return max(periods / FULL_PERIODS, size / FULL_BYTES)


def is_full(periods: int, size: int) -> bool:
    return fullness(periods, size) >= 1


@dataclass(frozen=True)
class IndexTable(Generic[T]):
    """One summary that every segment has. Each is in a row of its own, so a reader loads only what it needs."""

    name: str
    of: Callable[[Sequence[Period]], T]


BOUNDS = IndexTable("bounds", len)  # for reading only the segments themselves
DIGESTS = IndexTable("events", Digest.of)
TIMELINES = IndexTable("timeline", Timeline.of)
COURSES = IndexTable("courses", Courses.of)
EXTENTS = IndexTable("extents", Extents.of)
TABLES: list[IndexTable[Any]] = [BOUNDS, DIGESTS, TIMELINES, COURSES, EXTENTS]


class Segments:
    """Reads one edition of an application's history by segments."""

    def __init__(self, peer: Peer, app: App) -> None:
        self._peer, self._app = peer, app
        edition = codec.pack([roster.ENGINE, app.created_us, app.rewound_us, event_givers(app.graph)])
        self.prefix = f"{records.index_prefix(app.name)}{blake2b(edition, digest_size=4).hexdigest()}/"

    def table_prefix(self, table: IndexTable[Any]) -> str:
        return f"{self.prefix}{table.name}/"

    def key(self, table: IndexTable[Any], last_us: int) -> str:
        return f"{self.table_prefix(table)}{last_us + 2**63:016x}"

    def rows(self, segment: Segment, periods: Sequence[Period]) -> dict[str, bytes]:
        """Make the rows that store a segment. Its tables are None if no component gave events."""
        tables = ((table, table.of(periods) if periods else None) for table in TABLES)
        return {self.key(table, segment.last_us): codec.pack([segment, content]) for table, content in tables}

    async def kept(self) -> tuple[int, int] | None:
        """Return the ends of the oldest and the newest period, if there is any."""
        prefix = results_prefix(self._app.name)
        oldest, newest = await self._peer.read(prefix, limit=1), await self._peer.read(prefix, limit=1, reverse=True)
        return (records.end_of(oldest[0][0]), records.end_of(newest[0][0])) if oldest and newest else None

    async def read(
        self, table: IndexTable[T], after_us: int = -FOR_EVER_US, until_us: int = FOR_EVER_US
    ) -> AsyncIterator[T]:
        """Yield tables that cover each period of a span once, in order. The first and the last may reach beyond it."""
        if (kept := await self.kept()) is None:
            return
        done_us, until_us = kept[0] - 1, min(until_us, kept[1])
        async with aclosing(rows_after(self._peer, self.table_prefix(table), self.key(table, after_us))) as rows:
            async for _, packed in rows:
                segment, content = codec.unpack(packed)
                if segment.first_us > until_us:
                    break
                if segment.first_us > done_us:  # or some of its periods are deleted, or have been read
                    async for made in self._make(table, max(done_us, after_us), segment.after_us):
                        yield made
                    if content is not None:
                        yield content
                    done_us = segment.last_us
        async for made in self._make(table, max(done_us, after_us), until_us):
            yield made

    async def load(self, after_us: int, until_us: int) -> tuple[Segment, list[Period]] | None:
        """Read the periods of a span, up to a full segment of them. Returns None if there are none."""
        name, periods, size = self._app.name, [], 0
        ends: list[int] = []
        async with aclosing(rows_after(self._peer, results_prefix(name), result_key(name, after_us))) as rows:
            async for key, packed in rows:
                if records.end_of(key) > until_us or is_full(len(ends), size):
                    break
                result: Result = codec.unpack(packed)
                ends.append(result.end_us)
                size += len(packed) + (result.claimed_bytes or 0)
                if period := await self._period_of(result):
                    periods.append(period)
        return (Segment(after_us, ends[0], ends[-1], len(ends), size), periods) if ends else None

    async def period(self, end_us: int) -> Period | None:
        """Read one period, if it is kept."""
        rows = await self._peer.read(result_key(self._app.name, end_us), limit=1)
        return await self._period_of(codec.unpack(rows[0][1])) if rows else None

    async def _period_of(self, stored: Result) -> Period | None:
        result = await whole(self._peer, stored)
        return Published.of(self._app.graph, result).period if result else None

    async def _make(self, table: IndexTable[T], after_us: int, until_us: int) -> AsyncIterator[T]:
        while after_us < until_us and (loaded := await self.load(after_us, until_us)):
            segment, periods = loaded
            if periods:
                yield await self._peer.offload(table.of, periods)
            after_us = segment.last_us
