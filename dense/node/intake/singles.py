"""Gathering requests that carry one fix each, so that many share a write."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np

from dense.core.fixes import LEFT, Drop
from dense.ingest.bodies import ParsedFix, fields_of
from dense.ingest.receiver import Sender
from dense.ingest.refusals import Overloaded
from dense.node.intake import batch_bytes
from dense.node.intake.screening import Screened, Write
from dense.presence.settle import Reach
from dense_overlay.peer import Peer

MAX_SINGLES = 50_000  # single fixes of one stream and sender that wait for the next write


@dataclass
class _Group:
    """Requests that will be written together."""

    rows: list[tuple[int, int, float, float, float, float, int, float]] = field(default_factory=list)
    ids: dict[int, str | None] = field(default_factory=dict)  # by device
    fixes: list[ParsedFix] = field(default_factory=list)  # as they came, for a `where`
    beats: list[int] = field(default_factory=list)  # which rows are heartbeats or leaves
    dropped: Counter[str] = field(default_factory=Counter)  # requests that made no row
    waiting: list[asyncio.Future[dict[int, Drop]]] = field(default_factory=list)  # for the rows that were dropped


class Singles:
    """Keeps one write under way for each stream and sender. What comes meanwhile goes into the next."""

    def __init__(self, peer: Peer, write: Callable[[str, Write], Awaitable[Screened]]) -> None:
        self._peer, self._write = peer, write
        self._next: dict[tuple[str, Sender], _Group] = {}

    async def add(self, stream: str, device: int, fix: ParsedFix, reach: Reach, sender: Sender) -> Drop | None:
        """Store a fix, a heartbeat or a leave. Returns why it was dropped, if it was."""
        group = self._join(stream, sender)
        row = len(group.rows)
        group.ids[device], time_us, lat, lon, speed, battery, accuracy, leave, _ = fix
        group.fixes.append(fix)
        if lat is None or lon is None:
            group.beats.append(row)
            lat = lon = LEFT if leave else math.nan
        group.rows.append((device, time_us, lat, lon, speed, battery, reach, accuracy))
        return (await group.waiting[-1]).get(row)

    async def drop(self, stream: str, reason: str, sender: Sender) -> None:
        """Count a request that made no row."""
        group = self._join(stream, sender)
        group.dropped[str(reason)] += 1
        await group.waiting[-1]

    def _join(self, stream: str, sender: Sender) -> _Group:
        """Return the next write for this stream and sender, with one more request waiting. All devices share one."""
        if sender.token != sender.name:
            sender = Sender(sender.name, sender.name, sender.replay)
        if (group := self._next.get((stream, sender))) is None:
            group = self._next[stream, sender] = _Group()
            self._peer.spawn(self._keep_writing(stream, sender))
        if len(group.waiting) >= MAX_SINGLES:
            raise Overloaded("Fixes arrive faster than this node can store them. Send them in batches.")
        group.waiting.append(asyncio.get_running_loop().create_future())
        return group

    async def _keep_writing(self, stream: str, sender: Sender) -> None:
        while (group := self._next[stream, sender]).waiting:
            self._next[stream, sender] = _Group()
            try:
                _answer(group, await self._write_group(stream, sender, group))
            except Exception as error:
                _answer(group, error)
        del self._next[stream, sender]

    async def _write_group(self, stream: str, sender: Sender, group: _Group) -> dict[int, Drop]:
        rows = batch_bytes.presence_of(np.array(group.rows, batch_bytes.ROW))
        write = Write(rows, group.beats, group.dropped, sender, ids=group.ids.items, fields=fields_of(group.fixes))
        screened = await self._write(stream, write)
        return {row: reason for reason, dropped in screened.dropped_rows.items() for row in dropped.tolist()}


def _answer(group: _Group, outcome: dict[int, Drop] | Exception) -> None:
    for request in group.waiting:
        if request.cancelled():
            continue
        if isinstance(outcome, Exception):
            request.set_exception(outcome)
        else:
            request.set_result(outcome)
