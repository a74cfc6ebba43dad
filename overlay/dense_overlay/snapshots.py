"""Streaming the whole table to a node that the log can no longer catch up."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from dense_overlay.calls import Calls
from dense_overlay.errors import OverlayError, Refused, Unreachable
from dense_overlay.machine import Machine
from dense_overlay.raft.log import Entry, Position
from dense_overlay.replica import Replica
from dense_overlay.store import Staged
from dense_overlay.table import Row

PAGE_BYTES = 2 << 20
PAGE_TIMEOUT_S = 60.0
FIRST_TIMEOUT_S = 5.0
RETRY_S = 0.5


@dataclass
class Source:
    """A fixed view of the table that one node is reading."""

    position: Position
    connection: sqlite3.Connection
    used: float
    busy: bool = False


class Snapshots:
    """The receiver pulls rows page by page, then the entries committed meanwhile, and swaps tables in one step."""

    def __init__(self, machine: Machine, calls: Calls, replica: Replica) -> None:
        self.finishing = False
        """The table must not move on by other means, or it would overtake the snapshot."""
        self._machine = machine
        self._calls = calls
        self._replica = replica
        self._sources: dict[str, Source] = {}
        self._fetching = False
        calls.serve("overlay.leader.snapshot", self._open)
        calls.serve("overlay.leader.rows", self._rows)
        calls.serve("overlay.leader.entries", self._entries)

    def tick(self, now: float) -> None:
        raft = self._replica.raft
        if raft.needs_snapshot and raft.leader and not self._fetching:
            self._fetching = True
            self._machine.spawn(self._fetch(raft.leader))
        for node_id, source in list(self._sources.items()):
            follower = raft.followers.get(node_id)
            caught_up = follower is None or follower.matched >= self._replica.holds[node_id]
            if not source.busy and (caught_up or now - source.used > PAGE_TIMEOUT_S):
                self._close(node_id)

    def close(self) -> None:
        for node_id in list(self._sources):
            self._close(node_id)

    async def _fetch(self, leader: str) -> None:
        try:
            with suppress(OverlayError, sqlite3.Error):
                await self._replica.adopt(await self._stage(leader), Staged())
                return
            self.finishing = False
            await self._replica.progressed.until(lambda: self._replica.raft.leader != leader, RETRY_S)
        finally:
            self._fetching = self.finishing = self._replica.raft.needs_snapshot = False

    async def _stage(self, leader: str) -> Position:
        replica, patience_s = self._replica, FIRST_TIMEOUT_S

        async def ask(method: str, *values: object) -> Any:
            """A page that a relay lost is soon asked for again, and a slow link gets the time it needs."""
            nonlocal patience_s
            while True:
                try:
                    return await self._calls.ask(leader, method, *values, timeout=patience_s)
                except Unreachable:
                    if patience_s >= PAGE_TIMEOUT_S or replica.raft.leader != leader:
                        raise
                    patience_s = min(2 * patience_s, PAGE_TIMEOUT_S)

        await replica.on_disk(replica.store.begin_staging)
        position, after = Position.decode(await ask("overlay.leader.snapshot")), ""
        while rows := await ask("overlay.leader.rows", position.at, after):
            await replica.on_disk(partial(replica.store.stage, rows, ()))
            after = rows[-1][0]
        self.finishing = more = True
        while more:
            encoded, more = await ask("overlay.leader.entries", position.at)
            entries = [Entry.decode(entry) for entry in encoded]
            await replica.on_disk(partial(replica.store.stage, (), entries))
            for entry in entries:
                position = position.after(entry)
        return position

    async def _open(self, sender: str) -> Position:
        if sender not in self._replica.raft.followers or (sender in self._sources and self._sources[sender].busy):
            raise Refused("no snapshot is on offer")
        self._close(sender)
        position, connection = self._replica.store.snapshot()
        self._sources[sender] = Source(position, connection, self._machine.awake())
        self._replica.holds[sender] = position.at
        return position

    async def _rows(self, sender: str, at: int, after: str) -> list[Row]:
        source = self._sources.get(sender)
        if source is None or source.position.at != at or source.busy:
            raise Refused("that snapshot is gone")
        source.busy = True
        try:
            rows: list[Row] = await self._machine.offload(partial(_page, source.connection, after))
            return rows
        finally:
            source.busy, source.used = False, self._machine.awake()

    async def _entries(self, sender: str, after: int) -> tuple[list[Entry], bool]:
        log, applied = self._replica.raft.log, self._replica.position.at
        if sender not in self._sources or after < log.base.at:
            raise Refused("that snapshot is gone")
        self._sources[sender].used = self._machine.awake()
        entries = log.batch(after, applied, PAGE_BYTES)
        self._replica.holds[sender] = max(self._replica.holds[sender], after)
        return entries, after + len(entries) < applied

    def _close(self, node_id: str) -> None:
        if source := self._sources.pop(node_id, None):
            source.connection.close()
            del self._replica.holds[node_id]


def _page(connection: sqlite3.Connection, after: str) -> list[Row]:
    rows, size = [], 0
    with closing(connection.execute("SELECT key, value FROM rows WHERE key > ? ORDER BY key", (after,))) as cursor:
        for key, value in cursor:
            rows.append((key, value))
            size += len(key) + len(value)
            if size >= PAGE_BYTES:
                break
    return rows
