"""Accepting and dialling links."""

import asyncio
import logging
import socket
import time
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Any

from dense_overlay.errors import OverlayError, Refused, Unreachable
from dense_overlay.keys import KeyFile
from dense_overlay.links.addresses import Address
from dense_overlay.links.handshake import PROTOCOL_VERSION, agree_on_key, tls_context
from dense_overlay.links.link import Link, Outgoing
from dense_overlay.transport import Lane, MessageSink, Traffic

CONNECT_S = 2.5
HANDSHAKE_S = 5.0
REDIAL_S = 0.2
MAX_HANDSHAKES = 64
"""Past this the oldest is dropped, so that idle connections neither keep a node out nor use up the open files."""
CLOSE_S = 0.5

log = logging.getLogger(__name__)


class TlsTransport:
    """Keeps a TLS link to each node in use, for both directions. Host names are resolved anew for every attempt."""

    def __init__(self, listener: socket.socket, address: str, key_file: KeyFile) -> None:
        self.address = address
        self.traffic = Traffic()
        self.version = PROTOCOL_VERSION
        self._listener, self._key_file = listener, key_file
        self._node_id = ""
        self._receiver: MessageSink | None = None
        self._open: set[Link] = set()
        self._links: dict[str, Link] = {}
        """The newest link to each node. An older one goes on receiving until it closes."""
        self._identified: dict[str, Link] = {}
        self._waiting: dict[str, list[tuple[Lane, Outgoing]]] = {}
        self._redial_at: dict[str, float] = {}
        self._refusals: dict[str, str] = {}
        self._handshakes: dict[socket.socket, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, node_id: str, receiver: MessageSink) -> None:
        self._node_id, self._receiver = node_id, receiver
        for key in self._key_file.keys.link:  # these need a temporary file, which a full disk would refuse later
            tls_context(key, dialled=True)
            tls_context(key, dialled=False)
        self._spawn(self._accept())
        self._spawn(self._watch())

    async def stop(self) -> None:
        self._receiver = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._listener.close()
        for link in list(self._open):
            link.close()
        for _ in range(50):
            if self._open:
                await asyncio.sleep(CLOSE_S / 50)
        for link in list(self._open):
            link.abort()

    async def identify(self, address: str) -> str:
        if self._identified.get(address) not in self._open:
            self._identified[address] = await self._dial(address)
        return self._identified[address].node_id

    def send(self, node_id: str, address: str | None, lane: Lane, head: bytes, body: bytes, ttl_s: float) -> None:
        if self._receiver is None:
            return
        now = time.monotonic()
        message = Outgoing(head, memoryview(body), now, now + ttl_s)
        if link := self._links.get(node_id):
            link.send(lane, message)
        elif node_id in self._waiting:
            self._waiting[node_id].append((lane, message))
        else:
            self._waiting[node_id] = [(lane, message)]
            self._spawn(self._reach(node_id, address, self._waiting[node_id]))

    def bandwidth(self, node_id: str) -> float | None:
        return link.window.bytes_per_s if (link := self._links.get(node_id)) else None

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A task of the links failed", exc_info=error)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(1)
            valid = self._key_file.keys.link
            for link in list(self._open):
                if link.key in valid:
                    link.tick()
                else:
                    link.abort()

    async def _accept(self) -> None:
        while True:
            try:
                connection, origin = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError as error:
                log.warning("Cannot accept a link: %s", error)
                await asyncio.sleep(1)
                continue
            if len(self._handshakes) >= MAX_HANDSHAKES:
                oldest = next(iter(self._handshakes))
                del self._handshakes[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._handshakes[connection] = None
            self._spawn(self._admit(connection, origin[0]))
            await asyncio.sleep(0)  # accepting need not wait, and the dropped connection has yet to close

    async def _admit(self, connection: socket.socket, host: str) -> None:
        try:
            await self._establish(connection, dialled=False)
        except (OverlayError, OSError) as error:
            log.debug("No link with %s: %s", host, error)
        finally:
            self._handshakes.pop(connection, None)

    async def _reach(self, node_id: str, address: str | None, waiting: list[tuple[Lane, Outgoing]]) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._redial_at.pop(node_id, 0) - loop.time())
        try:
            if address and node_id not in self._links:
                await self._dial(address)
        except Refused as refusal:
            if self._refusals.get(node_id) != str(refusal):
                log.warning("No link with node %s at %s: %s", node_id, address, refusal)
            self._refusals[node_id] = str(refusal)
        except OverlayError as error:
            log.debug("No link with node %s: %s", node_id, error)
        if self._waiting.get(node_id) is waiting and self._receiver:
            del self._waiting[node_id]
            self._redial_at[node_id] = loop.time() + REDIAL_S
            self._receiver.link_lost(node_id)

    async def _dial(self, address: str) -> Link:
        try:
            return await self._establish(await _connect(Address.parse(address)), dialled=True)
        except OSError as error:
            raise Unreachable(f"{address} does not answer ({error.strerror or str(error) or 'timed out'})") from None

    async def _establish(self, connection: socket.socket, *, dialled: bool) -> Link:
        loop, link = asyncio.get_running_loop(), None
        try:
            async with asyncio.timeout(HANDSHAKE_S):
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                key = await agree_on_key(connection, self._key_file.keys.link, self.version, dialled=dialled)
                made = link = Link(self._node_id, key, self.traffic, self._opened, self._deliver, self._closed)
                tls = tls_context(key, dialled=dialled)
                if dialled:
                    await loop.create_connection(lambda: made, sock=connection, ssl=tls, server_hostname="")
                else:
                    await loop.connect_accepted_socket(lambda: made, connection, ssl=tls)
                await link.settled.wait()
        except BaseException:
            if link:
                link.abort()
            else:
                connection.close()
            raise
        if not link.node_id:
            raise ConnectionResetError("the connection closed during the handshake")
        return link

    def _opened(self, link: Link) -> None:
        self._open.add(link)
        self._links[link.node_id] = link
        for lane, message in self._waiting.pop(link.node_id, ()):
            link.send(lane, message)

    def _deliver(self, sender: str, lane: Lane, head: bytes, body: bytes) -> None:
        if self._receiver:
            self._receiver.receive(sender, lane, head, body)

    def _closed(self, link: Link) -> None:
        self._open.discard(link)
        if self._links.get(link.node_id) is link:
            del self._links[link.node_id]
        if link.node_id and self._receiver:
            self._receiver.link_lost(link.node_id)


async def _connect(address: Address) -> socket.socket:
    """Open a plain connection to the first of a name's addresses that accepts one."""
    loop, failure = asyncio.get_running_loop(), OSError("no address")
    for family, kind, protocol, _, target in await loop.getaddrinfo(*address, type=socket.SOCK_STREAM):
        try:
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(socket.socket(family, kind, protocol))
                connection.setblocking(False)
                async with asyncio.timeout(CONNECT_S):
                    await loop.sock_connect(connection, target)
                on_failure.pop_all()
            return connection
        except OSError as error:
            failure = error
    raise failure
