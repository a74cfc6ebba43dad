"""Ending the old cluster after a new one was founded from one of its folders, so that the two never both work."""

import asyncio
from contextlib import suppress

import msgpack

from dense_overlay.calls import Calls
from dense_overlay.commits import Commits
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Machine
from dense_overlay.members import RETIRED
from dense_overlay.replica import Replica
from dense_overlay.routing import Router
from dense_overlay.store import DISMISSED_REASON
from dense_overlay.table import Command
from dense_overlay.transport import Transport

EVERY_S = 0.5
TIMEOUT_S = 3.0


class Dismissal:
    """Has the leader call each former member until it hears, and halts this node for good if it is told so.

    Until then, that member's row among the retired holds its cluster and its address.
    """

    def __init__(
        self, machine: Machine, transport: Transport, router: Router, calls: Calls, replica: Replica, commits: Commits
    ) -> None:
        self._machine, self._transport, self._router = machine, transport, router
        self._calls, self._replica, self._commits = calls, replica, commits
        calls.serve("overlay.dismiss", self._on_dismissal)

    async def run(self) -> None:
        await self._replica.progressed.until(lambda: self._replica.leading)
        untold = [(key, *msgpack.unpackb(value)) for key, value in self._replica.table.scan(RETIRED) if value]
        await asyncio.gather(*(self._dismiss(*former) for former in untold))

    async def _dismiss(self, key: str, cluster: str, address: str) -> None:
        node_id = key.removeprefix(RETIRED)
        while self._replica.table.get(key):
            await self._replica.progressed.until(lambda: self._replica.leading)
            with suppress(OverlayError):
                if await self._transport.identify(address) == node_id:
                    self._router.learn(node_id, 0, address)
                    await self._calls.ask(node_id, "overlay.dismiss", cluster, timeout=TIMEOUT_S)
                await self._commits.commit(Command([(key, b"")]), TIMEOUT_S)
            self._router.forget(node_id)
            await asyncio.sleep(EVERY_S)

    async def _on_dismissal(self, sender: str, cluster: str) -> None:
        if cluster == self._replica.store.cluster:
            self._replica.halt(DISMISSED_REASON)
            await self._replica.on_disk(self._replica.store.dismiss)
