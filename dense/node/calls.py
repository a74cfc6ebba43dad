"""Typed calls between nodes. They take and return storable values, and carry users' errors across."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, ParamSpec, Self, TypeVar

from dense.core import codec
from dense.core.errors import DenseError
from dense.ingest.refusals import Unavailable
from dense.node.failures import packed_error, unpacked_error
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Call(Generic[P, R]):
    """A call with its types, as in `Call[[Order], CloseReply]("close.run")`, so that mypy checks both its ends.

    The name and the order of the arguments go over the wire, where nodes of the last release rely on them.
    """

    name: str
    timeout_s: float = 10
    patience_s: float = 5  # for an election to end, when the leader is asked

    def within(self, timeout_s: float) -> Self:
        return replace(self, timeout_s=timeout_s)

    def serve(self, peer: Peer, handler: Callable[P, Awaitable[R]]) -> None:
        async def handle(sender: str, body: bytes) -> bytes:
            try:
                return codec.pack([None, await handler(*codec.unpack(body))])  # type: ignore[call-arg]
            except DenseError as error:
                return codec.pack([packed_error(error), None])

        peer.handle(f"apps.{self.name}", handle)

    async def ask(self, peer: Peer, node: str, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        error, result = codec.unpack(
            await peer.call(node, f"apps.{self.name}", codec.pack(args), timeout=self.timeout_s)
        )
        if error:
            raise unpacked_error(*error)
        return result

    async def ask_each(self, peer: Peer, nodes: Sequence[str], /, *args: P.args, **kwargs: P.kwargs) -> dict[str, R]:
        """Ask several nodes at once, and return the answers of those that gave one."""
        answers = await asyncio.gather(*(self.ask(peer, n, *args, **kwargs) for n in nodes), return_exceptions=True)
        return {n: answer for n, answer in zip(nodes, answers, strict=True) if not isinstance(answer, BaseException)}

    async def ask_leader(self, peer: Peer, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Ask the leader, waiting out an election. The call must be safe to repeat."""
        give_up_at = clock() + self.patience_s
        while True:
            try:
                if peer.leader is None:
                    raise Unavailable("The cluster has no leader just now: a majority of its voters must be running.")
                return await self.ask(peer, peer.leader, *args, **kwargs)
            except (OverlayError, Unavailable) as error:
                if clock() >= give_up_at:
                    raise Unavailable(str(error)) from None
            await asyncio.sleep(0.1)


def require_leading(peer: Peer) -> None:
    if not peer.leading:
        raise Unavailable("The cluster is choosing a leader. Try again in a moment.")


def clock() -> float:
    """Seconds on the event loop's own clock, which never steps."""
    return asyncio.get_running_loop().time()
