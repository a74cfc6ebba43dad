"""Running the coordinators of the flows that are assigned to this node."""

import itertools
import logging

from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.closing.coordinator import Coordinator
from dense.node.closing.exchange_transport import ExchangeTransport
from dense.node.closing.guidance import Guide
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

Trouble = tuple[str | None, str | None]  # why a flow's periods do not close, and the key of the step that is the cause

TROUBLES = Call[[], dict[str, Trouble]]("flows.troubles", 1)


class Coordinators:
    """Starts and stops coordinators to match the table, and starts them all afresh whenever the nodes change."""

    def __init__(self, peer: Peer, catalog: Catalog, transport: ExchangeTransport, guide: Guide) -> None:
        self._peer, self._catalog, self._transport, self._guide = peer, catalog, transport, guide
        self._running: dict[str, Coordinator] = {}  # by flow
        self._serials = itertools.count()
        TROUBLES.serve(peer, self._troubles)

    async def run(self) -> None:
        peer, known, waiting = self._peer, None, None
        while True:
            nodes, assigned = roster.incarnations(peer), self._catalog.assignments.own()
            own = {flow: each for flow, each in assigned.items() if peer.id in nodes and flow in self._catalog.programs}
            for flow, coordinator in list(self._running.items()):
                if nodes != known or own.get(flow) != coordinator.assignment:
                    self._running.pop(flow).stop()
            for flow in sorted(own.keys() - self._running.keys()):
                self._running[flow] = Coordinator(
                    peer, self._catalog, self._transport, self._guide, self._serials, flow
                )
            known, waited = nodes, waiting is not None
            waiting = roster.upgrade_wait(peer, nodes) if self._catalog.programs and peer.leading else None
            if waiting and not waited:
                log.warning("%s", waiting)
            await peer.changed()

    def stop(self) -> None:
        for flow, coordinator in self._running.items():
            coordinator.stop()
            self._transport.close(flow)

    async def _troubles(self) -> dict[str, Trouble]:
        return {flow: (each.error, each.failed_step) for flow, each in self._running.items()}
