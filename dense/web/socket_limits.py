"""Bounding the WebSocket messages that are still arriving. aiohttp holds each one whole before a handler sees it."""

import asyncio
from typing import cast

from dense.ingest import limits
from dense.web.services import NodeServices

_SPARED_BYTES = 1 << 14  # so that large messages do not cost single devices their sockets


class SocketLimits(asyncio.Protocol):
    """Stands before a connection's protocol, and cuts it off if its message no longer fits in the node."""

    def __init__(self, site: NodeServices, transport: asyncio.Transport) -> None:
        self._site, self._transport = site, transport
        self._inner = cast(asyncio.Protocol, transport.get_protocol())
        self._bytes = 0  # of `site.bytes_arriving`
        transport.set_protocol(self)

    def taken(self) -> None:
        """A message has been handed over."""
        self._site.bytes_arriving -= self._bytes
        self._bytes = 0

    def data_received(self, data: bytes) -> None:
        self._bytes += len(data)
        self._site.bytes_arriving += len(data)
        if self._bytes > _SPARED_BYTES and self._site.bytes_arriving > limits.BYTES_IN_FLIGHT:
            self._site.refusals["overloaded"] += 1
            self.taken()
            self._transport.abort()
        else:
            self._inner.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.taken()
        self._inner.connection_lost(error)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
