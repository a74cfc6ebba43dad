"""The last stage of an erasure: removing what one node still holds, and then its traces in the node's files."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from sqlite3 import Connection

from dense.core.errors import DenseError
from dense.ingest.refusals import Unavailable
from dense.node.catalog import Catalog
from dense.node.closing.orders import fetch_progress
from dense.node.closing.shard_runner import ShardRunner
from dense.node.erasures import CLEARED, WIPED, number_at
from dense.node.flow import Flow
from dense.node.intake.writer import Intake
from dense.node.store import FlowStore
from dense.node.time_budget import TimeBudget
from dense_overlay.backoff import Backoff
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_SCHEMA = "CREATE TABLE IF NOT EXISTS wiped (number INTEGER)"


class Wiper:
    """Wipes the node's disk after each erasure, or once for all that it has missed, and tells the cluster.

    How far it has got is stored on that same disk, so a folder that is restored from a snapshot is wiped again.
    """

    def __init__(
        self,
        peer: Peer,
        store: FlowStore,
        catalog: Catalog,
        intake: Intake,
        shards: ShardRunner,
        delete_stopped: Callable[[], Awaitable[bool]],
    ) -> None:
        self._peer, self._store, self._catalog, self._intake, self._shards = peer, store, catalog, intake, shards
        self._delete_stopped = delete_stopped
        self._rewrites = TimeBudget(share=0.05, burst_s=5)  # which hold up periods

    async def run(self) -> None:
        peer, backoff = self._peer, Backoff(0.2, 30, self._peer.random)
        await peer.ready.wait()
        wiped = 0
        while True:
            await asyncio.sleep(self._rewrites.wait_s)
            if (cleared := number_at(peer.table, CLEARED)) == wiped:
                await peer.changed()
                continue
            try:
                if (done := await self._store.run(_last_wiped)) < cleared:
                    await self._wipe(done)
                    await self._store.run(_note_wiped, cleared)
                await peer.commit({WIPED + peer.id: b"%d" % cleared})
            except (OverlayError, DenseError) as error:
                pause_s = backoff.next_pause_s()
                if backoff.failures == 6:
                    log.warning("An erasure has to wait: %s", error)
                await asyncio.sleep(pause_s)
            else:
                wiped = cleared
                backoff.reset()

    async def _wipe(self, done: int) -> None:
        await self._intake.heed_erasures()
        await self._store.checked.wait()
        await self._delete_stopped()
        for program in list(self._catalog.programs.values()):
            if self._catalog.erasures.latest(program.flow.stream):
                await self._erase_from(program.flow, done)
        with self._rewrites.spending():
            if not await self._store.wipe() or not await self._peer.wipe():
                raise Unavailable("A database is being read, or its disk has less than twice its size free.")
        if await self._delete_stopped():
            raise Unavailable("An application has stopped meanwhile, or was still being written to.")

    async def _erase_from(self, flow: Flow, done: int) -> None:
        progress = await fetch_progress(self._peer, flow.id)
        kept = [shard for shard in progress.shards if self._peer.id in shard.keepers]
        if any((shard.erased or 0) < progress.erased for shard in kept):
            raise Unavailable("This node keeps regions that have yet to be taken back into use.")
        await self._shards.delete_erased_journals(flow.id, progress)
        if forgotten := self._catalog.erasures.forgotten(flow.stream, done):
            await self._intake.erase(flow.id, forgotten)


def _last_wiped(database: Connection) -> int:
    database.execute(_SCHEMA)
    return int(database.execute("SELECT max(number) FROM wiped").fetchone()[0] or 0)


def _note_wiped(database: Connection, number: int) -> None:
    database.execute("DELETE FROM wiped")
    database.execute("INSERT INTO wiped VALUES (?)", (number,))
