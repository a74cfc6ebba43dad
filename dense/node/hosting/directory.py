"""Which nodes have which components, and which of them should run one."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Concatenate

from dense.core.errors import DenseError
from dense.graph.graph import ComponentSpec
from dense.graph.registry import is_built_in
from dense.node import roster
from dense.node.calls import Call, P, R, clock
from dense.node.failures import Unable
from dense.node.hosting.jobs import COMPONENT_NAMES, identity
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

_FRESH_S = 5.0


def offer(use: str) -> str:
    return f"component/{use}"


class ComponentFinder:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._found: dict[str, tuple[float, list[str]]] = {}

    async def holders(self, use: str) -> list[str]:
        """The working nodes that offer a component. Every node has the built-in ones."""
        return roster.working(self._peer) if is_built_in(use) else await self.offering(use)

    async def offering(self, use: str) -> list[str]:
        """As discovery has it."""
        if use not in self._found or clock() - self._found[use][0] > _FRESH_S:
            self._found[use] = clock(), await self._peer.find(offer(use))
        return [node for node in self._found[use][1] if node in roster.working(self._peer)]

    async def holders_of_all(self, parts: Iterable[ComponentSpec]) -> list[str]:
        nodes = roster.working(self._peer)
        for part in parts:
            holders = await self.holders(part.use)
            nodes = [node for node in nodes if node in holders]
        return nodes

    async def census(self, nodes: list[str] | None = None) -> dict[str, list[str]]:
        """Every component's nodes, by asking each node. Discovery cannot list names, and lags a node's start."""
        everyone, nodes = nodes is None, roster.working(self._peer) if nodes is None else nodes
        holders: dict[str, list[str]] = {}
        for node, names in (await COMPONENT_NAMES.ask_each(self._peer, nodes)).items():
            for use in names:
                holders.setdefault(use, []).append(node)
        self._found |= {use: (clock(), found) for use, found in holders.items() if everyone}
        return holders

    async def delegate(
        self,
        call: Call[Concatenate[str, str, ComponentSpec, P], R],
        app: str,
        stream: str,
        part: ComponentSpec,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> tuple[str, R]:
        """Call the first node that can run a part, in an order that changes little as nodes come and go."""

        def rank(node: str) -> bytes:
            return blake2b(f"{node} {identity(app, part)}".encode(), digest_size=8).digest()

        reason = f"No running node has {part.use}."
        for node in sorted(await self.holders(part.use), key=rank):
            try:
                return node, await call.ask(self._peer, node, app, stream, part, *args, **kwargs)
            except (Unable, OverlayError) as error:
                reason = str(error)
        raise DenseError(reason)
