"""Handing a write to a node that stores its flow's fixes, which then screens it and acknowledges it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from dense.core.arrays import Bools, Ints
from dense.core.codec import storable
from dense.core.errors import DenseError
from dense.core.fixes import Drop, Fixes, Tally
from dense.ingest.receiver import Sender
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.flow import Flow
from dense.node.intake.routes import Routes
from dense.node.intake.screening import Screened, Write
from dense.presence.settle import Presence
from dense_overlay.errors import OverlayError, Refused
from dense_overlay.peer import Peer


@storable("runtime.Forwarded")
@dataclass(frozen=True)
class Forwarded:
    """A `Write` for one flow, whose `where` has been applied."""

    flow: str
    definition: bytes  # the digest of the flow's
    rows: Presence
    beats: list[int]
    dropped: dict[str, int]
    sender: list[Any]
    digest: str | None
    ids: list[tuple[int, str | None]]
    unselected: Bools | None


FORWARD = Call[[Forwarded], tuple[Tally, dict[str, Ints]]]("batches.forward", 5)

Take = Callable[[Flow, Write, Bools | None], Awaitable[Screened]]  # raises if the node has no room


class Forwarding:
    """Does both sides of forwarding. Whatever goes wrong, the node that received the write can still store it."""

    def __init__(self, peer: Peer, catalog: Catalog, routes: Routes, take: Take) -> None:
        self._peer, self._catalog, self._routes, self._take = peer, catalog, routes, take
        FORWARD.serve(peer, self._receive)

    async def send(self, flow: Flow, write: Write, unselected: Bools | None) -> Screened | None:
        """Return what became of the write at the flow's node, or None if it must be stored here."""
        node, program = self._routes.target(flow.id), self._catalog.programs.get(flow.id)
        if node is None or program is None or program.flow is not flow:
            return None
        ids = list(write.ids()) if flow.keeping else []
        content = write.rows, write.beats, dict(write.dropped), list(write.sender), write.digest, ids
        try:
            tally, rows = await FORWARD.ask(self._peer, node, Forwarded(flow.id, program.digest, *content, unselected))
        except (OverlayError, DenseError):
            self._routes.detour(flow.id, node)
            return None
        return Screened(Fixes.of(), {}, tally, {Drop(reason): dropped for reason, dropped in rows.items()})

    async def _receive(self, sent: Forwarded) -> tuple[Tally, dict[str, Ints]]:
        program = self._catalog.programs.get(sent.flow)
        if program is None or program.digest != sent.definition:
            raise Refused("the write is for another version of the flow")
        write = Write(sent.rows, sent.beats, sent.dropped, Sender(*sent.sender), sent.digest, lambda: sent.ids)
        screened = await self._take(program.flow, write, sent.unselected)
        return screened.tally, {reason.value: rows for reason, rows in screened.dropped_rows.items()}
