"""The hosts of one run. A host that fails is named and left out, and the rest go on."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from dense.core.errors import DenseError
from dense.core.tokens import Bearer, TokenRole, mint
from dense.core.units import SECOND_US
from dense.deploy.addresses import NodeAddresses, addresses_of
from dense.deploy.inventory import Host, Inventory
from dense.deploy.ssh import HostFailure, Session
from dense_overlay.keys import Keys

_MOST_CONNECTING = 32  # connections being opened, which a jump host may limit
_TOKEN_LIFE_US = 900 * SECOND_US


@dataclass(eq=False)
class ConnectedHost:
    """A host that answers over SSH. `state` is its latest answer to `remote.agent.Agent.describe`."""

    host: Host
    session: Session
    addresses: NodeAddresses
    state: dict[str, Any]

    async def refresh(self) -> None:
        self.state = await self.session.ask("describe", tls_cert=None)

    async def call(self, keys: Keys, method: str = "GET", path: str = "/v1/status") -> dict[str, Any]:
        """Call the node's API from its own host, so that no port need be open to this machine."""
        bearer = Bearer(TokenRole.VIEWER if method == "GET" else TokenRole.OPERATOR)
        now_us = int(time.time() * SECOND_US)
        token = mint(bearer, keys.token[-1], now_us=now_us, expires_us=now_us + _TOKEN_LIFE_US)
        answer: dict[str, Any] = await self.session.ask("call", method=method, path=path, token=token)
        return answer


@dataclass
class HostGroup:
    """The hosts of one run, and which of them have failed."""

    say: Callable[[str], None]
    connected: list[ConnectedHost] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # why, by name

    @property
    def remotes(self) -> list[ConnectedHost]:
        """The connected hosts that have not failed, in the inventory's order."""
        return [remote for remote in self.connected if remote.host.name not in self.failed]

    def tell(self, host: Host, text: str) -> None:
        self.say(f"{host.name}: " + text.replace("\n", "\n    "))

    def fail(self, host: Host, why: str) -> None:
        self.failed[host.name] = why
        self.tell(host, why)

    async def each(
        self, work: Callable[[ConnectedHost], Awaitable[object]], remotes: Iterable[ConnectedHost] | None = None
    ) -> bool:
        """Work on the hosts at once, and say whether it went well on all."""

        async def attempt(remote: ConnectedHost) -> bool:
            try:
                await work(remote)
            except HostFailure as failure:
                self.fail(remote.host, str(failure))
                return False
            return True

        return all(await asyncio.gather(*map(attempt, self.remotes if remotes is None else remotes)))


@asynccontextmanager
async def connect_all(inventory: Inventory, hosts: list[Host], say: Callable[[str], None]) -> AsyncIterator[HostGroup]:
    """Connect to the hosts for a block. On leaving it, raises DenseError if any host has failed."""
    group, sessions, opening = HostGroup(say), [], asyncio.Semaphore(_MOST_CONNECTING)

    async def connect(host: Host) -> ConnectedHost | None:
        try:
            async with opening:
                session = await Session.open(host, inventory.ssh_config)
            sessions.append(session)
            state = await session.ask("describe", tls_cert=host.tls_cert)
        except HostFailure as failure:
            group.fail(host, str(failure))
            return None
        return ConnectedHost(host, session, addresses_of(host, session.address), state)

    try:
        group.connected = [remote for remote in await asyncio.gather(*map(connect, hosts)) if remote]
        yield group
    finally:
        for session in sessions:
            session.close()
    if group.failed:
        raise DenseError(f"{len(group.failed)} of {len(hosts)} hosts failed: {', '.join(group.failed)}.")
