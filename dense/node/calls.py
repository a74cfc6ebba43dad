"""Calls between nodes that take and return storable values, and carry users' errors across."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from dense.core import codec
from dense.core.errors import DenseError
from dense.ingest.refusals import Unavailable
from dense.node.failures import packed_error, unpacked_error
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer


def serve(peer: Peer, method: str, handler: Callable[..., Awaitable[Any]]) -> None:
    async def handle(sender: str, body: bytes) -> bytes:
        try:
            return codec.pack([None, await handler(*codec.unpack(body))])
        except DenseError as error:
            return codec.pack([packed_error(error), None])

    peer.handle(f"apps.{method}", handle)


async def ask(peer: Peer, node: str, method: str, *arguments: Any, timeout: float = 10) -> Any:
    error, result = codec.unpack(await peer.call(node, f"apps.{method}", codec.pack(arguments), timeout=timeout))
    if error:
        raise unpacked_error(*error)
    return result


async def ask_leader(peer: Peer, method: str, *arguments: Any, timeout: float = 10, patience_s: float = 5) -> Any:
    """Wait out an election, if one is under way. The method must be safe to repeat."""
    give_up_at = clock() + patience_s
    while True:
        try:
            if peer.leader is None:
                raise Unavailable("The cluster has no leader just now: a majority of its voters must be running.")
            return await ask(peer, peer.leader, method, *arguments, timeout=timeout)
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
