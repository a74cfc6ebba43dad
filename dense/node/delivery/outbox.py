"""Getting notices to a sink, at least once and in order.

The outbox is the application's published history itself, and a sink's place in it is a key in the table. So whichever
node leads next carries on, and makes the same notices with the same ids.
"""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from dense.core import codec
from dense.core.errors import DenseError
from dense.events.chronicle import Events
from dense.graph.component import Notice, RetryLater
from dense.graph.graph import ComponentSpec
from dense.graph.notices import estimate_notice, event_notices
from dense.node import records
from dense.node.flow import results_prefix
from dense.node.history import Estimates, rows_after
from dense.node.hosting.directory import ComponentFinder
from dense.node.hosting.jobs import DELIVER
from dense.node.records import APPS, App
from dense.node.status import Health
from dense_overlay.backoff import Backoff
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 300
_LONGEST_ASKED_PAUSE_S = 3600
_ROWS_PER_SAVE = 64  # with nothing to tell


@codec.storable("runtime.Position")
@dataclass(frozen=True)
class OutboxCursor:
    """The last keys of results and of estimates whose notices a sink has received in full."""

    results: str = ""
    estimates: str = ""
    announced: dict[str, Events] = field(default_factory=dict)  # by input


def read_cursor(peer: Peer, app: str, sink: str) -> OutboxCursor:
    packed = peer.table.get(records.cursor_key(app, sink))
    cursor: OutboxCursor = codec.unpack(packed) if packed else OutboxCursor()
    return cursor


class Outbox:
    """Sends one sink its notices, from the leader. A stopped application's ends once it is empty or has failed."""

    def __init__(
        self, peer: Peer, directory: ComponentFinder, updated: Signal, app: App, sink: ComponentSpec, health: Health
    ) -> None:
        self._peer, self._directory, self._updated = peer, directory, updated
        self._app, self._sink, self._health = app, sink, health
        self._record = peer.table.get(APPS + app.name)

    async def run(self) -> None:
        cursor, unsaved = read_cursor(self._peer, self._app.name, self._sink.name), 0
        while True:
            seen = self._updated.count
            cursor, notices, rows = await self._next_page(cursor)
            for start in range(0, len(notices), self._sink.batch):
                self._health.backlog = len(notices) - start
                if not await self._deliver(notices[start : start + self._sink.batch]):
                    return
            self._health.backlog, unsaved = 0, unsaved + rows
            if notices or unsaved >= _ROWS_PER_SAVE:
                puts = {records.cursor_key(self._app.name, self._sink.name): codec.pack(cursor)}
                await self._peer.commit(puts, expect={APPS + self._app.name: self._record})
                unsaved = 0
            if not rows and not self._app.running:
                return
            if not rows and self._updated.count == seen:
                await self._updated.wait()

    async def _next_page(self, cursor: OutboxCursor) -> tuple[OutboxCursor, list[Notice], int]:
        """Read on from a cursor. Return the new cursor, the notices in order of time, and the number of rows read."""
        name, count = self._app.name, 0
        notices: list[Notice] = []
        async with aclosing(rows_after(self._peer, results_prefix(name), cursor.results)) as results:
            async for key, packed in results:
                due = self._peer.table.scan(records.estimates_prefix(name), after=cursor.estimates, limit=1)
                if due and records.end_of(due[0][0]) < records.end_of(key):
                    break
                announced, told = await self._peer.offload(
                    event_notices, self._app, self._sink.inputs, cursor.announced, codec.unpack(packed).outputs
                )
                cursor, count = replace(cursor, results=key, announced=announced), count + 1
                notices += told
                if len(notices) >= self._sink.batch or count >= _ROWS_PER_SAVE:
                    return cursor, notices, count
        for key, packed in self._peer.table.scan(records.estimates_prefix(name), after=cursor.estimates, limit=1):
            estimates: Estimates = codec.unpack(packed)
            rows = [row for row in estimates.rows if row["component"] in self._sink.inputs]
            notices += [estimate_notice(self._app, row) for row in rows]
            cursor, count = replace(cursor, estimates=key), count + 1
        return cursor, notices, count

    async def _deliver(self, notices: list[Notice]) -> bool:
        backoff, health = Backoff(0.5, _LONGEST_PAUSE_S, self._peer.random), self._health
        graph = self._app.graph
        while True:
            try:
                node, _ = await self._directory.delegate(DELIVER, graph.name, graph.stream, self._sink, notices)
            except DenseError as error:
                if str(error) != health.error:
                    log.warning("%s/%s cannot deliver: %s", self._app.name, self._sink.name, error)
                health.fail(error)
                if not self._app.running:
                    return False
                asked_s = min(error.seconds, _LONGEST_ASKED_PAUSE_S) if isinstance(error, RetryLater) else 0
                await asyncio.sleep(max(asked_s, backoff.next_pause_s()))
            else:
                health.succeed(len(notices))
                health.nodes = [node]
                return True
