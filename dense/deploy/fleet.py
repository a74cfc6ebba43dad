"""The hosts of one run. A host that fails is named and left out, and the rest go on."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from dense.core.errors import DenseError
from dense.core.units import SECOND_US
from dense.deploy.inventory import Host, Inventory
from dense.deploy.placing import Placing, place
from dense.deploy.ssh import HostFailure, Session
from dense.web.tokens import Bearer, TokenRole, mint
from dense_overlay.keys import Keys

AT_ONCE = 32  # connections being opened, which a jump host may limit
_TOKEN_LIFE_US = 900 * SECOND_US


@dataclass(eq=False)
class Target:
    """A host that answers. `found` is how it stood at first: see `remote.agent.Agent.look`."""

    host: Host
    session: Session
    placing: Placing
    found: dict[str, Any]

    async def call(self, keys: Keys, method: str = "GET", path: str = "/v1/status") -> dict[str, Any]:
        """Call the node's API from its own host, so that no port need be open to this machine."""
        holder, now_us = (
            Bearer(TokenRole.VIEWER if method == "GET" else TokenRole.OPERATOR),
            int(time.time() * SECOND_US),
        )
        token = mint(holder, keys.token[-1], now_us=now_us, expires_us=now_us + _TOKEN_LIFE_US)
        answer: dict[str, Any] = await self.session.ask("call", method=method, path=path, token=token)
        return answer


@dataclass
class Fleet:
    say: Callable[[str], None]
    reached: list[Target] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # why, by name

    @property
    def targets(self) -> list[Target]:
        """Those that have not failed, in the inventory's order."""
        return [target for target in self.reached if target.host.name not in self.failed]

    def tell(self, host: Host, text: str) -> None:
        self.say(f"{host.name}: " + text.replace("\n", "\n    "))

    def fail(self, host: Host, why: str) -> None:
        self.failed[host.name] = why
        self.tell(host, why)

    async def each(self, work: Callable[[Target], Awaitable[object]], targets: Iterable[Target] | None = None) -> bool:
        """Work on the hosts at once, and say whether it went well on all."""

        async def attempt(target: Target) -> bool:
            try:
                await work(target)
            except HostFailure as failure:
                self.fail(target.host, str(failure))
                return False
            return True

        return all(await asyncio.gather(*map(attempt, self.targets if targets is None else targets)))


@asynccontextmanager
async def reach(inventory: Inventory, hosts: list[Host], say: Callable[[str], None]) -> AsyncIterator[Fleet]:
    """On leaving, raises DenseError if any host has failed."""
    fleet, sessions, opening = Fleet(say), [], asyncio.Semaphore(AT_ONCE)

    async def connect(host: Host) -> Target | None:
        try:
            async with opening:
                session = await Session.open(host, inventory.ssh_config)
            sessions.append(session)
            found = await session.ask("look", tls_cert=host.tls_cert)
        except HostFailure as failure:
            fleet.fail(host, str(failure))
            return None
        return Target(host, session, place(host, session.address), found)

    try:
        fleet.reached = [target for target in await asyncio.gather(*map(connect, hosts)) if target]
        yield fleet
    finally:
        for session in sessions:
            session.close()
    if fleet.failed:
        raise DenseError(f"{len(fleet.failed)} of {len(hosts)} hosts failed: {', '.join(fleet.failed)}.")
