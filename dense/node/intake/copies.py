"""The second copy of each batch: sending this node's to its standby, and keeping those of others."""

from dense.ingest.refusals import Unavailable
from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.intake import batch_bytes, batches
from dense.node.intake.backlog import Backlog
from dense.node.intake.routes import Routes
from dense.node.store import FlowStore
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

KEEP_BATCHES = Call[[batches.Copy], None]("batches.keep")


class Copies:
    """Does both sides of standing by."""

    def __init__(self, peer: Peer, store: FlowStore, catalog: Catalog, backlog: Backlog, routes: Routes) -> None:
        self._peer, self._store, self._catalog, self._backlog, self._routes = peer, store, catalog, backlog, routes
        KEEP_BATCHES.serve(peer, self._keep)

    def require_standby(self) -> str | None:
        """Return this node's standby, or refuse the write. Only a lone node may do without one."""
        standby = roster.standby(self._peer.id, roster.working(self._peer))
        if standby is None and len(self._peer.members) > 1:
            raise Unavailable("No other node is alive to keep a second copy. Start one, or retire the dead ones.")
        return standby

    async def send(self, copy: batches.Copy) -> None:
        """Send a write to the standby. If that dies, use the next: a refusal might send the sender to that node."""
        while standby := self.require_standby():
            try:
                await KEEP_BATCHES.ask(self._peer, standby, copy)
            except OverlayError as error:
                if self.require_standby() == standby:
                    raise Unavailable(f"The standby, node {standby}, did not store the fixes: {error}") from None
            else:
                return

    async def mirror(self) -> None:
        """Give the standby every batch that this node answers for. Needed whenever nodes come or go."""
        others = [node for node in roster.working(self._peer) if node != self._peer.id]
        standby = roster.standby(self._peer.id, others)
        if standby is None:
            return
        for flow in list(self._catalog.programs):
            moves = None
            while moves != self._backlog.moves:  # a batch that is filed anew may land on a page that has been sent
                after, moves = None, self._backlog.moves
                while (copy := await self._store.run(batches.page, flow, others, after)).batches:
                    await KEEP_BATCHES.within(60).ask(self._peer, standby, copy)
                    after = copy.batches[-1][:3]

    async def _keep(self, copy: batches.Copy) -> None:
        period_us, forgotten = self._backlog.period_us(copy.flow), self._catalog.forgotten(copy.flow)
        await self._store.run(batches.keep, copy, period_us, forgotten)
        self._backlog.add(copy.flow, sum(batch_bytes.count(batch[-1]) for batch in copy.batches))
        await self._routes.report(copy)
