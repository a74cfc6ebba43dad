"""Fetching what a node's disk should hold and does not, as when it was restored from a snapshot."""

import asyncio
import logging
from contextlib import closing, suppress

from dense.core.errors import DenseError
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.closing import journal
from dense.node.closing.orders import Shard, fetch_progress
from dense.node.closing.shard_runner import COPY_JOURNAL
from dense.node.intake import batches
from dense.node.store import DATABASE, FlowStore
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_RETRY_S = 0.5
_LACKING = (
    "Its data folder is an older copy, and no live node has the regions that it lacks. Start the other nodes. "
    "If they are gone, stop this one and run: dense recover --data DIR"
)

LATER_BATCHES = Call[[str, str, int], batches.Copy]("batches.later", 5)


class Repair:
    """Checks the node's batches and journals against the cluster's, each time that it starts or returns to work."""

    def __init__(self, peer: Peer, store: FlowStore, catalog: Catalog) -> None:
        self._peer, self._store, self._catalog = peer, store, catalog
        # Read before the node listens: the copies that others send carry its latest tally, which would hide a loss.
        with closing(peer.disk.connect(DATABASE)) as database:
            self._seqs_at_start = batches.last_writes(database, peer.id)
        LATER_BATCHES.serve(peer, lambda *which: store.run(batches.later, *which))

    async def run(self) -> None:
        peer = self._peer
        await peer.ready.wait()
        while True:
            others = [node for node, member in peer.members.items() if member.alive and node != peer.id]
            with suppress(DenseError):
                seqs = self._seqs_at_start
                if self._store.checked.is_set():
                    seqs = await self._store.run(batches.last_writes, peer.id)
                await asyncio.gather(*(self._fetch_batches(node, seqs) for node in others))
            self._store.checked.set()
            await self._fetch_journals()
            for wanted in (False, True):
                while (peer.id in peer.members and peer.members[peer.id].working) != wanted:
                    await peer.changed()

    async def _fetch_batches(self, node: str, seqs: dict[str, int]) -> None:
        """Take back this node's own writes that another has and this one has not, with the tally that numbers them."""
        me = self._peer.id
        with suppress(OverlayError, DenseError):
            for flow in list(self._catalog.programs):
                after = seqs.get(flow, 0)
                while (copy := await LATER_BATCHES.ask(self._peer, node, flow, me, after)).batches:
                    await self._store.run(batches.keep, copy, None, self._catalog.forgotten(flow))
                    after = copy.batches[-1][2]
                if copy.tallies:
                    await self._store.run(batches.keep, copy)

    async def _fetch_journals(self) -> None:
        """Fetch each missing journal from its other keeper, and stand aside for as long as that fails."""
        missing: list[tuple[str, Shard, str]] = []
        while True:
            with suppress(OverlayError, DenseError):
                before, missing = missing, await self._missing()
                if not missing:
                    break
                if missing == before:  # once may only mean that a checkpoint has overtaken the table
                    self._peer.step_aside("the journals", _LACKING)
                for flow, shard, stamp in missing:
                    for keeper in set(shard.keepers) - {self._peer.id}:
                        await COPY_JOURNAL.ask(self._peer, keeper, flow, shard, self._peer.id, stamp)
                        log.info("Fetched the journal of %s, which this node lacked, from node %s", shard.name, keeper)
            await asyncio.sleep(_RETRY_S)
        self._peer.step_back("the journals")

    async def _missing(self) -> list[tuple[str, Shard, str]]:
        """Return the shards that this node keeps and cannot rebuild, with their flows and the last commit."""
        missing = []
        for flow in list(self._catalog.programs):
            progress = await fetch_progress(self._peer, flow)
            for shard in progress.shards:
                if self._peer.id in shard.keepers and await self._store.run(journal.chain, flow, shard) is None:
                    missing.append((flow, shard, progress.version))
        return missing
